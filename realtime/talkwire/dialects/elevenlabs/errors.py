"""Errors over HTTP, in ElevenLabs' shape."""

from collections.abc import Awaitable, Callable
from functools import wraps

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from talkwire.dialects.common.http import status_of
from talkwire_engine.errors import TurnError

Endpoint = Callable[[Request], Awaitable[Response]]


def detail_response(error: TurnError) -> Response:
    headers = {"Retry-After": "1"} if error.code == "overloaded" else None
    return JSONResponse({"detail": {"status": error.code, "message": error.message}}, status_of(error), headers)


def with_detail_errors(endpoint: Endpoint) -> Endpoint:
    """Make a route answer a `TurnError` with `detail_response`."""

    @wraps(endpoint)
    async def answer(request: Request) -> Response:
        try:
            return await endpoint(request)
        except TurnError as error:
            return detail_response(error)

    return answer
