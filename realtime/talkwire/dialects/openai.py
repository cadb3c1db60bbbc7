"""The OpenAI-style HTTP routes, with vLLM-Omni's fields and error shape."""

import asyncio
import json
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import quote

import pydantic_core
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from talkwire.limits import MAX_MESSAGE_BYTES
from talkwire.service import LiveTurn
from talkwire.settings import AudioFormat, Settings, parse
from talkwire.text.timing import TimedWord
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
    response_format: AudioFormat = "wav"
    word_timestamps: bool = False
    stream: bool = False
    stream_format: Literal["audio"] | None = None


MAX_WORD_HEADER_BYTES = 4096
_KNOWN_FIELDS = _SpeechRequest.names()


async def speech(request: Request) -> Response:
    try:
        fields = await _read_json(request)
        settings = parse(_SpeechRequest, {name: fields[name] for name in fields.keys() & _KNOWN_FIELDS})
        if not settings.input.strip():
            raise TurnError("input is blank", param="input")
        streamed = settings.stream or settings.stream_format is not None
        if streamed and settings.word_timestamps:
            raise TurnError("word_timestamps come in a header, so not with a stream; use /v1/stream", param="stream")
        turn = request.app.state.service.open(settings, settings.input, whole=not streamed)
    except TurnError as error:
        return _refusal(error)
    response = _Speech(turn, streamed)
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
            if self._streamed:
                await self._stream(send)
            else:
                await (await self._whole())(scope, receive, send)
        except TurnError as error:
            await _refusal(error)(scope, receive, send)
        finally:
            watcher.cancel()
            self._turn.cancel()

    async def _stream(self, send: Send) -> None:
        speech = self._turn.speech()
        first = await anext(speech, b"")  # the status waits for it, so that an early failure gets a proper error
        headers = [(name.encode(), value.encode()) for name, value in self.extra_headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": first, "more_body": True})
        # Left unfinished, the response is aborted, so a failure never looks like a short success.
        with suppress(TurnError):
            async for data in speech:
                await send({"type": "http.response.body", "body": data, "more_body": True})
            await send({"type": "http.response.body"})

    async def _whole(self) -> Response:
        body, words = b"", []
        async for item in self._turn.speech():
            if isinstance(item, list):
                words += item
            else:
                body += item
        return Response(body, headers=self.extra_headers | {"X-Finish-Reason": self._turn.reason} | _word_header(words))

    async def _cancel_on_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._turn.cancel()


def _word_header(words: list[TimedWord]) -> dict[str, str]:
    times = [{"word": text, "start_ms": round(1000 * start), "end_ms": round(1000 * end)} for text, start, end in words]
    value = json.dumps(times, separators=(",", ":")).replace("\x7f", "")
    if len(value) > MAX_WORD_HEADER_BYTES:
        return {"X-Word-Timestamps-Omitted": f"over {MAX_WORD_HEADER_BYTES} bytes"}
    return {"X-Word-Timestamps": value} if words else {}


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
