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
_OPENS_FORMULA = re.compile(r"\$(?=[a-z\\]|\((?![\d.,]+\))|[A-Z](?:\b|_)|\d+(?:[ac-jln-z]\b|[^$\d.,/–-]*\$(?!\d)))")


class Latex:
    """Reads simple LaTeX as plain notation."""

    def __init__(self) -> None:
        self.in_formula = False
        self.was_formula = False  # whether the last word was part of one

    def plain(self, text: str) -> str:
        self.was_formula = self.in_formula or "\\(" in text
        if not self.in_formula and (opening := _OPENS_FORMULA.search(text)):
            text, self.in_formula = text[: opening.start()] + text[opening.end() :], True
            self.was_formula = True
        if self.in_formula and "$" in text:
            text, self.in_formula = text.replace("$", "", 1), False
        if "\\" in text:
            text = re.sub(r"(?<=[\dn])!(?=\\\))", " factorial", text)
            text, fractions = _FRACTION.subn(lambda found: _fraction(*found.groups()), text)
            text, nested = re.subn(r"\\[dt]?frac(?=\{)", "", text)
            text, commands = _COMMAND.subn(lambda found: f" {_SYMBOLS.get(found[1], found[1])}", text)
            if fractions or nested or commands:
                text = text.replace("}{", " ÷ ").replace("{", "").replace("}", "").strip()
        return re.sub(r"(?<=[\^_])\{(\w+)\}", r"\1", text)


def _fraction(top: str, bottom: str) -> str:
    return f"{top}/{bottom}" if (top + bottom).isdigit() else f"{top} ÷ {bottom}"
