"""Text to ids. The control strings are left out of the vocabulary, so no text can become a control token."""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from talkwire_engine.models.common.tokenizer import build_tokenizer
from talkwire_engine.validation import read_json

_CHINESE_WORD = re.compile("[\u4e00-\u9fff]{2,}")
_OPENING_BRACKETS = re.compile(r"^[(（\s]+([^)）]*)[)）]*")


class _Model(BaseModel):
    model_config = ConfigDict(extra="allow")
    vocab: dict[str, int]


class _TokenizerFile(BaseModel):
    model_config = ConfigDict(extra="allow")
    model: _Model


class TextTokenizer:
    """The tokenizer in a folder's tokenizer.json, with upstream's rule of one Chinese character to a token."""

    def __init__(self, folder: Path) -> None:
        path = folder / "tokenizer.json"
        file = read_json(path, _TokenizerFile)
        no_markers: dict[str, Any] = {"added_tokens": [], "post_processor": None}
        self._encode = build_tokenizer(file.model_dump() | no_markers, str(path))
        self._splits = _chinese_splits(file.model.vocab)

    def encode(self, text: str) -> list[int]:
        ids = self._encode(re.sub(r"\s+", " ", text))
        return [part for id in ids for part in self._splits.get(id, [id])]


def _chinese_splits(vocabulary: dict[str, int]) -> dict[int, list[int]]:
    """Map each token that upstream splits to its characters' ids. It splits "▁今天" only if "今天" is a token too."""
    splits = {}
    for token, id in vocabulary.items():
        word = token.replace("▁", "")
        if _CHINESE_WORD.fullmatch(word) and word in vocabulary and all(each in vocabulary for each in word):
            splits[id] = [vocabulary[character] for character in word]
    return splits


def without_opening_brackets(text: str) -> str:
    """The model takes words in brackets at the front as a description of the voice, and would not speak them."""
    return _OPENING_BRACKETS.sub(r"\1 ", text.strip()).rstrip()
