"""The OpenAI-style HTTP routes, with vLLM-Omni's fields and error shape."""

import asyncio
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import quote

import pydantic_core
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from talkwire.limits import MAX_MESSAGE_BYTES
from talkwire.service import LiveTurn
from talkwire.settings import Settings, parse
from talkwire_engine.errors import Code, TurnError

_STATUS: dict[Code, int] = {
    "invalid_request": 400,
    "not_found": 404,
    "timeout": 408,
    "too_large": 413,
    "overloaded": 429,
    "engine_error": 500,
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


class _SpeechRequest(Settings):
    input: str
    response_format: Literal["pcm", "wav"] = "wav"
    stream: bool = False
    stream_format: Literal["audio"] | None = None


_KNOWN_FIELDS = _SpeechRequest.names()


async def speech(request: Request) -> Response:
    try:
        fields = await _read_json(request)
        settings = parse(_SpeechRequest, {name: fields[name] for name in fields.keys() & _KNOWN_FIELDS})
        if not settings.input.strip():
            raise TurnError("input is blank", param="input")
        turn = request.app.state.service.open(settings, settings.input)
    except TurnError as error:
        return _refusal(error)
    response = _Speech(turn, streamed=settings.stream or settings.stream_format is not None)
    if ignored := fields.keys() - _KNOWN_FIELDS:
        response.extra_headers["X-Ignored-Fields"] = ", ".join(quote(name[:40]) for name in sorted(ignored)[:20])
    return response


async def models(request: Request) -> Response:
    model = {"id": request.app.state.service.model_name, "object": "model", "created": 0, "owned_by": "talkwire"}
    return JSONResponse({"object": "list", "data": [model]})


def error_response(status: int, message: str, param: str | None = None) -> Response:
    error = {"message": message, "type": _ERROR_TYPES.get(status, "BadRequestError"), "param": param, "code": status}
    return JSONResponse({"error": error}, status, {"Retry-After": "1"} if status == 429 else None)


def _refusal(error: TurnError) -> Response:
    return error_response(_STATUS[error.code], error.message, error.param)


class _Speech(Response):
    """Sends a turn's audio, and cancels the turn if the client leaves."""

    def __init__(self, turn: LiveTurn, streamed: bool) -> None:
        super().__init__()
        self._turn, self._streamed = turn, streamed
        self.extra_headers = {"Content-Type": turn.output.media_type, "X-Sample-Rate": str(turn.output.sample_rate)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(self._cancel_on_disconnect(receive))
        try:
            audio = self._turn.audio()
            # The status waits for the first audio, so that an early failure gets a proper error.
            first = await anext(audio, b"")
            if self._streamed and first:
                headers = [(name.encode(), value.encode()) for name, value in self.extra_headers.items()]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                await send({"type": "http.response.body", "body": first, "more_body": True})
                # Left unfinished, the response is aborted, so a failure never looks like a short success.
                with suppress(TurnError):
                    async for data in audio:
                        await send({"type": "http.response.body", "body": data, "more_body": True})
                    await send({"type": "http.response.body"})
            else:
                body = self._turn.output.whole(b"".join([first, *[data async for data in audio]]))
                headers_with_reason = self.extra_headers | {"X-Finish-Reason": self._turn.reason}
                await Response(body, headers=headers_with_reason)(scope, receive, send)
        except TurnError as error:
            await _refusal(error)(scope, receive, send)
        finally:
            watcher.cancel()
            self._turn.cancel()

    async def _cancel_on_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._turn.cancel()


async def _read_json(request: Request) -> dict[str, Any]:
    body = bytearray()
    try:
        async for part in request.stream():
            body += part
            if len(body) > MAX_MESSAGE_BYTES:
                raise TurnError(f"the body is over {MAX_MESSAGE_BYTES >> 20} MiB", "too_large")
        fields = pydantic_core.from_json(body.decode("utf-8-sig"))
    except (ValueError, ClientDisconnect) as error:
        raise TurnError(f"the body is not valid JSON in UTF-8: {error}") from None
    if not isinstance(fields, dict):
        raise TurnError("the body must be a JSON object")
    return fields
