"""Gathers words that are read together, such as "March 3, 2026" or "5 kg", and has their language read them."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Literal, NamedTuple

from talkwire.text.words import Break, Word, joined

MAX_SPAN_CHARACTERS = 100

# Web and mail addresses. A bare domain must have a usual ending, or every "end.Start" would be one.
_LABEL = r"[A-Za-z0-9-]+"
_ENDINGS = "com|org|net|edu|gov|io|ai|dev|app|co|info|me|uk|de|fr|cn|jp|ca|au|eu|tv"
ADDRESS = (
    rf"(?<![A-Za-z0-9.+_-])(?:[A-Za-z0-9.+_-]+@{_LABEL}(?:\.{_LABEL})+"
    rf"|(?:(?:https?://|www\.){_LABEL}(?:\.{_LABEL})*|{_LABEL}(?:\.{_LABEL})*\.(?:{_ENDINGS})(?![A-Za-z0-9]))"
    r"(?::\d+)?(?:[/?#][!-~]*[A-Za-z0-9/]|/)?)"
)


class Language(NamedTuple):
    """One language's rules for notation."""

    read: Callable[[str, str], str]  # a span, given the word before it
    # Pairs of patterns: a span that ends like the first takes in a word that begins like the second.
    joins: list[tuple[re.Pattern[str], re.Pattern[str]]]
    yes_and_no: tuple[str, str]


class Notation:
    """Gathers the words of a number, date or address, and replaces them with how they are said."""

    def __init__(self, language: Language) -> None:
        self._language = language
        self._span: Word | None = None
        self._wanted: list[re.Pattern[str]] = []
        self._previous = ""

    def feed(self, word: Word) -> list[Word]:
        done = []
        if span := self._span:
            if any(pattern.match(word.text) for pattern in self._wanted):
                word = joined([span, word])
            else:
                done.append(self._read(span))
        text = word.text.rstrip()
        runs_on = word.after == Break.WORD or (word.after == Break.CLAUSE and text.endswith(","))
        may_grow = runs_on and not word.settled and len(text) < MAX_SPAN_CHARACTERS
        self._wanted = [right for left, right in self._language.joins if left.search(text)] if may_grow else []
        self._span = word if self._wanted else None
        return done if self._span else [*done, self._read(word)]

    def _read(self, word: Word) -> Word:
        if word.settled and not word.written:  # a model's own tag
            return word
        previous, self._previous = self._previous, word.text.strip() or self._previous
        return word._replace(text=self._language.read(word.text, previous))


@lru_cache(maxsize=4096)
def normalise(span: str, language: Literal["en", "zh"]) -> str:
    """For short spans of notation only: wetext holds the GIL, and damages ordinary text."""
    from wetext import Normalizer

    try:
        return str(Normalizer(lang=language, operator="tn").normalize(span))
    except Exception:  # it asserts on what it cannot parse
        return span


def read_address(address: str, names: dict[str, str]) -> str:
    """The part of an address that a person would read out, with its marks replaced by `names`."""
    address = re.sub(r"^(?:https?://)?(?:www\.)?|[?#].*|/$", "", address).removesuffix("/")
    return " ".join(re.sub(r"[^A-Za-z0-9]", lambda mark: f" {names.get(mark[0], '')} ", address).split())
