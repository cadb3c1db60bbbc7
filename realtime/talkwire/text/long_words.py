"""Cuts a word that is too long to be spoken at once, such as Chinese with no punctuation or a long code spelt out."""

import regex

from talkwire.text.timing import WRITTEN_WORD
from talkwire.text.words import Break, Word, count_letters

_LEADING_VOWEL = "[เ-ไເ-ໄ]"  # in Thai and Lao it is written before its consonant, and so begins a syllable
_TRAILING = "[ะาๆະາໆぁぃぅぇぉゃゅょっァィゥェォャュョッー]"  # letters that are sounded with the one before them
_LATIN_WORD = r"(?:[A-Za-z0-9]|(?<=\d)[.,:](?=\d)|(?<=[a-z])['’](?=[a-z]))+(?!\p{M})"  # such as don't, or 3.14
_CHINESE_NUMBER = "[〇零一二两三四五六七八九十百千万亿点]+"
# What a cut may follow, best first.
_STOPS = (
    regex.compile(r"\s(?=\S)"),
    regex.compile(rf".(?={_LEADING_VOWEL})"),
    regex.compile(rf"{_LATIN_WORD}|{_CHINESE_NUMBER}|\X{_TRAILING}*"),
    regex.compile(r"[A-Za-z0-9]+(?!\p{M})|\X"),
)


def halves(word: Word) -> tuple[Word, Word]:
    """Cut a word near its middle. Each half gets its share of what was written, so that word times stay right."""
    cut = _middle(word.text)
    first, second = word.text[:cut], word.text[cut:]
    if first.count("⟦") > first.count("⟧"):  # phonemes that lost a bracket would be spelt out
        first, second = f"{first}⟧", f"⟦{second}"
    written_cut = _same_share(word.written, count_letters(first), count_letters(word.text))
    head, tail = _cut_written(word, written_cut)
    return (
        head._replace(text=first, after=Break.WORD, pause=0.0, code=None),
        tail._replace(text=second, opens_paragraph=False, code=None),
    )


def _cut_written(word: Word, cut: int) -> tuple[Word, Word]:
    """Return two copies of a word, which divide what was written and its places at `cut`."""
    before, after = word.written[:cut], word.written[cut:]
    stretches = before.split()
    places_before, places_after = word.places[: len(stretches)], word.places[len(stretches) :]
    if before and after and not before[-1].isspace():  # a new stretch begins inside the last one
        places_after = (places_before[-1] + len(stretches[-1]), *places_after)
    head = word._replace(written=before.rstrip(), places=places_before)
    return head, word._replace(written=after, places=places_after)


def _middle(text: str) -> int:
    size = len(text)
    for stop in _STOPS:
        if near := [found.end() for found in stop.finditer(text) if size / 4 <= found.end() <= 3 * size / 4]:
            return min(near, key=lambda cut: abs(2 * cut - size))
    return size // 2


def _same_share(written: str, spoken_before: int, spoken: int) -> int:
    """Return where the first written word begins that comes after this share of the spoken letters."""
    letters, letters_before = count_letters(written), 0
    for found in WRITTEN_WORD.finditer(written):
        if letters_before * spoken >= spoken_before * letters:
            return found.start()
        letters_before += count_letters(found[0])
    return len(written)
