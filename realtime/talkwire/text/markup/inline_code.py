"""Finds the part of each word that is code, where no mark is decoration."""

import re
from typing import NamedTuple

from talkwire.text.markup.characters import visible
from talkwire.text.markup.decoration import DECORATION
from talkwire.text.markup.scanner import Token

_BACKTICKS = re.compile("(`+)")
_APOSTROPHE = re.compile(r"(?<=[A-Za-z])`(?=(?:s|t|d|m|ll|re|ve)\b(?!`))")
# A figure or a reference in backticks is read as it is in prose.
_VALUE = re.compile(r"\d+(?:\.\d+)*|\d{1,3}(?:,\d{3})+|\d+(?:-\d+){2,}|(?=.*\d)(?=.*[A-Z])(?!0x)[A-Z\d]+(?:-[A-Z\d]+)*")
_PROSE_BEFORE_CODE = re.compile(r"(?:[^\W\d]|[(\[\"'“‘—–-])*")
_PROSE_AFTER_CODE = re.compile(r"(?:[^\W\d]|['’—–-])*[)\]\"'”’.,;:!?…—。，！？；：、]*$")
# Code that needs no backticks.
_BARE_CODE = re.compile(
    r"""(?:\*\*)?(
      \^\S*[\\\[]\S*?                              # a regular expression
    | (?:(?:Ctrl|Cmd|Shift|Alt|⌘)\+)+[^\w\s*]      # a shortcut that ends in a mark
    | [\w.]+\*{2,}[\w.]*@[\w*]+(?:\.\w+)+          # an address with hidden letters
    )(?:\*\*)?([.,;:]?)""",
    re.VERBOSE,
)
# Marks that are being talked about: a symbol such as !, "@" or (!@#$).
_LONE_MARK = re.compile(r"\(?([!?@#$%^&*_~])([),.;]*)")
_QUOTED_MARKS = re.compile(r"[\"“]([!?@$%^&_~.,;:/\\|+=<>-])[\"”]([),.;]*)|\(?((?=.*@|.*\^)[!?@#$%^&*]{3,})([),.;]*)")
_BEFORE_MARKS = ("as", "like", "e.g.", "e.g.,", "(e.g.,", "(e.g.", "(like")
_BEFORE_FOLDER = ("add", "cd")  # git add ., cd ..


class Parts(NamedTuple):
    """A word without its backticks. With no code in it, the whole word is `after`."""

    before: str
    code: str
    after: str


class InlineCode:
    """Follows the backticks of one line."""

    def __init__(self) -> None:
        self.opener = ""  # the backticks that opened the code, while it is open
        self._lists_marks = False

    def split(self, token: Token, previous: str, in_table: bool) -> Parts:
        """Return a word's code, and the plain words and punctuation on either side of it."""
        raw, is_spaced, was_open = token.text.strip(), token.text[-1:].isspace(), bool(self.opener)
        if not was_open:
            if bare := _BARE_CODE.fullmatch(raw):
                return Parts("", visible(bare[1]), bare[2])
            if named := self._named_marks(raw, previous):
                return named
            if "`" not in raw:
                is_folder = raw in (".", "..") and previous in _BEFORE_FOLDER and is_spaced
                return Parts("", raw, "") if is_folder else Parts("", "", raw)
            raw = _APOSTROPHE.sub("'", raw)
        before, code, after = self._at_backticks(raw, is_spaced)
        is_value = not was_open and not self.opener and _VALUE.fullmatch(code)
        code = visible(code.strip("<>") if token.is_tag else code).strip()
        if not code or is_value:
            return Parts("", "", before + code + after)
        if in_table:
            before, code, after = before.strip("|"), code.replace("\\|", "|"), after.replace("|", ",")
        before, after = (DECORATION.sub("", visible(prose)).strip(" []") for prose in (before, after))
        start = _PROSE_BEFORE_CODE.match(before).end()  # type: ignore[union-attr]
        stop = _PROSE_AFTER_CODE.search(after).start()  # type: ignore[union-attr]
        return Parts(before[:start], before[start:] + code + after[:stop], after[stop:])

    def _named_marks(self, raw: str, previous: str) -> Parts | None:
        if quoted := _QUOTED_MARKS.fullmatch(raw):
            return Parts("", quoted[1] or quoted[3], (quoted[2] or quoted[4] or "").lstrip(")"))
        lone = _LONE_MARK.fullmatch(raw)
        # A stray "?" or "!" before a comma is still punctuation, unless a list has been announced.
        is_first_item = lone and lone[2] == "," and (lone[1] not in "?!" or previous.endswith(":") or raw[0] == "(")
        begins_list = lone and (previous in _BEFORE_MARKS or is_first_item) and lone[1] not in "%*#"
        if lone and (begins_list or (self._lists_marks and (previous in ("and", "or") or previous.endswith(",")))):
            self._lists_marks = True
            return Parts("", lone[1], lone[2])
        return None

    def _at_backticks(self, word: str, is_spaced: bool) -> Parts:
        """What stands between two stretches of code, as in `a`/`b`, counts as code."""
        pieces = _BACKTICKS.split(word)
        text, start, stop = "", 0 if self.opener else None, 0
        for index, piece in enumerate(pieces):
            if index % 2 == 0 or (self.opener and piece != self.opener):
                text += piece
                stop = len(text) if self.opener else stop
            elif self.opener:
                self.opener = ""
            elif piece == "``" or not is_spaced or any(pieces[index + 1 :]):  # a stray one before a space opens nothing
                self.opener, start = piece, len(text) if start is None else start
        return Parts("", "", text) if start is None else Parts(text[:start], text[start:stop], text[stop:])
