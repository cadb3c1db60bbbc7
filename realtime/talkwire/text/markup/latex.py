"""Turns the simple LaTeX that chat models write into plain notation."""

import re

_SYMBOLS = {
    "times": "×", "cdot": "×", "div": "÷", "pm": "±", "le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "ne": "≠",
    "neq": "≠", "approx": "≈", "to": "→", "rightarrow": "→", "sqrt": "√", "circ": "°", "left": "", "right": "",
    "text": "", "mathbf": "", "mathrm": "", "boxed": "", "quad": "",
}  # fmt: skip
_GREEK = "alpha|beta|gamma|delta|Delta|theta|lambda|mu|pi|sigma|omega|sin|cos|tan|log|ln|sum"
_COMMAND = re.compile(rf"\\({'|'.join(_SYMBOLS)}|{_GREEK})(?![A-Za-z])")
_FRACTION = re.compile(r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}")
# A dollar sign before a letter, or before a number that a variable follows or another dollar sign closes.
_OPENS_FORMULA = re.compile(r"\$(?=[a-z\\]|\((?![\d.,]+\))|[A-Z](?:\b|_)|\d+(?:[ac-jln-rt-z]\b|[^$\d.,/–-]*\$(?!\d)))")


class Latex:
    """Reads simple LaTeX as plain notation."""

    def __init__(self) -> None:
        self.was_formula = False  # whether the last word was part of one
        self._in_dollars = self._in_brackets = False
        self._open_fractions = 0  # whose bottom has not begun

    def plain(self, text: str) -> str:
        if not self._in_dollars and (opening := _OPENS_FORMULA.search(text)):
            text, self._in_dollars = text[: opening.start()] + text[opening.end() :], True
        self._in_brackets |= "\\(" in text
        self.was_formula = self._in_dollars or self._in_brackets
        self._in_brackets &= "\\)" not in text
        if self._in_dollars and "$" in text:
            # Before a digit it is a currency, and the first sign opened nothing.
            text, self._in_dollars = re.sub(r"\$(?!\d)", "", text, count=1), False
        if "\\" in text or self._open_fractions:
            text = self._without_commands(text)
        return re.sub(r"(?<=[\^_])\{(\w+)\}", r"\1", text)

    def _without_commands(self, text: str) -> str:
        text = re.sub(r"(?<=[\dn])!(?=\\\))", " factorial", text)
        text, fractions = _FRACTION.subn(lambda found: _fraction(*found.groups()), text)
        text, opened = re.subn(r"\\[dt]?frac(?=\{)", "", text)
        self._open_fractions += opened
        text, commands = _COMMAND.subn(lambda found: f" {_SYMBOLS.get(found[1], found[1])}", text)
        if not (fractions or commands or self._open_fractions):
            return text
        text, divided = re.subn(r"\}\{", " ÷ ", text)
        self._open_fractions = max(self._open_fractions - divided, 0)
        return " ".join(text.replace("{", "").replace("}", "").split())


def _fraction(top: str, bottom: str) -> str:
    return f"{top}/{bottom}" if (top + bottom).isdigit() else f"{top} ÷ {bottom}"
