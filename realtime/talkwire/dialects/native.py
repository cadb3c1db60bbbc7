"""The native WebSocket protocol, at /v1/stream. docs/protocol.md describes it."""

import asyncio
from collections import OrderedDict
from contextlib import aclosing, suppress
from typing import Annotated, Any

import msgpack
from pydantic import Field
from starlette.websockets import WebSocket, WebSocketDisconnect

from talkwire.audio.output import FORMATS
from talkwire.chat.model import Chat, ChatModel
from talkwire.dialects.common.decoding import decode_json, decode_msgpack
from talkwire.limits import MAX_TURNS_PER_SOCKET
from talkwire.logs import as_turn_error
from talkwire.service.caller import CALLER
from talkwire.service.live_turn import LiveTurn
from talkwire.service.service import Service
from talkwire.settings import Settings, parse
from talkwire_engine.errors import TurnError, quoted
from talkwire_engine.validation import Strict

PROTOCOL_VERSION = 1
REMEMBERED_ENDINGS = 1024


class _AboutTurn(Strict):
    id: Annotated[str, Field(min_length=1, max_length=256)]


class _Text(_AboutTurn):
    text: str


class _Start(Settings):
    input: str | None = None


async def stream(socket: WebSocket) -> None:
    await socket.accept()
    await _Connection(socket, socket.app.state.service).serve()


class _Connection:
    def __init__(self, socket: WebSocket, service: Service) -> None:
        self._socket, self._service = socket, service
        self._turns: dict[str, tuple[LiveTurn, asyncio.Task[None]]] = {}
        self._replies: dict[str, asyncio.Task[None]] = {}  # for the turns whose text comes from the chat model
        self._ended: OrderedDict[str, None] = OrderedDict()

    async def serve(self) -> None:
        info = self._service.info
        stored = await asyncio.to_thread(self._service.options.library.names) if info.clones else []
        await self._send(
            type="ready",
            protocol=PROTOCOL_VERSION,
            model=self._service.options.model_names[0],
            voices=info.voices + stored,
            languages=info.languages,
            task_type=info.task_type,
            instructions=info.instructions,
            growing_text=info.growing_text,
            clones=info.clones,
            needs_clip=info.needs_clip,
            needs_instructions=info.needs_instructions,
            chat=self._service.options.chat is not None,
            formats=list(FORMATS),
        )
        try:
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                try:
                    text = frame.get("text")
                    await self._handle(decode_msgpack(frame["bytes"]) if text is None else decode_json(text))
                except TurnError as error:
                    await self._send_error(error)
        finally:
            for turn_id, (turn, task) in self._turns.items():
                turn.cancel()
                task.cancel()
                self._stop_reply(turn_id)

    async def _handle(self, message: dict[str, Any]) -> None:
        kind = message.pop("type", None)
        if kind in ("start", "chat"):
            turn_id = parse(_AboutTurn, {"id": message.pop("id", None)}).id
            await self._start(turn_id, message, is_chat=kind == "chat")
            return
        if kind not in ("text", "flush", "end", "cancel"):
            raise TurnError(f"unknown type {quoted(kind)}; a client sends start, text, flush, end, cancel or chat")
        parsed = parse(_Text if kind == "text" else _AboutTurn, message)
        if parsed.id not in self._turns:
            if parsed.id in self._ended:
                return
            raise TurnError(f"{kind}: no turn has the id {quoted(parsed.id)}; send start first")
        turn, _ = self._turns[parsed.id]
        if kind == "cancel":
            turn.cancel()
            self._stop_reply(parsed.id)
        elif parsed.id in self._replies:
            raise TurnError(f"{kind}: the text of turn {quoted(parsed.id)} comes from the chat model")
        elif turn.text_ended:
            if kind == "text":
                raise TurnError(f"text: the text of turn {quoted(parsed.id)} has already ended")
        elif kind == "flush":
            turn.flush()
        else:
            turn.add_text(message.get("text", ""), last=kind == "end")

    async def _start(self, turn_id: str, fields: dict[str, Any], is_chat: bool) -> None:
        if turn_id in self._turns:
            earlier, task = self._turns[turn_id]
            if not earlier.cancelled:
                raise TurnError(f"start: the id {quoted(turn_id)} belongs to a turn that has not ended")
            await task  # its `done` goes first
        model = self._service.options.chat if is_chat else None
        try:
            if is_chat and not model:
                raise TurnError("this server has no chat model; start it with --llm or --llm-url")
            if len(self._turns) >= MAX_TURNS_PER_SOCKET:
                full = TurnError(f"a socket carries at most {MAX_TURNS_PER_SOCKET} turns at once", "overloaded")
                self._service.metrics.refused(CALLER.get(), full)
                raise full.detached()
            if model:
                chat = parse(Chat, {name: fields.pop(name) for name in Chat.model_fields.keys() & fields.keys()})
                turn = self._service.open(parse(Settings, fields))
                self._replies[turn_id] = asyncio.create_task(self._relay(turn_id, turn, model, chat))
            else:
                settings = parse(_Start, fields)
                turn = self._service.open(settings, settings.input)
        except TurnError as error:
            self._remember_ending(turn_id)
            await self._send_error(error, id=turn_id)
        else:
            self._turns[turn_id] = turn, asyncio.create_task(self._deliver(turn_id, turn))

    async def _relay(self, turn_id: str, turn: LiveTurn, model: ChatModel, chat: Chat) -> None:
        """The chat model's reply, to the client and to the turn."""
        try:
            async with aclosing(model.reply(chat)) as pieces:
                async for text, finish_reason in pieces:
                    if text:
                        await self._send(type="reply", id=turn_id, text=text)
                        turn.add_text(text)
                    turn.text_was_cut |= finish_reason == "length"
            turn.add_text("", last=True)
        except Exception as error:
            turn.fail(as_turn_error(error))

    def _stop_reply(self, turn_id: str) -> None:
        """Only once: a second cancel would interrupt the request's closing, and leave the chat model generating."""
        if reply := self._replies.pop(turn_id, None):
            reply.cancel()

    async def _deliver(self, turn_id: str, turn: LiveTurn) -> None:
        try:
            try:
                await self._send_speech(turn_id, turn)
            finally:
                self._stop_reply(turn_id)  # so that nothing follows the ending
            cut = {"runaways": turn.runaways} if turn.runaways else {}
            await self._send(type="done", id=turn_id, reason=turn.reason, audio_seconds=turn.output.seconds, **cut)
        except TurnError as error:
            await self._send_error(error, id=turn_id)
        finally:
            del self._turns[turn_id]
            self._remember_ending(turn_id)

    async def _send_speech(self, turn_id: str, turn: LiveTurn) -> None:
        seq = 0
        async for item in turn.speech():
            if isinstance(item, list):
                words = [{"text": word.text, "start": word.start, "end": word.end} for word in item]
                text_ends, estimated = [word.text_end for word in item], not self._service.info.exact_word_times
                await self._send(type="words", id=turn_id, words=words, text_ends=text_ends, estimated=estimated)
            elif turn.output.seconds:  # a file's header alone is no audio
                await self._send(type="audio", id=turn_id, seq=seq, sample_rate=turn.output.sample_rate, data=item)
                seq += 1

    def _remember_ending(self, turn_id: str) -> None:
        self._ended[turn_id] = None
        if len(self._ended) > REMEMBERED_ENDINGS:
            self._ended.popitem(last=False)

    async def _send_error(self, error: TurnError, **turn: str) -> None:
        await self._send(type="error", **turn, code=error.code, message=error.message, retryable=error.retryable)

    async def _send(self, **message: object) -> None:
        # A closed socket raises one or the other. `serve` hears of it too, and cleans up.
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.send_bytes(msgpack.packb(message))
