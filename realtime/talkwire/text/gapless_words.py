"""Timed words that cover the whole text, for a client that follows them through it and loses its place at a gap."""

import regex

from talkwire.text.markup.tags import TAG
from talkwire.text.timing import TimedWord
from talkwire.text.words import has_speech

_ATTACHED = regex.compile(rf"(?:(?:{TAG.pattern})[^\w\s<\[\]]*){{0,8}}", TAG.flags)  # such as a link's address
# Pipecat steps over stray marks and lone tags by itself, and may have counted them with the sentence before.
# Its Cartesia service also makes one space of any white space within a word, which then no longer matches.
_GAPS = regex.compile(r"(?<!\S)(?:<[^<>]{1,300}>){1,8}(?!\S)|\s{2,}|[^\S ]")
_TAGS = regex.compile(r"<[^<>]+>")
_FROM_FIRST_WORD = regex.compile(r"[<\p{L}\p{N}].*", regex.DOTALL)


class GaplessWords:
    """Keeps a turn's text, so that what was not spoken can be given back among the timed words."""

    def __init__(self) -> None:
        self._text = ""
        self._pieces: list[str] = []
        self._covered = 0

    def add(self, text: str) -> None:
        self._pieces.append(text)

    def words(self, spoken: list[TimedWord]) -> list[TimedWord]:
        """Return these words, with the unspoken text before each as words that take no time."""
        covering = []
        for word in spoken:
            if texts := self._take(word.text, word.text_end):
                covering += [word._replace(text=skipped, end=word.start) for skipped in texts[:-1]]
                covering.append(word._replace(text=texts[-1]))
        return covering

    def _take(self, word: str, text_end: int) -> list[str]:
        """Return the unspoken text before the next timed word, and then that word with its attached markup."""
        if self._pieces:
            self._text, self._pieces = "".join([self._text, *self._pieces]), []
        if text_end <= self._covered:
            return []
        start = max(text_end - len(word), self._covered)
        *earlier, nearest = map(_without_stray_marks, _GAPS.split(self._text[self._covered : start]))
        self._covered = _ATTACHED.match(self._text, text_end).end()  # type: ignore[union-attr]
        return [*(text.rstrip() for text in earlier if text), nearest + self._text[start : self._covered]]


def _without_stray_marks(skipped: str) -> str:
    found = _FROM_FIRST_WORD.search(skipped)
    return found[0] if found and has_speech(_TAGS.sub("", skipped)) else ""
