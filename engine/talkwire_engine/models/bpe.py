"""Text to ids by Qwen's byte-level BPE. Control strings are left out of it, so no text can become a control token."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from talkwire_engine.errors import SetupError
from talkwire_engine.model import TextEncoder


class TextTokenizer:
    def __init__(self, folder: Path, pattern: str) -> None:
        try:
            self._tokenizer = Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
        except Exception as error:  # the library raises no narrower type
            raise SetupError(f"cannot read vocab.json and merges.txt in {folder}: {error}") from None
        self._tokenizer.normalizer = normalizers.NFC()
        self._tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(pattern), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        self.size: int = self._tokenizer.get_vocab_size()
        self.tag_marks: set[str] = set()
        self._control_ids = 0

    def add_tags(self, tags: Sequence[str], control_ids: int) -> None:
        """Strings that are one token each. Their ids follow the vocabulary's and so many control ids."""
        self._tokenizer.add_tokens(list(tags))
        self.tag_marks.update(*tags)
        self._control_ids = control_ids

    def encode(self, text: str) -> list[int]:
        return [id if id < self.size else id + self._control_ids for id in self._tokenizer.encode(text).ids]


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
            places = (index for index in range(len(text) - 1, seen, -1) if text[index] not in self._tokenizer.tag_marks)
            cut = next((index for index in places if _splits(text[index - 1], text[index])), 0)
        self._held = text[cut:]
        self._begun |= cut > 0
        return self._tokenizer.encode(text[:cut])


def _splits(before: str, after: str) -> bool:
    """Whether the pattern cuts between these two, whatever is around them."""
    if after == " ":
        return not before.isspace()
    return before.isalnum() and (after.isspace() or unicodedata.category(after)[0] == "P")
