"""Text to ids by Qwen's byte-level BPE. Control strings are left out of it, so no text can become a control token."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from pydantic import RootModel

from talkwire_engine.interface import TextEncoder
from talkwire_engine.models.common.tokenizer import build_tokenizer
from talkwire_engine.validation import read_json, read_text

QWEN2_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_PLAIN_TAG = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": True, "special": False}


class TextTokenizer:
    """The tokenizer in a folder's vocab.json and merges.txt."""

    def __init__(self, folder: Path, pattern: str, tags: Sequence[str] = (), control_ids: int = 0) -> None:
        """Each of `tags` is one token. Their ids come after the vocabulary's and `control_ids` more."""
        vocabulary = read_json(folder / "vocab.json", RootModel[dict[str, int]]).root
        lines = read_text(folder / "merges.txt").split("\n")
        merges = [line.split(" ") for line in lines if line and not line.startswith("#version")]
        self.size = len(vocabulary)
        self.tag_marks = set("".join(tags))
        self._control_ids = control_ids
        split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        spec = {
            "version": "1.0",
            "added_tokens": [{"id": id, "content": tag, **_PLAIN_TAG} for id, tag in enumerate(tags, self.size)],
            "normalizer": {"type": "NFC"},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, to_bytes]},
            "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
        }
        self._encode = build_tokenizer(spec, f"vocab.json with merges.txt in {folder}")

    def encode(self, text: str) -> list[int]:
        return [id if id < self.size else id + self._control_ids for id in self._encode(text)]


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
