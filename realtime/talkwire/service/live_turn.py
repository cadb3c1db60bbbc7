"""A turn on the event loop: its timer, and its audio as a dialect reads it."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, suppress

from talkwire.audio.output import Output
from talkwire.limits import IDLE_TURN_SECONDS, MAX_UNREAD_SECONDS
from talkwire.logs import as_turn_error
from talkwire.service.caller import Caller
from talkwire.text.timing import TimedWord
from talkwire.turn.playback import Playback
from talkwire.turn.turn import Reason, Turn, Usage
from talkwire_engine.errors import TurnError
from talkwire_engine.messages import Audio, Event


class LiveTurn:
    """What a dialect holds. It must read `speech` to its end, or `cancel`: until then the turn keeps its place."""

    def __init__(
        self,
        turn: Turn,
        output: Output,
        caller: Caller,
        clip: AbstractAsyncContextManager[tuple[str, int]] | None,
        on_end: Callable[[], object],
        *,
        whole: bool,
        paced: bool,
    ) -> None:
        self._turn, self._whole, self._paced = turn, whole, paced
        self._on_end: Callable[[], object] | None = on_end
        self._changed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._active_at = time.monotonic()  # since when it is the client that has been waited for
        self._mid_segment = False
        self._encoding: asyncio.Task[None] | None = None
        self._clip_holder = asyncio.create_task(self._hold(clip)) if clip else None
        self.output, self.caller, self.playback = output, caller, Playback()
        self.characters = 0
        self.text_was_cut = False  # by whoever wrote it
        # These hold once `speech` has ended.
        self.reason: Reason = "complete"
        self.error: TurnError | None = None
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

    def quiet_seconds(self, now: float) -> float:
        """How long it has waited for its client, who has had nothing left to play."""
        if self.text_ended and not self._turn.has_news:
            return 0.0
        return max(now - max(self._active_at, self.playback.underrun_at), 0.0)

    def add_text(self, text: str, *, last: bool = False) -> None:
        now = time.monotonic()
        self.characters += len(text)
        if last or text.strip():  # blank text would keep a hoard of turns from being quiet
            self._active_at = now
            self.playback.text_came(now, last)
        self._apply(lambda: self._turn.add_text(text, now, last=last))

    def flush(self) -> None:
        self._apply(lambda: self._turn.flush(time.monotonic()))

    def cancel(self) -> None:
        self._turn.cancel()
        self._settle()

    def fail(self, error: TurnError) -> None:
        """End it with an error, after the audio that has been made."""
        self._turn.fail(error)
        self._settle()

    def drop(self, error: TurnError) -> None:
        """End it with an error now, whether or not its client is reading."""
        self.error = error.detached()
        self.cancel()

    def receive_event(self, event: Event) -> None:
        now, is_audio = time.monotonic(), type(event) is Audio
        if is_audio and not self._turn.has_news:  # the client has been waiting for the engine
            self._active_at = now
            self.playback.audio_came(now, self._mid_segment)
        self._mid_segment = is_audio
        self._apply(lambda: self._turn.receive_event(event, now))

    async def speech(self) -> AsyncIterator[bytes | list[TimedWord]]:
        """Audio in the format asked for, each piece after its words. Raises `TurnError` if the turn ends so."""
        turn = self._turn
        try:
            while True:
                if self._paced:
                    await self._keep_pace()
                if speech := turn.read(time.monotonic()):
                    self._settle()
                    if speech.words:
                        yield speech.words
                    if data := await self._convert(speech.pcm):
                        yield data
                elif not turn.outcome:
                    self._changed.clear()
                    await self._changed.wait()
                else:
                    if not isinstance(turn.outcome, TurnError) and (data := await self._convert(b"", last=True)):
                        yield data
                    break
        except Exception as error:
            self.drop(as_turn_error(error))
        self._end()
        if self.error:
            raise self.error.detached()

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

    async def _convert(self, pcm: bytes, last: bool = False) -> bytes:
        if self.cancelled:
            return b""
        before = self.output.seconds
        data = await self.output.push(pcm, last)
        self._active_at, seconds = time.monotonic(), self.output.seconds - before
        if self._whole:
            self.caller.hold(round(2 * seconds * self.output.sample_rate))
        elif seconds:
            self.playback.deliver(seconds, self._active_at)
        return b"" if self.cancelled else data

    async def _keep_pace(self) -> None:
        """Where sending never waits for the client, the clock must: deliver no faster than the audio plays."""
        while (early := self.playback.underrun_at - MAX_UNREAD_SECONDS - time.monotonic()) > 0 and not self.cancelled:
            self._changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), early)

    async def _hold(self, clip: AbstractAsyncContextManager[tuple[str, int]]) -> None:
        """Let the turn begin once its clip has been encoded, and keep that clip in the engine until it ends."""
        try:
            async with clip as (name, frames):
                self._apply(lambda: self._turn.use_clip(name, frames, time.monotonic()))
                await asyncio.Future()
        except Exception as error:
            self.fail(as_turn_error(error))

    async def _encode(self, work: Callable[[], list[int]]) -> None:
        try:
            tokens = await asyncio.to_thread(work)
        except Exception as error:
            self.fail(as_turn_error(error))
        else:
            self._apply(lambda: self._turn.encoded(tokens, time.monotonic()))

    def _apply(self, change: Callable[[], None]) -> None:
        try:
            change()
        except Exception as error:  # it would end the socket that called, which may be the engine's
            self.drop(as_turn_error(error))
        self._settle()

    def _settle(self) -> None:
        """After any change: wake the reader, and keep the timer no later than the turn needs it."""
        turn = self._turn
        if turn.has_news:
            self._changed.set()
        if work := turn.slow_encoding:
            turn.slow_encoding = None
            self._encoding = asyncio.create_task(self._encode(work))
        if turn.outcome and self._clip_holder:
            self._clip_holder.cancel()
            self._clip_holder = None
        if self.cancelled:
            self._end()
        wake_at = self._active_at + IDLE_TURN_SECONDS if turn.outcome else turn.wake_at
        if self._on_end and wake_at < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = wake_at
            self._timer = asyncio.get_running_loop().call_later(wake_at - time.monotonic(), self._wake)

    def _wake(self) -> None:
        self._timer, self._timer_at, now = None, math.inf, time.monotonic()
        if self._turn.outcome and now >= self._active_at + IDLE_TURN_SECONDS:
            self.drop(TurnError(f"no audio was read for {IDLE_TURN_SECONDS:.0f} s", "timeout"))
        else:
            self._apply(lambda: self._turn.tick(now))

    def _end(self) -> None:
        on_end, self._on_end, outcome = self._on_end, None, self._turn.outcome
        if not on_end or not outcome:
            return
        if isinstance(outcome, TurnError):
            self.error = outcome
        else:
            self.reason = "length" if outcome == "complete" and self.text_was_cut else outcome
        if self._timer:
            self._timer.cancel()
        on_end()
