"""Times of day, durations, and what else is written with a colon."""

import re

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues
from talkwire.text.notation.english.dates import MERIDIEM, full_stop
from talkwire.text.notation.english.numerals import END, NUMBER, cardinal, digits, last_pair, number
from talkwire.text.notation.numbers import DASH
from talkwire.text.notation.spans import DIGIT, Match, form


@form(rf"(\d\d?)(?:[:.]([0-5]\d))?(?::([0-5]\d))? ?({MERIDIEM})", DIGIT)
def twelve_hour_time(match: Match, context: Context) -> str | None:
    """9am, 3:30 p.m., 10.45 am"""
    if int(match[1]) > 24:
        return None
    minutes = f" {last_pair(match[2])}" if int(match[2] or 0) else ""
    half = match[4][0].upper() + "M"
    return f"{cardinal(int(match[1]))}{minutes}{_seconds(match[3])} {half}{full_stop(match[4], context)}"


@form(rf"(0\d)([03]0){DASH}([01]\d|2[0-3])([03]0)(?![\d-])", DIGIT)
def four_digit_hours(match: Match, context: Context) -> str:
    """0800-1730"""
    return f"{number(match[1])} {last_pair(match[2])} to {number(match[3])} {last_pair(match[4])}"


@form(rf"([01]\d|2[0-3])([0-5]\d) ?(?:hrs|hours|h){END}", DIGIT)
def four_digit_time(match: Match, context: Context) -> str | None:
    """At 1430 hrs."""
    return f"{number(match[1])} {last_pair(match[2])} hours" if context.has(cues.AT_TIME) else None


@form(r"(\d\d?):([0-5]\d):([0-5]\d(?:\.\d+)?)(?![\d:])(Z\b)?", DIGIT)
def time_with_seconds(match: Match, context: Context) -> str:
    """A marathon in 2:03:59, or a log line at 14:05:09."""
    if match[4] or context.has(cues.AT_TIME) or re.search(r"\d[T ]\Z", context.before):
        return _clock(match[1], match[2]) + _seconds(match[3]) + (" UTC" if match[4] else "")
    return _elapsed(hour=match[1], minute=match[2], second=match[3])


@form(r"(\d\d?):([0-5]\d)(\.\d+)?(?!\d|:\d|,\d{3})(Z\b)?", DIGIT)
def time(match: Match, context: Context) -> str | None:
    """10:00, 14:35, 9:30EST, and a lap of 1:23.45."""
    if context.say_as != "time" and not context.has(cues.AT_TIME) and context.has(cues.RATIO):
        return None
    is_elapsed = int(match[1]) > 24 or (
        not context.has(cues.AT_TIME) and match[2] == "00" and context.has(cues.ELAPSED)
    )
    if match[3] or (match[2] == "00" and is_elapsed):
        return _elapsed(minute=match[1], second=match[2] + (match[3] or ""))
    if match[0] == "0:00":
        return "zero"
    if re.search(r"(?:UTC|GMT) ?\S\Z", context.before) and match[2] == "00":
        return cardinal(int(match[1]))
    if re.search(r"(?<!\w)[+−]\Z", context.before) and match[2] == "00":  # an offset or a gap, and no time of day
        return f"{number(match[1])} colon {digits(match[2])}"
    return _clock(match[1], match[2]) + (" UTC" if match[4] else "")


@form(rf"{NUMBER}(?::{NUMBER})+", DIGIT)
def ratio(match: Match, context: Context) -> str:
    """1:20, 16:9. With no cue, numbers that could be a chapter and verse or a line and column get only a pause."""
    parts = match[0].split(":")
    is_ratio = (
        "1" in parts
        or match[0] in ("16:9", "21:9", "4:3", "3:2", "30:2")
        or context.has(cues.RATIO)
        or context.has(cues.SCORE)
    )
    is_verse = context.previous.istitle() and len(context.terms_before) > 1
    return (" to " if is_ratio and (not is_verse or context.has(cues.RATIO)) else ", ").join(map(number, parts))


def _clock(hours: str, minutes: str) -> str:
    if minutes == "00" and int(hours) == 0:
        return "midnight"
    if minutes == "00" and 1 <= int(hours) <= 12:
        return f"{cardinal(int(hours))} o'clock"
    return f"{cardinal(int(hours))} {last_pair(minutes)}"


def _seconds(written: str | None) -> str:
    return f" and {_elapsed(second=written)}" if written and float(written) else ""


def _elapsed(**counts: str) -> str:
    parts = [
        f"{number(re.sub(r'^0(?=[0-9])', '', count))} {unit}{'' if float(count) == 1 else 's'}"
        for unit, count in counts.items()
        if float(count)
    ]
    return " ".join(parts) or "zero seconds"
