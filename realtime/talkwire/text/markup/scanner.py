"""Splits text that arrives in pieces into whole words and tags, the same way wherever the pieces were cut."""

import re
from collections import deque
from typing import NamedTuple

from talkwire.text.markup.tags import TAG, TAG_OR_CUE
from talkwire.text.words import WIDE_MARKS, Break

MAX_WORD_CHARACTERS = 200  # a longer run is cut by force

_TAG_STARTS = "<[]\x1b◁"
_ORDINARY = re.compile(r"[A-Za-z',.]+( ?)")
_SPACES = re.compile(r"[ \t]*")
_PART = re.compile(r"\S+")
_RUN = re.compile(rf"[^\s{WIDE_MARKS}{re.escape(_TAG_STARTS)}]*")


class Token(NamedTuple):
    """A whole word or tag, as it was written."""

    text: str  # with the spaces before it, and for a word the one white space that ended it
    is_tag: bool = False
    after: Break | None = None  # a break that was asked for here
    is_quoted: bool = False  # a tag that is being talked about
    start: int = 0  # of its text in the turn's

    @property
    def places(self) -> tuple[int, ...]:
        """Where each stretch of it between white space begins."""
        if self.is_tag:
            return tuple(self.start + part.start() for part in _PART.finditer(self.text))
        body = self.text.lstrip()
        return (self.start + len(self.text) - len(body),) if body else ()


class Scanner:
    """Text is scanned only as tokens are asked for, so a large piece costs nothing up front."""

    def __init__(self, find_tags: bool, find_cues: bool = False) -> None:
        self._find_tags, self._tag = find_tags, TAG_OR_CUE if find_cues else TAG
        self._waiting: deque[str | Break] = deque()
        self._text = ""
        self._start = self._scanned = 0
        self._passed = 0  # characters of the turn before `_text`
        self._in_tag = False

    def add(self, item: str | Break) -> None:
        """More text, or a break that ends the word in progress."""
        if not (self._waiting and isinstance(item, Break) and self._waiting[-1] is item):
            self._waiting.append(item)

    @property
    def unfinished(self) -> str | None:
        """The word in progress. None if that is not known yet, or may be part of a tag."""
        if self._waiting or self._in_tag or self._scanned < len(self._text):
            return None
        return self._text[self._start :]

    def pop(self) -> Token | None:
        while True:
            following = self._waiting[0] if self._waiting else None
            if token := self._scan(final=isinstance(following, Break)):
                self._start = self._scanned = self._start + len(token.text)
                return token
            if following is None:
                return None
            self._waiting.popleft()
            if isinstance(following, Break):
                rest, start = self._text[self._start :], self._passed + self._start
                self._passed += len(self._text)
                self._text, self._start, self._scanned = "", 0, 0
                return Token(rest, after=following, start=start)
            spent = max(self._start - 1, 0)  # a tag's pattern may look one character back
            self._text, self._passed = self._text[spent:] + following, self._passed + spent
            self._start, self._scanned = self._start - spent, self._scanned - spent

    def _scan(self, final: bool) -> Token | None:
        text, start = self._text, self._start
        limit, place = start + MAX_WORD_CHARACTERS, self._passed + start
        if word := _ORDINARY.match(text, start, limit):  # the usual case, in short
            if word[1]:
                return Token(word[0], start=place)
            if word.end() == len(text) < limit:
                self._scanned, self._in_tag = len(text), False
                return None
        body = _SPACES.match(text, start, limit).end()  # type: ignore[union-attr]
        at, self._in_tag = max(body, self._scanned), False
        while True:
            self._scanned = at = _RUN.match(text, at, limit).end()  # type: ignore[union-attr]
            if at == limit:
                return Token(text[start:at], start=place)
            if text[at : at + 2] in ("", "\r"):
                return None
            if text[at] not in _TAG_STARTS:
                return Token(text[start : at + 1 + text.startswith("\r\n", at)], start=place)
            if tag := self._find_tags and self._tag.match(text, at, partial=not final):
                may_be_a_link = tag.lastgroup == "cue" and tag.end() == len(text) and not final
                self._in_tag = tag.partial or may_be_a_link
                if self._in_tag:
                    return None
                if at > body:
                    return Token(text[start:at], start=place)
                return Token(text[start : tag.end()], is_tag=True, start=place)
            at += 1
