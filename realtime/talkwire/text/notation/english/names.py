"""Notation in letters: abbreviations, streets and Roman numerals."""

import re

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues
from talkwire.text.notation.english.dates import full_stop
from talkwire.text.notation.english.numerals import cardinal, ordinal
from talkwire.text.notation.spans import LETTER, MARK, Match, form, one_of
from talkwire.text.sentences import ENGLISH_OPENERS

ABBREVIATIONS = {
    "e.g.": "for example", "i.e.": "that is", "approx.": "approximately", "vs.": "versus", "vs": "versus",
    "w/o": "without", "w/": "with", "n/a": "N A", "acct.": "account", "acct": "account", "appt.": "appointment",
    "dept.": "department", "qty": "quantity", "qty.": "quantity", "incl.": "including",
    "excl.": "excluding", "m-f": "Monday to Friday",
}  # fmt: skip
BEFORE_NUMBERS = {
    "no": "number", "ext": "extension", "apt": "apartment", "ste": "suite", "rm": "room", "fl": "floor",
    "bldg": "building", "hwy": "highway", "rte": "route", "vol": "volume", "ch": "chapter", "fig": "figure",
    "pp": "pages", "ref": "reference", "tel": "telephone", "exp": "expiry", "sec": "section",
}  # fmt: skip
STREETS = {
    "St": "Street", "Dr": "Drive", "Ave": "Avenue", "Blvd": "Boulevard", "Rd": "Road", "Ln": "Lane", "Ct": "Court",
    "Pl": "Place", "Pkwy": "Parkway", "Hwy": "Highway", "Sq": "Square", "Cir": "Circle", "Ter": "Terrace",
}  # fmt: skip
DIRECTIONS = {
    "N": "North", "S": "South", "E": "East", "W": "West",
    "NE": "Northeast", "NW": "Northwest", "SE": "Southeast", "SW": "Southwest",
}  # fmt: skip
PLACES = {"Mt": "Mount", "Ft": "Fort"}
TITLES = ("Mr", "Mrs", "Ms", "Dr", "Prof")
_ONES = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
_TENS = ("", "X", "XX", "XXX", "XL", "L", "LX", "LXX", "LXXX")
ROMAN = {_TENS[count // 10] + _ONES[count % 10]: count for count in range(1, 90)}

_NEVER_AFTER_PRONOUN = ("", "of", "in", "on", "at", "from", "with", "by", "after", "is", "has")
_LOW_ROMAN = one_of(_ONES[1:])
_STREET = one_of([*STREETS, *STREETS.values(), "Way", "Broadway"])
_STREET_NAME = re.compile(rf"(?: (?:[A-Z][A-Za-z]*\.?|\d+(?:st|nd|rd|th))){{0,3}}? {_STREET}\b")
_NAME_SO_FAR = re.compile(r"(?: (?:[A-Z][A-Za-z]*\.?|\d+(?:st|nd|rd|th)))+ ?")
# A street's name follows a number, a direction or a preposition. "Call Dr. Lee" has a capital only for its place.
_AFTER_NAME = re.compile(r"(?:\S (?:[A-Z][a-z]+|[A-Z]{3})|\d(?:st|nd|rd|th)) \Z")
_AFTER_ADDRESS = re.compile(r"(?:\d|\b(?:on|onto|at|to|along|of|and|[NSEW]\.?))(?: [A-Z][a-z]+){1,2} \Z")


def is_house_number(context: Context) -> bool:
    """Whether a street's name follows the span. It waits only while the words so far could begin one."""
    for count in range(1, 5):
        is_lettered = re.fullmatch("[A-Z]?", context.attached)  # 221B
        after = context.after(count)[len(context.attached) :] if is_lettered else ""
        if _STREET_NAME.match(after):
            return True
        if not _NAME_SO_FAR.fullmatch(after):
            break
    return False


@form(rf"(?<![\w/])(?i:{one_of(ABBREVIATIONS)})(?:(?<=[./])(?<!w/)|(?![A-Za-z]))", LETTER)
def abbreviation(match: Match, context: Context) -> str | None:
    """e.g., approx., w/o"""
    return None if match[0] == "VS" else ABBREVIATIONS.get(match[0].lower())


@form(rf"((?i:{one_of(BEFORE_NUMBERS)}))(?![A-Za-z])(\.?)", LETTER)
def abbreviation_before_number(match: Match, context: Context) -> str | None:
    """No. 5, ext. 204, Apt 4B"""
    name = match[1].lower()
    if (
        name not in BEFORE_NUMBERS
        or match[1] in ("FL", "RM", "CH", "PP")
        or (name in ("no", "fig", "exp", "sec") and not match[2])
    ):
        return None
    return BEFORE_NUMBERS[name] if re.match(r" ?#?(?:\d|[A-Z]\d|[A-HJ-Z]\b)", context.after(1)) else None


@form(rf"({one_of(STREETS)})(?![A-Za-z])\.?", LETTER)
def street(match: Match, context: Context) -> str | None:
    """Maple Dr., 5th Ave. Before a name, Dr. and St. are titles."""
    before = context.before
    if match[1] in ("St", "Dr"):
        is_named = _AFTER_NAME.search(before) or (match[1] == "St" and re.search(r"[A-Z][a-z]+ \Z", before))
        following = context.next_word if is_named or match[1] == "St" else ""
        precedes_name = following[:1].isupper() and following not in (*ENGLISH_OPENERS, *DIRECTIONS, "Apt", "Suite")
        is_address = _AFTER_ADDRESS.search(before) and not re.search(r"day \Z", before)
        if not is_named or (precedes_name and not is_address):
            return "Saint" if match[1] == "St" and precedes_name else None
    elif not re.search(r"(?:[A-Z][A-Za-z]+|\d(?:st|nd|rd|th)) \Z", before):
        return None
    return STREETS[match[1]] + full_stop(match[0], context)


@form(rf"({one_of(TITLES)})\.", LETTER)
def title(match: Match, context: Context) -> str:
    """Mr. Lee, without the full stop at which a model would pause."""
    return match[1]


@form(r"(?<![\w.])(inc|ex)\.", LETTER)
def before_tax(match: Match, context: Context) -> str | None:
    """inc. VAT"""
    return f"{match[1].removesuffix('c')}cluding" if context.next_word in ("VAT", "GST", "tax") else None


@form(r"(Mt|Ft)\b\.?", LETTER)
def place(match: Match, context: Context) -> str | None:
    """Mt. Fuji, Ft. Worth"""
    is_name = context.next_word.istitle() and not context.previous[-1:].isdecimal()
    return PLACES[match[1]] if is_name else None


@form(r"[BTQ]ID\b", LETTER)
def doses_a_day(match: Match, context: Context) -> str | None:
    """500 mg BID, which is said in letters."""
    return " ".join(match[0]) if any(term[0].isdecimal() for term in context.terms_before[:4]) else None


@form(rf"(?<![\w.])({one_of(DIRECTIONS)})(?![\w'’&/-]|\.\w)\.?", LETTER)
def direction(match: Match, context: Context) -> str | None:
    """1204 N. Main St., Pennsylvania Ave NW. An initial stays a letter."""
    if re.search(rf"\b{_STREET}\.? \Z", context.before):
        return DIRECTIONS[match[1]] + full_stop(match[0], context)
    if not re.search(r"(?:\d|\b[a-z]+) \Z", context.before):
        return None
    return DIRECTIONS[match[1]] if is_house_number(context) else None


@form(rf"(?<![\w-])({_LOW_ROMAN})(?:[-–]({_LOW_ROMAN})|([A-C]))(?![\w-])", LETTER)
def roman_range(match: Match, context: Context) -> str | None:
    """Grade I-II, stage IIIB"""
    if not context.has(cues.SERIES):
        return None
    return f"{cardinal(ROMAN[match[1]])} {match[3] or 'to ' + cardinal(ROMAN[match[2]])}"


@form(rf"(?<![\w-]){one_of(ROMAN)}(?![\w&]|['’](?!s\b)|-[a-z]|\.\w)", LETTER)
def roman_numeral(match: Match, context: Context) -> str | None:
    """Chapter IV, Henry VIII, Rocky II. An IV is letters, and the pronoun I stays."""
    written, previous = match[0], context.previous
    if previous.isalpha() and context.has(cues.SERIES) and written not in ("L", "XL"):
        is_pronoun = written == "I" and not (previous.istitle() and len(context.terms_before) > 1)
        if is_pronoun and context.next_word not in ("", "of", "is", "and", "or", "diabetes", "covers"):
            return None
        return cardinal(ROMAN[written]) + cues.pause_before_number(context)
    if previous.isalpha() and previous.istitle() and context.has(cues.RULER) and ROMAN[written] < 24:
        is_initial = len(written) == 1 and context.attached == "." and context.after(1).strip(". ")
        if is_initial or (written == "I" and context.next_word not in _NEVER_AFTER_PRONOUN):
            return None
        return f"the {ordinal(ROMAN[written]).title()}"
    if written == "IV":
        return "I V"
    is_plainly_roman = "I" in written and len(written) > 1 and written not in ("XI", "LI", "VI")
    return cardinal(ROMAN[written]) + cues.pause_before_number(context) if is_plainly_roman else None


@form(r"(?<!\S)--?(?=[A-Za-z])", MARK)
def option(match: Match, context: Context) -> str | None:
    """--force, ls -la. In a sum the dash is a sign."""
    if match[0] == "-" and context.previous in ("=", "+", "×", "*", "/"):
        return "minus"
    return "dash " * len(match[0]) if context.before.strip() or match[0] == "--" else None


@form(r"WW(II|I)\b", LETTER)
def world_war(match: Match, context: Context) -> str:
    """WWII"""
    return f"World War {cardinal(ROMAN[match[1]])}"


@form(rf"(?<=[a-z\d%])[.!?,](?={one_of(ENGLISH_OPENERS)}\b(?![.(]))", MARK)
def lost_space(match: Match, context: Context) -> str:
    """It has shipped.The rest follows."""
    return match[0] + " "


@form(r"(?<=[A-Za-z\d])\.(?=(?:[a-z]+|COM|NET|ORG)\b)", MARK)
def dot_in_name(match: Match, context: Context) -> str | None:
    """main.py, os.path, but not a.m."""
    return "dot" if re.search(r"\w\w\Z|\d\Z", context.before) else None


@form(r"(?<![^\s/*(\"“])\.(?=[a-z]{2}|[A-Z]{2})", MARK)
def leading_dot(match: Match, context: Context) -> str:
    """.env, ~/.ssh, *.pyc, .NET"""
    return "dot"
