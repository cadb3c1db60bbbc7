"""A slash, which may be per, over, out of or divided by, and is never dropped."""

import re

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues
from talkwire.text.notation.english.dates import full_stop
from talkwire.text.notation.english.measures import UNIT, UNITS, name_of
from talkwire.text.notation.english.numerals import NUMBER, value
from talkwire.text.notation.english.operands import RIGHT, VARIABLE_BEFORE, amount_before, is_in_sum
from talkwire.text.notation.numbers import DASH
from talkwire.text.notation.spans import MARK, Match, form
from talkwire.text.sentences import DOTTED_UNITS

PERIODS = frozenset("second minute hour day night week month quarter year annum".split())

_CONVERTED = ("mi", "lb", "lbs", "oz", "tsp", "tbsp")  # a slash after these gives the same amount in metric
_DOSE_BASES = re.compile(r" ?[\d.]+ ?(?:mL|ml|dL|L|h|hrs?|hours|days|km|kg|m²)(?![A-Za-z])| ?100 ?g\b")


@form(rf"/ ?({UNIT})(\.(?= |$))?", MARK)
def per_unit(match: Match, context: Context) -> str | None:
    """£95/wk, 5 mg/kg, requests/sec"""
    has_amount = any(term[0].isdecimal() for term in context.terms_before[:3])
    is_rate = len(match[1]) > 1 and match[1] != "in" and re.search(r"(?<![/\w])\w+\Z", context.before)
    # A lone letter is a unit only under another: not in M/W/F, size M/L or £32 p/m.
    left = amount_before(context)
    is_under_letter = not left and re.search(r"(?<![A-Za-z])[A-TV-Za-z]\Z", context.before)
    if len(match[1]) == 1 and (is_under_letter or (match[1] == "m" and left and not left["unit"])):
        return None
    if re.match(r"[./]\w", context.attached) and not has_amount:
        return None
    if not has_amount and not (is_rate and "°" not in match[1]):
        return None
    stop = full_stop(match[0], context) if match[1] in DOTTED_UNITS else match[2] or ""
    return f"per {name_of(match[1], is_plural=False)}{stop}"


@form("/", MARK)
def slash(match: Match, context: Context) -> str:
    """Per, over, out of or divided by. With no cue it is said as it is, and it is never dropped."""
    before, left = context.before, amount_before(context)
    after = context.after(0 if context.attached else 1)
    if re.search(r"\band\Z", before) and after.startswith("or"):
        return ""
    if word := re.match(r" ?([a-z]+)", after):
        if (left or re.search(r"\d [a-z]+s\Z", before)) and word[1] in ("mile", "lap", "person", "game", "match"):
            return "per"
        previous = context.terms_before[0] if context.terms_before else ""
        is_period = word[1] in PERIODS and previous not in PERIODS and "/" not in context.previous.strip("/")[:1]
        has_noun = left["sign"] or left["unit"] if left else re.search(r"\d (?:pence|cents|dollars|euros)\Z", before)
        is_priced = has_noun and len(word[1]) > 2
        if (is_period and previous) or is_priced or (previous in UNITS and word[1] == "dose"):
            return "per"
    if not left and re.search(r"\d [a-z]+\Z", before) and _DOSE_BASES.match(context.after(1)):
        return "per"  # 5 doses/24 hrs
    if left and (right := RIGHT.match(after)):
        return _slash_between_numbers(left, right, context)
    if before.endswith(" ") and after.startswith(" "):
        if VARIABLE_BEFORE.search(before) or "=" in context.terms_before[:3]:
            return "divided by"
        if RIGHT.match(after) and "=" in context.after(3).split()[:3]:
            return "divided by"
    return "divided by" if before.endswith(")") else "slash"


def _slash_between_numbers(left: Match, right: Match, context: Context) -> str:
    is_spaced = context.before.endswith(" ")
    after = context.after(2 if is_spaced else 1)
    if left["unit"] or left["sign"]:
        base = _DOSE_BASES.match(after)
        is_other_unit = base and not base[0].endswith((left["unit"] or "$").strip())
        return "per" if is_other_unit and (left["unit"] or "").strip() not in _CONVERTED else "slash"
    top, bottom = left["number"], right["number"]
    if right["sign"] and top.isdecimal() and not is_spaced and not is_in_sum(is_spaced, context):
        return "for"  # 3/$5
    if not re.fullmatch(NUMBER, top) or not re.fullmatch(NUMBER, bottom) or re.match(r"[\d.]+/\d", after):
        return "slash"
    if value(top) > value(bottom) >= 30 and (context.has(cues.PRESSURE) or re.match(r" ?\d+ ?mm ?Hg", after)):
        return "over"
    if re.search(r"(?<![\w)])\+[\d.,]+\Z", context.before) and re.match(DASH, after):  # +214/-87
        return "slash"
    if is_in_sum(is_spaced, context) or re.search(r"(?i)\bwhat(?: is|['’]s) \S+ ?\Z", context.before):
        return "divided by"
    is_rating = bottom in ("5", "10", "100") and value(top) <= value(bottom) and not re.match(r"0\d", top)
    is_rating = is_rating and cues.LABEL.words.isdisjoint(context.terms_before[1:2])  # size 8/10
    if is_rating and re.search(r"(?i)\b(?:an?|the) \S+\Z", context.before):  # it describes a noun: the 3/5 trip
        is_rating = not re.match(r"\d+ (?!rat|scor|review|average|star|pain|on |from |in |for |and )[a-z]", after)
    if is_rating and not re.match(rf" ?\d+ ?(?!in\b){UNIT}", after):
        return "out of"
    return "divided by" if is_spaced else "slash"
