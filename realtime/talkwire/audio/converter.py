"""Runs a turn's conversion on the event loop, without letting it delay listeners who are short of audio.

Threads would do no better: they fight the loop for the GIL, and admission could not see their queue.
"""

import asyncio
import math
import time
from contextlib import suppress
from itertools import islice

from talkwire.audio.output import Output

SLICE_CPU_SECONDS = 0.001  # about the longest that one conversion holds the loop
RELAXED_SECONDS = 1.0  # a listener with this much audio to play lets the others go first
PRESSED_SECONDS = 0.7  # and leaves the queue when it is down to this much
BEHIND_LISTENERS, BEHIND_SECONDS = 8, 0.1  # so many have waited so long; one pause of the loop catches fewer
COST_MEMORY_SECONDS = 0.2  # of conversion work, over which this machine's speed is averaged


class Conversions:
    """The conversions of one event loop: their queues, and what they need of it, whichever engines speak."""

    def __init__(self) -> None:
        self.cost = 0.0  # the sum of the listeners' `Output.cost`
        self._slowness = 1.0  # the CPU time that conversions take here, over what `Output.cost` says
        # Whole replies queue apart, so that however many there are, they neither hold up nor shut out listeners.
        self._listeners, self._whole = asyncio.Lock(), asyncio.Lock()
        self._queued_at: dict[object, float] = {}  # of the listeners who are waiting, the earliest first

    @property
    def share(self) -> float:
        return self.cost * self._slowness

    def is_behind(self, now: float) -> bool:
        """Return whether listeners' work piles up. It is put off between passes, so the loop's lag does not show it."""
        earliest = list(islice(self._queued_at.values(), BEHIND_LISTENERS))
        return len(earliest) == BEHIND_LISTENERS and now - earliest[-1] > BEHIND_SECONDS

    async def give_way(self, buffered_seconds: float) -> None:
        """Let those with less to play go first. Each queue lets out one slice at a time, between other work."""
        if buffered_seconds == math.inf:
            async with self._whole:
                await asyncio.sleep(0)
        elif buffered_seconds >= RELAXED_SECONDS:
            self._queued_at[ticket := object()] = time.monotonic()
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(buffered_seconds - PRESSED_SECONDS), self._listeners:
                        await asyncio.sleep(0)
            finally:
                del self._queued_at[ticket]

    def converted(self, expected_seconds: float, seconds: float) -> None:
        """Learn from a conversion that took `seconds` of CPU."""
        weight = min(expected_seconds / COST_MEMORY_SECONDS, 1)
        self._slowness += weight * (seconds / expected_seconds - self._slowness)


class Converter:
    """An `Output`, fed a slice at a time."""

    def __init__(self, output: Output, conversions: Conversions) -> None:
        self.output, self._conversions = output, conversions
        self.slice_seconds = SLICE_CPU_SECONDS / output.cost if output.cost else None

    async def convert(self, pcm: bytes, last: bool, buffered_seconds: float) -> bytes:
        """Convert a slice. `buffered_seconds` is what the listener has left to play, and infinite for a whole reply."""
        output = self.output
        if not output.cost:
            return output.convert(pcm, last)
        await self._conversions.give_way(buffered_seconds)
        seconds_before, began = output.seconds, time.perf_counter()
        data = output.convert(pcm, last)
        if expected := output.cost * (output.seconds - seconds_before):
            self._conversions.converted(expected, time.perf_counter() - began)
        return data
