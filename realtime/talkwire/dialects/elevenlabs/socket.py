"""ElevenLabs' two WebSockets: multi-stream-input, which carries contexts, and stream-input, which carries one."""

import math
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from pydantic import BaseModel, Field
from starlette.types import Message
from starlette.websockets import WebSocket

from talkwire.dialects.common.decoding import decode_json
from talkwire.dialects.common.http import skipped_field
from talkwire.dialects.common.lazy_turn import LazyTurn
from talkwire.dialects.common.socket import MultiplexedSocket, RecentIds
from talkwire.dialects.common.vendors import CONTEXT_SHAPE, VendorFields
from talkwire.dialects.elevenlabs.alignment import counted_from, spaced_characters, timed_audio
from talkwire.dialects.elevenlabs.request import VoiceSettings, caller_without_voice, speech_settings
from talkwire.service.live_turn import LiveTurn, ReplyShape
from talkwire.settings import Settings, parse
from talkwire.text.gapless_words import GaplessWords
from talkwire_engine.errors import TurnError

_ONLY = ""  # the id of stream-input's context, and of a context that was given none


class _Query(BaseModel):
    language_code: str | None = None
    seed: int | None = None
    auto_mode: bool = False  # each text is a whole sentence or phrase
    sync_alignment: bool = False  # LiveKit sends it, and Pipecat does not


class _AboutContext(BaseModel):
    context_id: str | None = Field(None, max_length=256)


class _Input(VendorFields):
    text: str | None = None
    voice_settings: VoiceSettings | None = None
    flush: bool = False
    close_context: bool = False
    close_socket: bool = False


class _Context(LazyTurn):
    """One reply, and so one turn, in ElevenLabs' messages."""

    def __init__(self, open_turn: Callable[[str | None], LiveTurn], query: _Query) -> None:
        super().__init__(open_turn)
        self._query = query
        self._gapless = GaplessWords()

    def add(self, message: _Input, last: bool) -> None:
        """Take one message. Raises `TurnError` if the turn is refused."""
        if (text := message.text or "") or last:
            is_whole = self._query.auto_mode and bool(text.strip())
            if is_whole and not (last or text[-1].isspace()):
                text += " "
            self.add_text(text, last=last, flush_after=0 if is_whole else math.inf)
            if self.turn:
                self._gapless.add(text)
        if message.flush and self.turn and not last:
            self.turn.flush()

    async def messages(self) -> AsyncIterator[dict[str, Any]]:
        """Yield all but the ending. Raises `TurnError` if that is an error."""
        if not (turn := await self.opened()):
            return
        # Pipecat counts an alignment from the end of the one before, and LiveKit from the context's start.
        # LiveKit reads the normalized one, except in these languages.
        is_livekit = self._query.sync_alignment
        reads_both = is_livekit and (self._query.language_code or "")[:2] in ("ja", "ko", "zh")
        previous_end = 0
        async for audio, words in timed_audio(turn, self._gapless):
            message: dict[str, Any] = {"audio": audio or None, "isFinal": None}
            if characters := spaced_characters(words, space_every_word=not is_livekit):
                relative = counted_from(previous_end, characters)
                normalized = counted_from(0, characters) if is_livekit else relative
                message |= {"alignment": normalized if reads_both else relative, "normalizedAlignment": normalized}
                previous_end = characters[-1].end
            yield message


class _Connection(MultiplexedSocket[_Context]):
    """What the two sockets share. It is made before the handshake, so that a bad address is refused there."""

    def __init__(self, socket: WebSocket) -> None:
        super().__init__(socket)
        self.caller = caller_without_voice(socket)
        self._query = query = parse(_Query, dict(socket.query_params))
        self._settings = speech_settings(
            socket, socket.query_params.get("model_id"), query.language_code, seed=query.seed
        )

    def new_context(self, first: _Input, shape: ReplyShape) -> _Context:
        settings = self._settings
        if first.voice_settings:
            settings = parse(Settings, settings.model_dump(exclude_unset=True) | {"speed": first.voice_settings.speed})
        return _Context(partial(self.service.open, self.caller, settings, shape=shape), self._query)


class _MultiStream(_Connection):
    def __init__(self, socket: WebSocket) -> None:
        super().__init__(socket)
        # Clients go on sending a failed context's text, and a reply must not begin in its middle.
        self._failed = RecentIds()
        self._is_closing = False

    async def handle(self, frame: Message) -> None:
        try:
            fields = decode_json(frame.get("text") or "")
            context_id = parse(_AboutContext, fields).context_id or _ONLY
        except TurnError as error:
            await self.send_json(_described(error))
            return
        try:
            await self._handle(context_id, parse(_Input, fields))
        except TurnError as error:
            self.abort(context_id)
            await self._end(context_id, error, ignore_rest=not fields.get("close_context"))
        if fields.get("close_socket") is True and not self._is_closing:
            self._is_closing = True
            for context, _ in self.running.values():
                if not context.text_ended:
                    context.add_text("", last=True)
            await self._close_if_done()

    async def _handle(self, context_id: str, message: _Input) -> None:
        running = self.running.get(context_id)
        if context_id in self._failed:
            if message.close_context:
                self._failed.discard(context_id)
        elif not running:
            if message.text and not self._is_closing:  # with none, it is a keep-alive or comes after the context's end
                self.require_room()
                context = self.new_context(message, CONTEXT_SHAPE)
                context.add(message, last=message.close_context)
                self.run(context_id, context, self._deliver(context_id, context))
        elif not running.reply.text_ended:
            running.reply.add(message, last=message.close_context)
        elif (message.text or "").strip():
            refusal = TurnError("this context has been closed; wait for isFinal, or use another context_id")
            await self._send(context_id, _described(refusal))
        elif message.close_context:  # the first ended the text, and a second is Pipecat's interruption
            self.abort(context_id)
            await self._end(context_id)

    async def _deliver(self, context_id: str, context: _Context) -> None:
        failure = None
        try:
            async for message in context.messages():
                await self._send(context_id, message)
        except TurnError as error:
            failure = error.detached()
        del self.running[context_id]
        has_timed_out = failure is not None and failure.code == "timeout"
        await self._end(context_id, failure, ignore_rest=not (context.text_ended or has_timed_out), turn=context.turn)

    async def _end(
        self, context_id: str, error: TurnError | None = None, ignore_rest: bool = False, turn: LiveTurn | None = None
    ) -> None:
        if ignore_rest:
            self._failed.add(context_id)
        if error:
            await self._send(context_id, _described(error))
        # It brings no audio, which Pipecat would drop.
        await self._send(context_id, {"isFinal": True, **skipped_field(turn)})
        await self._close_if_done()

    async def _close_if_done(self) -> None:
        if self._is_closing and not self.running:
            await self.close()

    async def _send(self, context_id: str, message: dict[str, Any]) -> None:
        await self.send_json({"contextId": context_id or None, **message})


class _SingleStream(_Connection):
    _context: _Context | None = None

    async def handle(self, frame: Message) -> None:
        if self._context and (self._context.text_ended or _ONLY not in self.running):
            return
        try:
            message = parse(_Input, decode_json(frame.get("text") or ""))
            if not self._context:
                self._context = self.new_context(message, ReplyShape(silence_if_empty=True))
                self.run(_ONLY, self._context, self._deliver(self._context))
            self._context.add(message, last=message.text == "")
        except TurnError as error:
            self.abort(_ONLY)
            await self._fail(error)

    async def _deliver(self, context: _Context) -> None:
        try:
            async for message in context.messages():
                await self.send_json(message)
        except TurnError as error:
            del self.running[_ONLY]
            await self._fail(error)
        else:
            del self.running[_ONLY]
            await self.send_json({"audio": None, "isFinal": True, **skipped_field(context.turn)})
            await self.close()  # the SDK reads until the close

    async def _fail(self, error: TurnError) -> None:
        await self.send_json(_described(error))
        await self.close(1011 if error.retryable else 1008, error.message)


def _described(error: TurnError) -> dict[str, Any]:
    # LiveKit reports only `error`, and the SDK looks for `message`.
    return {"error": f"{error.code}: {error.message}", "message": error.message, "code": error.code}


async def multi_stream(socket: WebSocket) -> None:
    connection = _MultiStream(socket)
    await socket.accept()
    await connection.serve()


async def single_stream(socket: WebSocket) -> None:
    connection = _SingleStream(socket)
    await socket.accept()
    await connection.serve()
