"""Holds every request and socket to the limits on number, size and time, whichever server runs the app."""

import asyncio
import itertools

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from talkwire.dialects.common.decoding import LARGE_BYTES, let_others_run
from talkwire.limits import IDLE_TURN_SECONDS, MAX_MESSAGE_BYTES
from talkwire.service.caller import Caller, Totals
from talkwire_engine.errors import TurnError

MESSAGES_AT_A_STRETCH = 32
_TOO_LARGE = f"a message or body may be at most {MAX_MESSAGE_BYTES >> 20} MiB"


class RequestLimitsMiddleware:
    """Gives each request its `Caller`, as `scope["caller"]`, and frees what that holds at the end."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        totals: Totals = scope["app"].state.service.totals
        route = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        caller = scope["caller"] = Caller(route, totals, request_id=scope.get("request_id"))
        try:
            await self._app(scope, _body(receive, caller) if scope["type"] == "http" else _frames(receive, send), send)
        finally:
            caller.disconnect()


def _body(receive: Receive, caller: Caller) -> Receive:
    size = 0
    deadline: float | None = asyncio.get_running_loop().time() + IDLE_TURN_SECONDS

    async def bounded() -> Message:
        nonlocal size, deadline
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            raise TurnError(f"the body did not arrive within {IDLE_TURN_SECONDS:.0f} s", "timeout") from None
        size += len(body := message.get("body", b""))
        if size > MAX_MESSAGE_BYTES:
            raise TurnError(_TOO_LARGE, "too_large")
        caller.hold(len(body))
        if not message.get("more_body"):
            deadline = None  # only the client's leaving is still to come
        return message

    return bounded


def _frames(receive: Receive, send: Send) -> Receive:
    numbers = itertools.count(1)

    async def bounded() -> Message:
        if next(numbers) % MESSAGES_AT_A_STRETCH == 0:
            await asyncio.sleep(0)  # a waiting message is handed over at once, so a flood would have the loop to itself
        message = await receive()
        if len(data := message.get("bytes") or message.get("text") or "") < LARGE_BYTES:
            return message
        await let_others_run()
        if len(data if isinstance(data, bytes) or data.isascii() else data.encode()) > MAX_MESSAGE_BYTES:
            await send({"type": "websocket.close", "code": 1009, "reason": _TOO_LARGE})
            return {"type": "websocket.disconnect", "code": 1009}
        return message

    return bounded
