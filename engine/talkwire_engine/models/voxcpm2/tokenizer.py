"""Text to ids. The control strings are left out of the vocabulary, so no text can become a control token."""

import json
import re
from pathlib import Path

from tokenizers import Tokenizer

from talkwire_engine.errors import SetupError
from talkwire_engine.model import Script, TextEncoder

_SEVERAL_CHARACTERS = re.compile("▁*([\u4e00-\u9fff]{2,})")
_OPENING_BRACKETS = re.compile(r"^[(（\s]+([^)）]*)[)）]*")


class TextTokenizer:
    def __init__(self, folder: Path) -> None:
        path = folder / "tokenizer.json"
        try:
            self._tokenizer = Tokenizer.from_str(json.dumps(json.loads(path.read_bytes()) | {"added_tokens": []}))
        except Exception as error:  # the library raises no narrower type
            raise SetupError(f"cannot read {path}: {error}") from None

    def encode(self, text: str) -> list[int]:
        """The model was trained with Chinese characters one to a token."""
        encoding, ids = self._tokenizer.encode(re.sub(r"\s+", " ", text), add_special_tokens=False), list[int]()
        for token, whole in zip(encoding.tokens, encoding.ids, strict=True):
            several = _SEVERAL_CHARACTERS.fullmatch(token)
            parts = [self._tokenizer.token_to_id(character) for character in several[1]] if several else [whole]
            known = [part for part in parts if part is not None]
            ids += known if known == parts else [whole]
        return ids


class WholeText(TextEncoder):
    """A segment's text is tokenised at its end, together with the preface."""

    def __init__(self, tokenizer: TextTokenizer, script: Script) -> None:
        self._tokenizer, self._script = tokenizer, script
        self._text = ""

    def push(self, text: str, final: bool) -> list[int]:
        self._text += text
        if not final:
            return []
        # The model takes words in brackets at the front as a description of the voice, and would not speak them.
        text = self._text if self._script.verbatim else _OPENING_BRACKETS.sub(r"\1 ", self._text.strip()).rstrip()
        return self._tokenizer.encode(self._script.preface + text) if text else []
