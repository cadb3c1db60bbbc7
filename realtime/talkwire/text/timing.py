"""When each of the client's words is spoken."""

from collections import deque
from typing import NamedTuple

import regex

from talkwire.text.words import Break, Word, count_letters, has_speech

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
# In scripts without spaces, each character counts as a word.
WRITTEN_WORD = regex.compile(rf"[^\w\s]*[{_UNSPACED}]\p{{M}}*[^\w\s]*|[^\s{_UNSPACED}]+")
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\d]")
# Ordinary speech, in seconds.
LETTER, SYLLABLE, WORD_EDGE = 0.055, 0.2, 0.06
GAPS = {Break.WORD: 0.0, Break.CLAUSE: 0.2}
SENTENCE_GAP = 0.35


class TimedWord(NamedTuple):
    """One of the client's words, with its times in seconds."""

    text: str
    start: float
    end: float
    text_end: int  # where it ends in the turn's text, in code points


class Timeline:
    """One segment's words, in seconds from its start. They are estimates until `align` gives the model's own times."""

    def __init__(self, duration_scale: float) -> None:
        self._duration_scale = duration_scale
        self.words: list[Word] = []
        self._waiting: deque[TimedWord] = deque()
        self._length = 0.0
        self._is_exact = False

    def add(self, words: list[Word]) -> None:
        for word in words:
            if has_speech(word.text):
                self.words.append(word)
                syllables = len(_SYLLABLE.findall(word.text))
                seconds = WORD_EDGE + SYLLABLE * syllables + LETTER * (count_letters(word.text) - syllables)
                self._place(word, self._length, self._length + seconds * self._duration_scale)
                self._length += (seconds + GAPS.get(word.after, SENTENCE_GAP)) * self._duration_scale

    def align(self, spans: list[tuple[float, float]]) -> None:
        """One span for each of `words`."""
        self._waiting.clear()
        self._is_exact = True
        for word, (start, end) in zip(self.words, spans, strict=True):
            self._place(word, start, end)

    def due(self, start: float, end: float, dropped: float, is_last: bool) -> list[TimedWord]:
        """The words that begin in this stretch of audio, which has lost `dropped` seconds of silence at its front."""
        shift = dropped if self._is_exact else 0.0
        words = []
        while self._waiting and (is_last or self._waiting[0].start - shift < end):
            word = self._waiting.popleft()
            words.append(word._replace(start=max(word.start - shift, start), end=max(word.end - shift, start)))
        if is_last and words and words[-1].end > end:  # the speech was quicker than the estimate
            scale = (end - start) / (words[-1].end - start)
            words = [
                TimedWord(text, start + (a - start) * scale, start + (b - start) * scale, text_end)
                for text, a, b, text_end in words
            ]
        return words

    def measured_scale(self, seconds: float) -> float:
        """The pace for the turn's next segment, given how long this one took."""
        return (
            min(max(self._duration_scale * seconds / self._length, 0.5), 2.0)
            if self._length > 2
            else self._duration_scale
        )

    def _place(self, word: Word, start: float, end: float) -> None:
        """Words that were read as one, such as "March 3", share their time by length."""
        parts = []
        for written, place in zip(word.written.split(), word.places, strict=True):
            if written.isascii():
                parts.append((written, place + len(written)))
            else:
                parts += [(found[0], place + found.end()) for found in WRITTEN_WORD.finditer(written)]
        step = (end - start) / max(sum(len(part) for part, _ in parts), 1)
        for part, text_end in parts:
            self._waiting.append(TimedWord(part, start, start + step * len(part), text_end))
            start += step * len(part)
