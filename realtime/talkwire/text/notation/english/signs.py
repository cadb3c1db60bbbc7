"""The marks between and around numbers. Each is a span of its own, which is said from what stands on either side."""

import re

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues
from talkwire.text.notation.english.dates import MERIDIEM, MONTH
from talkwire.text.notation.english.identifiers import in_groups
from talkwire.text.notation.english.measures import UNIT, UNITS, name_of
from talkwire.text.notation.english.money import SIGN
from talkwire.text.notation.english.numerals import NUMBER, value
from talkwire.text.notation.numbers import DASH, FRACTION_CHARACTERS
from talkwire.text.notation.spans import LETTER, MARK, Match, form, one_of

SYMBOLS = {
    "!==": "is not", "===": "equals", "<=": "is at most", ">=": "is at least", "≤": "is at most", "≥": "is at least",
    "!=": "is not", "≠": "is not", "==": "equals", "->": "to", "<-": "gets",
    "=>": "to", "→": "to", "=": "equals", "+": "plus",
    "&": "and", "&&": "and", "||": "or", "±": "plus or minus", "+/-": "plus or minus", "÷": "divided by", "@": "at",
    "%": "percent", "√": "the square root of", "π": "pi", "∞": "infinity", "§": "section", "№": "number",
    "°": "degrees", "°C": "degrees Celsius", "°F": "degrees Fahrenheit",
    "⌘": "Command", "⌥": "Option", "⇧": "Shift", "⌃": "Control",
}  # fmt: skip
_SYMBOLS_IN_CODE = {"==": "double equals", "===": "triple equals", "!==": "is strictly not", "=>": "arrow"}
_MARKS_IN_CODE = {"|": "pipe", "!": "exclamation mark", "?.": "question mark dot", "\\": "backslash", "$": "dollar"}
PERIODS = frozenset("second minute hour day night week month quarter year annum".split())

_AMOUNT_STARTS = rf"(?:{SIGN})?(?:\.?\d|[{FRACTION_CHARACTERS}])"
# The amount that the text so far ends in, and the one that the rest begins with.
_LEFT = re.compile(
    rf"(?P<sign>{SIGN})?(?P<number>\d+(?:[.,:/]\d+)*|[{FRACTION_CHARACTERS}])"
    rf"(?P<unit>st|nd|rd|th|[kKMB'\"’”]| ?{MERIDIEM}| ?{UNIT}| ?[€£])? ?\Z"
)
_RIGHT = re.compile(rf" ?\(?{DASH}?(?P<sign>{SIGN})?(?P<number>{NUMBER}|[{FRACTION_CHARACTERS}])")
_VARIABLE_BEFORE = re.compile(r"(?:[*+/]\([A-Z]|(?<![A-Za-z'’])[b-z]|[)²³]) ?\Z")
_HOUR_AFTER_DAYS = re.compile(rf"(?:{DASH} ?(?:Fri|Sat|Sun)[a-z]*|daily|[Ww]eekdays|[Ww]eekends)[.,:]* \d\d? ?\Z")
_LENGTHS = frozenset("m cm mm km in ft yd mi px ' \" ’ ”".split())
_DOSE_BASES = re.compile(r" ?[\d.]+ ?(?:mL|ml|dL|L|h|hrs?|hours|days|km|kg|m²)(?![A-Za-z])| ?100 ?g\b")


def _left(context: Context) -> Match | None:
    return _LEFT.search(context.before[-32:])


@form(rf"{DASH}(?={_AMOUNT_STARTS})", MARK)
def minus_sign(match: Match, context: Context) -> str | None:
    """–8 degrees, -$3, UTC-5: a dash that touches a number and follows none."""
    before = context.before
    if re.search(r"\b(?:UTC|GMT) ?\Z", before):
        return "minus"
    if re.search(r"[\w)%°'\"’”.!?-]\Z", before) and not re.search(r"(?:^|[\s(])[\"']\Z", before):
        return None
    left = _left(context)
    if left and not left["unit"] and not left["sign"] and context.terms_before[1:2] == []:
        return None
    return None if left and _rises(left, context) and not context.has(cues.SUM) else "minus"


@form(rf"{DASH}|[~～]", MARK)
def dash(match: Match, context: Context) -> str | None:
    """A range, a score or a subtraction. With no cue, numbers that do not rise get only a pause."""
    if context.say_as == "formula" and match[0] == "-":
        return "minus"
    left = _left(context)
    if not left:
        return _dash_after_word(match[0], context)
    after = context.after(0 if context.attached else 1)
    right = _RIGHT.match(after)
    is_spaced = context.before.endswith(" ")
    if not right:
        if re.match(rf" ?(?:{MONTH}|noon|midnight|[Pp]resent)", after):
            return "to"
        is_variable = re.match(r" [b-z]\b(?!['’.])|[a-z][)^]| \([a-z]\b", after) or (
            is_spaced and context.say_as == "code"
        )
        return "minus" if match[0] == "−" or is_variable else None
    if is_spaced and (match[0] == "−" or context.say_as == "code"):
        return "minus"
    if is_spaced and context.has(cues.HEADING) and re.search(r"[A-Za-z] \d+ \Z", context.before):
        return ","
    is_asked = re.search(r"(?i)\bwhat(?: is|['’]s) \S+ ?\Z", context.before) and not _rises(left, context)
    if is_asked or (match[0] not in "~～" and _is_in_sum(is_spaced, context)):
        return "minus"
    if is_spaced and (match[0] == "—" or (right["sign"] and not left["sign"])):
        return ","
    if left["sign"] and not is_spaced:
        return "to"
    if left["unit"] or not left["number"].replace(".", "").replace(",", "").isdecimal() or _rises(left, context):
        return "to"
    if _HOUR_AFTER_DAYS.search(context.before):  # Mon–Fri, 9–5
        return "to"
    is_hours = re.match(rf" ?\d\d?(?::\d\d| ?{MERIDIEM})", context.after(2 if is_spaced else 1))
    is_years = re.fullmatch(r"(?:19|20)\d\d", left["number"]) and len(right["number"]) == 2
    return "to" if is_hours or is_years or context.has(cues.HOURS) or _is_score(context) else ","


def _dash_after_word(mark: str, context: Context) -> str | None:
    if mark in "~～":
        if context.before[-1:].isalpha() or context.attached.startswith("/"):
            return "tilde"
        return "about" if re.match(rf" ?{_AMOUNT_STARTS}", context.after(0 if context.attached else 1)) else None
    if mark == "−":
        return "minus"
    before = context.before
    if mark == "–" and re.search(r"(?<![A-Za-z])[A-Z]\Z", before) and re.match(r"[A-Z]\b", context.attached):
        return "to"  # seats 14A–C
    if not before.endswith(" "):
        return "minus" if _VARIABLE_BEFORE.search(before) and context.attached[:1].isdecimal() else None
    if context.attached or mark == "—":
        return None
    if context.say_as == "code" and re.search(r"[\w)] \Z", before) and re.match(r" [\w(]", context.after(1)):
        return "minus"
    if _VARIABLE_BEFORE.search(before) and not re.search(r"[A-Za-z]{3}[^(]*\) \Z", before):
        return "minus" if re.match(rf" (?:{_AMOUNT_STARTS}|\(|[b-z](?![A-Za-z'’]))", context.after(1)) else None
    # Amounts with their nouns: 5 apples - 2 apples = 3.
    has_amount = any(term[0].isdecimal() for term in context.terms_before[:3])
    if has_amount and _RIGHT.match(context.after(1)) and "=" in context.after(3).split()[:3]:
        return "minus"
    return None


def _rises(left: Match, context: Context) -> bool:
    right = _RIGHT.match(context.after(0))
    if not right:
        return False
    if not re.fullmatch(NUMBER, left["number"]) or not re.fullmatch(NUMBER, right["number"]):
        return True
    if re.match(rf" ?[{FRACTION_CHARACTERS}]|[ -]\d/", context.after(0)[right.end() :]):
        return value(left["number"]) <= value(right["number"])
    is_negative = re.search(rf"(?<!\w){DASH}[\d.]+ ?\Z", context.before)
    return bool(is_negative) or value(left["number"]) < value(right["number"])


def _is_in_sum(is_spaced: bool, context: Context) -> bool:
    if re.match(rf" ?\(?{SIGN}?[\d.,-]+\)? ?[=×÷]| ?[\d.]+ ?\+ ?\d", context.after(2 if is_spaced else 1)):
        return True
    is_bracketed = is_spaced and re.match(rf" \({SIGN}?[\d.,]+(?:% of| [-+*×/])", context.after(2))
    if is_bracketed or re.search(r"\^\d+ ?\Z", context.before):
        return True
    is_range = re.search(r"[a-z]{2} = \S+\Z", context.before)  # dose = 5-10 mg
    return not is_range and not cues.SUM.words.isdisjoint(context.terms_before[1:3])


def _is_score(context: Context) -> bool:
    return context.has(cues.SCORE._replace(after=cues.SCORE.after + 1))  # the second number comes first


@form(rf"/ ?({UNIT})", MARK)
def per_unit(match: Match, context: Context) -> str | None:
    """£95/wk, 5 mg/kg, requests/sec"""
    has_amount = any(term[0].isdecimal() for term in context.terms_before[:3])
    is_rate = len(match[1]) > 1 and match[1] != "in" and re.search(r"(?<![/\w])\w+\Z", context.before)
    if re.match(r"[./]\w", context.attached) and not has_amount:
        return None
    return f"per {name_of(match[1], is_plural=False)}" if has_amount or (is_rate and "°" not in match[1]) else None


@form("/", MARK)
def slash(match: Match, context: Context) -> str:
    """Per, over, out of or divided by. With no cue it is said as it is, and it is never dropped."""
    before, left = context.before, _left(context)
    after = context.after(0 if context.attached else 1)
    if re.search(r"\band\Z", before) and after.startswith("or"):
        return ""
    if word := re.match(r" ?([a-z]+)", after):
        previous = context.terms_before[0] if context.terms_before else ""
        is_period = word[1] in PERIODS and previous not in PERIODS and "/" not in context.previous.strip("/")[:1]
        has_noun = left["sign"] or left["unit"] if left else re.search(r"\d (?:pence|cents|dollars|euros)\Z", before)
        is_priced = has_noun and len(word[1]) > 2
        if (is_period and previous) or is_priced or (previous in UNITS and word[1] == "dose"):
            return "per"
    if not left and re.search(r"\d [a-z]+\Z", before) and _DOSE_BASES.match(context.after(1)):
        return "per"  # 5 doses/24 hrs
    if left and (right := _RIGHT.match(after)):
        return _slash_between_numbers(left, right, context)
    if before.endswith(" ") and after.startswith(" "):
        if _VARIABLE_BEFORE.search(before) or "=" in context.terms_before[:3]:
            return "divided by"
        if _RIGHT.match(after) and "=" in context.after(3).split()[:3]:
            return "divided by"
    return "divided by" if before.endswith(")") else "slash"


def _slash_between_numbers(left: Match, right: Match, context: Context) -> str:
    is_spaced = context.before.endswith(" ")
    after = context.after(2 if is_spaced else 1)
    if left["unit"] or left["sign"]:
        base = _DOSE_BASES.match(after)
        is_other_unit = base and not base[0].endswith((left["unit"] or "$").strip())
        return "per" if is_other_unit and (left["unit"] or "").strip() not in ("mi", "lb", "lbs", "oz") else "slash"
    top, bottom = left["number"], right["number"]
    if right["sign"] and top.isdecimal() and not is_spaced and not _is_in_sum(is_spaced, context):
        return "for"  # 3/$5
    if not re.fullmatch(NUMBER, top) or not re.fullmatch(NUMBER, bottom) or re.match(r"[\d.]+/\d", after):
        return "slash"
    if value(top) > value(bottom) >= 30 and (context.has(cues.PRESSURE) or re.match(r" ?\d+ ?mm ?Hg", after)):
        return "over"
    if re.search(r"(?<!\S)\+[\d.,]+\Z", context.before) and re.match(DASH, after):  # +214/-87
        return "slash"
    if _is_in_sum(is_spaced, context) or re.search(r"(?i)\bwhat(?: is|['’]s) \S+ ?\Z", context.before):
        return "divided by"
    is_rating = bottom in ("5", "10", "100") and value(top) <= value(bottom) and not re.match(r"0\d", top)
    if is_rating and not re.match(rf" ?\d+ ?(?!in\b){UNIT}", after):
        return "out of"
    return "divided by" if is_spaced else "slash"


@form(r"×|(?<![A-Za-z])[xX](?![A-Za-z])|(?<=\d[cm]m)x(?=\d)", MARK, LETTER)
def times(match: Match, context: Context) -> str | None:
    """8' x 10' is by, and 6 × 7 = 42 and 2x faster are times. In 2x + 1 it is a letter."""
    left = _left(context)
    if re.search(r"\d[\"”″'’′][WDHL] \Z", context.before):
        return "by"
    if not left:
        return "times" if match[0] == "×" else None
    is_attached = not context.before.endswith(" ")
    after = context.after(0 if context.attached else 1)
    if not _RIGHT.match(after) or re.match(f" ?{DASH}", after):
        is_multiple = re.match(r"/| [A-Za-z]{2}| a\b", after) and is_attached and not context.has(cues.SUM)
        return "times" if match[0] == "×" or is_multiple else None
    if is_attached and left[0] == "0":  # 0x1F
        return None
    after = context.after(1 if context.attached else 2)
    if re.match(r" ?\d+ (?:days?|weeks?)\b", after) and not is_attached:
        return "times"
    if _is_in_sum(not is_attached, context) or re.match(rf" ?(?:10[⁰-⁹¹²³⁻^]|{SIGN}|[\d.]+ ?(?:mg|mcg|mL|ml))", after):
        return "times"
    if re.match(rf" ?{NUMBER} ?(?:kg|g|lbs?|oz)\b", after):  # 2 × 23 kg
        return "times"
    is_length = (left["unit"] or "m").strip(" .") in _LENGTHS
    if left["sign"] or not is_length or after.startswith(" ("):
        return "times"
    is_size = left["unit"] or re.match(rf" ?{NUMBER} ?(?:{UNIT}|['\"’”x×]|inch|feet|foot|pixel)", after)
    return "by" if is_size or (is_attached and match[0] != "×") or len(left["number"]) >= 3 else "times"


@form(r"[*#](?:[\d*#]*[*#]|\d+(?![.,]\d))?", MARK)
def keypad_keys(match: Match, context: Context) -> str | None:
    """Press *, dial *67, then #."""
    if context.before[-1:].isalpha():
        return None
    if _left(context) and (match[0][1:].isdecimal() or _RIGHT.match(context.after(1))):  # 6 * 7
        return None
    is_numbering = re.fullmatch(r"#\d+", match[0]) and context.previous.lower() != "dial"
    ends_code = match[0] == "#" and re.search(r"\d{3}\Z", context.before) and context.has(cues.CODE)
    if is_numbering or not (ends_code or context.has(cues.KEYPAD)):
        return None
    keys = {"*": "star", "#": "pound"}
    return " ".join(keys.get(part) or in_groups(part) for part in re.findall(r"\d+|.", match[0]))


@form("#", MARK)
def number_sign(match: Match, context: Context) -> str | None:
    """#1, order #, C#"""
    if re.search(r"\b[A-G]\Z", context.before):
        return "sharp"
    previous = context.terms_before[0] if context.terms_before else ""
    if re.match(r"(?=\d*[A-Fa-f])[\dA-Fa-f]{6}\b", context.attached) and previous not in cues.NUMBERED_THING.words:
        return "hash"  # a colour
    if re.match(r"[A-Z-]*\d", context.attached) or previous in cues.NUMBERED_THING.words | cues.CODE.words:
        return "" if previous == "number" else "number"
    return None


@form(r"\*\*|[*^]", MARK)
def star(match: Match, context: Context) -> str | None:
    """6 * 7, 2**8, x^2, SELECT *"""
    previous = context.previous
    if match[0] == "*" and context.say_as == "code" and (previous.startswith("*/") or context.after(1)[:2] == " *"):
        return "star"  # a cron schedule
    if match[0] == "*" and len(previous) > 1 and previous.isalpha() and context.before.endswith(" "):
        return "times" if previous.islower() and context.after(1)[:1] == " " and context.after(1).strip() else "star"
    if not re.search(r"[\w)%]\Z", previous):
        return {"*": "star", "**": ""}.get(match[0])
    return "times" if match[0] == "*" else "to the power of"


@form(r"(?<![\w-])(AB|[A-DO])([-−–+])(?![\w+(-])", LETTER)
def grade(match: Match, context: Context) -> str:
    """A grade of B-, blood type O+"""
    if match[1] in ("O", "AB") or "blood" in context.terms_before[:5]:
        return f"{' '.join(match[1])} {'positive' if match[2] == '+' else 'negative'}"
    return f"{match[1]} {'plus' if match[2] == '+' else 'minus'}"


@form(r"(?<!\S)\|(?!\S)|(?<!\w)[!$](?=[A-Za-z_])|\?\.(?=\w)|\\", MARK)
def mark_in_code(match: Match, context: Context) -> str | None:
    """`ls | wc`, `!done`, `$HOME`, `user?.name`"""
    return _MARKS_IN_CODE[match[0]] if context.say_as == "code" else None


@form("%", MARK)
def modulo(match: Match, context: Context) -> str | None:
    """n % 2, `size % step`"""
    is_code = context.say_as == "code"
    has_left = re.search(r"[\w)\]] \Z", context.before) if is_code else None
    if not has_left and not _VARIABLE_BEFORE.search(context.before):
        return None
    return "modulo" if re.match(r" [\w(]|\d" if is_code else r" ?\d", context.after(1)) else None


@form(rf"(?:{one_of(SYMBOLS)})(?!(?<=°[CF])[a-z])", MARK)
def symbol(match: Match, context: Context) -> str:
    """The marks that have one reading."""
    if context.say_as == "code" and match[0] in _SYMBOLS_IN_CODE:
        return _SYMBOLS_IN_CODE[match[0]]
    if context.say_as == "code" and match[0] == "->" and re.search(r"\b(?:def|fn|func) .*\) \Z", context.before):
        return "returns"
    is_bound = match[0] in ("≤", "≥") and context.previous in ("", "is", "are", "of", "be", "for", "aged")
    return SYMBOLS[match[0]].removeprefix("is ") if is_bound else SYMBOLS[match[0]]


@form("[<>≈]", MARK)
def comparison(match: Match, context: Context) -> str | None:
    """a < b, <5%, and Settings > General."""
    previous, attached = context.previous, context.attached
    words = {"<": "less than", ">": "greater than", "≈": "about"}[match[0]]
    if attached:
        return words if re.match(rf"\w|{SIGN}|{DASH}\d", attached) else None
    if context.before.endswith("(") and _RIGHT.match(context.after(1)):
        return words
    if not context.before.endswith(" ") and previous:
        return None
    if match[0] == ">" and previous[:1].isupper() and len(previous) > 1 and not _RIGHT.match(context.after(1)):
        return ","
    return words if previous in ("", "is", "are", "of", "be", "was", "at") or previous[-1] in ":," else f"is {words}"


@form(r"[\[\]]|(?<!\S)\|(?!\S)", MARK)
def bracket(match: Match, context: Context) -> str:
    """Brackets are not said, and a bar is a pause."""
    return "," if match[0] == "|" else ""
