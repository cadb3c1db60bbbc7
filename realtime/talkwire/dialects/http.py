"""What the HTTP routes share: bounded bodies, vLLM-Omni's error shape, and noticing that a client has left."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

import pydantic_core
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive

from talkwire.limits import MAX_MESSAGE_BYTES
from talkwire_engine.errors import TurnError

Result = TypeVar("Result")

_STATUS = {
    "invalid_request": 400,
    "unauthorized": 401,
    "not_found": 404,
    "timeout": 408,
    "too_large": 413,
    "overloaded": 429,
    "engine_error": 500,
    "chat_error": 502,
    "unavailable": 503,
}
_ERROR_TYPES = {
    401: "AuthenticationError",
    403: "PermissionDeniedError",
    404: "NotFoundError",
    429: "RateLimitError",
    500: "InternalServerError",
    503: "ServiceUnavailableError",
}


def error_response(status: int, message: str, param: str | None = None) -> Response:
    error = {"message": message, "type": _ERROR_TYPES.get(status, "BadRequestError"), "param": param, "code": status}
    return JSONResponse({"error": error}, status, {"Retry-After": "1"} if status == 429 else None)


def refusal(error: TurnError) -> Response:
    return error_response(_STATUS[error.code], error.message, error.param)


def bounded(request: Request) -> Request:
    """The same request, which raises `TurnError` as soon as its body passes the limit."""
    size = 0

    async def receive() -> Message:
        nonlocal size
        message = await request.receive()
        size += len(message.get("body", b""))
        if size > MAX_MESSAGE_BYTES:
            raise TurnError(f"the body is over {MAX_MESSAGE_BYTES >> 20} MiB", "too_large")
        return message

    return Request(request.scope, receive)


async def read_json(request: Request, optional: bool = False) -> dict[str, Any]:
    try:
        body = await bounded(request).body()
        fields = {} if optional and not body else pydantic_core.from_json(body.decode("utf-8-sig"))
    except ValueError as error:
        raise TurnError(f"the body is not valid JSON in UTF-8: {error}") from None
    if not isinstance(fields, dict):
        raise TurnError("the body must be a JSON object")
    return fields


async def while_connected(receive: Receive, work: Awaitable[Result]) -> Result | None:
    """Do `work`, but cancel it if the client leaves first."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        task.cancel()

    task, watcher = asyncio.ensure_future(work), asyncio.create_task(watch())
    try:
        return await task
    except asyncio.CancelledError:
        if not watcher.done():
            raise
        return None
    finally:
        watcher.cancel()
