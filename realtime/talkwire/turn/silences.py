"""The silence that a turn puts between its segments. Times are seconds of the model's audio."""

from talkwire.text.segmenter import SegmentText
from talkwire.text.words import Break

PARAGRAPH_SECONDS = 0.4  # on top of that between sentences


class Silences:
    """Is told of each segment's ending, and says how much silence follows it and how much leads into the next."""

    def __init__(self, sentence_gap: float, speed: float, held_seconds: float) -> None:
        self._sentence_gap, self._speed, self._held_seconds = sentence_gap, speed, held_seconds
        self._pause = 0.0  # after the open segment
        self._gap = 0.0  # the same, but only if another segment follows
        self._owed = 0.0  # before the next segment
        self._owed_to_paragraph = 0.0  # as well, if that segment opens one

    def plan(self, last_piece: SegmentText, has_tokens: bool) -> None:
        """Look at the words that close a segment."""
        last = last_piece.words[-1]
        if last.pause:
            self._pause = last.pause * self._speed
            return
        if last_piece.is_flushed and has_tokens:
            self._pause = self._held_seconds  # which pushes the last word out of the output's filters
        if last.after >= Break.SENTENCE:
            self._gap = self._sentence_gap

    def after_segment(self, has_tokens: bool, is_between_parts: bool) -> float:
        """Return the silence that follows the segment which has ended."""
        pause, gap = self._pause, self._gap
        self._pause = self._gap = 0.0
        self._owed_to_paragraph = max(PARAGRAPH_SECONDS - pause, 0.0) if has_tokens else 0.0
        if is_between_parts:  # where there is no file to put it in
            self._owed += pause
            return 0.0
        self._owed = max(gap - pause, 0.0) if has_tokens else 0.0
        return pause

    def before(self, piece: SegmentText) -> float:
        return self._owed + (self._owed_to_paragraph if piece.opens_paragraph else 0.0)
