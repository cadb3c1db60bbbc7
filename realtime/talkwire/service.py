"""A running model, as the dialects see it: it checks settings, admits turns, and routes the engine's events."""

import asyncio
import importlib
import itertools
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from talkwire.admission import Admission
from talkwire.audio.output import Output
from talkwire.engine_link import EngineLink
from talkwire.live_turn import LiveTurn
from talkwire.settings import Settings
from talkwire.text.dictionary import Dictionary
from talkwire.turn import Delivery, Turn
from talkwire.voices.library import Library
from talkwire.voices.references import Reference, find_reference
from talkwire.voices.sources import Sources
from talkwire.voices.studies import Studies
from talkwire_engine.config import DeployLayers
from talkwire_engine.errors import TurnError, quoted
from talkwire_engine.executor import Executor
from talkwire_engine.messages import Event, Load, Ready, Studied
from talkwire_engine.model import Checkpoint, Frontend, Report, Script


@dataclass(frozen=True)
class Options:
    model_names: tuple[str, ...]
    library: Library
    sources: Sources = field(default_factory=Sources)
    dictionary: Dictionary | None = None
    max_instructions: int = 500  # characters
    stream_as_sse: bool = False


class Service:
    def __init__(self, options: Options, frontend: Frontend, link: EngineLink, ready: Ready) -> None:
        self.options, self.card, self.summary, self.uses_graphs = (
            options,
            frontend.card,
            ready.summary,
            ready.uses_graphs,
        )
        self._frontend, self._link, self._async_chunk = frontend, link, ready.deploy.async_chunk
        self.admission, max_voices = Admission(ready.max_turns), ready.deploy.talker.max_cached_voices
        self.studies = Studies(link.send, options.sources, options.library, self.card.sample_rate, max_voices)
        self._numbers = itertools.count()
        self.turns: dict[int, LiveTurn] = {}
        link.on_event, link.on_lost = self._route, self._fail_all

    @property
    def healthy(self) -> bool:
        return self._link.alive

    def check_model(self, name: object) -> None:
        if name is not None and name not in self.options.model_names:
            raise TurnError(
                f"this server has {self.options.model_names[0]!r}, not {quoted(name)}", "not_found", "model"
            )

    def check(self, settings: Settings, text_is_complete: bool = True) -> tuple[Script, Reference | None]:
        """Raises `TurnError` if no turn could be spoken with these settings."""
        self.check_model(settings.model)
        if len(settings.instructions or "") > self.options.max_instructions:
            raise TurnError(f"instructions: at most {self.options.max_instructions} characters", param="instructions")
        reference = find_reference(settings, self.card, self.options.library)
        return self._frontend.prepare(settings, text_is_complete, reference.clone if reference else None), reference

    def open(self, settings: Settings, text: str | None = None, *, whole: bool = False) -> LiveTurn:
        """Begin a turn, with its complete `text` or with none yet. Raises `TurnError` if it is refused."""
        if not self.healthy:
            raise _engine_stopped()
        if not self.admission.admit(len(self.turns), time.monotonic()):
            raise TurnError("the server is full; try again shortly", "overloaded")
        script, reference = self.check(settings, text is not None)
        output = Output(self.card.sample_rate, settings.sample_rate, settings.response_format, settings.speed, whole)
        delivery = Delivery(
            async_chunk=self._async_chunk,
            streamed=not whole,
            held_seconds=output.held_seconds,
            dictionary=self.options.dictionary,
            waits_for_clip=bool(reference),
        )
        number = next(self._numbers)
        turn = Turn(number, settings, script, self._frontend, delivery, self._link.send, time.monotonic())
        clip = self.studies.use(reference) if reference else None
        live = self.turns[number] = LiveTurn(turn, output, lambda: self.turns.pop(number, None), clip)
        if text is not None:
            live.add_text(text, last=True)
        return live

    def _route(self, event: Event | Studied | Load) -> None:
        if isinstance(event, Studied):
            self.studies.hear(event)
        elif isinstance(event, Load):
            self.admission.hear(event, time.monotonic())
        elif live := self.turns.get(event.turn):
            live.hear(event)

    def _fail_all(self) -> None:
        self.studies.fail(_engine_stopped())
        for live in list(self.turns.values()):
            live.fail(_engine_stopped())


def _engine_stopped() -> TurnError:
    return TurnError("the speech engine has stopped", "unavailable")


@asynccontextmanager
async def start_service(
    options: Options, checkpoint: Checkpoint, layers: DeployLayers, report: Report
) -> AsyncIterator[Service]:
    """Start the engine and wait until it can speak. Raises `SetupError` if it cannot."""
    executor = Executor(checkpoint, layers)
    _, link = await asyncio.get_running_loop().create_connection(lambda: EngineLink(report), sock=executor.link)
    try:
        # These take half a second to import, which must not fall on a listener.
        imports = asyncio.to_thread(lambda: [importlib.import_module(name) for name in ("wetext", "av")])
        ready, _ = await asyncio.gather(link.ready, imports)
        yield Service(options, checkpoint.frontend(ready.deploy), link, ready)
    finally:
        link.close()
        await asyncio.to_thread(executor.join)
