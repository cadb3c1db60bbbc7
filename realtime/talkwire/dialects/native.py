"""The native WebSocket protocol, at /v1/stream. docs/protocol.md describes it."""

import asyncio
import base64
from contextlib import aclosing
from dataclasses import dataclass
from importlib.metadata import version
from typing import Annotated, Any, Literal

import msgpack
from pydantic import BaseModel, Field
from starlette.types import Message
from starlette.websockets import WebSocket

from talkwire.audio.output import FORMATS
from talkwire.chat.model import Chat, ChatModel
from talkwire.dialects.common.decoding import decode_json, decode_msgpack, peek_strings
from talkwire.dialects.common.http import skipped_field
from talkwire.dialects.common.socket import MultiplexedSocket, RecentIds
from talkwire.logs import as_turn_error
from talkwire.service.live_turn import LiveTurn
from talkwire.service.voice_list import abilities, described_models, listed_voices
from talkwire.settings import Settings, parse
from talkwire.turn.events import AudioChunk, Words
from talkwire_engine.errors import TurnError, quoted
from talkwire_engine.validation import Strict

PROTOCOL_VERSION = 1
SERVER_VERSION = version("talkwire")
MAX_ID_CHARACTERS = 256


class _Query(BaseModel):
    format: Literal["msgpack", "json"] = "msgpack"


class _AboutTurn(Strict):
    id: Annotated[str, Field(min_length=1, max_length=MAX_ID_CHARACTERS)]


class _Text(_AboutTurn):
    text: str


class _Start(Settings):
    input: str | None = None


@dataclass
class _Reply:
    turn: LiveTurn
    has_exact_times: bool
    is_chat: bool = False
    relay: asyncio.Task[None] | None = None  # passes on the chat model's text

    def stop_relay(self) -> None:
        """Cancel it only once: a second time would interrupt the request's closing, and leave the model generating."""
        if self.relay:
            self.relay.cancel()
            self.relay = None

    def cancel(self) -> None:
        self.turn.cancel()
        self.stop_relay()


async def stream(socket: WebSocket) -> None:
    query = parse(_Query, dict(socket.query_params))
    await socket.accept()
    connection = _Connection(socket, sends_json=query.format == "json")
    await connection.send_ready()
    await connection.serve()


class _Connection(MultiplexedSocket[_Reply]):
    def __init__(self, socket: WebSocket, sends_json: bool) -> None:
        super().__init__(socket)
        self._sends_json = sends_json
        self._ended = RecentIds()

    async def send_ready(self) -> None:
        models = self.service.models
        voices = await listed_voices(models)
        # The fields outside `models` say what a request that names no model can ask for.
        overall = abilities(models.likely()) | {"languages": models.languages, "clones": bool(models.cloners)}
        await self._send(
            type="ready",
            protocol=PROTOCOL_VERSION,
            version=SERVER_VERSION,
            model=models.default.name,
            voices=[voice.name for voice in voices if voice.name != "default"],
            **overall,
            models=described_models(models, voices),
            chat=self.service.options.chat is not None,
            formats=list(FORMATS),
        )

    async def handle(self, frame: Message) -> None:
        text = frame.get("text")
        try:
            message = decode_msgpack(frame["bytes"]) if text is None else decode_json(text)
        except TurnError as error:
            await self._refuse_frame(frame.get("bytes") or b"", error)
            return
        try:
            kind = message.pop("type", None)
            if kind in ("start", "chat"):
                await self._start(parse(_AboutTurn, {"id": message.pop("id", None)}).id, message, kind == "chat")
            else:
                self._go_on(kind, message)
        except TurnError as error:
            await self._send_error(error)

    async def _refuse_frame(self, data: bytes, error: TurnError) -> None:
        """A frame that was to open a turn ends that turn, or its client would wait for ever."""
        about = peek_strings(data, ("type", "id"))
        turn_id = about.get("id", "")
        opens = about.get("type") in ("start", "chat") and 0 < len(turn_id) <= MAX_ID_CHARACTERS
        if opens and turn_id not in self.running:
            self._ended.add(turn_id)
            await self._send_error(error, id=turn_id)
        else:
            await self._send_error(error)

    def _go_on(self, kind: object, message: dict[str, Any]) -> None:
        if kind not in ("text", "flush", "end", "cancel"):
            raise TurnError(f"unknown type {quoted(kind)}; a client sends start, text, flush, end, cancel or chat")
        turn_id = parse(_Text if kind == "text" else _AboutTurn, message).id
        if turn_id not in self.running:
            if turn_id in self._ended:
                return
            raise TurnError(f"{kind}: no turn has the id {quoted(turn_id)}; send start first")
        reply = self.running[turn_id].reply
        if kind == "cancel":
            reply.cancel()
        elif reply.is_chat:
            raise TurnError(f"{kind}: the text of turn {quoted(turn_id)} comes from the chat model")
        elif reply.turn.text_ended:
            if kind == "text":
                raise TurnError(f"text: the text of turn {quoted(turn_id)} has already ended")
        elif kind == "flush":
            reply.turn.flush()
        else:
            reply.turn.add_text(message.get("text", ""), last=kind == "end")

    async def _start(self, turn_id: str, fields: dict[str, Any], is_chat: bool) -> None:
        if earlier := self.running.get(turn_id):
            if not earlier.reply.turn.cancelled:
                raise TurnError(f"start: the id {quoted(turn_id)} belongs to a turn that has not ended")
            await earlier.task  # its `done` goes first
        try:
            self.require_room()
            if is_chat:
                reply = self._open_chat(turn_id, fields)
            else:
                settings = parse(_Start, fields)
                reply = self._open(settings, settings.input)
        except TurnError as error:
            self._ended.add(turn_id)
            await self._send_error(error, id=turn_id)
        else:
            self.run(turn_id, reply, self._deliver(turn_id, reply))

    def _open(self, settings: Settings, text: str | None = None) -> _Reply:
        turn = self.service.open(self.caller, settings, text)
        return _Reply(turn, self.service.models.likely(settings).info.exact_word_times)

    def _open_chat(self, turn_id: str, fields: dict[str, Any]) -> _Reply:
        if not (model := self.service.options.chat):
            raise TurnError("this server has no chat model; start it with --llm or --llm-url")
        chat = parse(Chat, {name: fields.pop(name) for name in Chat.model_fields.keys() & fields.keys()})
        reply = self._open(parse(Settings, fields))
        reply.is_chat = True
        reply.relay = asyncio.create_task(self._relay(turn_id, reply.turn, model, chat))
        return reply

    async def _relay(self, turn_id: str, turn: LiveTurn, model: ChatModel, chat: Chat) -> None:
        """Pass the chat model's reply to the client and to the turn."""
        try:
            async with aclosing(model.reply(chat)) as deltas:
                async for text, finish_reason in deltas:
                    if text:
                        await self._send(type="reply", id=turn_id, text=text)
                        turn.add_text(text)
                    if finish_reason == "length":
                        turn.text_was_cut = True
            turn.add_text("", last=True)
        except Exception as error:
            turn.fail(as_turn_error(error))

    async def _deliver(self, turn_id: str, reply: _Reply) -> None:
        turn = reply.turn
        try:
            try:
                await self._send_events(turn_id, turn, estimated=not reply.has_exact_times)
            finally:
                reply.stop_relay()  # so that nothing follows the ending
            notes = ({"runaways": turn.runaways} if turn.runaways else {}) | skipped_field(turn)
            await self._send(type="done", id=turn_id, reason=turn.reason, audio_seconds=turn.audio_seconds, **notes)
        except TurnError as error:
            await self._send_error(error, id=turn_id)
        finally:
            self.running.pop(turn_id, None)
            self._ended.add(turn_id)

    async def _send_events(self, turn_id: str, turn: LiveTurn, estimated: bool) -> None:
        seq = 0
        async for event in turn.events():
            match event:
                case AudioChunk(data) if turn.audio_seconds:  # a file's header alone is no audio
                    audio = base64.b64encode(data).decode() if self._sends_json else data
                    await self._send(type="audio", id=turn_id, seq=seq, sample_rate=turn.output.sample_rate, data=audio)
                    seq += 1
                case Words(timed):
                    words = [{"text": word.text, "start": word.start, "end": word.end} for word in timed]
                    text_ends = [word.text_end for word in timed]
                    await self._send(type="words", id=turn_id, words=words, text_ends=text_ends, estimated=estimated)

    async def _send_error(self, error: TurnError, **turn: str) -> None:
        await self._send(type="error", **turn, code=error.code, message=error.message, retryable=error.retryable)

    async def _send(self, **message: object) -> None:
        await (self.send_json(message) if self._sends_json else self.send(msgpack.packb(message)))
