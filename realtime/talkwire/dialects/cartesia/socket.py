"""WebSocket /tts/websocket"""

import asyncio
import uuid
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from pydantic import BaseModel, Field
from starlette.websockets import WebSocket, WebSocketDisconnect

from talkwire.dialects.cartesia.context import Context, Piece, word_times
from talkwire.dialects.cartesia.request import Request
from talkwire.dialects.common.decoding import decode_json
from talkwire.dialects.common.http import refusal
from talkwire.limits import MAX_TURNS_PER_SOCKET
from talkwire.service.caller import CALLER
from talkwire.service.service import Service
from talkwire.settings import parse
from talkwire_engine.errors import TurnError

KEEP_ALIVE_SECONDS = 2.0  # LiveKit gives up after 10 s with no message, even if its own LLM is the slow one
REMEMBERED_FAILURES = 1024


class _AboutContext(BaseModel):
    context_id: str | None = Field(None, max_length=256)
    cancel: bool | None = None


class _Generate(Request):
    continues: bool = Field(False, alias="continue")
    flush: bool = False
    add_timestamps: bool = False
    max_buffer_delay_ms: int = Field(3000, ge=0, lt=2**31)


async def stream(socket: WebSocket) -> None:
    request_id = str(uuid.uuid4())
    await socket.accept(headers=[(b"x-request-id", request_id.encode())])
    await _Connection(socket, socket.app.state.service, request_id).serve()


class _Connection:
    def __init__(self, socket: WebSocket, service: Service, request_id: str) -> None:
        self._socket, self._service, self._request_id = socket, service, request_id
        self._contexts: dict[str, tuple[Context, asyncio.Task[None]]] = {}
        # Clients go on sending a failed context's text, and a reply must not begin in its middle.
        self._failed: OrderedDict[str, None] = OrderedDict()

    async def serve(self) -> None:
        keeper = asyncio.create_task(self._keep_alive())
        try:
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                context_id = ""  # Pipecat's reader raises at a message with none
                try:
                    fields = decode_json(frame.get("text") or "")
                    about = parse(_AboutContext, fields)
                    context_id = about.context_id or str(uuid.uuid4())
                    await self._handle(context_id, bool(about.cancel), fields)
                except TurnError as error:
                    await self._send_error(context_id, error)
        finally:
            keeper.cancel()
            for _, task in self._contexts.values():
                task.cancel()

    async def _handle(self, context_id: str, cancel: bool, fields: dict[str, Any]) -> None:
        context, _ = self._contexts.get(context_id, (None, None))
        continues = bool(fields.get("continue")) and not cancel
        if cancel or context_id in self._failed:
            self._drop(context_id, ignore_rest=continues)
        elif context and context.text_ended:
            if parse(_Generate, fields).transcript.strip():
                raise TurnError("this context's text has ended; wait for `done`, or use another context_id")
        else:
            try:
                request = parse(_Generate, fields)
                piece = Piece(
                    request.transcript, request.max_buffer_delay_ms / 1000, request.flush, not request.continues
                )
                (context or self._open(context_id, request)).add(piece)
            except TurnError:
                self._drop(context_id, ignore_rest=continues)
                raise

    def _open(self, context_id: str, request: _Generate) -> Context:
        if len(self._contexts) >= MAX_TURNS_PER_SOCKET:
            error = TurnError(f"a socket carries at most {MAX_TURNS_PER_SOCKET} contexts at once", "overloaded")
            self._service.metrics.refused(CALLER.get(), error)
            raise error.detached()
        if request.output_format.container != "raw":
            raise TurnError("output_format.container must be raw on the WebSocket")
        settings = request.settings(self._service, request.add_timestamps)
        context = Context(self._service, settings, partial(self._send, context_id))
        self._contexts[context_id] = context, asyncio.create_task(self._deliver(context_id, context))
        return context

    async def _deliver(self, context_id: str, context: Context) -> None:
        try:
            with self._service.job(context.drop):
                await context.speak()
        except TurnError as error:
            del self._contexts[context_id]
            self._drop(context_id, ignore_rest=not context.text_ended and error.code != "timeout")
            await self._send_error(context_id, error)
        else:
            del self._contexts[context_id]
            await self._send(context_id, "done", done=True, status_code=200)

    def _drop(self, context_id: str, ignore_rest: bool) -> None:
        if context_id in self._contexts:
            self._contexts.pop(context_id)[1].cancel()
        self._failed.pop(context_id, None)
        if ignore_rest:
            self._failed[context_id] = None
            if len(self._failed) > REMEMBERED_FAILURES:
                self._failed.popitem(last=False)

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            for context_id in list(self._contexts):
                if context_id in self._contexts:  # it may have ended during the last send
                    await self._send(context_id, "timestamps", word_timestamps=word_times([]))

    async def _send_error(self, context_id: str, error: TurnError) -> None:
        # `done` stays false, since LiveKit tests it first and would lose the message.
        status = HTTPStatus(refusal(error).status_code)
        cause = {"title": status.phrase, "message": error.message, "error_code": error.code}
        await self._send(context_id, "error", **cause, status_code=status.value, request_id=self._request_id)

    async def _send(self, context_id: str, kind: str, **fields: object) -> None:
        message = {"type": kind, "context_id": context_id, "done": False, "status_code": 206, **fields}
        # A closed socket raises one or the other. `serve` hears of it too, and cleans up.
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.send_json(message)
