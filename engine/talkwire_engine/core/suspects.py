"""Finds the segment that made a pass of code2wav raise, so that the others go on.

The pass may have spoilt their state, so each is decoded again from its start, and what it has already sent is dropped.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from talkwire_engine.interface import Chunk, Segment


class _Suspect(NamedTuple):
    group: int
    sent: int  # frames
    cleared_at: int  # the end of the chunk that failed


class Suspects:
    """The segments of failed passes. Each failure splits them into halves, which then never share a pass."""

    def __init__(self) -> None:
        self.segments: dict[Segment, _Suspect] = {}
        self._groups = itertools.count()

    def add(self, chunks: Sequence[Chunk]) -> None:
        """Take the chunks of a failed pass, and wind their segments back."""
        for half in chunks[::2], chunks[1::2]:
            group = next(self._groups)
            for segment, start, frames in half:
                _, sent, cleared_at = self.segments.get(segment, (group, start, 0))
                self.segments[segment] = _Suspect(group, max(sent, start), max(cleared_at, start + frames))
                segment.decoded = 0

    def one_group(self, chunks: list[Chunk]) -> list[Chunk]:
        """Return the chunks that may share a pass with the first."""
        groups = [suspect.group if (suspect := self.segments.get(chunk.segment)) else None for chunk in chunks]
        return [chunk for chunk, group in zip(chunks, groups, strict=True) if group == groups[0]]

    def repeated_frames(self, segment: Segment, frames: int) -> int:
        """Return how many of the segment's next `frames` it has sent before."""
        if not (suspect := self.segments.get(segment)):
            return 0
        if segment.decoded + frames >= suspect.cleared_at:
            del self.segments[segment]
        return min(max(suspect.sent - segment.decoded, 0), frames)
