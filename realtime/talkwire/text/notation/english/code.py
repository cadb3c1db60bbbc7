"""Inline code, which a listener may have to type. Every mark is said by its name, whatever it does there."""

import re

from talkwire.text.notation.english.numerals import cardinal, digits
from talkwire.text.notation.spans import one_of

MARKS = {
    "!": "exclamation mark", '"': "quote", "#": "hash", "$": "dollar", "%": "percent", "&": "ampersand",
    "'": "single quote", "(": "open paren", ")": "close paren", "*": "star", "+": "plus", ",": "comma", "-": "dash",
    ".": "dot", "/": "slash", ":": "colon", ";": "semicolon", "<": "less than", "=": "equals", ">": "greater than",
    "?": "question mark", "@": "at", "[": "open bracket", "\\": "backslash", "]": "close bracket", "^": "caret",
    "_": "underscore", "`": "backtick", "{": "open brace", "|": "pipe", "}": "close brace", "~": "tilde",
    "“": "quote", "”": "quote", "‘": "single quote", "’": "single quote", "…": "dot dot dot", "–": "to", "−": "minus",
    "→": "arrow", "×": "times", "÷": "divided by", "≤": "less than or equal to", "≥": "greater than or equal to",
    "≠": "not equals", "°": "degrees", "€": "euro", "£": "pound", "⌘": "Command", "⌥": "Option", "⇧": "Shift",
    "==": "double equals", "===": "triple equals", "!=": "not equals", "!==": "not double equals",
    "<=": "less than or equal to", ">=": "greater than or equal to", "->": "arrow", "=>": "fat arrow",
    "&&": "double ampersand", "||": "double pipe", "??": "double question mark", "__": "double underscore",
    "<<": "double less than", ">>": "double greater than", "::": "double colon",
    "()": "parens", "[]": "empty brackets", "{}": "empty braces",
}  # fmt: skip
_BETWEEN_OPERANDS = {"-": "minus", "%": "modulo"}

_PART = re.compile(
    rf"""
      (?P<hash> (?<![A-Za-z\d]) (?=[a-f]*\d+[a-f]+\d) [a-f\d]{{6,}} (?![A-Za-z\d])
              | (?:(?<=\#)|(?<=0x)) [A-Fa-f\d]{{2,}}\b )
    | (?P<decimal> (?<![\d.]) \d+\.\d+ (?!\.?[\d*x]) )
    | (?P<number> \d+ )
    | (?P<minus> (?: (?<![\w-]) | (?<=\b[A-Za-z]) | (?<=\de) ) -(?=\.?\d) )
    | (?P<capital> (?<=[-\\%]) [A-Z] (?![A-Za-z]) )                        # -d and -D are different options
    | (?P<word> (?<=0)x | [^\W\d_]+ (?:['’](?:t|s|re|ll|ve)\b)? )
    | {one_of(MARKS)} | \S
    """,
    re.VERBOSE,
)


def say_code(code: str, is_between: bool) -> str:
    """Say one word of code. `is_between` says that the code has more words on both sides of it."""
    if is_between and code in _BETWEEN_OPERANDS:
        return _BETWEEN_OPERANDS[code]
    return " ".join(_say(part.lastgroup, part[0]) for part in _PART.finditer(code))


def _say(kind: str | None, text: str) -> str:
    match kind:
        case "hash":
            return " ".join(digits(each) or each.upper() for each in text)
        case "decimal":
            whole, _, decimals = text.partition(".")
            return f"{_say('number', whole)} point {digits(decimals)}"
        case "number":
            is_amount = len(text) <= 3 or (len(text) <= 10 and text.endswith("000"))
            return cardinal(int(text)) if is_amount and not text.startswith("0") else digits(text)
        case "minus":
            return "minus"
        case "capital":
            return f"capital {text}"
    return MARKS.get(text, text)
