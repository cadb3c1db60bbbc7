"""Runs turns on the event loop: admits them, keeps their timers, and hands their audio to the dialects."""

import asyncio
import itertools
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from talkwire.audio.output import Output
from talkwire.engine_link import EngineLink
from talkwire.settings import Settings
from talkwire.text.dictionary import Dictionary
from talkwire.text.notation import normalise
from talkwire.text.timing import TimedWord
from talkwire.turn import Delivery, Reason, Turn
from talkwire_engine.config import DeployLayers
from talkwire_engine.errors import TurnError, quoted
from talkwire_engine.executor import Executor
from talkwire_engine.messages import Event, Ready
from talkwire_engine.model import Checkpoint, Frontend, Report


class LiveTurn:
    """What a dialect holds. It must read `speech` to its end, or `cancel`."""

    def __init__(self, turn: Turn, output: Output, on_end: Callable[[], object]) -> None:
        self._turn, self._on_end = turn, on_end
        self._changed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self.output = output
        self.reason: Reason = "complete"  # holds once `speech` has ended
        self._settle()

    @property
    def text_ended(self) -> bool:
        return self._turn.text_ended

    @property
    def runaways(self) -> int:
        return self._turn.runaways

    @property
    def cancelled(self) -> bool:
        return self._turn.outcome == "cancelled"

    def add_text(self, text: str, *, last: bool = False) -> None:
        self._turn.add_text(text, time.monotonic(), last=last)
        self._settle()

    def flush(self) -> None:
        self._turn.flush(time.monotonic())
        self._settle()

    def cancel(self) -> None:
        self._turn.cancel()
        self._settle()

    def fail(self, error: TurnError) -> None:
        self._turn.fail(error)
        self._settle()

    def hear(self, event: Event) -> None:
        self._turn.hear(event, time.monotonic())
        self._settle()

    async def speech(self) -> AsyncIterator[bytes | list[TimedWord]]:
        """Audio in the format asked for, each piece after its words. Raises `TurnError` if the turn ends so."""
        turn = self._turn
        while True:
            if speech := turn.read(time.monotonic()):
                self._settle()
                if speech.words:
                    yield speech.words
                if (data := await self.output.push(speech.pcm)) and not self.cancelled:
                    yield data
            elif isinstance(turn.outcome, TurnError):
                raise turn.outcome
            elif turn.outcome:
                data = b"" if self.cancelled else await self.output.push(b"", last=True)
                self.reason = turn.outcome
                if data and not self.cancelled:
                    yield data
                return
            else:
                self._changed.clear()
                await self._changed.wait()

    def _settle(self) -> None:
        """After any change: wake the reader, and keep the timer no later than the turn needs it."""
        self._changed.set()
        if self._timer and (self._turn.outcome or self._turn.wake_at < self._timer_at):
            self._timer.cancel()
            self._timer = None
        if self._turn.outcome:
            self._on_end()
        elif not self._timer:
            self._timer_at = self._turn.wake_at
            self._timer = asyncio.get_running_loop().call_later(self._timer_at - time.monotonic(), self._wake)

    def _wake(self) -> None:
        self._timer = None
        self._turn.tick(time.monotonic())
        self._settle()


class Service:
    def __init__(
        self, model_name: str, frontend: Frontend, link: EngineLink, ready: Ready, dictionary: Dictionary | None
    ) -> None:
        self.model_name, self.card, self.summary = model_name, frontend.card, ready.summary
        self._frontend, self._link, self._deploy = frontend, link, ready.deploy
        self.uses_graphs, self._dictionary = ready.uses_graphs, dictionary
        self._numbers = itertools.count()
        self.turns: dict[int, LiveTurn] = {}
        link.on_event, link.on_lost = self._route, self._fail_all

    @property
    def healthy(self) -> bool:
        return self._link.alive

    def open(self, settings: Settings, text: str | None = None, *, whole: bool = False) -> LiveTurn:
        """Begin a turn, with its complete `text` or with none yet. Raises `TurnError` if it is refused."""
        if settings.model not in (None, self.model_name):
            raise TurnError(f"this server has {self.model_name!r}, not {quoted(settings.model)}", "not_found", "model")
        if not self.healthy:
            raise _engine_stopped()
        if len(self.turns) >= self._deploy.talker.max_num_seqs:
            raise TurnError("the server is full; try again shortly", "overloaded")
        output = Output(self.card.sample_rate, settings.sample_rate, settings.response_format, settings.speed, whole)
        delivery = Delivery(
            text_is_complete=text is not None,
            async_chunk=self._deploy.async_chunk,
            streamed=not whole,
            timed=settings.word_timestamps,
            held_seconds=output.held_seconds,
            dictionary=self._dictionary,
        )
        number = next(self._numbers)
        turn = Turn(number, settings, self._frontend, delivery, self._link.send, time.monotonic())
        live = self.turns[number] = LiveTurn(turn, output, on_end=lambda: self.turns.pop(number, None))
        if text is not None:
            live.add_text(text, last=True)
        return live

    def _route(self, event: Event) -> None:
        if live := self.turns.get(event.turn):
            live.hear(event)

    def _fail_all(self) -> None:
        for live in list(self.turns.values()):
            live.fail(_engine_stopped())


def _engine_stopped() -> TurnError:
    return TurnError("the speech engine has stopped", "unavailable")


@asynccontextmanager
async def start_service(
    model_name: str, checkpoint: Checkpoint, layers: DeployLayers, report: Report, dictionary: Dictionary | None = None
) -> AsyncIterator[Service]:
    """Start the engine and wait until it can speak. Raises `SetupError` if it cannot."""
    executor = Executor(checkpoint, layers)
    _, link = await asyncio.get_running_loop().create_connection(lambda: EngineLink(report), sock=executor.link)
    try:
        # Its first use takes half a second, which must not fall on a listener.
        ready, _ = await asyncio.gather(link.ready, asyncio.to_thread(normalise, "1", "en"))
        yield Service(model_name, checkpoint.frontend(ready.deploy), link, ready, dictionary)
    finally:
        link.close()
        await asyncio.to_thread(executor.join)
