"""Numbers with no unit: fractions, ordinals, powers, and the bare number whose class only its context gives."""

import math
import re

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues, numerals
from talkwire.text.notation.english.dates import MONTHS, SHORT_MONTHS, follows_date, may_be_date
from talkwire.text.notation.english.identifiers import in_groups, is_named
from talkwire.text.notation.english.measures import UNIT
from talkwire.text.notation.english.names import is_house_number
from talkwire.text.notation.english.numerals import END, FRACTION, NUMBER, cardinal, in_pairs, number, value, year
from talkwire.text.notation.numbers import DASH, FROM_SUPERSCRIPT, MAX_DIGITS, SUPERSCRIPTS
from talkwire.text.notation.spans import DIGIT, MARK, Match, form

_USUAL_DENOMINATORS = (2, 3, 4, 6, 8, 16, 32, 64)
_BOUND = rf"{DASH}?(?:\d+(?:\.\d+)?|[a-zN∞])"
_YEARS = re.compile(rf"\b(1\d{{3}}){DASH}((?:1\d|20)\d\d)\b")
_SIZES = frozenset(
    "of inch inches cup cups mile miles teaspoon teaspoons tablespoon tablespoons tablet tablets pound pounds ct carat "
    "acre".split()
)
_ENDS_A_PHRASE = ("", "in", "on", "from", "for", "with", "at", "against", "off", "to", "and", "or", "through", "if")
_DATED_THINGS = ("appointment", "meeting", "visit", "flight", "game", "payment", "statement", "order", "deadline")
_STATUSES_AND_PLANES = "200|301|302|400|401|403|404|429|500|502|503|504|501|7[0-8]7"


@form(rf"({FRACTION})(?:(?:rd|th|nd)s?\b)?", DIGIT, MARK)
def fraction(match: Match, context: Context) -> str | None:
    """2-1/2, ⅛, 3/4. Other numbers with a slash may be a date or a score."""
    whole, top, bottom = numerals.fraction_parts(match[1])
    if "/" in match[0] and context.say_as != "fraction":
        if not 0 < top < bottom or re.search(r"(?<!\d)0", match[0]):
            return None
        if not whole and match[0] == match[1] and _may_be_no_fraction(top, bottom, context):
            return None
        is_usual = bottom in _USUAL_DENOMINATORS
        if not is_usual and match[0] == match[1] and not (bottom <= 10 and whole) and context.next_word not in _SIZES:
            return None
    return numerals.fraction(match[1])


def _may_be_no_fraction(top: int, bottom: int, context: Context) -> bool:
    """Whether two numbers may be a date, a step among several, or a tally of shots or wickets."""
    following = context.next_word
    if following in _SIZES:
        return False
    if context.previous.rstrip(".") in (*MONTHS, *SHORT_MONTHS):
        return True
    if math.gcd(top, bottom) > 1 or context.previous.lower() in cues.HEADING.words or cues.counts_something(context):
        return True
    if following in _DATED_THINGS or (
        following == "at" and re.match(r" at (?:\d|noon)", context.after(2)) and bottom > 2
    ):
        return True
    is_tally = context.has(cues.TALLY) and (context.previous != "took" or bottom > 8)
    return following in _ENDS_A_PHRASE and (is_tally or may_be_date(context))


@form(rf"(24/7|50/50|20/20|12b-1)(?![\d/]| ?{UNIT})", DIGIT)
def set_phrase(match: Match, context: Context) -> str:
    """24/7"""
    return " ".join(part.upper() if part.isalpha() else number(part) for part in re.findall(r"\d+|b", match[0]))


@form(rf"({NUMBER})(?:st|nd|rd|th|ST|ND|RD|TH|ˢᵗ|ⁿᵈ|ʳᵈ|ᵗʰ)(s?){END}", DIGIT)
def ordinal(match: Match, context: Context) -> str | None:
    """22nd, 1,000th"""
    if "." in match[1] or len(match[1]) > MAX_DIGITS:
        return None
    return numerals.ordinal(int(value(match[1]))) + match[2]


@form(rf"(?:(?<=[A-Za-z]-)|(?<=U))(\d\d?)s{END}", DIGIT)
def plural_name(match: Match, context: Context) -> str | None:
    """W-2s, omega-3s, U21s. An under-5s reply is left to be a measure."""
    if re.search(r"\b(?:[Aa]n? \w+|T|[Ss]ub)-\Z|\d[a-z]*-\Z|\wU\Z", context.before):
        return None
    return numerals.plural(number(match[1]))


@form(rf"(?:({_STATUSES_AND_PLANES})|([1-9]\d?0|[2-9]))s{END}", DIGIT)
def plural_number(match: Match, context: Context) -> str | None:
    """A run of 404s, a score in the 700s, eight 4s. A 500s timeout is left to be a measure."""
    is_band = len(match[0]) > 3 and re.search(r"\b(?:the|low|mid|high|upper)[ -]\Z", context.before)
    is_counted = context.previous in cues.SMALL_NUMBERS
    if context.has(cues.DURATION) or context.previous in ("in", "to", "=") or not (match[1] or is_band or is_counted):
        return None
    return numerals.plural(in_pairs(match[0][:-1]))


@form(rf"([\[(])({_BOUND}), ?({_BOUND})([\])])", MARK)
def interval(match: Match, context: Context) -> str | None:
    """[0, 1). With brackets that match, it may be a pair or a list."""
    if (match[1] == "[") == (match[4] == "]"):
        return None
    low, high = (
        re.sub(NUMBER, lambda found: number(found[0]), re.sub(DASH, "minus ", end)) for end in match.group(2, 3)
    )
    first, second = ("inclusive", "exclusive") if match[1] == "[" else ("exclusive", "inclusive")
    return f"{low} {first} to {high.replace('∞', 'infinity')} {second}"


@form(rf"([124])x([2468])s{END}", DIGIT)
def plural_size(match: Match, context: Context) -> str:
    """2x4s, 4x4s"""
    return f"{number(match[1])} by {numerals.plural(number(match[2]))}"


@form(rf"(\d+(?:\.\d+)?)[eE]([-−+]?)(\d\d?){END}", DIGIT)
def scientific_number(match: Match, context: Context) -> str:
    """1.5e-3"""
    sign = "minus " if match[2] in ("-", "−") else ""
    return f"{number(match[1])} times ten to the power of {sign}{cardinal(int(match[3]))}"


@form(f"[{SUPERSCRIPTS}]+", MARK)
def superscript(match: Match, context: Context) -> str:
    """x², 2⁶, 10⁻²"""
    power = match[0].translate(FROM_SUPERSCRIPT)
    signs = {"-": "minus", "+": "plus"}
    words = " ".join(signs.get(part) or number(part) for part in re.findall(r"\d+|\D", power))
    base = re.search(r"(?:[\d)]|(?<![A-Za-z])[A-Za-zπ]{1,3})\Z", context.before)
    if not base or not power[-1].isdecimal():  # a footnote's number, or an ion's charge
        return words
    return {"2": "squared", "3": "cubed"}.get(power, f"to the power of {words}")


@form(r"[₀-₉]+", MARK)
def subscript(match: Match, context: Context) -> str:
    """CO₂"""
    return number("".join(str(ord(digit) - ord("₀")) for digit in match[0]))


@form(NUMBER, DIGIT, MARK)
def bare_number(match: Match, context: Context) -> str:
    """Any number that no other form has taken."""
    if match[0].isdecimal():
        words = _whole_number(match[0], context)
    elif re.fullmatch(r"\d+\.[1-9]\d", match[0]) and context.has(cues.VERSION):
        words = " point ".join(map(number, match[0].split(".")))
    else:
        words = number(match[0])
    return cues.pause_after_tens(context) + words + cues.pause_before_number(context)


def _whole_number(written: str, context: Context) -> str:
    if len(written) > MAX_DIGITS:
        return in_groups(written)
    if context.say_as in ("cardinal", "number", "ordinal"):
        return numerals.ordinal(int(written)) if context.say_as == "ordinal" else cardinal(int(written))
    if len(written) > 1 and written.startswith("0"):
        return in_groups(written)
    if len(written) <= 2:
        return cardinal(int(written))
    if context.attached.rstrip(".,:;)") == "p" and written in ("360", "480", "720", "1080", "1440", "2160"):
        return in_pairs(written)
    if context.has(cues.ROOM) and not cues.counts_something(context):
        return in_pairs(written)
    if len(written) == 4 and follows_date(context) and not cues.counts_something(context):
        return year(int(written))
    if len(written) <= 5 and is_house_number(context):
        return in_pairs(written)
    if re.search(r"(?:[#*•]|[Xx]{2}|[a-z] \(?x|\.\.\.|…|[ (]… |[A-Z]-?|[a-z]:)\Z", context.before) and not _is_year(
        written, context
    ):
        return in_groups(written)
    if is_named(written, context):
        return in_groups(written)
    if _is_year(written, context):
        return year(int(written))
    is_long = len(written) >= 5 and not written.endswith("00" if len(written) == 5 else "000")
    is_quantity = context.has(cues.QUANTITY) and not (context.previous.isupper() and context.previous.isalpha())
    if is_long and not is_quantity and not cues.counts_something(context):
        return in_groups(written)
    return cardinal(int(written))


def _is_year(written: str, context: Context) -> bool:
    if len(written) != 4 or not 1000 < int(written) < 2100 or context.before.endswith("#"):
        return False
    if context.say_as.startswith("date") or context.has(cues.ERA):
        return True
    if int(written) >= 1900:
        return context.has(cues.YEAR) or not cues.counts_something(context)
    if context.before.endswith("(") and context.attached.startswith(")") and not written.endswith("00"):
        return True
    if re.search(rf"\b1\d{{3}}{DASH}\Z", context.before) and not cues.YEAR.words.isdisjoint(context.terms_before[1:2]):
        return not cues.counts_something(context)
    years = _YEARS.search(context.before[-5:] + written + context.attached)
    if years and not (years[1].endswith("0") and years[2].endswith("0")):
        return True
    return context.has(cues.YEAR) and not cues.counts_something(context)
