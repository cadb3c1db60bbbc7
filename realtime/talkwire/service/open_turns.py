"""The open turns, and who may open another: no key takes more than its share, and quiet turns are evicted."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from talkwire.limits import MAX_QUIET_SECONDS
from talkwire.service.admission import Admission
from talkwire.service.caller import Caller
from talkwire.service.live_turn import LiveTurn
from talkwire_engine.errors import TurnError

SEARCH_PAUSE_SECONDS = 0.25  # a search looks at every turn, and a flood must not cause one for each refusal
MIN_QUIET_SECONDS = 1.0  # less is the usual wait for a chat model's next token


class OpenTurns:
    """The turns that have been admitted and have not ended, by their numbers."""

    def __init__(self, max_per_key: int | None) -> None:
        self._max_per_key = max_per_key
        self._by_key = Counter[int | None]()
        self._search_at = 0.0
        self.turns: dict[int, LiveTurn] = {}

    def admit(self, caller: Caller, admission: Admission, now: float, check: Callable[[], object]) -> None:
        """Make room for a turn, or raise `TurnError`. No turn is evicted for one that fails `check`."""
        if self._by_key[caller.key] == self._max_per_key:
            own = [turn for turn in self.turns.values() if turn.caller.key == caller.key]
            if not (abandoned := _abandoned(own, now)):
                raise TurnError(f"this key already has {self._max_per_key} turns open", "overloaded")
            _evict(abandoned, check)
        if admission.admit(len(self.turns), now):
            return
        if len(self.turns) >= admission.max_turns and (quiet := self._quietest(caller, now)):
            _evict(quiet, check)
            if admission.admit(len(self.turns), now):
                return
        raise TurnError("the server is full; try again shortly", "overloaded")

    def add(self, number: int, turn: LiveTurn) -> None:
        self.turns[number] = turn
        self._by_key[turn.caller.key] += 1

    def remove(self, number: int) -> LiveTurn:
        turn = self.turns.pop(number)
        self._by_key[turn.caller.key] -= 1
        return turn

    def _quietest(self, newcomer: Caller, now: float) -> LiveTurn | None:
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


def _evict(turn: LiveTurn, check: Callable[[], object]) -> None:
    check()
    turn.drop(
        TurnError("this turn was evicted from a full server, since it was neither sent text nor read", "overloaded")
    )
