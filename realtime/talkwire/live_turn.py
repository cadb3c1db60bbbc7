"""A turn on the event loop: its timer, and its audio as a dialect reads it."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager

from talkwire.audio.output import Output
from talkwire.text.timing import TimedWord
from talkwire.turn import Reason, Turn, Usage
from talkwire_engine.errors import TurnError
from talkwire_engine.messages import Event


class LiveTurn:
    """What a dialect holds. It must read `speech` to its end, or `cancel`."""

    def __init__(
        self,
        turn: Turn,
        output: Output,
        on_end: Callable[[], object],
        clip: AbstractAsyncContextManager[tuple[str, int]] | None,
    ) -> None:
        self._turn, self._on_end = turn, on_end
        self._changed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._clip_holder = asyncio.create_task(self._hold(clip)) if clip else None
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
    def usage(self) -> Usage:
        return self._turn.usage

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

    async def audio(self) -> AsyncIterator[bytes]:
        async for item in self.speech():
            if isinstance(item, bytes):
                yield item

    async def whole(self) -> tuple[bytes, list[TimedWord]]:
        """All of it at once. Cancelling this cancels the turn."""
        try:
            items = [item async for item in self.speech()]
        finally:
            self.cancel()
        words = [word for item in items if isinstance(item, list) for word in item]
        return b"".join(item for item in items if isinstance(item, bytes)), words

    async def _hold(self, clip: AbstractAsyncContextManager[tuple[str, int]]) -> None:
        """Let the turn begin once its clip has been studied, and keep that clip in the engine until it ends."""
        try:
            async with clip as (name, frames):
                self._turn.use_clip(name, frames, time.monotonic())
                self._settle()
                await asyncio.Future()
        except TurnError as error:
            self.fail(error)

    def _settle(self) -> None:
        """After any change: wake the reader, and keep the timer no later than the turn needs it."""
        if self._turn.has_news:
            self._changed.set()
        if self._timer and (self._turn.outcome or self._turn.wake_at < self._timer_at):
            self._timer.cancel()
            self._timer = None
        if self._turn.outcome:
            self._on_end()
            if self._clip_holder:
                self._clip_holder.cancel()
        elif not self._timer:
            self._timer_at = self._turn.wake_at
            self._timer = asyncio.get_running_loop().call_later(self._timer_at - time.monotonic(), self._wake)

    def _wake(self) -> None:
        self._timer = None
        self._turn.tick(time.monotonic())
        self._settle()
