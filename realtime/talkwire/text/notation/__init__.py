"""Turns numbers, amounts, dates and addresses into words."""

from functools import cache

from talkwire.text.notation import european
from talkwire.text.notation.chinese import CHINESE
from talkwire.text.notation.english import ENGLISH
from talkwire.text.notation.european import tables
from talkwire.text.notation.spans import Language

_TABLES = {
    "german": tables.GERMAN,
    "french": tables.FRENCH,
    "spanish": tables.SPANISH,
    "italian": tables.ITALIAN,
    "portuguese": tables.PORTUGUESE,
}


@cache
def notation_of(language: str | None) -> Language | None:
    """Return a language's notation by its English name, or None if its digits are left to the model."""
    if language in _TABLES:
        return european.build(_TABLES[language])
    return {"english": ENGLISH, "chinese": CHINESE}.get(language or "")
