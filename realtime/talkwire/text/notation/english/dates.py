"""Dates, weekdays and decades."""

import re

from babel.dates import get_day_names, get_month_names

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues, numerals
from talkwire.text.notation.english.numerals import END, cardinal, digits, last_pair, number, ordinal, year
from talkwire.text.notation.numbers import DASH
from talkwire.text.notation.spans import DIGIT, LETTER, MARK, Match, form, one_of

MONTHS = [get_month_names(locale="en")[month] for month in range(1, 13)]
WEEKDAYS = list(get_day_names(locale="en").values())
SHORT_MONTHS = {name[:3]: name for name in MONTHS if name != "May"} | {"Sept": "September"}
SHORT_WEEKDAYS = {name[:3]: name for name in WEEKDAYS} | {"Tues": "Tuesday", "Thur": "Thursday", "Thurs": "Thursday"}

MONTH = rf"(?:{one_of(MONTHS)}|{one_of(SHORT_MONTHS)})(?![a-z])"
MERIDIEM = r"(?i:[ap]\.m\b\.?|[ap]m(?![a-z]))"
_DAY = r"(?:[12]\d|3[01]|0?[1-9])"
_SUFFIX = r"(?:st|nd|rd|th)?"
_WEEKDAY = rf"(?:{one_of(SHORT_WEEKDAYS)}|{one_of(WEEKDAYS)})(?![a-z])"
_AFTER_MONTH = re.compile(rf"\b{MONTH}\.? ?\Z")
_AFTER_DATE = re.compile(rf"\b{MONTH}\.?(?: ?{_DAY}{_SUFFIX}(?:{DASH}{_DAY}{_SUFFIX})?)?,? \Z")
_GOES_ON = re.compile(
    rf" (?:[^A-Z]|{MONTH}|{_WEEKDAY}|[A-Z]{{2,4}}\b|Eastern|Central|Mountain|Pacific|Apt|Suite|Ste|Unit)"
)


def full_stop(written: str, context: Context) -> str:
    """Return the full stop of an abbreviation that is said in full, if it also ends the sentence."""
    if not written.endswith(".") or context.attached:
        return ""
    return "" if _GOES_ON.match(context.after(1)) else "."


def follows_date(context: Context) -> bool:
    return bool(_AFTER_DATE.search(context.before[-28:]))


def may_be_date(context: Context) -> bool:
    """Whether two numbers with a slash stand where a date might: "by 3/4", or "from 3/1 to 3/8"."""
    return context.has(cues.MAYBE_DATE) or bool(re.search(r"\d/\d\d? (?:to|and|or) \Z", context.before))


@form(r"(\d{4})([-/.‑–])([01]?\d)\2([0-3]?\d)(?:(T)(?=\d\d:)|(?!\d|[-/.]\d))", DIGIT)
def year_first_date(match: Match, context: Context) -> str | None:
    """2026-03-01, 2026/03/01T09:30"""
    month, day = int(match[3]), int(match[4])
    if not (1 <= month <= 12 and 1 <= day <= 31 and 1500 < int(match[1]) < 2200) or context.has(cues.VERSION):
        return None
    return f"{_day_of(day, month, context)} {year(int(match[1]))}" + (" at" if match[5] else "")


@form(r"(\d\d?)([-/.‑–])(\d\d?)\2((?:1[5-9]|2[01])\d\d|\d\d)(?!\d|[-/.]\d)", DIGIT)
def numeric_date(match: Match, context: Context) -> str | None:
    """03/04/2026 is month first, and 18-03-2027 can only be day first."""
    first, second, written_year = int(match[1]), int(match[3]), match[4]
    if len(written_year) == 2 and match[2] != "/" and not (context.has(cues.DATE) or context.say_as.startswith("date")):
        return None
    if match[2] == "." and len(match[0]) < 8 and len(written_year) == 2 and not context.say_as:  # on 3.8.18
        return None
    if context.say_as == "date ymd" and len(written_year) == 2:
        first, second, written_year = second, int(written_year), match[1].zfill(2)
    is_day_first = first > 12 or context.say_as == "date dmy"
    day, month = (first, second) if is_day_first else (second, first)
    if not (1 <= month <= 12 and 1 <= day <= 31) or context.has(cues.VERSION):
        return None
    said_year = year(int(written_year)) if len(written_year) == 4 else _short_year(written_year)
    return f"{_day_of(day, month, context) if is_day_first else f'{MONTHS[month - 1]} {ordinal(day)}'}, {said_year}"


@form(rf"(1[0-2]|0?[1-9])/({_DAY}){DASH}(1[0-2]|0?[1-9])/({_DAY})(?![\d/%A-Za-z\"]|\.\d)", DIGIT)
def short_date_range(match: Match, context: Context) -> str | None:
    """10/16–11/15. A range of fractions, ratings or odds, such as 1/4-1/2 or 5/2-7/2, is not one."""
    ends = [(int(match[1]), int(match[2])), (int(match[3]), int(match[4]))]
    are_fractions = all(top <= bottom and bottom in (2, 3, 4, 5, 6, 8, 10, 12, 16, 20) for top, bottom in ends)
    are_odds = match[2] == match[4] and int(match[2]) <= 4
    are_fractions = are_fractions and ends[0][0] / ends[0][1] < ends[1][0] / ends[1][1]
    if are_fractions or are_odds or context.say_as.startswith(("fraction", "date d")):
        return None
    return " to ".join(f"{MONTHS[month - 1]} {ordinal(day)}" for month, day in ends)


@form(r"(\d\d?)/(\d\d?)(?![\d/%A-Za-z\"]|\.\d)", DIGIT)
def short_date(match: Match, context: Context) -> str | None:
    """On 5/12, due 25/12."""
    first, second = int(match[1]), int(match[2])
    if match[0] == "24/7":
        return None
    if not (context.has(cues.DATE) or context.say_as.startswith("date")):
        is_ambiguous = second in (5, 10) and may_be_date(context) and context.next_word != "of"  # or a rating
        return f"{number(match[1])} slash {number(match[2])}" if is_ambiguous and not context.say_as else None
    if first < second <= 8 and context.next_word not in ("", "at", "and", "or", "from", "to", "for"):
        return None  # on 1/2 tablet
    if second >= 20 and re.search(r"(?:[Ee]xpir\w+|valid|good) \w+ \Z", context.before) and context.has(cues.CARD):
        return None  # it may be a month and a year
    if first > 12 or context.say_as.startswith("date d"):
        return _day_of(first, second, context) if 1 <= first <= 31 and 1 <= second <= 12 else None
    return f"{MONTHS[first - 1]} {ordinal(second)}" if first and 1 <= second <= 31 else None


@form(rf"({_DAY}){_SUFFIX}(?: ?{DASH} ?({_DAY}){_SUFFIX})?(?![\dA-Za-z%/°]|[.,:]\d)", DIGIT)
def day_after_month(match: Match, context: Context) -> str | None:
    """March 3, March 3-5"""
    if not _AFTER_MONTH.search(context.before[-12:]):
        return None
    if re.search(rf"\b\d\d? {MONTH} \Z", context.before) and len(match[0]) == 2:  # the year of 12 Jun 25
        return None
    if match[0].isdecimal() and cues.counts_something(context) and re.search(r"(?i)\bin \w+ \Z", context.before):
        return None  # in March 12 people left
    if (not match[2] or " " in match[0]) and re.fullmatch(MERIDIEM + "|p", context.next_word):
        return None
    return " to ".join(ordinal(int(day)) for day in match.groups() if day)


@form(
    rf"({_DAY}){_SUFFIX}(?:{DASH}({_DAY}){_SUFFIX})?([ -]?)({MONTH})(?:(?:-|,? )((?:1[5-9]|20)\d\d){END}|(\.))?", DIGIT
)
def day_before_month(match: Match, context: Context) -> str | None:
    """1st May, 3-5 June 2026, 12-Mar-2026"""
    if context.has(cues.HEADING) and context.terms_before[0] in cues.HEADING.words:
        return None
    days = " to ".join(ordinal(int(day)) for day in match.group(1, 2) if day)
    words = f"{_article(context)}{days} of {SHORT_MONTHS.get(match[4], match[4])}"
    if match[5]:
        return f"{words}, {year(int(match[5]))}"
    return words + (full_stop(match[0], context) if match[4] in SHORT_MONTHS else match[6] or "")


@form(rf"({_WEEKDAY}|{MONTH})\.? ?{DASH} ?({_WEEKDAY}|{MONTH})", LETTER)
def named_range(match: Match, context: Context) -> str:
    """Mon-Fri, Jan–Mar"""
    return " to ".join((SHORT_WEEKDAYS | SHORT_MONTHS).get(name, name) for name in match.groups())


@form(rf"({one_of(SHORT_MONTHS)})(?![A-Za-z])\.?", LETTER)
def short_month(match: Match, context: Context) -> str | None:
    """Jan 5, but not "ask Jan"."""
    return SHORT_MONTHS[match[1]] if re.match(r" ?['’]?\d", context.after(1)) else None


@form(rf"({one_of(SHORT_WEEKDAYS)})(?![A-Za-z'’])\.?", LETTER)
def short_weekday(match: Match, context: Context) -> str | None:
    """Tue, Jan 5. Sat, Sun and Wed are also ordinary words, so they need a date, a time or another day beside them."""
    if match[1] in ("Sat", "Sun", "Wed", "Mon"):
        link = r"(?:[,:/]| and| or| to| through| &| at| from)? ?"
        is_beside = re.search(rf"(?:\b{_WEEKDAY}\.?{link}|\b(?:on|next|every|until|closed) )\Z", context.before)
        if re.match(r" (?!AM|PM)[A-Z][a-z]", context.past_comma) and not re.match(f" {MONTH}", context.past_comma):
            return None
        if re.search(r"(?i)\bthe \Z", context.before):
            return None
        if not is_beside and not re.match(rf"{link}(?:\d|{MONTH}|{_WEEKDAY})", _rest_of_date(context)):
            return None
    return SHORT_WEEKDAYS[match[1]] + full_stop(match[0], context)


@form(rf"(['’‘])?((?:1\d|20)?\d0)(['’])?s{END}", DIGIT, MARK)
def decade(match: Match, context: Context) -> str | None:
    """The 1980s, '70s, her 30s. A 30s wait is left to be a measure."""
    written = match[2]
    if written == "00" and not match[1]:
        return None
    if len(written) == 2 and not (match[1] or match[3]):
        if context.has(cues.DURATION) and not re.search(r"\b(?:their|your|his|her|my) \Z", context.before):
            return None
        in_a_list = re.search(r"\d0['’]?s(?:,| and| or| to|-|–) ?\Z", context.before)
        in_a_list = in_a_list or re.match(r"[-–]\d0s|°", context.attached)
        if not in_a_list and context.next_word in ("and", "or", "to"):
            in_a_list = re.match(r" \w+ ['’]?\d0['’]?s", context.after(2))
        if not (in_a_list or context.previous.lower() == "the" or context.has(cues.DECADE)):
            return None
    words = year(int(written)) if len(written) == 4 else cardinal(int(written) or 2000)
    return numerals.plural(words)


@form(r"10{1,3}s\b", DIGIT)
def magnitude(match: Match, context: Context) -> str | None:
    """100s of them"""
    is_vague = match[0] != "10s" and context.next_word == "of" and not context.has(cues.DURATION)
    return cardinal(int(match[0][:-1])).removeprefix("one ") + "s" if is_vague else None


def _rest_of_date(context: Context) -> str:
    rest = context.past_comma
    return context.after(2) if rest.strip() in ("and", "or", "to", "through", "&", "at", "from") else rest


def _article(context: Context) -> str:
    return "" if context.previous.lower() == "the" else "the "


def _day_of(day: int, month: int, context: Context) -> str:
    return f"{_article(context)}{ordinal(day)} of {MONTHS[month - 1]}"


def _short_year(written: str) -> str:
    return digits(written) if written == "00" else last_pair(written)
