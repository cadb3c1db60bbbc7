"""Clients name a language by its code, such as `en-US`, and models by its English name."""

import re
from collections.abc import Sequence

from talkwire_engine.languages import english_names


def offered_language(asked: str, offered: Sequence[str]) -> str | None:
    """Return the model's name for a language's code or name, or None if it has no such language."""
    base = _base(asked)
    return next((name for name in offered if _base(name) in (base, *english_names(base))), None)


def _base(code: str) -> str:
    return re.split("[-_]", code.lower(), maxsplit=1)[0]
