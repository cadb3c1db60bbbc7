"""Number words in any language, from the Unicode spelling rules."""

from functools import cache, lru_cache

from unicode_rbnf import RbnfEngine

MAX_DIGITS = 15  # of a number that is said as one
FRACTION_CHARACTERS = "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅐⅛⅜⅝⅞⅑⅒↉"
SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺"
FROM_SUPERSCRIPT = str.maketrans(SUPERSCRIPTS, "0123456789-+")
DASHES = "-‐‑‒–—−"
DASH = f"[{DASHES}]"


@lru_cache(maxsize=8192)
def spell(number: int, language: str, rules: str = "numbering") -> str:
    """Return a whole number in words. `rules` names one of the language's rule sets, such as `cardinal-feminine`."""
    words = _engine(language).format_number(number, ruleset_names=[f"spellout-{rules}"]).text
    return words.replace(",", "").replace("\xad", "")


def spell_digits(text: str, language: str) -> str:
    """Return the name of each digit in the text."""
    return " ".join([spell(int(digit), language) for digit in text if digit.isdecimal()])


def spell_in_groups(digits: str, language: str) -> str:
    """Return the name of each digit, with a comma after every three or four so that a listener can keep up."""
    groups: list[str] = []
    while len(digits) > 5 or (groups and len(digits) > 4):
        size = 4 if len(digits) % 4 == 0 else 3
        groups.append(digits[:size])
        digits = digits[size:]
    return ", ".join([spell_digits(group, language) for group in (*groups, digits)])


@cache
def _engine(language: str) -> RbnfEngine:
    return RbnfEngine.for_language(language)
