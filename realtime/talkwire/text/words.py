"""A word on its way to the model, and how good a place to stop follows it."""

import re
from enum import IntEnum
from typing import NamedTuple


class Break(IntEnum):
    """How good a place to stop follows a word. A larger value is a better place."""

    WORD = 0
    CLAUSE = 1
    SENTENCE = 2
    FLUSH = 3
    END = 4


class Word(NamedTuple):
    """A word as it will be spoken, which remembers what was written and where."""

    text: str  # what is spoken, with the white space around it: words joined are the model's text
    after: Break
    written: str = ""  # what the client wrote
    pause: float = 0.0  # seconds of silence after it
    settled: bool = False  # later stages must leave it as it is
    places: tuple[int, ...] = ()  # where each of `written.split()` begins in the turn's text


def joined(words: list[Word]) -> Word:
    written = " ".join(word.written for word in words)
    places = tuple(place for word in words for place in word.places)
    return words[-1]._replace(text="".join(word.text for word in words), written=written, places=places)


def has_speech(text: str) -> bool:
    return any(map(str.isalnum, text))


WIDE_MARKS = "。！？，；：、"  # these need no space after them
CLOSERS = "\"')]}»”’」』）*_`~"
_SENTENCE_MARKS = tuple(".!?。！？।॥؟۔။។")
_CLAUSE_MARKS = ("..", *",;:—–…，；：、،؛")
# These come before a name or a number, so they never end a sentence.
_TITLES = frozenset("mr mrs ms dr prof mt vs gen capt lt sgt rev fig vol e.g i.e p pp mme mlle sra nr bzw ca z".split())
_ABBREVIATIONS = _TITLES | frozenset(
    "sr jr st etc approx inc ltd co corp dept ave blvd rd usw jan feb mar apr jun jul aug sep sept oct nov dec".split()
)
_INITIALS = re.compile(r"(?:[^\W\d]{1,2}\.)+[^\W\d]|[A-Z]")
_GREEK_QUESTION = re.compile(r"[ά-ώ]{2};$")
_THAI_OR_LAO_SENTENCE = re.compile(r"[\u0e00-\u0eff]{20}\s$")  # they have no mark, and spaces only between phrases
_SENTENCE_OPENERS = frozenset(
    "A After Also An And Are As At But Can Do For He Here How However I If In Is It Let My No Now Our Please See She "
    "So That The Then There These They This Those We What When Where Why Would Yes You Your".split()
)


def mark_break(text: str) -> Break:
    """What a word's own punctuation says."""
    core = text.strip().rstrip(CLOSERS)
    if not core or core[-1].isalnum():
        return Break.WORD
    if core.endswith(_CLAUSE_MARKS) and not _GREEK_QUESTION.search(core):
        return Break.CLAUSE
    if core.endswith(".") and (_stem(core).lower() in _ABBREVIATIONS or _INITIALS.fullmatch(_stem(core))):
        return Break.WORD
    return Break.SENTENCE if core.endswith((*_SENTENCE_MARKS, ";")) else Break.WORD


def _stem(word: str) -> str:
    return word.strip().rstrip(CLOSERS).removesuffix(".").lstrip("\"'([“‘*_")


class Breaks:
    """Finds the break after each word. One in doubt starts weak, and the next word may strengthen it."""

    def __init__(self, dotted_ordinals: bool = False) -> None:
        """Some languages write "3rd" as "3."."""
        self._dotted_ordinals = dotted_ordinals
        self._last = Word("", Break.WORD)

    def feed(self, word: Word) -> list[Word]:
        text, last = word.text.strip(), self._last
        if not text.isascii() and _THAI_OR_LAO_SENTENCE.search(word.text):
            word = word._replace(after=max(word.after, Break.SENTENCE))
        if text.isalpha() and last.text.rstrip().isalpha():  # the usual case, in short
            self._last = word
            return [word]
        found = Break.WORD if word.settled else mark_break(text)
        if text.endswith(('?"', '!"', "?”", "!”")):
            found = Break.CLAUSE  # "Really?" she asked.
        elif (text == "No." and last.after == Break.WORD and last.text) or (
            self._dotted_ordinals and re.fullmatch(r"\d\d?\.", text)
        ):  # ranked No. 5
            found = Break.WORD
        if not has_speech(text):
            # A stray mark or space after a good place to stop is as good a place.
            self._last = last._replace(after=min(max(found, word.after, last.after), Break.SENTENCE))
            return [word._replace(after=max(self._last.after, word.after))]
        self._last = word = word._replace(after=max(found, word.after))
        if last.after < Break.SENTENCE and _ended_sentence(last.text, text):
            return [Word("", Break.SENTENCE), word]
        return [word]


def _ended_sentence(doubtful: str, following: str) -> bool:
    if not doubtful.rstrip().rstrip(CLOSERS).endswith((".", "?", "!", "…")) or _stem(doubtful).lower() in _TITLES:
        return False
    return re.split(r"['’,]", following)[0] in _SENTENCE_OPENERS
