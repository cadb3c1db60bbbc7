"""A dash, which may be a sign, a range, a score, a subtraction or only a pause."""

import re

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues
from talkwire.text.notation.english.dates import MERIDIEM, MONTH
from talkwire.text.notation.english.measures import UNIT, UNITS
from talkwire.text.notation.english.numerals import NUMBER, number, value
from talkwire.text.notation.english.operands import AMOUNT_STARTS, RIGHT, VARIABLE_BEFORE, amount_before, is_in_sum
from talkwire.text.notation.numbers import DASH, FRACTION_CHARACTERS
from talkwire.text.notation.spans import LETTER, MARK, Match, form

_COUNTED = re.compile(
    r"\d+ (?!(?:SU|in|on|at|for|from|off|against|this|overall|record|count|and|as|to|with|since|ATS)\b)"
)
_NAMED_BY_A_PAIR = re.compile(
    r"\d+ (?:zone|defen[sc]e|formation|scheme|front|punch|start|finish|mark|pitch|guard|center|forward|off \d)\b"
)
_TEAM_STANDS_AT = re.compile(
    r"(?:(?:\b[Tt]hey|\S [A-Z][a-z]+)(?:['’]re| are| were| sits? at)|\b(?:[Ss]?[Hh]e|team)(?:['’]s| is| was)"
    r"| (?:fell|fall|improved?|slipped) to)(?: now| just)? \d\d?\Z"
)
_SIZE = r"(?:\dX[SL]?|X{0,3}[SL]|M)"
_HOUR_AFTER_DAYS = re.compile(rf"(?:{DASH} ?(?:Fri|Sat|Sun)[a-z]*|daily|[Ww]eekdays|[Ww]eekends)[.,:]* \d\d? ?\Z")


@form(rf"{DASH}(?={AMOUNT_STARTS})", MARK)
def minus_sign(match: Match, context: Context) -> str | None:
    """–8 degrees, -$3, UTC-5: a dash that touches a number and follows none."""
    before = context.before
    if re.search(r"\b(?:UTC|GMT) ?\Z", before):
        return "minus"
    if re.search(r"[\w)%°'\"’”.!?-]\Z", before) and not re.search(r"(?:^|[\s(])[\"']\Z", before):
        return None
    left = amount_before(context)
    if left and not left["unit"] and not left["sign"] and context.terms_before[1:2] == []:
        return None
    return None if left and _rises(left, context) and not context.has(cues.SUM) else "minus"


@form(rf"{DASH}|[~～]", MARK)
def dash(match: Match, context: Context) -> str | None:
    """A range, a score or a subtraction. With no cue, numbers that do not rise get only a pause."""
    if context.say_as == "formula" and match[0] == "-":
        return "minus"
    left = amount_before(context)
    if not left or (re.search(r"\b[A-Z]{2,4}\d\Z", context.before) and not context.attached.strip(".,;/)")):  # HER2-
        return _dash_after_word(match[0], context)
    if re.fullmatch(" [A-Z]", left["unit"] or "") and re.match(r"\d\w?\b", context.attached):  # your 2024 W-2
        return None
    after = context.after(0 if context.attached else 1)
    right = RIGHT.match(after)
    is_spaced = context.before.endswith(" ")
    if not right:
        if re.match(rf" ?(?:{MONTH}|noon|midnight|[Pp]resent)", after):
            return "to"
        is_variable = re.match(r" [b-z]\b(?!['’.])|[a-z][)^]| \([a-z]\b", after)
        return "minus" if match[0] == "−" or is_variable else None
    if is_spaced and match[0] == "−":
        return "minus"
    if is_spaced and context.has(cues.HEADING) and re.search(r"[A-Za-z] \d+ \Z", context.before):
        return ","
    is_asked = re.search(r"(?i)\bwhat(?: is|['’]s) \S+ ?\Z", context.before) and not _rises(left, context)
    is_plain_range = not is_spaced and _rises(left, context) and not re.match(r"\S+ ?=", context.after(1))
    if is_asked or (match[0] not in "~～" and not is_plain_range and is_in_sum(is_spaced, context)):
        return "minus"
    if is_spaced and (match[0] == "—" or (right["sign"] and not left["sign"])):
        return ","
    if is_spaced and not _are_of_one_kind(left, right, context):
        return ","
    if left["sign"] and not is_spaced:
        return "to"
    if not is_spaced and _is_tally(left, context):
        return ","
    if _is_two_strengths(left, right, context):
        return "dash"
    if re.search(r"[A-Za-z]\d\Z", context.before) and len(right["number"]) > 3:  # i7-13700K
        return ","
    if left["unit"] or not left["number"].replace(".", "").replace(",", "").isdecimal() or _rises(left, context):
        return "to"
    if _HOUR_AFTER_DAYS.search(context.before):  # Mon–Fri, 9–5
        return "to"
    is_hours = re.match(rf" ?\d\d?(?::\d\d| ?{MERIDIEM})", context.after(2 if is_spaced else 1))
    is_years = re.fullmatch(r"(?:19|20)\d\d", left["number"]) and len(right["number"]) == 2
    if is_hours or is_years or context.has(cues.HOURS) or _is_score(context):
        return "to"
    # After a pause, 20-1 could be heard as twenty one.
    return "dash" if left["number"].endswith("0") and len(right["number"]) < len(left["number"]) else ","


@form(rf"(?<![\w-])(?:({_SIZE}){DASH}((?=\w*X){_SIZE})|(?=X)({_SIZE}){DASH}({_SIZE}))(?![\w-])", LETTER)
def size_range(match: Match, context: Context) -> str:
    """XS-XL, S–3XL"""
    return " to ".join(re.sub(r"\d", lambda digit: number(digit[0]) + " ", size) for size in match.groups() if size)


@form(rf"(?<![\w-])([A-Z])(\d\d?){DASH}\1(\d\d?)(?![\w-])", LETTER)
def lettered_range(match: Match, context: Context) -> str | None:
    """Q1-Q3, L4–L5"""
    letter, low, high = match.groups()
    return f"{letter} {number(low)} to {letter} {number(high)}" if int(low) < int(high) else None


def _dash_after_word(mark: str, context: Context) -> str | None:
    if mark in "~～":
        if context.before[-1:].isalpha() or context.attached.startswith("/"):
            return "tilde"
        return "about" if re.match(rf" ?{AMOUNT_STARTS}", context.after(0 if context.attached else 1)) else None
    if mark == "−":
        return "minus"
    before = context.before
    if mark == "–" and re.search(r"(?<![A-Za-z])[A-Z]\Z", before) and re.match(r"[A-Z]\b", context.attached):
        return "to"  # seats 14A–C
    if re.search(rf"(?:\d {MONTH}\.?|\bnoon) ?\Z", before) and mark != "—":  # 28 Dec–3 Jan, noon–5pm
        end = r"\d" if "noon" in before[-5:] else rf"\d\d?(?:st|nd|rd|th)? {MONTH}"
        return "to" if re.match(f" ?{end}", context.after(2)) else None
    if (unit := re.search(r"\d([A-Za-z]{1,3})\Z", before)) and re.match(rf"[\d.]+{unit[1]}\b", context.attached):
        return "to"  # sizes 2T–5T
    if re.search(r"\b(?:[A-Z]{2,4}\d?|Rh)\Z", before) and not context.attached[:1].isalnum() and mark == "-":  # HIV-
        if context.attached[:1] == "-":
            return None
        if re.search(r"\b(?:AA|BBB?|CCC?)\Z", before):  # a credit rating
            return "minus"
        return None if context.next_word in ("and", "or", "to") else "negative"
    if not before.endswith(" "):
        return "minus" if VARIABLE_BEFORE.search(before) and context.attached[:1].isdecimal() else None
    if context.attached or mark == "—":
        return None
    if VARIABLE_BEFORE.search(before) and not re.search(r"[A-Za-z]{3}[^(]*\) \Z", before):
        return "minus" if re.match(rf" (?:{AMOUNT_STARTS}|\(|[b-z](?![A-Za-z'’]))", context.after(1)) else None
    # Amounts with their nouns: 5 apples - 2 apples = 3.
    has_amount = any(term[0].isdecimal() for term in context.terms_before[:3])
    if has_amount and RIGHT.match(context.after(1)) and "=" in context.after(3).split()[:3]:
        return "minus"
    return None


def _rises(left: Match, context: Context) -> bool:
    right = RIGHT.match(context.after(0))
    if not right:
        return False
    if not re.fullmatch(NUMBER, left["number"]) or not re.fullmatch(NUMBER, right["number"]):
        return True
    if re.match(rf" ?[{FRACTION_CHARACTERS}]|[ -]\d/", context.after(0)[right.end() :]):
        return value(left["number"]) <= value(right["number"])
    (major, _, minor), (next_major, _, next_minor) = left["number"].partition("."), right["number"].partition(".")
    if major == next_major and len(minor) == 1 and len(next_minor) == 2 and next_minor[0] in "12":  # Python 3.9-3.12
        return True
    is_negative = re.search(rf"(?<!\w){DASH}[\d.]+ ?\Z", context.before)
    return bool(is_negative) or value(left["number"]) < value(right["number"])


def _are_of_one_kind(left: Match, right: Match, context: Context) -> bool:
    """Whether amounts on both sides of a spaced dash could make a range. In "200 mg - 2 tablets" they cannot."""
    if not cues.LABEL.words.isdisjoint(context.terms_before[1:2]):
        return not re.match(r" [\d.]+ [a-z]+s\b", context.after(2))
    rest, unit = context.after(2)[right.end() :], (left["unit"] or "").strip()
    if ":" in left["number"] or re.fullmatch(MERIDIEM, unit):
        return not re.match(rf" (?!{MERIDIEM}|noon)(?:people|[a-z]+s)\b", rest)
    if left["sign"]:
        return bool(right["sign"]) or not re.match(r" (?:people|[a-z]+s)\b|%", rest)
    return unit not in UNITS or bool(re.match(rf" ?{UNIT}", rest))


def _is_two_strengths(left: Match, right: Match, context: Context) -> bool:
    """Whether the doses are too far apart for a range, as those of a combined tablet are: 5-325 mg."""
    if left["unit"] or not all(re.fullmatch(NUMBER, end["number"]) for end in (left, right)):
        return False
    is_far = 0 < 20 * value(left["number"]) <= value(right["number"])
    return is_far and bool(re.match(r"[\d.]+ ?mg\b", context.after(1)))


def _is_tally(left: Match, context: Context) -> bool:
    """Whether the numbers may be wins and losses, or wickets and runs. Those are no range, even if they rise."""
    if left["unit"] or not re.match(r"\d+(?![\w%°/:]|[.,]\d)", context.attached) or not _rises(left, context):
        return False
    if context.has(cues.SCORE._replace(before=8)) and (
        re.search(r"\d[-–]\d+ to \d+\Z", context.before) or _precedes_pair(context)
    ):
        return True  # won 0-20 to 0-16
    if _NAMED_BY_A_PAIR.match(context.after(1)):
        return True
    if _COUNTED.match(context.after(1)):
        return False
    name = context.terms_before[1:3]
    return (
        bool(_TEAM_STANDS_AT.search(context.before))
        or not cues.TALLY.words.isdisjoint(name)
        or context.has(cues.RECORD)
        or context.has(cues.LEAGUE)
    )


def _precedes_pair(context: Context) -> bool:
    return context.after(1).split()[1:2] == ["to"] and bool(re.match(r"\d+ to \d+[-–]\d", context.after(2)))


def _is_score(context: Context) -> bool:
    follows_score = re.search(r"\d[-–]\d+(?:\(\d+\))?(?:,|, and| and) \d+\Z", context.before)
    is_result = re.search(r"\b(?:[Ii]t|game|match) finished ", context.before)  # a team finishes with a record
    return bool(follows_score or is_result) or context.has(
        cues.SCORE._replace(after=cues.SCORE.after + 1)
    )  # the second number comes first
