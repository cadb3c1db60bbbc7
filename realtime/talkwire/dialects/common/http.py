"""What the HTTP routes share: vLLM-Omni's error shape, and responses that notice when a client has left."""

import asyncio
import base64
import codecs
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from talkwire.dialects.common.decoding import LARGE_BYTES, count_values, decode_json, let_others_run
from talkwire.limits import MAX_MESSAGE_VALUES, UNCOUNTED_BYTES
from talkwire.logs import aborted_on_purpose
from talkwire.service.caller import Caller
from talkwire.service.live_turn import LiveTurn
from talkwire_engine.errors import TurnError

Result = TypeVar("Result")

MAX_LOOKED_AT_FIELDS = 2000  # for the names of ignored ones
VALUE_BYTES = 70  # that a short JSON value takes once it is parsed
SLICE_BYTES = 3 << 17  # base64 takes three bytes at a time
MAX_SKIPPED_CHARACTERS = 100  # in a header, where one may take 12 bytes
EVENT_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
_STATUS = {
    "invalid_request": 400,
    "unauthorized": 401,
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
    409: "ConflictError",
    429: "RateLimitError",
    500: "InternalServerError",
    503: "ServiceUnavailableError",
}


def caller_of(connection: HTTPConnection) -> Caller:
    caller: Caller = connection.scope["caller"]
    return caller


def error_response(status: int, message: str, param: str | None = None) -> Response:
    error = {"message": message, "type": _ERROR_TYPES.get(status, "BadRequestError"), "param": param, "code": status}
    return JSONResponse({"error": error}, status, {"Retry-After": "1"} if status == 429 else None)


def status_of(error: TurnError) -> int:
    return _STATUS[error.code]


def refusal(error: TurnError) -> Response:
    return error_response(status_of(error), error.message, error.param)


async def read_json(request: Request, optional: bool = False) -> dict[str, Any]:
    """Read and parse the body. Its size was counted as it came, and what it grows by when parsed is counted here."""
    body = (await _read_body(request)).removeprefix(codecs.BOM_UTF8)
    if len(body) > UNCOUNTED_BYTES:
        # A string with one wide character takes four bytes for each.
        may_be_wide = not body.isascii() or (b"\\" in body and b"\\u" in body)  # one byte is quicker to look for
        widening = 3 * len(body) if may_be_wide else 0
        caller_of(request).hold(widening + VALUE_BYTES * min(count_values(body), MAX_MESSAGE_VALUES))
        await (let_others_run() if len(body) > LARGE_BYTES else asyncio.sleep(0))
    try:
        if len(body) <= LARGE_BYTES and not body.isascii():  # the parser refuses it too, in less plain words
            body.decode()
    except UnicodeError as error:
        raise TurnError(f"the body is not UTF-8: {error}") from None
    return {} if optional and not body else decode_json(body)


async def _read_body(request: Request) -> bytes:
    """One buffer would be copied as it grew, and `request.body` would keep the body until the request ends."""
    pieces = [b""]
    async for chunk in request.stream():
        if len(pieces[-1]) < UNCOUNTED_BYTES:  # or a body that trickles in would take many times its size
            pieces[-1] += chunk
        else:
            pieces.append(chunk)
    is_large = len(pieces) > 1 and sum(map(len, pieces)) > LARGE_BYTES
    return await asyncio.to_thread(b"".join, pieces) if is_large else b"".join(pieces)  # a long join frees the GIL


def reads_to_the_end(request: Request) -> bool:
    """Whether it is a plain call of OpenAI's or Cartesia's Python SDK, which returns only once it has all the reply."""
    headers = request.headers
    return headers.get("x-stainless-lang") == "python" and headers.get("x-stainless-raw-response") != "stream"


def ignored_fields(given: Iterable[str], known: set[str]) -> dict[str, str]:
    """Return the header that names the fields with no effect, if there are any."""
    names = sorted(set(islice(given, MAX_LOOKED_AT_FIELDS)) - known)[:20]
    return {"X-Ignored-Fields": ", ".join(quote(name[:40]) for name in names)} if names else {}


def ending_headers(turn: LiveTurn) -> dict[str, str]:
    """Return the headers that say how a whole reply ended, and what of its text was left out."""
    return {"X-Finish-Reason": turn.reason} | _skipped_header(turn.skipped)


def _skipped_header(words: list[str]) -> dict[str, str]:
    return {"X-Skipped-Text": quote(" ".join(words)[:MAX_SKIPPED_CHARACTERS])} if words else {}


def skipped_field(turn: LiveTurn | None) -> dict[str, list[str]]:
    """Return the field of a turn's last message that lists what the voice could not pronounce, if there was any."""
    return {"skipped": turn.skipped} if turn and turn.skipped else {}


async def while_connected(receive: Receive, work: Awaitable[Result]) -> Result | None:
    """Do `work`, but cancel it if the client leaves first."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        connected.reschedule(0)

    watcher = asyncio.create_task(watch())
    try:
        async with asyncio.timeout(None) as connected:
            return await work
    except TimeoutError:
        if not connected.expired():
            raise
        return None
    finally:
        watcher.cancel()


async def checked_audio(turn: LiveTurn) -> AsyncIterator[bytes]:
    """Yield a turn's bare audio. Speech that was cut ends in an error, since such a stream has no other way to tell."""
    async for data in turn.audio():
        yield data
    turn.raise_for_runaways()


class Stream(Response):
    """A turn's audio as it is made."""

    status_code = 200

    def __init__(
        self,
        turn: LiveTurn,
        body: AsyncIterator[bytes],
        headers: dict[str, str],
        refuse: Callable[[TurnError], Response] = refusal,
        text: str = "",
    ) -> None:
        """`refuse` answers a failure that comes before the first byte. A header names what is skipped of `text`."""
        self._turn, self._body, self._refuse, self._text = turn, body, refuse, text
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await while_connected(receive, self._send_all(send))
        except TurnError as error:
            await self._refuse(error)(scope, receive, send)
        finally:
            self._turn.cancel()

    async def _send_all(self, send: Send) -> None:
        if skipped := await self._turn.skipped_ahead(self._text):
            self.headers.update(_skipped_header(skipped))
        first = await anext(self._body, b"")  # the status waits for it, so that an early failure gets a proper error
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": first, "more_body": True})
        try:
            async for data in self._body:
                await send({"type": "http.response.body", "body": data, "more_body": True})
            await send({"type": "http.response.body"})
        except TurnError:  # left unfinished, the response is aborted, so a failure never looks like a short success
            aborted_on_purpose.set(True)


class Base64(NamedTuple):
    """A part of a body that is encoded only as it is sent."""

    data: bytes


class Whole(Response):
    """A body that is sent by slices, so that the request lasts, and its memory counts, until the client has read it."""

    status_code = 200

    def __init__(self, *parts: bytes | Base64, headers: dict[str, str], media_type: str | None = None) -> None:
        """The body is `parts` in a row. They are never joined, which would take their memory twice."""
        self._parts, self.media_type = parts, media_type
        size = sum(-(-len(part.data) // 3) * 4 if isinstance(part, Base64) else len(part) for part in parts)
        self.init_headers(headers | {"Content-Length": str(size)})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await while_connected(receive, self._send_all(send))

    async def _send_all(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        for part in self._parts:
            data, encode = (part.data, base64.b64encode) if isinstance(part, Base64) else (part, bytes)
            for start in range(0, len(data), SLICE_BYTES):
                body = encode(data[start : start + SLICE_BYTES])
                await send({"type": "http.response.body", "body": body, "more_body": True})
                await asyncio.sleep(0)  # sending to a quick reader never waits
        await send({"type": "http.response.body"})


def refuse_tokens(request: Request, *, unless_for_voices: bool = False) -> None:
    """Refuse a caller who holds only a token. Each route calls it, since more than one path can lead to a route."""
    grant = caller_of(request).grant
    if grant and not (unless_for_voices and grant.voices):
        raise HTTPException(403, "this token does not allow that; use the key")
