"""Says how many frames a segment's next chunk has, when it is due, and how far the talker may run ahead of it."""

from talkwire_engine.config.schema import Deploy
from talkwire_engine.core.deadlines import DECODE_MARGIN_SECONDS, frame_plays
from talkwire_engine.interface import Segment, Stages


class Chunking:
    """Frames gather until there are as many as the listener has left to play, so chunks grow with its buffer."""

    def __init__(self, stages: Stages, deploy: Deploy) -> None:
        self._talker, self._code2wav = stages.talker, stages.code2wav
        self._async_chunk = deploy.async_chunk
        longest = min(deploy.connectors.codec_chunk_frames, self._code2wav.max_frames)
        self._longest = max(longest, self._code2wav.chunk_multiple)
        self._first = deploy.connectors.initial_codec_chunk_frames or self._longest

    def is_far_ahead(self, segment: Segment) -> bool:
        """Whether the talker should wait for this segment's reader or for code2wav."""
        usable = len(segment.frames) - self._code2wav.lookahead_frames
        return self._async_chunk and (usable >= segment.allowed_frames or usable >= segment.decoded + 2 * self._longest)

    def next_chunk(self, segment: Segment, now: float) -> tuple[int, float]:
        """Return the frames in the segment's next chunk, which may be none, and when that chunk is due."""
        waiting = len(segment.frames) - segment.decoded
        if not waiting or segment.decoded >= segment.allowed_frames or not (self._async_chunk or segment.ending):
            return 0, now
        code2wav, plays = self._code2wav, frame_plays(segment)
        size = segment.request.first_chunk_frames or self._first
        if not segment.request.has_listener:
            size = self._longest
        elif segment.underrun_at:
            size = max(size, segment.decoded, int((segment.underrun_at - now) / plays))
        shortest, multiple = code2wav.shortest_chunk(segment), code2wav.chunk_multiple
        size = shortest + max(min(size, self._longest) - shortest, 0) // multiple * multiple
        ready = waiting if segment.ending else waiting - code2wav.lookahead_frames
        if segment.ending or ready >= size:
            return min(ready, size), now
        is_first = not segment.underrun_at
        if is_first and not self.is_far_ahead(segment) and self._talker.context(segment) is not None:
            return 0, now  # the first chunk is still filling
        frames = ready - (ready - shortest) % multiple if ready >= shortest else 0
        return frames, segment.underrun_at - frames * plays - DECODE_MARGIN_SECONDS
