"""A running model, as the dialects see it: it checks settings, opens turns, and routes the engine's events."""

import asyncio
import importlib
import itertools
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

from talkwire.audio.output import Output
from talkwire.chat.model import ChatModel
from talkwire.logs import as_turn_error, logger
from talkwire.service.admission import Admission
from talkwire.service.caller import CALLER, Caller
from talkwire.service.engine_link import EngineLink
from talkwire.service.engine_worker import EngineWorker
from talkwire.service.live_turn import LiveTurn
from talkwire.service.metrics import Metrics
from talkwire.service.open_turns import OpenTurns
from talkwire.service.supervisor import supervised
from talkwire.settings import Settings
from talkwire.text.dictionary import Dictionary
from talkwire.turn.turn import Turn, TurnOptions
from talkwire.voices.clip_cache import ClipCache
from talkwire.voices.library import Library
from talkwire.voices.references import Reference, find_reference
from talkwire.voices.sources import Sources
from talkwire_engine.config.merge import DeployLayers
from talkwire_engine.errors import TurnError, quoted
from talkwire_engine.interface import Checkpoint, Frontend, Report, TurnPlan
from talkwire_engine.messages import ClipEncoded, Event, Load

DRAIN_CHECK_SECONDS = 0.05
_JOB: ContextVar[object] = ContextVar("job", default=None)  # that this task works on


@dataclass(frozen=True)
class Options:
    model_names: tuple[str, ...]
    library: Library
    sources: Sources = field(default_factory=Sources)
    dictionary: Dictionary | None = None
    max_instructions: int = 500  # characters
    stream_as_sse: bool = False
    voice_aliases: Mapping[str, str] = field(default_factory=dict)  # by names in lower case
    chat: ChatModel | None = None
    max_turns_per_key: int | None = None
    shutdown_seconds: float = 0.0
    paced: bool = False  # whether audio is delivered no faster than it plays


class Service:
    def __init__(self, options: Options, frontend: Frontend, link: EngineLink) -> None:
        self.options, self.info, self._frontend = options, frontend.info, frontend
        self._numbers = itertools.count()
        self._open_turns = OpenTurns(options.max_turns_per_key)
        self.turns = self._open_turns.turns
        self._jobs: dict[object, Callable[[TurnError], object]] = {}
        self.playing_until = 0.0  # when the last listener of a turn that has ended will have heard it all
        self._is_draining = False
        self.metrics = Metrics()
        self.metrics.watch("active_turns", "Turns that are open", lambda: len(self.turns))
        self.metrics.watch("max_turns", "The most turns that can be open", lambda: self.admission.max_turns)
        self.metrics.watch("engine_segments", "Slots in use in the engine", lambda: self.admission.load.segments)
        self.metrics.watch("healthy", "1 while turns are taken", lambda: self.healthy)
        self._attach(link)

    @property
    def healthy(self) -> bool:
        return self._link.alive and not self._is_draining

    def check_model(self, name: object) -> None:
        if name is not None and name not in self.options.model_names:
            raise TurnError(
                f"this server has {self.options.model_names[0]!r}, not {quoted(name)}", "not_found", "model"
            )

    def stand_in_voice(self, name: str | None) -> str | None:
        """For a name that may be another vendor's: itself if it means something here, else the default voice."""
        aliases = self.options.voice_aliases
        if name and (name.lower() in (*self.info.voices, *aliases) or self.options.library.get(name)):
            return name
        # A model with no voice of its own refuses it by name, rather than speak as whoever happens to be stored.
        return name if self.info.needs_clip and "default" not in aliases else None

    def check(self, settings: Settings, text_is_complete: bool = True) -> tuple[TurnPlan, Reference | None]:
        """Raises `TurnError` if no turn could be spoken with these settings."""
        self.check_model(settings.model)
        if len(settings.instructions or "") > self.options.max_instructions:
            raise TurnError(f"instructions: at most {self.options.max_instructions} characters", param="instructions")
        if voice := self.options.voice_aliases.get((settings.voice or "default").lower()):
            settings = settings.model_copy(update={"voice": voice})
        reference = find_reference(settings, self.info, self.options.library)
        return self._frontend.prepare(settings, text_is_complete, reference.clone if reference else None), reference

    def open(self, settings: Settings, text: str | None = None, *, whole: bool = False) -> LiveTurn:
        """Begin a turn, with its complete `text` or with none yet. Raises `TurnError` if it is refused."""
        caller = CALLER.get(None) or Caller()
        try:
            self._check_welcome(caller)
            if not self._link.alive:
                raise _engine_stopped()
            self._open_turns.admit(caller, self.admission, time.monotonic(), lambda: self.check(settings))
            live = self._begin(caller, settings, text is not None, whole)
        except Exception as error:
            self.metrics.refused(caller, refusal := as_turn_error(error))
            raise refusal.detached() from None
        if text is not None:
            live.add_text(text, last=True)
        return live

    @contextmanager
    def job(self, on_drop: Callable[[TurnError], object] = lambda error: None) -> Iterator[None]:
        """Around one piece of work that takes several turns. Once begun, it may finish as a single turn may."""
        try:
            self._check_welcome(caller := CALLER.get())
        except TurnError as error:
            self.metrics.refused(caller, error)
            raise
        _JOB.set(job := object())
        self._jobs[job] = on_drop
        try:
            yield
        finally:
            self._jobs.pop(job, None)

    async def drain(self, hurry: Callable[[], bool] = lambda: False) -> None:
        """Take no more turns, and let the live ones finish until the time is up or `hurry` says so."""
        self._is_draining, seconds = True, self.options.shutdown_seconds
        if self.turns:
            logger.info("stopping once %d turns have finished, in at most %g s", len(self.turns), seconds)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while (self.turns or self._jobs) and not hurry():
                    await asyncio.sleep(DRAIN_CHECK_SECONDS)
        drops = [*(live.drop for live in self.turns.values()), *self._jobs.values()]
        self._jobs.clear()
        for drop in drops:
            drop(_stopping())
        if drops:
            await asyncio.sleep(DRAIN_CHECK_SECONDS)  # for their errors to be sent

    def reattach(self, link: EngineLink) -> None:
        self.metrics.restarts.inc()
        self._attach(link)

    def _attach(self, link: EngineLink) -> None:
        """All that stands for the engine's state begins afresh with each run of it."""
        options, ready = self.options, link.ready.result()
        self._link, self._async_chunk = link, ready.deploy.async_chunk
        self.summary, self.uses_graphs = ready.summary, ready.uses_graphs
        self.admission, max_voices = Admission(ready.max_turns), ready.deploy.talker.max_cached_voices
        self.clips = ClipCache(link.send, options.sources, options.library, self.info, max_voices)
        link.on_event = self._route
        link.lost.add_done_callback(lambda _: self._fail_all())

    def _check_welcome(self, caller: Caller) -> None:
        if _JOB.get() in self._jobs:
            return
        if self._is_draining:
            raise _stopping()
        if caller.has_expired:
            raise TurnError("the token has expired; connect again with a new one", "unauthorized")

    def _begin(self, caller: Caller, settings: Settings, text_is_complete: bool, whole: bool) -> LiveTurn:
        plan, reference = self.check(settings, text_is_complete)
        audio = settings.sample_rate, settings.response_format, settings.speed
        output = Output(self.info.sample_rate, *audio, whole, settings.volume)
        delivery = TurnOptions(
            async_chunk=self._async_chunk,
            streamed=not whole,
            held_seconds=output.held_seconds,
            dictionary=self.options.dictionary,
            waits_for_clip=bool(reference),
        )
        number = next(self._numbers)
        turn = Turn(number, settings, plan, self._frontend, delivery, self._link.send, time.monotonic())
        clip = self.clips.use(reference) if reference else None
        caller.hold(clip_bytes := len(settings.ref_audio or ""))

        def end() -> None:
            caller.release(clip_bytes)
            self.metrics.ended(number, ended := self._open_turns.remove(number), time.monotonic())
            if not ended.cancelled:
                self.playing_until = max(self.playing_until, ended.playback.underrun_at)

        live = LiveTurn(turn, output, caller, clip, end, whole=whole, paced=self.options.paced)
        self._open_turns.add(number, live)
        return live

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
        self.clips.fail(_engine_stopped())
        for live in list(self.turns.values()):
            live.fail(_engine_stopped())


def _engine_stopped() -> TurnError:
    return TurnError("the speech engine has stopped", "unavailable")


def _stopping() -> TurnError:
    return TurnError("the server is shutting down", "unavailable")


@asynccontextmanager
async def start_service(
    options: Options, checkpoint: Checkpoint, layers: DeployLayers, report: Report
) -> AsyncIterator[Service]:
    """Start the engine and wait until it can speak. Raises `SetupError` if it cannot."""
    # These take half a second to import, which must not fall on a listener.
    imports = asyncio.create_task(
        asyncio.to_thread(lambda: [importlib.import_module(name) for name in ("wetext", "av")])
    )
    engine = EngineWorker(checkpoint, layers, report)
    async with supervised(engine):
        service = Service(options, checkpoint.frontend(engine.link.ready.result().deploy), engine.link)
        engine.on_restart = service.reattach
        await imports
        yield service
