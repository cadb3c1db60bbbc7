"""One engine as a front end sees it: the link to it, its open turns, its admission and its clips."""

import time
from collections.abc import Sequence

from talkwire.service.admission import Admission
from talkwire.service.counters import Counters
from talkwire.service.engine.link import EngineLink
from talkwire.service.metrics import EngineMetrics
from talkwire.service.open_turns import OpenTurns
from talkwire.voices.clip_cache import ClipCache
from talkwire.voices.library import Library
from talkwire.voices.sources import Sources
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import ModelInfo
from talkwire_engine.messages import ClipEncoded, Event, Load, Ping


class ServedEngine:
    """Holds all that stands for an engine's state, and routes its events. Several models may share one."""

    def __init__(
        self,
        link: EngineLink,
        infos: Sequence[ModelInfo],
        sources: Sources,
        library: Library,
        max_turns_per_key: int | None,
        counters: Counters,
        metrics: EngineMetrics,
    ) -> None:
        """`infos` describe its models. A model that clones has an engine to itself."""
        self.highest_cost = max(info.relative_cost for info in infos)  # the engine reports its speed for that model
        self._info, self._sources, self._library = infos[0], sources, library
        self._front_ends = counters.front_ends
        self.admission = Admission(link.ready.result().max_turns, counters)
        self.open_turns = OpenTurns(max_turns_per_key, counters)
        self.turns = self.open_turns.turns
        self.metrics = metrics
        metrics.watch("active_turns", "Turns that are open", lambda: self.open_turns.count.total)
        metrics.watch("waiting_turns", "Whole replies in the queue", lambda: self.open_turns.waiting.total)
        metrics.watch("real_time_factor", "The engine's, of late", lambda: self.admission.load.real_time_factor)
        metrics.watch("max_turns", "The most turns that can be open", lambda: self.admission.max_turns)
        metrics.watch("engine_segments", "Slots in use in the engine", lambda: self.admission.load.segments)
        self.attach(link)

    @property
    def device(self) -> str:
        """Where it runs, such as `cuda:0` or `cpu:0`."""
        index = getattr(self.ready.deploy, "device", "").partition(":")[2]
        return f"{self.ready.platform}:{index or 0}"

    def attach(self, link: EngineLink) -> None:
        """Begin afresh with a new run of the engine."""
        self.link, self.ready = link, link.ready.result()
        self.admission.max_turns = self.ready.max_turns
        capacity = -(-self.ready.max_cached_clips // self._front_ends)  # all hold theirs in one engine
        self.clips = ClipCache(link.send, self._sources, self._library, self._info, capacity)
        link.on_event = self._route
        link.send(Ping())  # for a first report of its load
        link.lost.add_done_callback(lambda _: self._fail_all())

    def _route(self, event: Event | ClipEncoded | Load) -> None:
        if isinstance(event, ClipEncoded):
            self.clips.receive_event(event)
        elif isinstance(event, Load):
            self.admission.receive_event(event, time.monotonic())
            if event.batch:
                self.metrics.stepped(event.batch, event.step_seconds)
        elif live := self.turns.get(event.turn):
            live.receive_event(event)

    def _fail_all(self) -> None:
        self.clips.fail(engine_stopped())
        for live in list(self.turns.values()):
            live.fail(engine_stopped())


def engine_stopped() -> TurnError:
    return TurnError("the speech engine has stopped", "unavailable")
