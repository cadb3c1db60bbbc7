"""The open turns, and who may open another: no key takes more than its share, and quiet turns are evicted."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

from talkwire.limits import MAX_QUIET_SECONDS
from talkwire.service.admission import Admission
from talkwire.service.caller import Caller
from talkwire.service.counters import KEYLESS, KEYS, OPEN_TURNS, Counters, Tally
from talkwire.service.live_turn import LiveTurn
from talkwire_engine.errors import TurnError

SEARCH_PAUSE_SECONDS = 0.25  # a search looks at every turn, and a flood must not cause one for each refusal
MIN_QUIET_SECONDS = 1.0  # less is the usual wait for a chat model's next token


class OpenTurns:
    """This front end's turns by their numbers, and the count of all front ends' turns."""

    def __init__(self, max_per_key: int | None, counters: Counters) -> None:
        self._max_per_key = max_per_key or math.inf
        self._counters = counters
        self._search_at = 0.0
        self.count = counters.tally(OPEN_TURNS)
        self.turns: dict[int, LiveTurn] = {}

    def admit(self, caller: Caller, admission: Admission, now: float, check: Callable[[], object]) -> None:
        """Take a place for a turn, or raise `TurnError`. No turn is evicted for one that fails `check`."""
        of_key = self._of_key(caller)
        if of_key.total >= self._max_per_key:
            own = [turn for turn in self.turns.values() if turn.caller.key == caller.key]
            _evict(_abandoned(own, now), check)
        if self.count.total >= admission.max_turns:
            _evict(self._quietest(caller, now), check)
        if not of_key.take(1, self._max_per_key):
            raise TurnError(f"this key already has {self._max_per_key} turns open", "overloaded")
        self.count.add(1)  # before the total is read, so that two front ends never both take the last place
        if not admission.admit(round(self.count.total) - 1, now):
            self.give_back(caller)
            raise TurnError("the server is full; try again shortly", "overloaded")

    def give_back(self, caller: Caller) -> None:
        """Free a place that `admit` took."""
        self._of_key(caller).add(-1)
        self.count.add(-1)

    def evict_for_others(self, admission: Admission, now: float) -> None:
        """Where the server or a key is full, evict a quiet turn unasked, since a new one may come to any front end."""
        if self._max_per_key < math.inf:
            of_full_keys = (
                turn for turn in self.turns.values() if self._of_key(turn.caller).total >= self._max_per_key
            )
            _evict(_abandoned(of_full_keys, now), lambda: None)
        if self.count.total >= admission.max_turns:
            _evict(self._quietest(None, now), lambda: None)

    def _of_key(self, caller: Caller) -> Tally:
        return self._counters.tally(KEYLESS if caller.key is None else KEYS + caller.key)

    def _quietest(self, newcomer: Caller | None, now: float) -> LiveTurn | None:
        """Quiet time adds up over a connection, so one long pause is safe, and a hoard of turns is not."""
        if now < self._search_at:
            return None
        if abandoned := _abandoned(self.turns.values(), now):
            return abandoned
        waits = defaultdict[Caller, dict[LiveTurn, float]](dict)
        for turn in self.turns.values():
            if turn.caller is not newcomer and (seconds := turn.quiet_seconds(now)) >= MIN_QUIET_SECONDS:
                waits[turn.caller][turn] = seconds
        worst = max(waits.values(), key=lambda turns: sum(turns.values()), default={})
        if sum(worst.values()) >= MAX_QUIET_SECONDS:
            return max(worst, key=worst.__getitem__)
        self._search_at = now + SEARCH_PAUSE_SECONDS
        return None


def _abandoned(turns: Iterable[LiveTurn], now: float) -> LiveTurn | None:
    return next((turn for turn in turns if turn.quiet_seconds(now) >= turn.shape.abandoned_after), None)


def _evict(turn: LiveTurn | None, check: Callable[[], object]) -> None:
    if turn:
        check()
        turn.drop(
            TurnError("this turn was evicted from a full server: it was neither sent text nor read", "overloaded")
        )
