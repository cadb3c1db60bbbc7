"""Builds a tokenizer in a way that both tokenizers 0.x and 1.x understand.

Both are in use: a plain install gets 1.x, while transformers, which `talkwire check` needs, holds it at 0.23.
"""

import json
from collections.abc import Callable
from typing import Any

from tokenizers import Tokenizer

from talkwire_engine.errors import SetupError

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
