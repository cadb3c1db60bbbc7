"""The Realtime WebSocket, at /v1/realtime. Each response is one turn, and a socket speaks them in order."""

import asyncio
import itertools
import secrets
from dataclasses import dataclass, field
from typing import Any

from starlette.types import Message
from starlette.websockets import WebSocket

from talkwire.dialects.common.decoding import decode_json
from talkwire.dialects.common.http import skipped_field
from talkwire.dialects.common.socket import MultiplexedSocket
from talkwire.dialects.common.vendors import base64_pieces, fitted
from talkwire.dialects.openai import token_usage
from talkwire.dialects.openai_realtime.request import (
    MAX_ITEMS,
    NO_AUDIO_INPUT,
    ClientEvent,
    Item,
    ItemCreate,
    ItemTruncate,
    ResponseCreate,
    ResponseOptions,
    SessionUpdate,
    described_output,
    joined,
)
from talkwire.limits import MAX_TURN_CHARACTERS
from talkwire.service.live_turn import LiveTurn, ReplyShape
from talkwire.settings import Settings, parse
from talkwire_engine.errors import TurnError, quoted

SHAPE = ReplyShape(silence_if_empty=True)  # clients take a response with no audio for a failure


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


@dataclass
class _Response:
    """It has no turn while it waits for the responses before it."""

    metadata: dict[str, str] | None
    text: str = ""
    turn: LiveTurn | None = None
    id: str = field(default_factory=lambda: _new_id("resp"))
    item_id: str = field(default_factory=lambda: _new_id("item"))

    def cancel(self) -> None:
        if self.turn:
            self.turn.cancel()

    def described(self, status: str, **fields: object) -> dict[str, object]:
        common = {"id": self.id, "object": "realtime.response", "output_modalities": ["audio"], "output": []}
        return {**common, "metadata": self.metadata, "status": status, **fields}


async def stream(socket: WebSocket) -> None:
    # The API has no field for a language, so the address may carry one.
    settings = parse(Settings, {"language": socket.query_params.get("language"), "word_timestamps": False})
    settings = fitted(settings, socket.app.state.service.models, socket.query_params.get("model"))
    await socket.accept()
    connection = _Connection(socket, settings)
    await connection.send_session("session.created")
    await connection.serve()


class _Connection(MultiplexedSocket[_Response]):
    def __init__(self, socket: WebSocket, settings: Settings) -> None:
        super().__init__(socket)
        self._settings = settings
        self._session_id = _new_id("sess")
        self._event_numbers = itertools.count()
        self._items: dict[str, str] = {}  # the texts that the next response will read, by their ids
        self._speaking = asyncio.Lock()  # it is granted in the order in which it was asked for

    async def send_session(self, kind: str) -> None:
        session = {"id": self._session_id, "object": "realtime.session", "type": "realtime"}
        speech = {"output_modalities": ["audio"], "audio": {"output": described_output(self._settings)}}
        model = self.service.models.likely(self._settings)
        await self._send(kind, session={**session, "model": model.name, **speech})

    async def handle(self, frame: Message) -> None:
        event_id = None
        try:
            fields = decode_json(frame.get("text") or "")
            event = parse(ClientEvent, fields)
            event_id = event.event_id
            await self._handle(event, fields)
        except TurnError as error:
            await self._send("error", error=_described(error) | {"event_id": event_id})

    async def _handle(self, event: ClientEvent, fields: dict[str, Any]) -> None:
        match event.type:
            case "session.update":
                self._settings = parse(SessionUpdate, fields).session.over(self._settings, self.service.models)
                await self.send_session("session.updated")
            case "response.create":
                await self._create_response(parse(ResponseCreate, fields).response)
            case "response.cancel":
                await self._cancel(event.response_id or next(iter(self.running), ""))
            case "conversation.item.create":
                await self._add_item(parse(ItemCreate, fields).item)
            case "conversation.item.delete":
                self._items.pop(event.item_id or "", None)
                await self._send("conversation.item.deleted", item_id=event.item_id)
            case "conversation.item.truncate":  # clients send it on barge-in; there is no history here to cut
                truncated = parse(ItemTruncate, fields).model_dump(include=set(ItemTruncate.model_fields))
                await self._send("conversation.item.truncated", **truncated)
            case kind if kind.startswith("input_audio_buffer."):
                raise TurnError(NO_AUDIO_INPUT, param="type")
            case kind:
                raise TurnError(f"this server does not take {quoted(kind)}; send response.create", param="type")

    async def _add_item(self, item: Item) -> None:
        item_id, text = item.id or _new_id("item"), item.text()
        if item_id in self._items:
            raise TurnError(f"there is already an item {quoted(item_id)}", param="item.id")
        if len(self._items) >= MAX_ITEMS:
            raise TurnError(f"at most {MAX_ITEMS} items may wait for a response", "too_large")
        self._check_room_for(text)
        self._items[item_id] = text
        content = [{"type": "input_text" if item.role != "assistant" else "output_text", "text": text}]
        added = {"id": item_id, "type": "message", "role": item.role, "status": "completed", "content": content}
        await self._send("conversation.item.added", item=added)
        await self._send("conversation.item.done", item=added)

    def _check_room_for(self, text: str) -> None:
        """Text that waits has not been admitted, so all of it together is held to one turn's limit."""
        waiting = [*self._items.values(), *(each.reply.text for each in self.running.values() if not each.reply.turn)]
        if len(text) + sum(map(len, waiting)) > MAX_TURN_CHARACTERS:
            raise TurnError(f"at most {MAX_TURN_CHARACTERS:,} characters may wait to be spoken", "too_large")

    async def _create_response(self, options: ResponseOptions) -> None:
        """A response that is refused is still created and then failed, since Pipecat would wait out a bare error."""
        response = _Response(options.metadata)
        await self._send("response.created", response=response.described("in_progress"))
        try:
            self.require_room()
            settings = options.over(self._settings, self.service.models)
            response.text = self._take_text(options)
        except TurnError as error:
            await self._send_failure(response, error)
        else:
            self.run(response.id, response, self._deliver(response, settings))

    def _take_text(self, options: ResponseOptions) -> str:
        if options.input:
            text = joined([item.text() for item in options.input])
            self._check_room_for(text)
            return text
        if not self._items:
            raise TurnError("there is no text to read; give response.input, or create an item first", param="input")
        text, self._items = joined(list(self._items.values())), {}
        return text

    async def _cancel(self, response_id: str) -> None:
        """A response that has already ended gets no answer, since any error is fatal to some clients."""
        if running := self.running.get(response_id):
            self.abort(response_id)
            details = {"type": "cancelled", "reason": "client_cancelled"}
            await self._send("response.done", response=running.reply.described("cancelled", status_details=details))

    async def _deliver(self, response: _Response, settings: Settings) -> None:
        place = {"response_id": response.id, "item_id": response.item_id, "output_index": 0, "content_index": 0}
        async with self._speaking:
            try:
                turn = response.turn = self.service.open(self.caller, settings, response.text, SHAPE)
                async for data in turn.audio():
                    for piece in base64_pieces(data):
                        await self._send("response.output_audio.delta", **place, delta=piece)
                turn.raise_for_runaways()
            except TurnError as error:
                del self.running[response.id]
                await self._send_failure(response, error)
                return
            await self._send("response.output_audio.done", **place)
            await self._send("response.output_audio_transcript.done", **place, transcript=response.text)
            del self.running[response.id]
            item = {"id": response.item_id, "type": "message", "role": "assistant", "status": "completed"}
            output = [{**item, "content": [{"type": "output_audio", "transcript": response.text}]}]
            done = response.described("completed", output=output, usage=token_usage(turn))
            await self._send("response.done", response=done, **skipped_field(turn))

    async def _send_failure(self, response: _Response, error: TurnError) -> None:
        details = {"type": "failed", "error": _described(error)}
        await self._send("response.done", response=response.described("failed", status_details=details))

    async def _send(self, kind: str, **fields: object) -> None:
        await self.send_json({"type": kind, "event_id": f"event_{next(self._event_numbers)}", **fields})


def _described(error: TurnError) -> dict[str, str | None]:
    kind = "server_error" if error.retryable else "invalid_request_error"
    return {"type": kind, "code": error.code, "message": error.message, "param": error.param}
