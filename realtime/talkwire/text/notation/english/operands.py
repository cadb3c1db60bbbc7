"""What stands on either side of a mark, from which its reading is chosen."""

import re

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues
from talkwire.text.notation.english.dates import MERIDIEM
from talkwire.text.notation.english.measures import UNIT
from talkwire.text.notation.english.money import SIGN
from talkwire.text.notation.english.numerals import NUMBER
from talkwire.text.notation.numbers import DASH, FRACTION_CHARACTERS
from talkwire.text.notation.spans import Match

AMOUNT_STARTS = rf"(?:{SIGN})?(?:\.?\d|[{FRACTION_CHARACTERS}])"
# The amount that the text so far ends in, and the one that the rest begins with.
_LEFT = re.compile(
    rf"(?P<sign>{SIGN})?(?P<number>\d+(?:[.,:/]\d+)*|[{FRACTION_CHARACTERS}])"
    rf"(?P<unit>st|nd|rd|th|[kKMB'\"’”]| ?{MERIDIEM}| ?{UNIT}| ?[€£])? ?\Z"
)
RIGHT = re.compile(rf" ?\(?{DASH}?(?P<sign>{SIGN})?(?P<number>{NUMBER}|[{FRACTION_CHARACTERS}])")
VARIABLE_BEFORE = re.compile(r"(?:[*+/]\([A-Z]|(?<![A-Za-z'’])[b-z]|[)²³]) ?\Z")


def amount_before(context: Context) -> Match | None:
    return _LEFT.search(context.before[-32:])


def is_in_sum(is_spaced: bool, context: Context) -> bool:
    if re.match(rf" ?\(?{SIGN}?[\d.,-]+\)? ?[=×÷]| ?[\d.]+ ?\+ ?\d", context.after(2 if is_spaced else 1)):
        return True
    is_bracketed = is_spaced and re.match(rf" \({SIGN}?[\d.,]+(?:% of| [-+*×/])", context.after(2))
    if is_bracketed or re.search(r"\^\d+ ?\Z", context.before):
        return True
    is_range = re.search(r"[a-z]{2} = \S+\Z", context.before)  # dose = 5-10 mg
    return not is_range and not cues.SUM.words.isdisjoint(context.terms_before[1:3])
