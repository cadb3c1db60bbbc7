"""Text to ids by the checkpoint's tokenizer.json, with its added tokens taken out so that no text can become one."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from talkwire_engine.errors import SetupError
from talkwire_engine.models.common.tokenizer import build_tokenizer
from talkwire_engine.validation import read_json


class _AddedToken(BaseModel):
    id: int
    content: str


class _TokenizerFile(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    added_tokens: list[_AddedToken]
    normalizer: Any = None
    pre_tokenizer: Any
    model: Any


class TextTokenizer:
    """Encodes plain text, and knows the ids of the three tokens that structure a prompt."""

    def __init__(self, folder: Path) -> None:
        file = read_json(path := folder / "tokenizer.json", _TokenizerFile)
        spec = {"version": "1.0", **dict(file), "added_tokens": []}
        self.encode = build_tokenizer(spec, str(path))
        ids = {token.content: token.id for token in file.added_tokens}
        try:
            self.start, self.end, self.voice = ids["<|im_start|>"], ids["<|im_end|>"], ids["<|voice|>"]
        except KeyError as error:
            raise SetupError(f"{path} has no token {error}") from None
