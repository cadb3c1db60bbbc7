"""Cuts a word that is too long to be spoken at once, such as Chinese with no punctuation or a long code spelt out."""

import regex

from talkwire.text.timing import WRITTEN_WORD
from talkwire.text.words import Break, Word

# What a cut may follow, best first: a space, then a Latin word or a character with its marks.
_STOPS = (regex.compile(r"\s(?=\S)"), regex.compile(r"[A-Za-z0-9]+(?!\p{M})|\X"))


def halves(word: Word) -> tuple[Word, Word]:
    """Cut a word near its middle. Each half gets its share of what was written, so that word times stay right."""
    cut = _middle(word.text)
    first, second = word.text[:cut], word.text[cut:]
    if first.count("⟦") > first.count("⟧"):  # phonemes that lost a bracket would be spelt out
        first, second = f"{first}⟧", f"⟦{second}"
    written_cut = _same_share(word.written, _letters(first), _letters(word.text))
    first_written, second_written = word.written[:written_cut], word.written[written_cut:]
    count = len(first_written.split())
    first_places, second_places = word.places[:count], word.places[count:]
    if first_written[-1:].strip() and second_written:  # the cut is not at a space, so a new place begins there
        second_places = (first_places[-1] + len(first_written.split()[-1]), *second_places)
    first_written = first_written.rstrip()
    return (
        word._replace(text=first, written=first_written, places=first_places, after=Break.WORD, pause=0.0, code=None),
        word._replace(text=second, written=second_written, places=second_places, opens_paragraph=False, code=None),
    )


def _middle(text: str) -> int:
    size = len(text)
    for stop in _STOPS:
        if near := [found.end() for found in stop.finditer(text) if size / 4 <= found.end() <= 3 * size / 4]:
            return min(near, key=lambda cut: abs(2 * cut - size))
    return size // 2


def _same_share(written: str, spoken_before: int, spoken: int) -> int:
    """Return where the first written word begins that comes after this share of the spoken letters."""
    letters, letters_before = _letters(written), 0
    for found in WRITTEN_WORD.finditer(written):
        if letters_before * spoken >= spoken_before * letters:
            return found.start()
        letters_before += _letters(found[0])
    return len(written)


def _letters(text: str) -> int:
    return sum(map(str.isalnum, text))
