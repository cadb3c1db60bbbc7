"""Gives each request and socket an id, by which a client's report can be found in the log."""

import re
import secrets
from collections.abc import Awaitable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEADER = b"x-request-id"
_USABLE = re.compile(rb"[A-Za-z0-9._:;=+/@-]{1,128}")  # it goes into the log and a header
_WITH_HEADERS = {"http.response.start", "websocket.accept", "websocket.http.response.start"}


class RequestIdMiddleware:
    """Takes the client's `X-Request-Id` or makes one, puts it in `scope["request_id"]`, and echoes it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        given = next((value for name, value in scope["headers"] if name == HEADER), b"")
        request_id = given if _USABLE.fullmatch(given) else secrets.token_hex(16).encode()
        scope["request_id"] = request_id.decode()

        def send_with_id(message: Message) -> Awaitable[None]:  # not a coroutine, which each chunk would pay for
            if message["type"] in _WITH_HEADERS:
                message = {**message, "headers": [*(message.get("headers") or ()), (HEADER, request_id)]}
            return send(message)

        await self._app(scope, receive, send_with_id)
