"""Decides whether one more turn can be served without making any listener stall."""

from talkwire_engine.messages import Load

ALWAYS_ADMITTED = 16  # on a machine too slow for these, refusing would help nobody
MAX_SHARE_OF_REAL_TIME = 0.4  # the rest is the margin against stalls, and lets chunks grow
MAX_LAG_SECONDS = 0.015  # in reading the engine's messages: past this, the event loop is what is full
LAG_MEMORY_SECONDS = 0.1
UNREPORTED_SECONDS = 0.25  # a turn that the engine has not reported by then has sent no text yet


class Admission:
    """Admits a turn only if the engine's reports and the event loop's lag leave room for it."""

    def __init__(self, max_turns: int) -> None:
        self.max_turns = max_turns
        self.load = Load(segments=0, max_batch=1, real_time_factor=0.0, sent_at=0.0)
        self._admitted_since = 0
        self._lag = self._counted_from = 0.0

    def receive_event(self, load: Load, now: float) -> None:
        self._lag += 0.1 * (now - load.sent_at - self._lag)  # one late message is not yet a trend
        self.load, self._admitted_since, self._counted_from = load, 0, now

    def admit(self, open_turns: int, now: float) -> bool:
        if now > self._counted_from + UNREPORTED_SECONDS:
            self._admitted_since, self._counted_from = 0, now
        if open_turns >= self.max_turns or (open_turns >= ALWAYS_ADMITTED and self._is_full(open_turns, now)):
            return False
        self._admitted_since += 1
        return True

    def _is_full(self, open_turns: int, now: float) -> bool:
        load = self.load
        if self._lag > MAX_LAG_SECONDS and now - load.sent_at < LAG_MEMORY_SECONDS + self._lag:
            return True
        # Turns that wait for text cost nothing. The rest share batches, and past a full one they take turns.
        working = min(load.segments + self._admitted_since, open_turns) + 1
        slowdown = max(working / load.max_batch, 1)
        return working > ALWAYS_ADMITTED and load.real_time_factor * slowdown > MAX_SHARE_OF_REAL_TIME
