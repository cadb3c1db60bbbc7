"""Takes the marks of emphasis off a word, and leaves the same marks where they have a meaning."""

import re

from talkwire.text.markup.latex import Latex

DECORATION = re.compile(
    r"""
      \\(?=[^\w\s]|_) (?:[()\[\]])?     # an escape's backslash, and LaTeX's brackets
    | 【[^】]*†[^】]*】 | (?<!\w)<(?=[A-Za-z]{2}) | (?<=[A-Za-z/]{2})>(?![\w=$])   # a source, and brackets around words
    | ~~ | •{2,} | !(?=\[)
    | (?! (?<=\()\*\) | (?<=/)\*\.\w | (?<=按)\* )   # not COUNT(*), src/*.py or 按*
      (?: (?<![A-Za-z0-9)*%])\*+ | \*+(?![A-Za-z0-9(*]) | (?<![0-9])\*{2,} )   # nor 6*7, a*b or 2**8
    | (?<!\w)_+ | _+(?!\w)              # but not snake_case
    """,
    re.VERBOSE,
)
_EMOTICON = re.compile(r"[:;]-?[()DP]|:[a-z][a-z_+]{2,}:")
# A telephone's star key, perhaps in bold or in quotes: *, *67, **\***.
_STAR_KEY = re.compile(r"(?:\*\*|[\"“'(])?\\?(\*(?:\d[\d*]*#|\d*))(?:\*\*|[\"”')])?([.,;:!?]?)")
_BEFORE_KEYS = frozenset("press pressing dial dialing hit tap push enter then or by sie sur pulse prema tecle".split())
# The hidden digits of ***-**-6789, or of a phone's (***). They are not emphasis.
_MASK = re.compile(r"^\*{3,4}-(?:\*{2,4}-)*(?=\d{4}[.,;:!?)]*$)|(?<=^\()\*{3}(?=\)$)")
_MASKED_DIGITS = re.compile(r"^(\(?)(?:\*{4,}|•{2,}|\*(?=\d))(?=\d{4}[.,;:!?)]*$|$)")  # ****4821, •••• 4821
_STARRED_NUMBER = re.compile(r"\(?\d{1,3}(?:\.\d)?\*[.,;:!?)]*")  # a 5* hotel, 112* not out
_INTERVAL_END = re.compile(r"\[[-−]?[\d.]+,(?:\w+\)[.,;:]?)?|(?:\(\w+,)?[\d.]+\][.,;:]?")  # of [0, 1) or (0, 1]
_DISPLAY_MATH = re.compile(r"(?<!\$)\$\$(?!\$)|\$\$(?=\$\d)")  # not a price level: $$$


class Decoration:
    """Follows the emphasis and the formulas of one line."""

    def __init__(self) -> None:
        self._latex = Latex()
        self._in_italics = False

    def remove(self, text: str, previous: str) -> tuple[str, bool]:
        """Return the bare word, and whether it is part of a formula. `previous` is "" at the line's start."""
        if _EMOTICON.fullmatch(text):
            return "", False
        if text in ("*", "**", "\\*"):
            return text.removeprefix("\\"), False  # on its own, it is arithmetic
        if (key := _STAR_KEY.fullmatch(text)) and (previous.lower() in _BEFORE_KEYS or "#" in text or text[0] in '"“'):
            return key[1] + key[2], False
        if _INTERVAL_END.fullmatch(text) or (_STARRED_NUMBER.fullmatch(text) and not self._in_italics):
            return text, False
        text = _MASK.sub(lambda mask: mask[0].replace("*", "X"), text)
        # At a line's start, # begins a heading that has lost its space.
        text = _MASKED_DIGITS.sub(r"\1…", text) if previous else re.sub(r"^#+(?=[^\W\d])", "", text)
        if "*" in text:
            self._in_italics = bool(re.match(r"[(\"“]?\*(?:\*\*)?[^*]+$", text))
        text = DECORATION.sub("", self._latex.plain(_DISPLAY_MATH.sub("", text)))
        if text.count("[") != text.count("]"):
            text = text.replace("[", "").replace("]", "")  # around a link's text
        return text, self._latex.was_formula
