"""The English names of languages, from the Unicode locale data."""

from functools import cache

from babel import Locale

# Where models and Piper voices use another name than that data has.
_OTHER_NAMES = {"bn": "bengali", "cmn": "chinese", "fa": "farsi", "ku": "kurmanji kurdish", "nb": "norwegian"}


def english_names(code: str) -> list[str]:
    """Return the names, in lower case, of the language with an ISO 639 code. An unknown code has none."""
    return [name.lower() for name in (_OTHER_NAMES.get(code), _names().get(code)) if name]


@cache
def _names() -> dict[str, str]:
    return dict(Locale("en").languages)
