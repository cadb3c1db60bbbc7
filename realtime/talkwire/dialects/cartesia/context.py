"""A Cartesia context: one reply, and so one turn, in Cartesia's messages."""

import base64
import math
import time
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus
from typing import Any

from talkwire.dialects.common.http import skipped_field, status_of
from talkwire.dialects.common.lazy_turn import LazyTurn
from talkwire.service.live_turn import LiveTurn
from talkwire.text.gapless_words import GaplessWords
from talkwire.text.timing import TimedWord
from talkwire.turn.events import AudioChunk, Flushed, Words
from talkwire_engine.errors import TurnError

Message = dict[str, Any]


class Translator:
    """Turns a turn's events into Cartesia's messages, for the socket and for the event stream."""

    def __init__(self, context_id: str) -> None:
        self._id = context_id
        self._flush_id = 1
        self.gapless = GaplessWords()  # it must be given all the turn's text

    async def messages(self, turn: LiveTurn) -> AsyncIterator[Message]:
        """Yield all but the ending. Raises `TurnError` if that is an error."""
        waiting_since = time.monotonic()
        async for event in turn.events():
            match event:
                case AudioChunk(data):
                    step_time = round(1000 * (time.monotonic() - waiting_since), 1)
                    encoded = base64.b64encode(data).decode()
                    yield message(self._id, "chunk", data=encoded, step_time=step_time, flush_id=self._flush_id)
                    waiting_since = time.monotonic()
                case Words(words):
                    times = word_times(self.gapless.words(words))
                    yield message(self._id, "timestamps", word_timestamps=times, flush_id=self._flush_id)
                case Flushed():
                    yield self.flush_done()
        turn.raise_for_runaways()

    def flush_done(self) -> Message:
        self._flush_id += 1
        return message(self._id, "flush_done", flush_done=True, flush_id=self._flush_id - 1)


class Context:
    """A context on the socket, whose text comes in several messages."""

    def __init__(self, context_id: str, open_turn: Callable[[str | None], LiveTurn]) -> None:
        self._lazy = LazyTurn(open_turn)
        self._translator = Translator(context_id)

    @property
    def turn(self) -> LiveTurn | None:
        return self._lazy.turn

    @property
    def text_ended(self) -> bool:
        return self._lazy.text_ended

    def add(self, text: str, delay_seconds: float, flush: bool, last: bool) -> Message | None:
        """Take one message, and return the answer if one is due at once. Raises `TurnError` if the turn is refused.

        With a delay of 0 its text is whole words.
        """
        if not delay_seconds and not last:
            text += " "
        self._lazy.add_text(text, last=last and not flush, flush_after=math.inf if flush else delay_seconds)
        if turn := self._lazy.turn:
            self._translator.gapless.add(text)
            if flush:
                turn.flush(acknowledged=True)
        if flush and last:
            self._lazy.add_text("", last=True)
        return self._translator.flush_done() if flush and not turn else None

    def cancel(self) -> None:
        self._lazy.cancel()

    async def messages(self) -> AsyncIterator[Message]:
        """Yield all but the ending. Raises `TurnError` if that is an error."""
        if not (turn := await self._lazy.opened()):
            return
        async for each in self._translator.messages(turn):
            yield each


def message(context_id: str, kind: str, **fields: object) -> Message:
    return {"type": kind, "context_id": context_id, "done": False, "status_code": 206, **fields}


def done_message(context_id: str, turn: LiveTurn | None) -> Message:
    return message(context_id, "done", done=True, status_code=200, **skipped_field(turn))


def error_message(context_id: str, error: TurnError, request_id: str) -> Message:
    # `done` stays false, since LiveKit tests it first and would lose the message.
    status = HTTPStatus(status_of(error))
    cause = {"title": status.phrase, "message": error.message, "error_code": error.code}
    return message(context_id, "error", **cause, status_code=status.value, request_id=request_id)


def word_times(words: list[TimedWord]) -> dict[str, list[str] | list[float]]:
    return {
        "words": [word.text for word in words],
        "start": [word.start for word in words],
        "end": [word.end for word in words],
    }
