"""Cartesia's WebSocket, at /tts/websocket."""

import asyncio
import uuid
from functools import partial
from typing import Any

from pydantic import BaseModel, Field
from starlette.types import Message
from starlette.websockets import WebSocket

from talkwire.dialects.cartesia.context import Context, done_message, error_message, message, word_times
from talkwire.dialects.cartesia.request import Request
from talkwire.dialects.common.decoding import decode_json
from talkwire.dialects.common.socket import MultiplexedSocket, RecentIds
from talkwire.dialects.common.vendors import CONTEXT_SHAPE
from talkwire.settings import parse
from talkwire_engine.errors import TurnError

KEEP_ALIVE_SECONDS = 2.0  # LiveKit gives up after 10 s with no message, even if its own LLM is the slow one


class _AboutContext(BaseModel):
    context_id: str | None = Field(None, max_length=256)
    cancel: bool | None = None


class _Generate(Request):
    continues: bool = Field(False, alias="continue")
    flush: bool = False
    add_timestamps: bool = False
    max_buffer_delay_ms: int = Field(3000, ge=0, lt=2**31)


async def stream(socket: WebSocket) -> None:
    await socket.accept()
    connection = _Connection(socket)
    keeper = asyncio.create_task(connection.keep_alive())
    try:
        await connection.serve()
    finally:
        keeper.cancel()


class _Connection(MultiplexedSocket[Context]):
    def __init__(self, socket: WebSocket) -> None:
        super().__init__(socket)
        self._request_id: str = socket.scope["request_id"]
        # Clients go on sending a failed context's text, and a reply must not begin in its middle.
        self._failed = RecentIds()

    async def handle(self, frame: Message) -> None:
        context_id = ""  # Pipecat's reader raises at a message with none
        try:
            fields = decode_json(frame.get("text") or "")
            about = parse(_AboutContext, fields)
            context_id = about.context_id or str(uuid.uuid4())
            await self._handle(context_id, bool(about.cancel), fields)
        except TurnError as error:
            await self._send_error(context_id, error)

    async def keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            for context_id in list(self.running):
                if context_id in self.running:  # it may have ended during the last send
                    await self.send_json(message(context_id, "timestamps", word_timestamps=word_times([])))

    async def _handle(self, context_id: str, cancel: bool, fields: dict[str, Any]) -> None:
        running = self.running.get(context_id)
        continues = bool(fields.get("continue")) and not cancel
        if cancel or context_id in self._failed:
            self._drop(context_id, ignore_rest=continues)
        elif running and running.reply.text_ended:
            if parse(_Generate, fields).transcript.strip():
                raise TurnError("this context's text has ended; wait for `done`, or use another context_id")
        else:
            try:
                request = parse(_Generate, fields)
                context = running.reply if running else self._open(context_id, request)
                delay_seconds = request.max_buffer_delay_ms / 1000
                if answer := context.add(request.transcript, delay_seconds, request.flush, last=not request.continues):
                    await self.send_json(answer)
            except TurnError:
                self._drop(context_id, ignore_rest=continues)
                raise

    def _open(self, context_id: str, request: _Generate) -> Context:
        self.require_room()
        if request.output_format.container != "raw":
            raise TurnError("output_format.container must be raw on the WebSocket")
        settings = request.settings(self.service.models, request.add_timestamps)
        open_turn = partial(self.service.open, self.caller, settings, shape=CONTEXT_SHAPE)
        context = Context(context_id, open_turn)
        self.run(context_id, context, self._deliver(context_id, context))
        return context

    async def _deliver(self, context_id: str, context: Context) -> None:
        try:
            async for each in context.messages():
                await self.send_json(each)
        except TurnError as error:
            del self.running[context_id]
            self._drop(context_id, ignore_rest=not context.text_ended and error.code != "timeout")
            await self._send_error(context_id, error)
        else:
            del self.running[context_id]
            self._drop(context_id, ignore_rest=not context.text_ended)
            await self.send_json(done_message(context_id, context.turn))

    def _drop(self, context_id: str, ignore_rest: bool) -> None:
        self.abort(context_id)
        self._failed.discard(context_id)
        if ignore_rest:
            self._failed.add(context_id)

    async def _send_error(self, context_id: str, error: TurnError) -> None:
        await self.send_json(error_message(context_id, error, self._request_id))
