"""The open turns, and what each may take: listeners are admitted or refused, and whole replies wait their turn."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from talkwire.limits import MAX_QUIET_SECONDS, MAX_WAITING_REPLIES
from talkwire.service.admission import Admission
from talkwire.service.caller import Caller
from talkwire.service.counters import OPEN_TURNS, WAITING_TURNS, Counters, Quota, Tally
from talkwire.service.live_turn import LiveTurn, ReplyShape
from talkwire.service.whole_queue import WholeQueue
from talkwire_engine.errors import TurnError

SEARCH_PAUSE_SECONDS = 0.25  # a search looks at every turn, and a flood must not cause one for each refusal
REVIEW_SECONDS = 0.25  # between looks at which turns have begun or ceased to wait for their clients
MIN_QUIET_SECONDS = 1.0  # less is the usual wait for a chat model's next token
GREEDY_QUIET_SECONDS = 5.0  # after which a key with more than its share of a full server loses a turn to another
WHOLE_REPLIES_A_ROW = 8  # that may run at once, for each row of the talker's batch


@dataclass(eq=False)
class Place:
    """What one turn has taken."""

    caller: Caller
    admission: Admission
    speed: float
    has_listener: bool
    has_slot: bool = False  # a whole reply has none while it waits
    is_admitted: bool = False  # a listener is from its first text on
    counted: tuple[float, float] | None = None  # what `admission` has been told that it needs
    turn: LiveTurn = field(init=False)


class OpenTurns:
    """This front end's turns by their numbers, and the count of all front ends' turns."""

    def __init__(self, max_per_key: int | None, counters: Counters) -> None:
        self._max_per_key = max_per_key or math.inf
        self._counters = counters
        self._search_at = 0.0
        self._listeners: set[Place] = set()
        self._whole = WholeQueue[Place]()
        self._review: asyncio.TimerHandle | None = None
        self.count = counters.tally(OPEN_TURNS)
        self.waiting = Quota(counters, WAITING_TURNS)
        self.turns: dict[int, LiveTurn] = {}

    def admit(
        self,
        caller: Caller,
        admission: Admission,
        shape: ReplyShape,
        speed: float,
        has_text: bool,
        check: Callable[[], object],
    ) -> Place:
        """Take a place for a turn, or raise `TurnError`. No turn is evicted for one that fails `check`."""
        now, of_key = time.monotonic(), self._of_key(caller)
        if of_key.total >= self._max_per_key:
            own = [turn for turn in self.turns.values() if turn.caller.key == caller.key]
            _evict(_abandoned(own, now), check)
        if not of_key.take(1, self._max_per_key):
            raise TurnError(f"this key already has {self._max_per_key} turns open", "overloaded")
        place = Place(caller, admission, speed, shape.has_listener)
        try:
            if place.has_listener:
                self._admit_listener(place, has_text, now, check)
            elif not self.waiting.take(caller.key, 1, MAX_WAITING_REPLIES):
                raise TurnError("too many replies are waiting to be made; try again shortly", "overloaded")
        except Exception:
            of_key.add(-1)
            raise
        caller.open_turns += 1
        return place

    def has_room(self, admission: Admission, speed: float) -> bool:
        """Return whether a listener could join now, with nobody evicted."""
        return self.count.total < admission.max_turns and admission.has_room(speed, time.monotonic())

    def attach(self, place: Place, turn: LiveTurn) -> None:
        """Name the turn that has this place, before it is given any text."""
        place.turn = turn
        turn.before_speaking(partial(self._claim, place))

    def give_back(self, place: Place) -> None:
        """Free all that a turn has taken."""
        place.caller.open_turns -= 1
        self._of_key(place.caller).add(-1)
        self._listeners.discard(place)
        _count(place, False)
        self._whole.discard(place, place.caller.key)
        if place.has_slot:
            self.count.add(-1)
        else:
            self.waiting.give_back(place.caller.key, 1)
        if self._whole:  # not at once, since the turns that would begin may be about to be ended too
            asyncio.get_running_loop().call_soon(self._begin_whole, place.admission)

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
        return self._counters.of_key(OPEN_TURNS, caller.key)

    def _admit_listener(self, place: Place, has_text: bool, now: float, check: Callable[[], object]) -> None:
        """One with no text yet costs only its slot. It needs room now, and again at its first text."""
        if not self._take_slot(place, check):
            raise _full()
        place.is_admitted = has_text and place.admission.admit(place.speed, now)
        if not (place.is_admitted if has_text else place.admission.has_room(place.speed, now)):
            self.count.add(-1)
            raise _full()

    def _claim(self, place: Place) -> None:
        """Begin a turn that now has something to say, or queue it. Raises `TurnError` if a listener finds no room."""
        if not place.has_listener:
            self._whole.add(place, place.caller.key)
            self._begin_whole(place.admission)
        elif place.is_admitted or place.admission.admit(place.speed, time.monotonic()):
            self._listeners.add(place)
            _count(place, True)
        else:
            raise _full()
        self._review_soon(place.admission)

    def _take_slot(self, place: Place, check: Callable[[], object] = lambda: None) -> bool:
        if self.count.total >= place.admission.max_turns:
            _evict(self._quietest(place.caller, time.monotonic()), check)
        place.has_slot = self.count.take(1, place.admission.max_turns)
        return place.has_slot

    def _begin_whole(self, admission: Admission) -> None:
        """Whole replies leave half of the slots to listeners. Each front end has its own part of the rest."""
        if admission.strains_a_neighbour:  # the next review tries again
            return
        places = min(WHOLE_REPLIES_A_ROW * admission.load.max_batch, admission.max_turns / 2)
        while place := self._whole.take_next(max(int(places / self._counters.front_ends), 1), self._take_slot):
            self.waiting.give_back(place.caller.key, 1)
            place.turn.begin()

    def _review_soon(self, admission: Admission) -> None:
        if not self._review and (self._listeners or self._whole):
            self._review = asyncio.get_running_loop().call_later(REVIEW_SECONDS, self._review_turns, admission)

    def _review_turns(self, admission: Admission) -> None:
        """Count only the turns that need the engine, so that those which wait for their clients block nobody."""
        self._review, now = None, time.monotonic()
        for place in self._listeners:
            _count(place, place.turn.needs_engine(now))
        for place in self._whole.running:
            if not place.turn.needs_engine(now):
                self._whole.discard(place, place.caller.key)
        self._begin_whole(admission)  # another front end may have freed a slot
        self._review_soon(admission)

    def _quietest(self, newcomer: Caller | None, now: float) -> LiveTurn | None:
        """Quiet time adds up over a connection, so one long pause is safe, and a hoard of turns is not."""
        if now < self._search_at:
            return None
        if abandoned := _abandoned(self.turns.values(), now):
            return abandoned
        if hoarded := self._of_a_greedy_key(newcomer, now):
            return hoarded
        waits = defaultdict[Caller, dict[LiveTurn, float]](dict)
        for turn in self.turns.values():
            if turn.caller is not newcomer and (seconds := turn.quiet_seconds(now)) >= MIN_QUIET_SECONDS:
                waits[turn.caller][turn] = seconds
        worst = max(waits.values(), key=lambda turns: sum(turns.values()), default={})
        if sum(worst.values()) >= MAX_QUIET_SECONDS:
            return max(worst, key=worst.__getitem__)
        self._search_at = now + SEARCH_PAUSE_SECONDS
        return None

    def _of_a_greedy_key(self, newcomer: Caller | None, now: float) -> LiveTurn | None:
        """Return a quiet turn of a key that has more than an even share, however many connections it uses."""
        if self._counters.keys < 2:
            return None
        share = self.count.total / self._counters.keys
        others = (turn for turn in self.turns.values() if not newcomer or turn.caller.key != newcomer.key)
        quiet = (turn for turn in others if turn.quiet_seconds(now) >= GREEDY_QUIET_SECONDS)
        return next((turn for turn in quiet if self._of_key(turn.caller).total > share), None)


def _count(place: Place, needs_engine: bool) -> None:
    if needs_engine and not place.counted:
        place.counted = place.speed, place.turn.output.cost
        place.admission.count(*place.counted)
    elif place.counted and not needs_engine:
        place.admission.count(*(-each for each in place.counted))
        place.counted = None


def _full() -> TurnError:
    return TurnError("the server is full; try again shortly", "overloaded")


def _abandoned(turns: Iterable[LiveTurn], now: float) -> LiveTurn | None:
    return next((turn for turn in turns if turn.quiet_seconds(now) >= turn.shape.abandoned_after), None)


def _evict(turn: LiveTurn | None, check: Callable[[], object]) -> None:
    if turn:
        check()
        turn.drop(
            TurnError("this turn was evicted from a full server: it was neither sent text nor read", "overloaded")
        )
