"""Builds a tokenizer in a way that both tokenizers 0.x and 1.x understand.

Both are in use: a plain install gets 1.x, while transformers, which `talkwire check` needs, holds it at 0.23.
"""

import json
from collections.abc import Callable
from typing import Any

from tokenizers import Tokenizer

from talkwire_engine.errors import SetupError
from talkwire_engine.interface import TextEncoder, TurnPlan

Encode = Callable[[str], list[int]]


def build_tokenizer(spec: dict[str, Any], source: str) -> Encode:
    """Return the function from text to ids for `spec`, which is in the format of tokenizer.json."""
    try:
        tokenizer: Any = Tokenizer.from_str(json.dumps(spec))
        if hasattr(tokenizer, "compile"):  # from 1.0 on, only a compiled tokenizer can encode
            tokenizer = tokenizer.compile()
    except Exception as error:  # the library raises no narrower type
        raise SetupError(f"{source} is not a valid tokenizer: {error}") from None
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


class WholeText(TextEncoder):
    """For a model that reads all of a segment's text before it speaks: it is tokenised at its end, with the preface."""

    def __init__(self, encode: Encode, plan: TurnPlan, tidy: Callable[[str], str] = str.strip) -> None:
        self._encode, self._plan, self._tidy = encode, plan, tidy
        self._text = ""

    def push(self, text: str, final: bool) -> list[int]:
        self._text += text
        if not final:
            return []
        text = self._text if self._plan.verbatim else self._tidy(self._text)
        return self._encode(self._plan.preface + text) if text else []
