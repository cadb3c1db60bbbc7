"""Text to ids. The control strings are left out of the vocabulary, so no text can become a control token."""

import unicodedata
from pathlib import Path

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from talkwire_engine.errors import SetupError
from talkwire_engine.model import TextEncoder

# The makers' package splits by Mistral's pattern, not Qwen2's: it also cuts where lower case turns to upper.
_UPPER, _LOWER, _LEAD = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"[^\r\n\p{L}\p{N}]?"
PATTERN = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class TextTokenizer:
    def __init__(self, folder: Path) -> None:
        try:
            self._tokenizer = Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
        except Exception as error:  # the library raises no narrower type
            raise SetupError(f"cannot read vocab.json and merges.txt in {folder}: {error}") from None
        self._tokenizer.normalizer = normalizers.NFC()
        self._tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(PATTERN), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text).ids
        return ids


class GrowingText(TextEncoder):
    """Tokenises a segment's text as it comes, to the same ids as the whole would have."""

    def __init__(self, tokenizer: TextTokenizer, verbatim: bool) -> None:
        self._tokenizer, self._verbatim = tokenizer, verbatim
        self._held = ""
        self._begun = False

    def push(self, text: str, final: bool) -> list[int]:
        seen, text = max(len(self._held) - 1, 0), self._held + text
        if not self._begun and not self._held:
            text = text.lstrip("\r\n" if self._verbatim else None)  # a leading newline would fuse with the template's
        if final:
            cut = len(text if self._verbatim else text.rstrip())
        else:
            cut = next((index for index in range(len(text) - 1, seen, -1) if _splits(text[index - 1], text[index])), 0)
        self._held = text[cut:]
        self._begun |= cut > 0
        return self._tokenizer.encode(text[:cut])


def _splits(before: str, after: str) -> bool:
    """Whether the pattern cuts between these two, whatever is around them."""
    if after == " ":
        return not before.isspace()
    return before.isalnum() and (after.isspace() or unicodedata.category(after)[0] == "P")
