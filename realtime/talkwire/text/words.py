"""Splits text that arrives in pieces into whole words, and says how good a place to stop follows each."""

import re
from collections import deque
from enum import IntEnum
from typing import NamedTuple


class Break(IntEnum):
    WORD = 0
    CLAUSE = 1
    SENTENCE = 2
    FLUSH = 3
    END = 4


class Word(NamedTuple):
    text: str  # with the white space around it: words joined give back the text
    after: Break


_WIDE_MARKS = "。！？，；：、"  # these need no space after them
_SENTENCE_MARKS = tuple(".!?。！？।॥؟۔")
_CLAUSE_MARKS = tuple(",;:—–…，；：、،؛")
_CLOSERS = "\"')]}»”’」』）*_`"
_ABBREVIATIONS = frozenset(
    "mr mrs ms dr prof sr jr st mt vs etc approx fig inc ltd co corp dept ave blvd vol gen capt lt sgt rev "
    "jan feb apr jun jul aug sep sept oct nov dec".split()
)
_INITIALS = re.compile(r"(?:[^\W\d]{1,2}\.)+[^\W\d]|[A-Z]")
# A word ends at its first white space, so that it is whole as early as can be. A run with none is cut by force.
_WORD = re.compile(rf" {{0,100}}+[^\s{_WIDE_MARKS}]{{0,64}}+(?:\r\n|\r(?=.)|[^\S\r]|[{_WIDE_MARKS}]|(?=\S))", re.DOTALL)


class Words:
    """Text is scanned only as words are asked for, so a large piece costs nothing up front."""

    def __init__(self) -> None:
        self._waiting: deque[str | Break] = deque()
        self._text, self._position = "", 0
        self._last = Word("\n", Break.WORD)

    def add(self, item: str | Break) -> None:
        """More text, or a break that ends the word in progress."""
        self._waiting.append(item)

    def pop(self) -> Word | None:
        while not (match := _WORD.match(self._text, self._position)):
            if not self._waiting:
                return None
            item, rest = self._waiting.popleft(), self._text[self._position :]
            self._position = 0
            if isinstance(item, Break):
                self._text = ""
                self._last = Word(rest, min(item, Break.SENTENCE))
                return Word(rest, item)
            self._text = rest + item
        self._position = match.end()
        self._last = Word(match[0], self._break_after(match[0]))
        return self._last

    @property
    def unfinished(self) -> str:
        """The word in progress, once `pop` has returned all the others."""
        return "" if self._waiting or _WORD.match(self._text, self._position) else self._text[self._position :]

    def _break_after(self, text: str) -> Break:
        starts_line = self._last.text.endswith("\n")
        found = mark_break(text)
        if not has_speech(text):
            found = max(found, self._last.after)
        elif starts_line and text.strip()[:-1].isdigit():
            found = Break.WORD  # the number of a list item
        if text.endswith("\n"):
            is_blank_line = text.isspace() and starts_line
            found = max(found, Break.SENTENCE if is_blank_line else Break.CLAUSE)
        return found


def mark_break(text: str) -> Break:
    """What a word's own punctuation says."""
    core = text.strip().rstrip(_CLOSERS)
    if core.endswith("..") or core.endswith(_CLAUSE_MARKS):
        return Break.CLAUSE
    if core.endswith("."):
        stem = core[:-1].lstrip("\"'([“‘*_")
        if stem.lower() in _ABBREVIATIONS or _INITIALS.fullmatch(stem):
            return Break.WORD
    return Break.SENTENCE if core.endswith(_SENTENCE_MARKS) else Break.WORD


def has_speech(text: str) -> bool:
    return any(map(str.isalnum, text))
