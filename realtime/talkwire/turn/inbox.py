"""A turn's text, between the client and the segmenter."""

import math
from collections import deque

from talkwire.limits import MAX_TURN_CHARACTERS
from talkwire.text.segmenter import Segmenter
from talkwire.text.words import Break
from talkwire_engine.errors import TurnError


class _Barrier:
    """An acknowledged flush. The text behind it waits until all before it has been spoken."""


class Inbox:
    """Counts the text, flushes it when it has waited too long, and keeps acknowledged flushes in order with it."""

    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter
        self._waiting: deque[tuple[str | Break | _Barrier, float]] = deque()  # with the time at which each came
        self._characters = 0
        self.has_ended = False
        self.flush_at = math.inf

    @property
    def at_barrier(self) -> bool:
        return bool(self._waiting)

    def add(self, text: str, now: float, last: bool, flush_after: float) -> None:
        """Raises `TurnError` past the limit on a turn's text."""
        self._count(len(text))
        self.flush_at = now + flush_after
        if text:
            self._put(text, now)
        if last:
            self._put(Break.END, now)
            self.has_ended, self.flush_at = True, math.inf

    def flush(self, now: float, acknowledged: bool = False) -> None:
        self.flush_at = math.inf
        self._put(Break.FLUSH, now)
        if acknowledged:
            self._count(1)  # it takes memory too
            self._waiting.append((_Barrier(), now))

    def pass_barrier(self) -> None:
        """Let the text up to the next acknowledged flush go on to the segmenter."""
        self._waiting.popleft()
        while self._waiting and not isinstance(item := self._waiting[0][0], _Barrier):
            self._segmenter.add(item, self._waiting.popleft()[1])

    def _put(self, item: str | Break, now: float) -> None:
        if not self._waiting:
            self._segmenter.add(item, now)
        elif item is not Break.FLUSH or self._waiting[-1][0] is not Break.FLUSH:
            self._waiting.append((item, now))

    def _count(self, characters: int) -> None:
        self._characters += characters
        if self._characters > MAX_TURN_CHARACTERS:
            raise TurnError(f"a turn takes at most {MAX_TURN_CHARACTERS:,} characters", "too_large")
