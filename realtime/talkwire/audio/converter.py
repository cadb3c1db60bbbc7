"""Runs a turn's conversion on the event loop, without letting it delay listeners who are short of audio.

Threads would do no better: they fight the loop for the GIL, and admission could not see their queue.
"""

import asyncio
import time
from collections.abc import Callable

from talkwire.audio.output import Output

SLICE_CPU_SECONDS = 0.001  # about the longest that one conversion holds the loop
RELAXED_SECONDS = 1.0  # a listener with this much audio to play lets the others go first


class Converter:
    """An `Output`, fed a slice at a time."""

    def __init__(self, output: Output, queue: asyncio.Lock, on_converted: Callable[[float, float], object]) -> None:
        """All turns share `queue`. `on_converted` is told the CPU time that a slice should take, and what it took."""
        self.output = output
        self._queue, self._on_converted = queue, on_converted
        self.slice_seconds = SLICE_CPU_SECONDS / output.cost if output.cost else None

    async def convert(self, pcm: bytes, last: bool, buffered_seconds: float) -> bytes:
        """Convert a slice. Relaxed listeners queue, and the loop does one of their slices in each of its passes."""
        output = self.output
        if not output.cost:
            return output.convert(pcm, last)
        if buffered_seconds < RELAXED_SECONDS:
            return self._convert_and_time(pcm, last)
        async with self._queue:
            await asyncio.sleep(0)
            return self._convert_and_time(pcm, last)

    def _convert_and_time(self, pcm: bytes, last: bool) -> bytes:
        output = self.output
        seconds_before, began = output.seconds, time.perf_counter()
        data = output.convert(pcm, last)
        if expected := output.cost * (output.seconds - seconds_before):
            self._on_converted(expected, time.perf_counter() - began)
        return data
