"""A Cartesia context: one reply, and so one turn, in Cartesia's messages."""

import asyncio
import base64
import math
import time
from collections.abc import Awaitable, Callable

from talkwire.limits import IDLE_TURN_SECONDS
from talkwire.service.live_turn import LiveTurn, ReplyShape
from talkwire.text.cover import Cover
from talkwire.text.timing import TimedWord
from talkwire.turn.events import AudioChunk, Flushed, Words
from talkwire_engine.errors import TurnError

# Neither Pipecat nor LiveKit always says that it has left a context, so the limits bound what a forgotten one costs.
SHAPE = ReplyShape(max_ahead_seconds=10.0, never_silent=True, abandoned_after=20.0)

Send = Callable[..., Awaitable[None]]


class Context:
    """Its turn is opened by its first text that is not blank, so a blank message holds no place on the server."""

    def __init__(self, open_turn: Callable[[str | None], LiveTurn], send: Send) -> None:
        self._open_turn, self._send = open_turn, send
        self._turn: LiveTurn | None = None
        self._has_begun = asyncio.Event()  # or has ended with no text
        self._cover = Cover()
        self._flush_id = 1
        self.text_ended = False

    async def add(self, text: str, delay_seconds: float, flush: bool, last: bool) -> None:
        """Take one message. With a delay of 0 its text is whole words. Raises `TurnError` if the turn is refused."""
        self.text_ended = last
        is_complete = last and not flush
        if not delay_seconds and not last:
            text += " "
        if self._turn:
            self._turn.add_text(text, last=is_complete, flush_after=delay_seconds)
        elif text.strip():
            self._turn = self._open_turn(text if is_complete else None)
            if not is_complete:
                self._turn.add_text(text, flush_after=math.inf if flush else delay_seconds)
        if self._turn or last:
            self._has_begun.set()
        if not self._turn:
            if flush:
                await self._send_flush_done()
            return
        self._cover.add(text)
        if flush:
            self._turn.flush(acknowledged=True)
            if last:
                self._turn.add_text("", last=True)

    def cancel(self) -> None:
        if self._turn:
            self._turn.cancel()

    async def speak(self) -> None:
        """Send all but the ending. Raises `TurnError` if that is an error."""
        try:
            async with asyncio.timeout(IDLE_TURN_SECONDS):
                await self._has_begun.wait()
        except TimeoutError:
            raise TurnError(f"no text came for {IDLE_TURN_SECONDS:.0f} s", "timeout") from None
        if not self._turn:
            return
        waiting_since = time.monotonic()
        async for event in self._turn.events():
            match event:
                case AudioChunk(data):
                    step_time = round(1000 * (time.monotonic() - waiting_since), 1)
                    encoded = base64.b64encode(data).decode()
                    await self._send("chunk", data=encoded, step_time=step_time, flush_id=self._flush_id)
                    waiting_since = time.monotonic()
                case Words(words):
                    times = word_times(self._cover.words(words))
                    await self._send("timestamps", word_timestamps=times, flush_id=self._flush_id)
                case Flushed():
                    await self._send_flush_done()
        self._turn.raise_for_runaways()

    async def _send_flush_done(self) -> None:
        await self._send("flush_done", flush_done=True, flush_id=self._flush_id)
        self._flush_id += 1


def word_times(words: list[TimedWord]) -> dict[str, list[str] | list[float]]:
    return {
        "words": [word.text for word in words],
        "start": [word.start for word in words],
        "end": [word.end for word in words],
    }
