"""The words around a span, from which its class is chosen."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_TERM = re.compile(r"[^\W\d_]+(?:['’][a-z]+)?|\d+(?:[.,]\d+)*|[=+×÷*]")
_LEADING_WORD = re.compile(r" ([^\W\d_]+)")
_CLAUSE_ENDS = (",", ";", ":", "!", "?")


class Undecided(Exception):
    """A span's reading depends on a word that has not come yet."""


class Cue(NamedTuple):
    """Words that settle a span's class, if one of them is within so many words before or after it."""

    words: frozenset[str]
    before: int
    after: int


def cue(words: str, before: int = 0, after: int = 0) -> Cue:
    return Cue(frozenset(words.split()), before, after)


class Context:
    """What a form may know of the text around its span, all of it as it was written.

    Whatever looks ahead raises `Undecided` if those words have not come, and the span is then read again later. So a
    form holds back text only when it asks for more.
    """

    def __init__(self, earlier: Iterable[str], text: str, is_closed: bool, say_as: str = "") -> None:
        self._earlier, self._is_closed = earlier, is_closed
        self.text = text
        self.say_as = say_as  # the class that markup has given it
        self._start = self._end = 0
        self._before: str | None = None
        self._terms: list[str] | None = None

    def move_to(self, start: int, end: int) -> None:
        if start != self._start:
            self._before = self._terms = None
        self._start, self._end = start, end

    @property
    def before(self) -> str:
        """The end of the sentence so far."""
        if self._before is None:
            self._before = ("".join(self._earlier) + self.text[: self._start])[-120:]
        return self._before

    @property
    def terms_before(self) -> list[str]:
        """The words and numbers before the span, in lower case, the nearest first."""
        if self._terms is None:
            self._terms = _TERM.findall(self.before[-80:].lower())[::-1]
        return self._terms

    @property
    def previous(self) -> str:
        """The text from the white space before the span's word, or the word before that, in its own case."""
        words = self.before.rsplit(None, 1)
        return words[-1] if words else ""

    @property
    def attached(self) -> str:
        """The rest of the span's own word."""
        return self.text[self._end :].partition(" ")[0]

    def after(self, count: int) -> str:
        """Return the text after the span: at least `count` more words, unless the clause ends first."""
        rest = self.text[self._end :]
        if not self._is_closed:
            words = rest.split()
            has_enough = len(words) - (not rest.startswith(" ")) >= count
            if not has_enough and not any(word.endswith(_CLAUSE_ENDS) for word in words):
                raise Undecided
        return rest

    @property
    def next_word(self) -> str:
        """The word that follows the span with only a space between, or "" if something else does."""
        found = None if self.attached else _LEADING_WORD.match(self.after(1))
        return found[1] if found else ""

    @property
    def past_comma(self) -> str:
        """The text after the span, with at least one more word even if a comma comes first."""
        rest = self.text[self._end :]
        if not self._is_closed and not rest.partition(" ")[2]:
            raise Undecided
        return rest

    def has(self, cue: Cue) -> bool:
        if cue.before and not cue.words.isdisjoint(self.terms_before[: cue.before]):
            return True
        for count in range(1, cue.after + 1):
            clause = re.split(r"[,;:!?](?!\d)", self.after(count), maxsplit=1)[0]
            if not cue.words.isdisjoint(_TERM.findall(clause.lower())[:count]):
                return True
        return False
