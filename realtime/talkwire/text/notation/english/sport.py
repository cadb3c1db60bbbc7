"""The notation of sport: a match's minutes, a team's record, an unbeaten innings."""

import re

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues
from talkwire.text.notation.english.measures import counted
from talkwire.text.notation.english.numerals import END, cardinal, number
from talkwire.text.notation.numbers import DASH
from talkwire.text.notation.spans import DIGIT, Match, form


@form(r"(\d{1,3})(?:\+(\d\d?))?['’′](?![\w'’])", DIGIT)
def match_minute(match: Match, context: Context) -> str | None:
    """A goal from Saka (23'), or one at 90+4'."""
    if match[2]:
        return f"minute {number(match[1])} plus {number(match[2])}" if match[1] in ("45", "90", "105", "120") else None
    follows_name = re.search(r"[A-Z]\w+ \((?:[\d+]+['’′], )*\Z", context.before)
    is_moment = follows_name or (context.previous == "at" and context.next_word not in cues.LENGTH.words)
    return f"minute {number(match[1])}" if is_moment and context.has(cues.SCORERS) else None


@form(r"(\d\d?)['’′]([0-5]\d)(?:[\"”″]|'')", DIGIT)
def minutes_and_seconds(match: Match, context: Context) -> str | None:
    """A lead of 3'09", or a pace of 5'30". What could be feet and inches is left to be a length."""
    minutes, seconds = match[1], str(int(match[2]))
    is_padded = match[2].startswith("0") and not 4 <= int(minutes) <= 7
    if int(seconds) < 12 and not is_padded:
        return None
    return f"{counted(minutes, 'min')} {counted(seconds, 's')}"


@form(rf"\d+W(?:{DASH}\d+[DLT]){{1,2}}{END}", DIGIT)
def team_record(match: Match, context: Context) -> str:
    """10W-4D-2L"""
    return ", ".join(f"{number(count)} {letter}" for count, letter in re.findall(r"(\d+)([A-Z])", match[0]))


@form(r"(49|76)ers\b", DIGIT)
def niners(match: Match, context: Context) -> str:
    """49ers"""
    return cardinal(int(match[1])).removesuffix("e") + "ers"


@form(r"(\d{1,3}(?:\.\d)?)\*(?![\w*(])", DIGIT)
def starred_number(match: Match, context: Context) -> str:
    """Root is on 112*. Otherwise the star is said, as in a 5* hotel."""
    has_balls = re.match(r" \(\d+\)", context.after(1))
    is_rating = float(match[1]) <= 5 and context.next_word not in ("off", "from", "at")
    is_innings = match[1].isdecimal() and not is_rating and (has_balls or context.has(cues.CRICKET))
    return f"{number(match[1])} {'not out' if is_innings and context.next_word != 'not' else 'star'}"


@form(r"(\d{1,3})/(\d\d?)(?![\d/%-]|\.\d)", DIGIT)
def odds(match: Match, context: Context) -> str | None:
    """The 7/2 favourite."""
    if not context.has(cues.ODDS) or context.has(cues.DATE) or context.next_word == "of":
        return None
    return f"{number(match[1])} to {number(match[2])}"
