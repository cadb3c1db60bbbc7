"""Decides whether one more turn can be served without making any listener stall."""

from talkwire.service.counters import ADMITTED_TURNS, Counters
from talkwire_engine.messages import Load

ALWAYS_ADMITTED = 16  # on a machine too slow for these, refusing would help nobody
MAX_SHARE_OF_REAL_TIME = 0.4  # the rest is the margin against stalls, and lets chunks grow
MAX_LAG_SECONDS = 0.015  # in reading the engine's messages: past this, the event loop is what is full
LAG_MEMORY_SECONDS = 0.1
UNREPORTED_SECONDS = 0.25  # a turn that the engine has not reported by then has sent no text yet
COST_MEMORY_SECONDS = 0.2  # of conversion work, over which this machine's speed is averaged


class Admission:
    """Watches the three things that can be full: the engine, this front end's event loop, and its conversions."""

    def __init__(self, max_turns: int, counters: Counters | None = None) -> None:
        self.max_turns = max_turns
        self.load = Load(segments=0, max_batch=1, real_time_factor=0.0, sent_at=0.0)
        self._admitted = (counters or Counters()).tally(ADMITTED_TURNS)  # by all front ends, ever
        self._counted = self._admitted.total  # of those, the turns that `load` allows for
        self._counted_at = 0.0
        self._lag = 0.0
        self._slowness = 1.0  # the CPU time that conversions take here, over what `Output.cost` says
        self.conversion_cost = 0.0  # the sum of `Output.cost` over this front end's open turns

    def receive_event(self, load: Load, now: float) -> None:
        self._lag += 0.1 * (now - load.sent_at - self._lag)  # one late message is not yet a trend
        self.load = load
        self._counted, self._counted_at = self._admitted.total, now

    def converted(self, expected_seconds: float, seconds: float) -> None:
        """Learn from a conversion that took `seconds` of CPU."""
        weight = min(expected_seconds / COST_MEMORY_SECONDS, 1)
        self._slowness += weight * (seconds / expected_seconds - self._slowness)

    def admit(self, open_turns: int, now: float) -> bool:
        """Return whether a turn may join the server's `open_turns`, and count it if so."""
        if now > self._counted_at + UNREPORTED_SECONDS:
            self._counted, self._counted_at = self._admitted.total, now
        if open_turns >= self.max_turns:
            return False
        if open_turns >= ALWAYS_ADMITTED and (self._front_end_is_full(now) or self._engine_is_full(open_turns)):
            return False
        self._admitted.add(1)
        return True

    def _front_end_is_full(self, now: float) -> bool:
        is_lagging = self._lag > MAX_LAG_SECONDS and now - self.load.sent_at < LAG_MEMORY_SECONDS + self._lag
        return is_lagging or self.conversion_cost * self._slowness > MAX_SHARE_OF_REAL_TIME

    def _engine_is_full(self, open_turns: int) -> bool:
        # Turns that wait for text cost nothing. The rest share batches, and past a full one they share steps.
        load = self.load
        working = min(load.segments + self._admitted.total - self._counted, open_turns) + 1
        slowdown = max(working / load.max_batch, 1)
        return working > ALWAYS_ADMITTED and load.real_time_factor * slowdown > MAX_SHARE_OF_REAL_TIME
