"""Leaves out what a voice cannot pronounce, and keeps a record of it for the client."""

from collections.abc import Callable

from talkwire.text.words import CLOSERS, Break, Word, has_speech, mark_break

MAX_REPORTED = 100


class Skipper:
    """The reader's last stage, so the dictionary and notation have had their chance to put a word into other words."""

    def __init__(self, pronounceable: Callable[[str], tuple[str, list[str]]] | None) -> None:
        """`pronounceable` is the model's, from its `ModelInfo`."""
        self._pronounceable = pronounceable
        self._last_spoken = ""
        self.skipped: list[str] = []

    def report(self, text: str) -> None:
        if len(self.skipped) < MAX_REPORTED:
            self.skipped.append(text)

    def feed(self, word: Word) -> Word:
        if self._pronounceable and not word.text.isascii():
            text, left_out = self._pronounceable(word.text)
            for each in left_out:
                self.report(each)
            word = word._replace(text=self._pause_for(word.text) if left_out and not has_speech(text) else text)
        if word.text.strip():
            self._last_spoken = word.text
        return word

    def _pause_for(self, text: str) -> str:
        """Return what stays of a word that is skipped whole. A mark that follows no word would be read by its name."""
        ending = mark_break(text)
        if not ending or not self._last_spoken or mark_break(self._last_spoken):
            return " "
        if ending == Break.CLAUSE:
            return ", "
        return "? " if text.rstrip().rstrip(CLOSERS).endswith(("?", "？", "؟")) else ". "
