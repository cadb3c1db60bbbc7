"""The open turns, and who may open another: no key takes more than its share, and quiet turns give way."""

from collections import Counter, defaultdict
from collections.abc import Callable

from talkwire.limits import MAX_QUIET_SECONDS
from talkwire.service.admission import Admission
from talkwire.service.caller import Caller
from talkwire.service.live_turn import LiveTurn
from talkwire_engine.errors import TurnError

SEARCH_PAUSE_SECONDS = 0.25  # a search looks at every turn, and a flood must not cause one for each refusal
MIN_QUIET_SECONDS = 1.0  # less is the usual wait for a chat model's next token


class OpenTurns:
    def __init__(self, max_per_key: int | None) -> None:
        self._max_per_key = max_per_key
        self._by_key = Counter[int | None]()
        self._search_at = 0.0
        self.turns: dict[int, LiveTurn] = {}

    def admit(self, caller: Caller, admission: Admission, now: float, check: Callable[[], object]) -> None:
        """Raises `TurnError` if there is none. No turn gives way to one that fails `check`."""
        if self._by_key[caller.key] == self._max_per_key:
            raise TurnError(f"this key already has {self._max_per_key} turns open", "overloaded")
        if admission.admit(len(self.turns), now):
            return
        if quiet := len(self.turns) >= admission.max_turns and self._quietest(caller, now):
            check()
            quiet.drop(TurnError("the server is full, and this turn was neither sent text nor read", "overloaded"))
        if not (quiet and admission.admit(len(self.turns), now)):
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
        waits = defaultdict[Caller, dict[LiveTurn, float]](dict)
        for turn in self.turns.values():
            if turn.caller is not newcomer and (seconds := turn.quiet_seconds(now)) >= MIN_QUIET_SECONDS:
                waits[turn.caller][turn] = seconds
        worst = max(waits.values(), key=lambda turns: sum(turns.values()), default={})
        if sum(worst.values()) >= MAX_QUIET_SECONDS:
            return max(worst, key=worst.__getitem__)
        self._search_at = now + SEARCH_PAUSE_SECONDS
        return None
