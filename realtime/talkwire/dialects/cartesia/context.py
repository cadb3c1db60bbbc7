"""A Cartesia context: one reply, spoken as one turn or as several in a row."""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from talkwire.dialects.common.silence import silence
from talkwire.limits import IDLE_TURN_SECONDS, MAX_TURN_CHARACTERS
from talkwire.service.live_turn import LiveTurn
from talkwire.service.service import Service
from talkwire.settings import Settings
from talkwire.text.cover import Cover
from talkwire.text.timing import TimedWord
from talkwire_engine.errors import TurnError

# Neither framework always says that it has left a context, so these bound what a forgotten one costs.
MAX_AHEAD_SECONDS = 10.0  # of audio sent ahead of its playing
REST_SECONDS = 20.0  # with no text for so long the turn ends, which frees its slot; more text opens another

Send = Callable[..., Awaitable[None]]


class Piece(NamedTuple):
    text: str = ""
    patience: float = REST_SECONDS  # how long it may wait for more text; with none, it is whole words
    flush: bool = False
    last: bool = False
    rests: bool = False  # it stands for text that did not come

    @property
    def ends_turn(self) -> bool:
        return self.flush or self.last or self.rests


class Context:
    def __init__(self, service: Service, settings: Settings, send: Send) -> None:
        self._service, self._settings, self._send = service, settings, send
        self._pieces: asyncio.Queue[Piece] = asyncio.Queue()
        self._characters = 0
        self._cover = Cover()
        self._flush_id = 1
        self._seconds = self._underrun_at = 0.0  # of the audio sent, and when it will have played
        self._error: TurnError | None = None
        self.text_ended = False

    def add(self, piece: Piece) -> None:
        self._characters += len(piece.text) or 1  # empty ones wait in the queue too
        if self._characters > MAX_TURN_CHARACTERS:
            raise TurnError(f"a context takes at most {MAX_TURN_CHARACTERS:,} characters", "too_large")
        self._pieces.put_nowait(piece)
        self.text_ended = piece.last

    def drop(self, error: TurnError) -> None:
        """End it if it is waiting for text."""
        self._error = error
        self._pieces.put_nowait(Piece(last=True))

    async def speak(self) -> None:
        """Send all but the ending. Raises `TurnError` if that is an error."""
        piece, had_text = Piece(), False
        while not piece.last:
            if not (first := await self._next(IDLE_TURN_SECONDS)):
                raise TurnError(f"no text came for {IDLE_TURN_SECONDS:.0f} s", "timeout")
            piece = first
            if first.text.strip():
                piece, had_text = await self._speak_turn(first), True
            if self._error:
                raise self._error.detached()
            if piece.flush:
                await self._send("flush_done", flush_done=True, flush_id=self._flush_id)
                self._flush_id += 1
        if had_text and not self._seconds:
            await self._send_audio(silence(self._settings), 0.0, 0.0)

    async def _speak_turn(self, first: Piece) -> Piece:
        """Returns the piece that ended the turn."""
        turn = self._service.open(self._settings, first.text if first.ends_turn else None)
        self._cover.add(" ")
        text_start = self._cover.length
        if first.ends_turn:
            self._cover.add(first.text)
        feeder = asyncio.create_task(self._feed(turn, first))
        try:
            began, waiting_since = self._seconds, time.monotonic()
            async for item in turn.speech():
                if isinstance(item, list):
                    times = word_times(self._covering(item, text_start), began)
                    await self._send("timestamps", word_timestamps=times, flush_id=self._flush_id)
                else:
                    seconds = began + turn.output.seconds - self._seconds
                    await self._send_audio(item, seconds, time.monotonic() - waiting_since)
                    waiting_since = time.monotonic()
            return await feeder
        finally:
            feeder.cancel()
            turn.cancel()

    def _covering(self, words: list[TimedWord], text_start: int) -> list[TimedWord]:
        """Cartesia's clients expect every word of their text back, spoken or not."""
        covering = []
        for word in words:
            if texts := self._cover.take(word.text, text_start + word.text_end):
                covering += [word._replace(text=skipped, end=word.start) for skipped in texts[:-1]]
                covering.append(word._replace(text=texts[-1]))
        return covering

    async def _feed(self, turn: LiveTurn, piece: Piece) -> Piece:
        while not piece.ends_turn:
            self._cover.add(text := piece.text if piece.patience else piece.text + " ")
            turn.add_text(text)
            # Counted from the last piece, so that a word is never split while its LLM is still writing.
            patience = min(piece.patience, REST_SECONDS)
            if not (following := await self._next(patience) if patience else None):
                turn.flush()
            piece = following or await self._next(REST_SECONDS - patience) or Piece(rests=True)
        if not turn.text_ended:
            self._cover.add(piece.text)
            turn.add_text(piece.text, last=True)
        return piece

    async def _next(self, seconds: float) -> Piece | None:
        if self._pieces.qsize() > 1:
            await asyncio.sleep(0)  # a backlog must not have the event loop to itself
        try:
            async with asyncio.timeout(seconds):
                return await self._pieces.get()
        except TimeoutError:
            return None

    async def _send_audio(self, data: bytes, seconds: float, step_seconds: float) -> None:
        # A second at most, in whole samples of any width: paced chunks must come well within Pipecat's 3 s.
        size = self._settings.sample_rate // 4 * 4
        for start in range(0, len(data), size):
            if (early := self._underrun_at - MAX_AHEAD_SECONDS - time.monotonic()) > 0:
                await asyncio.sleep(early)
            chunk = data[start : start + size]
            self._underrun_at = max(self._underrun_at, time.monotonic()) + seconds * len(chunk) / len(data)
            encoded = base64.b64encode(chunk).decode()
            await self._send("chunk", data=encoded, step_time=round(1000 * step_seconds, 1), flush_id=self._flush_id)
        self._seconds += seconds


def word_times(words: list[TimedWord], offset: float = 0.0) -> dict[str, list[str] | list[float]]:
    return {
        "words": [word.text for word in words],
        "start": [round(offset + word.start, 3) for word in words],
        "end": [round(offset + word.end, 3) for word in words],
    }
