"""The marks of arithmetic that have other uses too: x, *, ^, % and the comparisons."""

import re

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues
from talkwire.text.notation.english.measures import UNIT
from talkwire.text.notation.english.money import SIGN
from talkwire.text.notation.english.numerals import NUMBER
from talkwire.text.notation.english.operands import RIGHT, VARIABLE_BEFORE, amount_before, is_in_sum
from talkwire.text.notation.numbers import DASH
from talkwire.text.notation.spans import LETTER, MARK, Match, form

_LENGTHS = frozenset("m cm mm km in ft yd mi px ' \" ’ ”".split())


@form(r"×|(?<![A-Za-z])[xX](?![A-Za-z])|(?<=\d[cm]m)x(?=\d)", MARK, LETTER)
def times(match: Match, context: Context) -> str | None:
    """8' x 10' is by, and 6 × 7 = 42 and 2x faster are times. In 2x + 1 it is a letter."""
    left = amount_before(context)
    if re.search(r"\d[\"”″'’′][WDHL] \Z", context.before):
        return "by"
    if not left:
        return "times" if match[0] == "×" else None
    is_attached = not context.before.endswith(" ")
    after = context.after(0 if context.attached else 1)
    if not RIGHT.match(after) or re.match(f" ?{DASH}", after):
        is_multiple = re.match(r"/| [A-Za-z]{2}| a\b", after) and is_attached and not context.has(cues.SUM)
        return "times" if match[0] == "×" or is_multiple else None
    if is_attached and left[0] == "0":  # 0x1F
        return None
    after = context.after(1 if context.attached else 2)
    if re.match(r" ?\d+ (?:days?|weeks?)\b", after) and not is_attached:
        return "times"
    if is_in_sum(not is_attached, context) or re.match(rf" ?(?:10[⁰-⁹¹²³⁻^]|{SIGN}|[\d.]+ ?(?:mg|mcg|mL|ml))", after):
        return "times"
    if re.match(rf" ?{NUMBER} ?(?:kg|g|lbs?|oz)\b", after):  # 2 × 23 kg
        return "times"
    is_length = (left["unit"] or "m").strip(" .") in _LENGTHS
    if left["sign"] or not is_length or after.startswith(" ("):
        return "times"
    is_size = left["unit"] or re.match(rf" ?{NUMBER} ?(?:{UNIT}|['\"’”x×]|inch|feet|foot|pixel)", after)
    return "by" if is_size or (is_attached and match[0] != "×") or len(left["number"]) >= 3 else "times"


@form(r"\*\*|[*^]", MARK)
def star(match: Match, context: Context) -> str | None:
    """6 * 7, 2**8, x^2, SELECT *"""
    previous = context.previous
    if match[0] == "*" and len(previous) > 1 and previous.isalpha() and context.before.endswith(" "):
        is_operand = previous.islower() and previous not in ("the", "an", "use", "with", "by", "and", "or")
        return "times" if is_operand and context.after(1)[:1] == " " and context.after(1).strip() else "star"
    if not re.search(r"[\w)%]\Z", previous):
        return {"*": "star", "**": "", "^": "caret"}[match[0]]
    return "times" if match[0] == "*" else "to the power of"


@form("%", MARK)
def modulo(match: Match, context: Context) -> str | None:
    """n % 2"""
    return "modulo" if VARIABLE_BEFORE.search(context.before) and re.match(r" ?\d", context.after(1)) else None


@form("[<>≈]", MARK)
def comparison(match: Match, context: Context) -> str | None:
    """a < b, <5%, and Settings > General."""
    previous, attached = context.previous, context.attached
    words = {"<": "less than", ">": "greater than", "≈": "about"}[match[0]]
    if attached:
        return words if re.match(rf"\w|{SIGN}|{DASH}\d", attached) else None
    if context.before.endswith("(") and RIGHT.match(context.after(1)):
        return words
    if not context.before.endswith(" ") and previous:
        return None
    if match[0] == ">" and previous[:1].isupper() and len(previous) > 1 and not RIGHT.match(context.after(1)):
        return ","
    return words if previous in ("", "is", "are", "of", "be", "was", "at") or previous[-1] in ":," else f"is {words}"
