"""Decides whether one more listener can be served without making any stall."""

from talkwire.audio.converter import Conversions
from talkwire.service.counters import ADMITTED_TURNS, LISTENERS, Counters
from talkwire_engine.messages import Load

# The share of the engine's time that listeners may need. On a CPU the server and its clients use the same cores.
GPU_SHARE, CPU_SHARE = 0.8, 0.7
# In a crowd, new listeners with little to play come all the time. The rest is their margin, and lets chunks grow.
CROWD_TURNS = 16
CROWD_SHARE = 0.4
# An engine's own admission keeps it within those shares. This far past them, another on its device has slowed it.
STRAIN = 1.1
MAX_PROMPT_WAIT_SECONDS = 0.2  # long prompts, such as a clip's, can fill their rows of each step before all else
MAX_LAG_SECONDS = 0.015  # in reading the engine's messages: past this, the event loop is what is full
LAG_MEMORY_SECONDS = 0.1
UNREPORTED_SECONDS = 0.25  # a turn that the engine has not reported by then has too little text to begin


class Admission:
    """Watches the three things that can be full: the engine, this front end's event loop, and its conversions."""

    def __init__(self, max_turns: int, counters: Counters | None = None) -> None:
        counters = counters or Counters()
        self.max_turns = max_turns
        self.min_listeners = 1  # so many are admitted however slow the machine is
        self.conversions = Conversions()
        self.neighbours: list[Admission] = []  # of the other engines that take turns on the same device
        self.load = Load(segments=0, max_batch=1, real_time_factor=0.0, sent_at=0.0)
        self._listeners = counters.tally(LISTENERS)  # each counted at its `speed`, over all front ends
        self._admitted = counters.tally(ADMITTED_TURNS)  # by all front ends, ever
        self._counted = self._admitted.total  # of those, the turns that `load` allows for
        self._counted_at = 0.0
        self._lag = 0.0

    def receive_event(self, load: Load, now: float) -> None:
        self._lag += 0.1 * (now - load.sent_at - self._lag)  # one late message is not yet a trend
        if not load.real_time_factor:  # an engine that has been started again is as fast as it was
            load.real_time_factor, load.max_batch = self.load.real_time_factor, self.load.max_batch
        self.load = load
        self._counted, self._counted_at = self._admitted.total, now

    def count(self, speed: float, conversion_cost: float) -> None:
        """Add a listener who needs audio at `speed`. Negative numbers take one away."""
        self._listeners.add(round(100 * speed))  # whole numbers, which add up to exactly nothing again
        self.conversions.cost += conversion_cost

    def has_room(self, speed: float, now: float) -> bool:
        """Return whether a listener who needs audio at `speed` could join now."""
        if now > self._counted_at + UNREPORTED_SECONDS:
            self._counted, self._counted_at = self._admitted.total, now
        others = self._listeners.total / 100
        if others <= self.min_listeners - 1:
            return True
        load, listeners = self.load, others + speed
        if not (load.real_time_factor or load.on_gpu):  # a CPU that has not been measured may be far too slow
            return False
        if self._share(listeners) > self._most_share or self.strains_a_neighbour:
            return False
        if others < CROWD_TURNS:
            return True
        prompts_queue = load.prompt_wait > MAX_PROMPT_WAIT_SECONDS
        return not (prompts_queue or self._front_end_is_full(now) or self._is_crowded(listeners))

    def admit(self, speed: float, now: float) -> bool:
        """Return whether such a listener may join. If so, it must be given to `count`."""
        if has_room := self.has_room(speed, now):
            self._admitted.add(1)
        return has_room

    @property
    def strains_a_neighbour(self) -> bool:
        """Whether more work here could stall the listeners of another engine."""
        return any(neighbour._is_strained() for neighbour in self.neighbours)

    @property
    def _most_share(self) -> float:
        return GPU_SHARE if self.load.on_gpu else CPU_SHARE

    def _is_strained(self) -> bool:
        listeners = self._listeners.total / 100
        is_slow = self._share(listeners) > STRAIN * self._most_share
        return listeners > 0 and (is_slow or self._is_crowded(listeners, STRAIN * CROWD_SHARE))

    def _share(self, turns: float) -> float:
        """Return the share of real time that so many would need. They share batches, and past a full one, steps."""
        return self.load.real_time_factor * max(turns / self.load.max_batch, 1)

    def _front_end_is_full(self, now: float) -> bool:
        is_lagging = self._lag > MAX_LAG_SECONDS and now - self.load.sent_at < LAG_MEMORY_SECONDS + self._lag
        return is_lagging or self.conversions.is_behind(now) or self.conversions.share > CROWD_SHARE

    def _is_crowded(self, listeners: float, most_share: float = CROWD_SHARE) -> bool:
        """Only the turns that are being made at this moment count here."""
        unreported = self._admitted.total - self._counted
        working = min(self.load.segments - self.load.resting + unreported + 1, listeners)
        return working > CROWD_TURNS and self._share(working) > most_share
