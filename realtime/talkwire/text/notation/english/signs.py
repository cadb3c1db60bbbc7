"""Symbols, telephone keys and brackets."""

import re

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues
from talkwire.text.notation.english.identifiers import in_groups
from talkwire.text.notation.english.operands import RIGHT, amount_before
from talkwire.text.notation.spans import LETTER, MARK, Match, form, one_of

SYMBOLS = {
    "!==": "is not", "===": "equals", "<=": "is at most", ">=": "is at least", "≤": "is at most", "≥": "is at least",
    "!=": "is not", "≠": "is not", "==": "equals", "->": "to", "<-": "gets", "<<": "double less than",
    "<->": "to and from", "↔": "to and from", "⇄": "to and from", "←": "left arrow", "\\": "backslash", "`": "backtick",
    "=>": "to", "→": "to", "=": "equals", "+": "plus",
    "&": "and", "&&": "and", "||": "or", "±": "plus or minus", "+/-": "plus or minus", "÷": "divided by", "@": "at",
    "%": "percent", "√": "the square root of", "π": "pi", "∞": "infinity", "§": "section", "№": "number",
    "°": "degrees", "°C": "degrees Celsius", "°F": "degrees Fahrenheit",
    "⌘": "Command", "⌥": "Option", "⇧": "Shift", "⌃": "Control",
}  # fmt: skip
_BARE_MARKS = {"$": "dollar", "_": "underscore", "!": "factorial", "--": "minus minus", ".": "dot", "..": "dot dot"}


@form(r"[*#](?:[\d*#]*[*#]|\d+(?![.,]\d))?", MARK)
def keypad_keys(match: Match, context: Context) -> str | None:
    """Press *, dial *67, then #."""
    if context.before[-1:].isalpha():
        return None
    if amount_before(context) and (match[0][1:].isdecimal() or RIGHT.match(context.after(1))):  # 6 * 7
        return None
    is_numbering = re.fullmatch(r"#\d+", match[0]) and context.previous.lower() != "dial"
    ends_code = match[0] == "#" and re.search(r"\d{3}\Z", context.before) and context.has(cues.CODE)
    is_code = ends_code or re.fullmatch(r"\*.*\d#", match[0])
    if is_numbering or not (is_code or context.has(cues.KEYPAD)):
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
    return "hash" if context.attached[:1].isalpha() else None


@form(r"(?<![\w-])(AB|[A-DO])([-−–+])(?![\w+(-])", LETTER)
def grade(match: Match, context: Context) -> str:
    """A grade of B-, blood type O+"""
    if match[1] in ("O", "AB") or "blood" in context.terms_before[:5]:
        return f"{' '.join(match[1])} {'positive' if match[2] == '+' else 'negative'}"
    return f"{match[1]} {'plus' if match[2] == '+' else 'minus'}"


@form(rf"(?:{one_of(SYMBOLS)})(?!(?<=°[CF])[a-z])", MARK)
def symbol(match: Match, context: Context) -> str:
    """The marks that have one reading."""
    is_prefix = context.before.endswith((" ", "(")) and context.attached[:1].isdecimal()
    is_bound = match[0] in ("≤", "≥") and (
        is_prefix or context.previous in ("", "is", "are", "of", "be", "for", "aged")
    )
    return SYMBOLS[match[0]].removeprefix("is ") if is_bound else SYMBOLS[match[0]]


@form("[↑↓]", MARK)
def trend(match: Match, context: Context) -> str:
    """↑ 5%, unless the word is there too."""
    word = "up" if match[0] == "↑" else "down"
    return "" if word in (context.previous.lower(), context.next_word.lower()) else word


@form(
    r"(?<!\w)\$(?=[A-Z]{2})|(?<=\d)_(?=\w)|(?<=\w)_(?=\d)|(?<=\b[a-z])(?:!(?=\))|--(?!\w))|(?<![\w.])\.\.?(?=/)|(?<=\d)\.\.(?=[\w=])",
    MARK,
)
def mark_outside_backticks(match: Match, context: Context) -> str:
    """$PATH, x86_64, O(n!), i--, ./src"""
    return _BARE_MARKS[match[0]]


@form(r"[\[\]]|(?<!\S)\|(?!\S)", MARK)
def bracket(match: Match, context: Context) -> str:
    """Brackets are not said, and a bar is a pause."""
    return "," if match[0] == "|" else ""
