"""Measures in two units, such as 1h30m, and the lengths that are written with ' and "."""

import re

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues
from talkwire.text.notation.english.measures import counted, name_of
from talkwire.text.notation.english.numerals import END, FRACTION, NUMBER, fraction, fraction_parts, number
from talkwire.text.notation.spans import DIGIT, MARK, Match, form

_DIMENSIONS = {"W": "wide", "D": "deep", "H": "high", "L": "long"}


@form(rf"(\d+)h(?: ?([0-5]?\d)(?:m|min)|([0-5]\d)){END}", DIGIT)
def hours_and_minutes(match: Match, context: Context) -> str:
    """1h30m, 2h35"""
    hours, minutes = match[1], str(int(match[2] or match[3]))
    return f"{counted(hours, 'h')} {counted(minutes, 'min')}"


@form(rf"(\d+)m([0-5]?\d)s{END}", DIGIT)
def minutes_with_seconds(match: Match, context: Context) -> str:
    """2m30s"""
    return f"{counted(match[1], 'min')} {counted(str(int(match[2])), 's')}"


@form(rf"(\d\d?) ?st(?= ?\d\d? ?lbs?\b)|([4-9]|1\d|2[02-9])st{END}", DIGIT)
def stones(match: Match, context: Context) -> str:
    """12st 4lb"""
    return f"{number(match[1] or match[2])} stone"


@form(r"(\d{1,3})° ?(\d\d?(?:\.\d+)?)['’′](?: ?(\d\d?(?:\.\d+)?)(?:[\"”″]|''))?", DIGIT)
def coordinate(match: Match, context: Context) -> str:
    """48°51'24\""""
    return " ".join(
        counted(amount, unit) for amount, unit in zip(match.groups(), ("°", "min", "s"), strict=True) if amount
    )


@form(rf"(\d\d?)w([0-6])d{END}", DIGIT)
def weeks_and_days(match: Match, context: Context) -> str:
    """32w4d"""
    return f"{counted(match[1], 'wk')} {counted(match[2], 'd')}"


@form(rf"({NUMBER})([\"”″'’′])([WDHL]){END}", DIGIT)
def dimension(match: Match, context: Context) -> str:
    """48"W x 24"D"""
    unit = name_of("ft" if match[2] in "'’′" else "in", match[1] != "1")
    return f"{number(match[1])} {unit} {_DIMENSIONS[match[3]]}"


@form(r"(\d)(?:['’′] ?|ft)(1[01]|\d)(\.\d+)?(?:[\"”″]|''|’’|in\b|(?<!['’′] \d)(?![\d'’′]))", DIGIT)
def height(match: Match, context: Context) -> str:
    """5'11\""""
    return f"{number(match[1])} foot {number(match[2] + (match[3] or ''))}"


@form(rf"(?:({FRACTION})|({NUMBER}))(''|[\"”″'’′])(?![A-WYZa-wyz\d])", DIGIT, MARK)
def feet_or_inches(match: Match, context: Context) -> str | None:
    """8' x 10', 30” wide. A mark that closes a quotation is neither."""
    is_feet = match[3] in ("'", "’", "′")
    opens, closes = ("'‘", "'’") if is_feet else ('"“', '"”')
    if re.search(rf"(?<![\w.,!?])[{opens}](?:[^{closes}]|(?<=\w)[{closes}](?=\w))*\Z", context.before):
        return None
    follows_name = re.search(r"\S [A-Z][a-z]+ \(?\Z", context.before) and not context.next_word
    if is_feet and (follows_name or context.has(cues.MATCH_CLOCK)) and context.next_word not in cues.LENGTH.words:
        return None
    is_several = fraction_parts(match[1])[0] if match[1] else match[2] != "1"
    is_plural = bool(is_several) and not cues.is_before_noun(context)
    amount = fraction(match[1]) if match[1] else number(match[2])
    return f"{amount} {name_of('ft' if is_feet else 'in', is_plural)}"
