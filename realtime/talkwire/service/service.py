"""The server as the dialects see it: it opens turns, routes the engine's events to them, and drains."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace

from talkwire.audio.converter import Converter
from talkwire.audio.output import FORMATS, Output
from talkwire.chat.model import ChatModel
from talkwire.limits import MAX_UNREAD_SECONDS
from talkwire.logs import as_turn_error, logger
from talkwire.service.caller import Caller, Totals
from talkwire.service.counters import Counters
from talkwire.service.engine.link import EngineLink
from talkwire.service.engine.worker import EngineWorker
from talkwire.service.live_turn import LiveTurn, ReplyShape
from talkwire.service.metrics import Metrics
from talkwire.service.open_turns import OpenTurns
from talkwire.service.served_model import ModelOptions, ServedModel
from talkwire.service.supervisor import supervised
from talkwire.settings import Settings
from talkwire.text.dictionary import Dictionary
from talkwire.text.reader import preload
from talkwire.turn.turn import Turn, TurnOptions
from talkwire_engine.config.merge import DeployLayers
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import Checkpoint, Report
from talkwire_engine.languages import english_names
from talkwire_engine.messages import ClipEncoded, Event, Load

DRAIN_CHECK_SECONDS = 0.05
STREAMED = ReplyShape()


@dataclass(frozen=True)
class Options:
    """What the operator has said about the server as a whole."""

    model: ModelOptions
    dictionary: Dictionary | None = None
    stream_as_sse: bool = False
    chat: ChatModel | None = None
    max_turns_per_key: int | None = None
    shutdown_seconds: float = 0.0
    paced: bool = False  # whether audio is delivered no faster than it plays


@dataclass(eq=False)
class Job:
    """One request that speaks several replies. Once it has begun it may finish, as a single turn may."""

    caller: Caller


class Service:
    """Everything that a dialect needs. A dialect translates its messages to `open`, and a turn's events back."""

    def __init__(self, options: Options, model: ServedModel, counters: Counters) -> None:
        self.options, self.model = options, model
        self.totals = Totals(counters)
        self._conversions = asyncio.Lock()
        self._numbers = itertools.count(counters.own, counters.front_ends)
        self._open_turns = OpenTurns(options.max_turns_per_key, counters)
        self.turns = self._open_turns.turns
        self._jobs: set[Job] = set()
        self.playing_until = 0.0  # when the last listener of a turn that has ended will have heard it all
        self._is_draining = False
        self.metrics = Metrics(counters)
        self.metrics.watch("active_turns", "Turns that are open", lambda: self._open_turns.count.total)
        self.metrics.watch("max_turns", "The most turns that can be open", lambda: model.admission.max_turns)
        self.metrics.watch("engine_segments", "Slots in use in the engine", lambda: model.admission.load.segments)
        self.metrics.watch("healthy", "1 while turns are taken", lambda: self.healthy)
        self._listen_to(model.link)

    @property
    def healthy(self) -> bool:
        return self.model.link.alive and not self._is_draining

    def open(
        self, caller: Caller, settings: Settings, text: str | None = None, shape: ReplyShape = STREAMED
    ) -> LiveTurn:
        """Begin a turn, with its complete `text` or with none yet. Raises `TurnError` if it is refused.

        A fault in the text itself, such as its length, is raised later, by the turn's `events`.
        """
        try:
            self._check_accepting(caller)
            return self._admit(caller, settings, text, shape)
        except Exception as error:
            raise self.count_refusal(caller, as_turn_error(error)) from None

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

    def count_refusal(self, caller: Caller, error: TurnError) -> TurnError:
        """Count and log a turn that was not begun, and return the error to raise."""
        self.metrics.refused(caller, error)
        return error.detached()

    async def drain(self, hurry: Callable[[], bool] = lambda: False) -> None:
        """Take no more turns, and let the live ones finish until the time is up or `hurry` says so."""
        self._is_draining = True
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

    def evict_for_others(self) -> None:
        self._open_turns.evict_for_others(self.model.admission, time.monotonic())

    def reattach(self, link: EngineLink) -> None:
        """Go on with an engine that has been started again."""
        self.model.attach(link)
        self._listen_to(link)

    def _listen_to(self, link: EngineLink) -> None:
        link.on_event = self._route
        link.lost.add_done_callback(lambda _: self._fail_all())

    def _check_accepting(self, caller: Caller) -> None:
        if self._is_draining:
            raise _stopping()
        if caller.has_expired:
            raise TurnError("the token has expired; connect again with a new one", "unauthorized")

    def _admit(self, caller: Caller, settings: Settings, text: str | None, shape: ReplyShape) -> LiveTurn:
        model = self.model
        if not model.link.alive:
            raise _engine_stopped()
        self._open_turns.admit(caller, model.admission, time.monotonic(), lambda: model.resolve(settings))
        if self.options.paced:
            shape = replace(shape, max_ahead_seconds=min(shape.max_ahead_seconds, MAX_UNREAD_SECONDS))
        try:
            live = self._begin(caller, settings, shape, text_is_complete=text is not None or shape.parts is not None)
        except Exception:
            self._open_turns.give_back(caller)
            raise
        if text is not None:
            live.add_text(text, last=True)
        return live

    def _begin(self, caller: Caller, settings: Settings, shape: ReplyShape, text_is_complete: bool) -> LiveTurn:
        model = self.model
        plan, reference = model.resolve(settings, text_is_complete)
        audio = settings.sample_rate, settings.response_format, settings.speed
        output = Output(model.info.sample_rate, *audio, shape.whole, settings.volume)
        options = TurnOptions(
            async_chunk=model.ready.deploy.async_chunk,
            streamed=not shape.whole,
            held_seconds=output.held_seconds,
            dictionary=self.options.dictionary,
            waits_for_clip=bool(reference),
            parts=shape.parts,
        )
        number = next(self._numbers)
        turn = Turn(number, settings, plan, model.frontend, options, model.link.send, time.monotonic())
        clip_bytes = len(settings.ref_audio or "")
        caller.hold(clip_bytes)

        def end() -> None:
            caller.release(clip_bytes)
            self._open_turns.give_back(caller)
            model.admission.conversion_cost -= output.cost
            ended = self.turns.pop(number)
            self.metrics.ended(number, ended, time.monotonic())
            if not ended.cancelled:
                self.playing_until = max(self.playing_until, ended.playback.underrun_at)

        clip = model.clips.use(reference) if reference else None
        converter = Converter(output, self._conversions, model.admission.converted)
        live = self.turns[number] = LiveTurn(turn, converter, caller, shape, clip, end)
        model.admission.conversion_cost += output.cost
        return live

    def _route(self, event: Event | ClipEncoded | Load) -> None:
        if isinstance(event, ClipEncoded):
            self.model.clips.receive_event(event)
        elif isinstance(event, Load):
            self.model.admission.receive_event(event, time.monotonic())
            if event.batch:
                self.metrics.stepped(event.batch, event.step_seconds)
        elif live := self.turns.get(event.turn):
            live.receive_event(event)

    def _fail_all(self) -> None:
        self.model.clips.fail(_engine_stopped())
        for live in list(self.turns.values()):
            live.fail(_engine_stopped())


def _engine_stopped() -> TurnError:
    return TurnError("the speech engine has stopped", "unavailable")


def _stopping() -> TurnError:
    return TurnError("the server is shutting down", "unavailable")


def load_libraries() -> None:
    """Load what is slow at its first use, which must not fall on a listener."""
    english_names("en")
    for audio_format in FORMATS:
        Output(24_000, 8000, audio_format, 1.1, whole=False).convert(bytes(9600), last=True)


@asynccontextmanager
async def start_service(
    options: Options, checkpoint: Checkpoint, layers: DeployLayers, report: Report, counters: Counters
) -> AsyncIterator[Service]:
    """Start an engine for this process alone, and wait until it can speak. Raises `SetupError` if it cannot."""
    loading = asyncio.create_task(asyncio.to_thread(load_libraries))
    engine = EngineWorker(checkpoint, layers, report)
    async with supervised(engine):
        frontend = checkpoint.frontend(engine.link.ready.result().deploy)
        service = Service(options, ServedModel(options.model, frontend, engine.link, counters), counters)

        def on_restart(link: EngineLink) -> None:
            service.metrics.restarts.inc()
            service.reattach(link)

        engine.on_restart = on_restart
        await loading
        await asyncio.to_thread(preload, frontend.info.languages)
        yield service
