"""A turn's audio and word times, between the engine and the client."""

from collections import deque
from typing import NamedTuple

from talkwire.text.timing import TimedWord


class TimedAudio(NamedTuple):
    pcm: bytes  # at the model's rate and speed
    words: list[TimedWord]  # those that begin in it, timed as the client will hear them


class Outbox:
    """Times here are seconds of the model's audio, from the turn's first sample."""

    def __init__(self, sample_rate: int, speed: float) -> None:
        self._sample_rate, self._speed = sample_rate, speed
        self._unread: deque[TimedAudio] = deque()
        self._bytes_put = self._bytes_read = 0
        self._last_word_end = 0.0
        self._segment_start = (0, 0.0)  # the two above, as the segment began
        self._holding = False

    @property
    def seconds(self) -> float:
        return self._bytes_put / 2 / self._sample_rate

    @property
    def unread_seconds(self) -> float:
        return (self._bytes_put - self._bytes_read) / 2 / self._sample_rate

    @property
    def segment_seconds(self) -> float:
        return (self._bytes_put - self._segment_start[0]) / 2 / self._sample_rate

    @property
    def is_readable(self) -> bool:
        return bool(self._unread) and not (self._holding and self._bytes_read >= self._segment_start[0])

    def begin_segment(self, hold: bool) -> None:
        """With `hold`, none of it can be read until `release`, so that it can still be taken back."""
        self._segment_start, self._holding = (self._bytes_put, self._last_word_end), hold

    def release(self) -> None:
        self._holding = False

    def take_back_segment(self) -> bool:
        """Forget the segment's audio, if none of it has been read."""
        start, last_word_end = self._segment_start
        if self._bytes_read > start:
            return False
        while self._bytes_put > start:
            self._bytes_put -= len(self._unread.pop().pcm)
        self._last_word_end = last_word_end
        return True

    def put(self, pcm: bytes, words: list[TimedWord]) -> None:
        """`words` are timed from the segment's start."""
        offset, timed = self.seconds - self.segment_seconds, []
        for text, start, end, text_end in words:
            # An estimate may have run past the end of the segment before.
            start = max(round((offset + start) / self._speed, 3), self._last_word_end)
            self._last_word_end = max(round((offset + end) / self._speed, 3), start)
            timed.append(TimedWord(text, start, self._last_word_end, text_end))
        self._unread.append(TimedAudio(pcm, timed))
        self._bytes_put += len(pcm)

    def put_silence(self, seconds: float) -> None:
        for start in range(0, samples := round(seconds * self._sample_rate), self._sample_rate):
            self.put(bytes(2 * min(samples - start, self._sample_rate)), [])

    def read(self) -> TimedAudio | None:
        if not self.is_readable:
            return None
        self._bytes_read += len(self._unread[0].pcm)
        return self._unread.popleft()

    def clear(self) -> None:
        self._unread.clear()
