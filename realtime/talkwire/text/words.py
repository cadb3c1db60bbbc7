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
    say_as: str = ""  # its class of notation, if markup has given one
    opens_paragraph: bool = False
    code: slice | None = None  # the part of `text` that is inline code. Its stop counts from the end

    def outside_code(self, filler: str = "code") -> str:
        """Return the text with a filler for its code, in which a full stop or a comma is not punctuation."""
        if not self.code:
            return self.text
        start, stop, _ = self.code.indices(len(self.text))
        return self.text[:start] + filler + self.text[stop:]


def joined(words: list[Word]) -> Word:
    if len(words) == 1:
        return words[0]
    written = " ".join(word.written for word in words)
    places = tuple(place for word in words for place in word.places)
    text, opens_paragraph = "".join(word.text for word in words), any(word.opens_paragraph for word in words)
    return words[-1]._replace(text=text, written=written, places=places, opens_paragraph=opens_paragraph, code=None)


def has_speech(text: str) -> bool:
    return any(map(str.isalnum, text))


def count_letters(text: str) -> int:
    """Count the letters and digits."""
    return sum(map(str.isalnum, text))


THIN_SPACE = "\u202f"  # stands for any space that may group a number's digits
WIDE_MARKS = "。！？，；：、"  # these need no space after them
CLOSERS = "\"')]}»”’」』）*_`~"
_SENTENCE_MARKS = tuple(".!?。！？।॥؟۔။។")
_CLAUSE_MARKS = ("..", *",;:—–…，；：、،؛")
# These come before a name or a number, so they never end a sentence.
TITLES = frozenset("mr mrs ms dr prof mt vs gen capt lt sgt rev fig vol e.g i.e p pp mme mlle sra nr bzw ca z".split())
_ABBREVIATIONS = TITLES | frozenset(
    "c sr jr st etc approx inc ltd co corp dept ave blvd rd usw "
    "jan feb mar apr jun jul aug sep sept oct nov dec".split()
)
_INITIALS = re.compile(r"(?:[^\W\d]{1,2}\.)+[^\W\d]|[A-Z]")
_GREEK_QUESTION = re.compile(r"[ά-ώ]{2};$")


def mark_break(text: str) -> Break:
    """What a word's own punctuation says."""
    core = text.strip().rstrip(CLOSERS)
    if not core or core[-1].isalnum():
        return Break.WORD
    if core.endswith(_CLAUSE_MARKS) and not _GREEK_QUESTION.search(core):
        return Break.CLAUSE
    if core.endswith(".") and (stem(core).lower() in _ABBREVIATIONS or _INITIALS.fullmatch(stem(core))):
        return Break.WORD
    return Break.SENTENCE if core.endswith((*_SENTENCE_MARKS, ";")) else Break.WORD


def stem(word: str) -> str:
    """Return a word without its full stop, or the quotes and brackets around it."""
    return word.strip().rstrip(CLOSERS).removesuffix(".").lstrip("\"'([“‘*_")
