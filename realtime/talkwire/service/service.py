"""The server as the dialects see it: it opens each turn on its model's engine, and drains."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module

from talkwire.audio.converter import Conversions, Converter
from talkwire.audio.output import FORMATS, Output
from talkwire.chat.model import ChatModel
from talkwire.limits import MAX_UNREAD_SECONDS
from talkwire.logs import as_turn_error, logger
from talkwire.service.caller import Caller, Totals
from talkwire.service.counters import DRAINING
from talkwire.service.engine.link import EngineLink
from talkwire.service.engine.worker import EngineWorker
from talkwire.service.live_turn import LiveTurn, ReplyShape
from talkwire.service.metrics import Metrics
from talkwire.service.models import Choice, Models
from talkwire.service.open_turns import Place
from talkwire.service.rehearsal import rehearse
from talkwire.service.served_engine import ServedEngine, engine_stopped
from talkwire.service.served_model import ModelOptions, ServedModel
from talkwire.service.specs import ModelSpec, deploys_on, plan_engines
from talkwire.service.supervisor import supervised
from talkwire.service.tables import Tables
from talkwire.settings import Settings
from talkwire.text.dictionary import Dictionary
from talkwire.text.reader import preload
from talkwire.turn.options import TurnOptions
from talkwire.turn.turn import Turn
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import Frontend, Report
from talkwire_engine.languages import english_names

DRAIN_CHECK_SECONDS = 0.05
EVICTION_SECONDS = 1.0
STREAMED = ReplyShape()


@dataclass(frozen=True)
class Options:
    """What the operator has said about the server as a whole."""

    model: ModelOptions
    dictionary: Dictionary | None = None
    stream_as_sse: bool = False
    chat: ChatModel | None = None
    max_turns_per_key: int | None = None
    min_turns: int = 1  # that each engine speaks at once, however slow it is
    shutdown_seconds: float = 0.0
    paced: bool = False  # whether audio is delivered no faster than it plays


@dataclass(eq=False)
class Job:
    """One request that speaks several replies. Once it has begun it may finish, as a single turn may."""

    caller: Caller


class Service:
    """Everything that a dialect needs. A dialect translates its messages to `open`, and a turn's events back."""

    def __init__(
        self,
        options: Options,
        specs: Sequence[ModelSpec],
        frontends: Sequence[Frontend],
        links: Sequence[EngineLink],
        tables: Tables,
    ) -> None:
        """There is a frontend for each of `specs`, and a link for each engine that `plan_engines` gives them."""
        self.options = options
        self.totals = Totals(tables.server)
        self._conversions = Conversions()
        self._numbers = itertools.count(tables.server.own, tables.server.front_ends)
        self.turns: dict[int, LiveTurn] = {}  # of all the engines
        self._jobs: set[Job] = set()
        self.playing_until = 0.0  # when the last listener of a turn that has ended will have heard it all
        self._draining = tables.server.tally(DRAINING)  # once one front end says so, no other may take a turn
        planned = plan_engines(specs)
        self.metrics = Metrics(tables, [spec.names[0] for spec in specs], planned)
        self.engines: list[ServedEngine] = []
        models: dict[int, ServedModel] = {}
        for plan, link, counters, metrics in zip(planned, links, tables.engines, self.metrics.engines, strict=True):
            infos = [frontends[place].info for place in plan.models]
            sources, library = options.model.sources, options.model.library
            engine = ServedEngine(link, infos, sources, library, options.max_turns_per_key, counters, metrics)
            engine.admission.min_listeners, engine.admission.conversions = options.min_turns, self._conversions
            metrics.watch("healthy", "1 while turns are taken", partial(self._takes_turns, engine))
            self.engines.append(engine)
            for place in plan.models:
                names, turn_metrics = specs[place].names, self.metrics.models[place]
                models[place] = ServedModel(names, options.model, frontends[place], engine, turn_metrics)
        for engine, other in itertools.permutations(self.engines, 2):
            if engine.device == other.device:
                engine.admission.neighbours.append(other.admission)
        self.models = Models([models[place] for place in sorted(models)], options.model)
        self.model = self.models.default

    @property
    def healthy(self) -> bool:
        """Whether any model takes turns."""
        return any(map(self._takes_turns, self.engines))

    def open(
        self, caller: Caller, settings: Settings, text: str | None = None, shape: ReplyShape = STREAMED
    ) -> LiveTurn:
        """Begin a turn, with its complete `text` or with none yet. Raises `TurnError` if it is refused.

        A fault in the text itself, such as its length, is raised later, by the turn's `events`. So is the refusal of a
        turn whose first text finds the server full.
        """
        try:
            self._check_accepting(caller)
            return self._admit(caller, settings, text, shape)
        except Exception as error:
            raise self.count_refusal(caller, as_turn_error(error), settings) from None

    @contextmanager
    def job(self, caller: Caller) -> Iterator[Job]:
        """Begin a job, which a stopping server waits for. Raises `TurnError` if it is refused."""
        try:
            self._check_accepting(caller)
        except TurnError as error:
            raise self.count_refusal(caller, error) from None
        self._jobs.add(job := Job(caller))
        try:
            yield job
        finally:
            self._jobs.discard(job)

    def open_in_job(self, job: Job, settings: Settings, text: str) -> LiveTurn:
        """Begin a job's next whole reply. A job may wait and try again, so it calls `count_refusal` itself."""
        if job not in self._jobs:
            raise _stopping()
        return self._admit(job.caller, settings, text, ReplyShape(whole=True))

    def count_refusal(self, caller: Caller, error: TurnError, settings: Settings | None = None) -> TurnError:
        """Count and log a turn that was not begun, under the model that it asked for. Returns the error to raise."""
        metrics = self.metrics.unrouted
        if settings and len(self.models) > 1:
            with suppress(TurnError):
                metrics = self.models.choose(settings).model.metrics
        metrics.refused(caller, error)
        return error.detached()

    async def drain(self, hurry: Callable[[], bool] = lambda: False) -> None:
        """Take no more turns, and let the live ones finish until the time is up or `hurry` says so."""
        self._draining.add(1)
        seconds = self.options.shutdown_seconds
        if self.turns:
            logger.info("stopping once %d turns have finished, in at most %g s", len(self.turns), seconds)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while (self.turns or self._jobs) and not hurry():
                    await asyncio.sleep(DRAIN_CHECK_SECONDS)
        was_cut = bool(self.turns or self._jobs)
        self._jobs.clear()
        for live in list(self.turns.values()):
            live.drop(_stopping())
        if was_cut:
            await asyncio.sleep(DRAIN_CHECK_SECONDS)  # for their errors to be sent

    async def measure_engines(self) -> None:
        """Learn how fast each engine is, before any client is served."""
        for engine in self.engines:
            frontend = next(model.frontend for model in self.models if model.engine is engine)
            await rehearse(frontend, engine.link, engine.admission)

    async def keep_evicting(self) -> None:
        """Make room, until cancelled, for turns that may come to another front end or another engine."""
        while True:
            await asyncio.sleep(EVICTION_SECONDS)
            for engine in self.engines:
                engine.open_turns.evict_for_others(engine.admission, time.monotonic())

    def _takes_turns(self, engine: ServedEngine) -> bool:
        return engine.link.alive and not self._draining.total

    def _check_accepting(self, caller: Caller) -> None:
        if self._draining.total:
            raise _stopping()
        if caller.has_expired:
            raise TurnError("the token has expired; connect again with a new one", "unauthorized")

    def _admit(self, caller: Caller, settings: Settings, text: str | None, shape: ReplyShape) -> LiveTurn:
        choice = self.models.choose(settings)
        engine = choice.model.engine
        if not engine.link.alive:
            raise engine_stopped()
        check = partial(choice.resolve, settings)
        demand = settings.speed * choice.model.info.relative_cost / engine.highest_cost
        if shape.may_wait and not engine.open_turns.has_room(engine.admission, demand):
            shape = replace(shape, whole=True)
        place = engine.open_turns.admit(caller, engine.admission, shape, demand, text is not None, check)
        if self.options.paced:
            shape = replace(shape, max_ahead_seconds=min(shape.max_ahead_seconds, MAX_UNREAD_SECONDS))
        try:
            text_is_complete = text is not None or shape.parts is not None
            live = self._begin(place, choice, settings, shape, text_is_complete)
        except Exception:
            engine.open_turns.give_back(place)
            raise
        engine.open_turns.attach(place, live)
        if text is not None:
            live.add_text(text, last=True)
        return live

    def _begin(
        self, place: Place, choice: Choice, settings: Settings, shape: ReplyShape, text_is_complete: bool
    ) -> LiveTurn:
        caller, model, engine = place.caller, choice.model, choice.model.engine
        plan, reference = choice.resolve(settings, text_is_complete)
        audio = settings.sample_rate, settings.response_format, settings.speed
        output = Output(model.info.sample_rate, *audio, shape.whole, settings.volume)
        options = TurnOptions(
            async_chunk=engine.ready.deploy.async_chunk,
            streamed=not shape.whole,
            has_listener=shape.has_listener,
            held_seconds=output.held_seconds,
            dictionary=self.options.dictionary,
            waits_for_clip=bool(reference),
            parts=shape.parts,
        )
        number = next(self._numbers)
        turn = Turn(number, settings, plan, model.frontend, options, engine.link.send, time.monotonic())
        clip_bytes = len(settings.ref_audio or "")
        caller.hold(clip_bytes)
        # A whole reply may queue for long, and so takes its clip only when it begins.
        held = engine.clips.hold_if_encoded(reference) if reference and shape.has_listener else None
        if held:
            turn.use_clip(held.key, held.frames, time.monotonic())

        def end() -> None:
            caller.release(clip_bytes)
            if held:
                held.release()
            engine.open_turns.give_back(place)
            del self.turns[number]
            ended = engine.turns.pop(number)
            if ended.was_refused and ended.error:
                self.count_refusal(caller, ended.error, settings)
            else:
                model.metrics.ended(number, ended, time.monotonic())
            if not ended.cancelled:
                self.playing_until = max(self.playing_until, ended.playback.underrun_at)

        clip = engine.clips.use(reference) if reference and not held else None
        converter = Converter(output, self._conversions)
        live = self.turns[number] = engine.turns[number] = LiveTurn(turn, converter, caller, shape, clip, end)
        return live


def _stopping() -> TurnError:
    return TurnError("the server is shutting down", "unavailable")


def load_libraries() -> None:
    """Load what is slow at its first use, which must not fall on a listener."""
    english_names("en")
    import_module("talkwire.voices.clips")
    for audio_format in FORMATS:
        Output(24_000, 8000, audio_format, 1.1, whole=False).convert(bytes(9600), last=True)


@asynccontextmanager
async def start_service(
    options: Options, specs: Sequence[ModelSpec], report: Report, keys: int = 0
) -> AsyncIterator[Service]:
    """Start engines for this process alone, and wait until all can speak. Raises `SetupError` if one cannot."""
    loading = asyncio.create_task(asyncio.to_thread(load_libraries))
    planned = plan_engines(specs)
    workers = [EngineWorker(plan, report, is_alone=len(planned) == 1) for plan in planned]
    async with supervised(*workers):
        links = [worker.link for worker in workers]
        deploys = deploys_on(specs, [link.ready.result().platform for link in links])
        frontends = [spec.checkpoint.frontend(deploy) for spec, deploy in zip(specs, deploys, strict=True)]
        service = Service(options, specs, frontends, links, Tables(len(planned), len(specs), keys=keys))
        for worker, engine in zip(workers, service.engines, strict=True):
            worker.on_restart = partial(_reattach, engine)
        await loading
        await asyncio.to_thread(preload, service.models.languages)
        await service.measure_engines()
        # A key at its limit may hold a forgotten turn on one engine, and want a new one on another.
        evicting = asyncio.create_task(service.keep_evicting()) if len(workers) > 1 else None
        try:
            yield service
        finally:
            if evicting:
                evicting.cancel()


def _reattach(engine: ServedEngine, link: EngineLink) -> None:
    engine.metrics.restarts.add(1)
    engine.attach(link)
