"""The ways in which English says a number, and the shapes in which it writes one."""

import re
import unicodedata

from talkwire.text.notation.numbers import DASH, FRACTION_CHARACTERS, MAX_DIGITS, spell, spell_digits
from talkwire.text.words import THIN_SPACE

MAX_GROUPED_DIGITS = 18
END = r"(?![A-Za-z\d])"
_GROUPED = (
    rf"[1-9]\d{{0,2}}(?:[,'’_{THIN_SPACE}]\d{{3}})+(?!\d)"
    r"|[1-9]\d?(?:,\d\d)+,\d{3}(?!\d)"  # 2,75,000
    # An ordinary space may part two numbers, as in "2 500 mg tablets".
    r"|[1-9]\d{0,2}(?: 0\d\d(?: \d{3})*|(?: \d{3}){2,})(?![\d-])"
)
NUMBER = rf"(?:(?:{_GROUPED}|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
FRACTION = (
    rf"(?:(?:\d+(?: |{DASH})?)?[{FRACTION_CHARACTERS}]"
    rf"|(?<!\d/)(?:\d{{1,3}}(?: |{DASH}))?\d{{1,3}}[/⁄]\d{{1,4}}(?!\d|[./]\d))"  # no part of 4/5/6
)

_INDIAN = re.compile(r"\d\d?(?:,\d\d)+,\d{3}")
_FRACTION_PARTS = re.compile(rf"(?:(\d+)(?: |{DASH}))?(\d+)[/⁄](\d+)")
_DENOMINATORS = {2: ("half", "halves"), 4: ("quarter", "quarters"), 100: ("hundredth", "hundredths")}


def cardinal(number: int) -> str:
    return spell(number, "en", "cardinal-verbose").replace("-", " ")


def ordinal(number: int) -> str:
    return spell(number, "en", "ordinal-verbose").replace("-", " ")


def digits(text: str) -> str:
    return spell_digits(text, "en")


def year(number: int) -> str:
    return spell(number, "en", "numbering-year").replace("-", " ")


def plural(words: str) -> str:
    """Return the plural of a number's name: twos, sixes, thirties."""
    return re.sub("y$", "ie", words) + ("es" if words.endswith("x") else "s")


def in_pairs(text: str) -> str:
    """Say a house, room or clock number: 350 is "three fifty", and 1204 "twelve oh four"."""
    if len(text) > 4 or text.startswith("0"):
        return digits(text)
    if len(text) < 3 or text.endswith("000"):
        return cardinal(int(text))
    return f"{cardinal(int(text[:-2]))} {last_pair(text[-2:])}"


def last_pair(pair: str) -> str:
    if int(pair) == 0:
        return "hundred"
    return f"oh {digits(pair[1])}" if int(pair) < 10 else cardinal(int(pair))


def number(written: str) -> str:
    """Say a `NUMBER`. One with a leading zero, or too long to have a name, is said digit by digit."""
    grouped, _, decimals = written.partition(".")
    whole = grouped if grouped.isdecimal() else re.sub(r"\D", "", grouped)
    if (
        not whole
        or len(whole) > (MAX_DIGITS if whole == grouped else MAX_GROUPED_DIGITS)
        or (len(whole) > 1 and whole.startswith("0"))
    ):
        words = digits(whole)
    elif "," in grouped and _INDIAN.fullmatch(grouped):
        words = _in_lakhs(int(whole))
    else:
        words = cardinal(int(whole))
    return f"{words} point {digits(decimals)}".lstrip() if decimals else words


def value(written: str) -> float:
    """Return what a `NUMBER` comes to."""
    return float(re.sub(r"[^\d.]", "", written))


def fraction_parts(written: str) -> tuple[str, int, int]:
    """Return a `FRACTION`'s whole number, which may be "", and its top and bottom."""
    if written[-1] in FRACTION_CHARACTERS:
        top, bottom = unicodedata.normalize("NFKC", written[-1]).split("⁄")
        return re.sub(r"\D", "", written[:-1]), int(top), int(bottom)
    parts = _FRACTION_PARTS.fullmatch(written)
    assert parts
    return parts[1] or "", int(parts[2]), int(parts[3])


def fraction(written: str) -> str:
    whole, top, bottom = fraction_parts(written)
    one, several = _DENOMINATORS.get(bottom) or (ordinal(bottom), ordinal(bottom) + "s")
    if not whole:
        return f"{cardinal(top)} {one if top == 1 else several}"
    if top == 1:
        return f"{number(whole)} and {'an' if one.startswith('e') else 'a'} {one}"
    return f"{number(whole)} and {cardinal(top)} {several}"


def _in_lakhs(amount: int) -> str:
    crores, lakhs, rest = amount // 10**7, amount // 10**5 % 100, amount % 10**5
    parts = [(crores, " crore"), (lakhs, " lakh"), (rest, "")]
    return " ".join(cardinal(count) + name for count, name in parts if count)
