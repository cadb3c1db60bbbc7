"""A turn's audio, word times and markers, between the engine and the client."""

from collections import deque
from typing import NamedTuple

from talkwire.text.timing import TimedWord
from talkwire.turn.events import Marker

SAMPLE_BYTES = 2


class TimedAudio(NamedTuple):
    """Samples at the model's rate and speed, with the words that begin in them, timed as the client will hear them."""

    pcm: bytes
    words: list[TimedWord]


class _Silence(NamedTuple):
    """So many bytes of it, which are made only as they are read."""

    size: int


class Outbox:
    """What has been made and not yet read. Times here are seconds of the model's audio, from the turn's start."""

    def __init__(self, sample_rate: int, speed: float) -> None:
        self._sample_rate, self._speed = sample_rate, speed
        self._unread: deque[TimedAudio | _Silence | Marker] = deque()
        self._bytes_put = 0
        self._bytes_read = 0
        self._last_word_end = 0.0
        self._segment_start = (0, 0.0)  # `_bytes_put` and `_last_word_end`, as the segment began
        self._is_holding = False

    @property
    def seconds(self) -> float:
        return self._to_seconds(self._bytes_put)

    @property
    def unread_seconds(self) -> float:
        return self._to_seconds(self._bytes_put - self._bytes_read)

    @property
    def segment_seconds(self) -> float:
        return self._to_seconds(self._bytes_put - self._segment_start[0])

    @property
    def is_readable(self) -> bool:
        if not self._unread:
            return False
        is_held = self._is_holding and self._bytes_read >= self._segment_start[0]
        return not (is_held and isinstance(self._unread[0], TimedAudio | _Silence))

    def begin_segment(self, hold: bool) -> None:
        """With `hold`, none of its audio can be read until `release`, so that it can still be taken back."""
        self._segment_start = (self._bytes_put, self._last_word_end)
        self._is_holding = hold

    def release(self) -> None:
        self._is_holding = False

    def take_back_segment(self) -> bool:
        """Forget the segment's audio if none of it has been read, and return whether that was so."""
        start, last_word_end = self._segment_start
        if self._bytes_read > start:
            return False
        markers = []
        while self._bytes_put > start:
            item = self._unread.pop()
            if isinstance(item, TimedAudio):
                self._bytes_put -= len(item.pcm)
            elif not isinstance(item, _Silence):  # which comes only before or after a segment
                markers.append(item)
        self._unread.extend(reversed(markers))
        self._last_word_end = last_word_end
        return True

    def put(self, pcm: bytes, words: list[TimedWord]) -> None:
        """Add audio, with `words` that are timed from the segment's start."""
        offset, timed = self.seconds - self.segment_seconds, []
        for text, start, end, text_end in words:
            # An estimate may have run past the end of the segment before.
            start = max(round((offset + start) / self._speed, 3), self._last_word_end)
            self._last_word_end = max(round((offset + end) / self._speed, 3), start)
            timed.append(TimedWord(text, start, self._last_word_end, text_end))
        self._unread.append(TimedAudio(pcm, timed))
        self._bytes_put += len(pcm)

    def put_silence(self, seconds: float) -> None:
        if size := SAMPLE_BYTES * round(seconds * self._sample_rate):
            self._unread.append(_Silence(size))
            self._bytes_put += size

    def put_marker(self, marker: Marker) -> None:
        self._unread.append(marker)

    def read(self, max_seconds: float | None = None) -> TimedAudio | Marker | None:
        """Take the next item, if there is one. Audio that would play for longer than `max_seconds` is cut."""
        if not self.is_readable:
            return None
        item = self._unread.popleft()
        if not isinstance(item, TimedAudio):
            if not isinstance(item, _Silence):
                return item
            size = min(item.size, SAMPLE_BYTES * self._sample_rate)
            if size < item.size:
                self._unread.appendleft(_Silence(item.size - size))
            item = TimedAudio(bytes(size), [])
        if max_seconds:
            size = SAMPLE_BYTES * round(max_seconds * self._speed * self._sample_rate)
            if len(item.pcm) > size:
                self._unread.appendleft(TimedAudio(item.pcm[size:], []))
                item = TimedAudio(item.pcm[:size], item.words)
        self._bytes_read += len(item.pcm)
        return item

    def clear(self) -> None:
        self._unread.clear()

    def _to_seconds(self, size: int) -> float:
        return size / SAMPLE_BYTES / self._sample_rate
