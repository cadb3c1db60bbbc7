"""One turn through each dialect, with a bare client. Each yields PCM, and closing it early drops the connection."""

import base64
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
import msgpack
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus

Audio = AsyncGenerator[bytes]
Text = str | AsyncIterator[str]

CARTESIA = {"model_id": "any", "output_format": {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24_000}}
HEADERS: dict[str, str] = {}  # sent with every request
_NO_TLS = {"verify": False, "trust_env": False}  # loading certificates would take longer than a turn


class Failed(Exception):
    """The server said that the turn failed or was cut, in its dialect's way."""


@asynccontextmanager
async def socket_at(url: str, path: str) -> AsyncIterator[ClientConnection]:
    patient = {"max_size": None, "open_timeout": None, "ping_interval": None}
    try:
        socket = await connect(url.replace("http", "ws") + path, additional_headers=HEADERS, **patient)
    except InvalidStatus as error:
        raise Failed(str(error)) from None
    try:
        yield socket
    finally:
        socket.transport.abort()


@asynccontextmanager
async def _post(url: str, body: dict[str, Any]) -> AsyncIterator[httpx.Response]:
    async with (
        httpx.AsyncClient(timeout=None, headers=HEADERS, **_NO_TLS) as http,
        http.stream("POST", url, json=body) as response,
    ):
        if response.status_code != 200:
            raise Failed(f"{response.status_code} {(await response.aread()).decode()}")
        try:
            yield response
        except httpx.RemoteProtocolError:
            raise Failed("aborted") from None
        _check_reason(response.headers.get("x-finish-reason"))


def _check_reason(reason: str | None) -> None:
    if reason == "length":
        raise Failed("it ended with the reason length")


async def _sentences(text: Text) -> AsyncIterator[str]:
    if isinstance(text, str):
        for sentence in re.split(r"(?<=\. )", text):
            yield sentence
    else:
        async for piece in text:
            yield piece


async def native(url: str, text: str, **settings: Any) -> Audio:
    async with socket_at(url, "/v1/stream") as socket:
        await socket.send(msgpack.packb({"type": "start", "id": "a", "input": text, **settings}))
        async for data in _native_audio(socket):
            yield data


async def native_by_sentence(url: str, text: Text, **settings: Any) -> Audio:
    async with socket_at(url, "/v1/stream") as socket:
        await socket.send(msgpack.packb({"type": "start", "id": "a", **settings}))
        async for sentence in _sentences(text):
            await socket.send(msgpack.packb({"type": "text", "id": "a", "text": sentence}))
            await socket.send(msgpack.packb({"type": "flush", "id": "a"}))
        await socket.send(msgpack.packb({"type": "end", "id": "a"}))
        async for data in _native_audio(socket):
            yield data


async def _native_audio(socket: ClientConnection) -> Audio:
    while (message := msgpack.unpackb(await socket.recv()))["type"] != "done":
        if message["type"] == "error":
            raise Failed(message["message"])
        if message["type"] == "audio":
            yield message["data"]
    _check_reason(message["reason"])


async def streamed(url: str, text: str, stream: bool = True, **settings: Any) -> Audio:
    body = {"input": text, "response_format": "pcm", "stream": stream, **settings}
    async with _post(f"{url}/v1/audio/speech", body) as response:
        async for data in response.aiter_raw():
            yield data


def whole(url: str, text: str, **settings: Any) -> Audio:
    return streamed(url, text, stream=False, **settings)


async def events(url: str, text: str, **settings: Any) -> Audio:
    body = {"input": text, "response_format": "pcm", "stream_format": "sse", **settings}
    async with _post(f"{url}/v1/audio/speech", body) as response:
        async for line in response.aiter_lines():
            event = json.loads(line.removeprefix("data: ")) if line.startswith("data: ") else {}
            if "error" in event:
                raise Failed(event["error"]["message"])
            if "audio" in event:
                yield base64.b64decode(event["audio"])
            _check_reason(event.get("finish_reason"))


async def batch(url: str, text: str, **settings: Any) -> Audio:
    body = {"items": [{"input": text}], "response_format": "pcm", **settings}
    async with _post(f"{url}/v1/audio/speech/batch", body) as response:
        [result] = json.loads(await response.aread())["results"]
    if "error" in result:
        raise Failed(result["error"])
    yield base64.b64decode(result["audio_data"])
    _check_reason(result["finish_reason"])


async def _whole_text(text: str) -> AsyncIterator[str]:
    yield text


def omni(url: str, text: str, **settings: Any) -> Audio:
    return omni_by_sentence(url, _whole_text(text), split_granularity="none", **settings)


async def omni_by_sentence(url: str, text: Text, **settings: Any) -> Audio:
    config = {"response_format": "pcm", "stream_audio": True, "split_granularity": "sentence"} | settings
    async with socket_at(url, "/v1/audio/speech/stream") as socket:
        await socket.send(json.dumps({"type": "session.config", **config}))
        async for sentence in _sentences(text):
            await socket.send(json.dumps({"type": "input.text", "text": sentence}))
        await socket.send(json.dumps({"type": "input.done"}))
        while True:
            if isinstance(frame := await socket.recv(), bytes):
                yield frame
            elif (message := json.loads(frame))["type"] == "error":
                raise Failed(message["message"])
            elif message["type"] == "session.done":
                return


async def cartesia(url: str, text: str, **settings: Any) -> Audio:
    async with socket_at(url, "/tts/websocket") as socket:
        await socket.send(json.dumps({"context_id": "a", "transcript": text, **CARTESIA, **settings}))
        async for data in _cartesia_audio(socket):
            yield data


async def cartesia_by_sentence(url: str, text: Text, **settings: Any) -> Audio:
    request = {"context_id": "a", **CARTESIA, **settings}
    async with socket_at(url, "/tts/websocket") as socket:
        async for sentence in _sentences(text):
            await socket.send(json.dumps(request | {"transcript": sentence, "continue": True, "flush": True}))
        await socket.send(json.dumps(request | {"transcript": ""}))
        async for data in _cartesia_audio(socket):
            yield data


async def _cartesia_audio(socket: ClientConnection) -> Audio:
    while (message := json.loads(await socket.recv()))["type"] != "done":
        if message["type"] == "error":
            raise Failed(message["message"])
        if message["type"] == "chunk":
            yield base64.b64decode(message["data"])


async def cartesia_bytes(url: str, text: str, **settings: Any) -> Audio:
    async with _post(f"{url}/tts/bytes", {"transcript": text, **CARTESIA, **settings}) as response:
        async for data in response.aiter_raw():
            yield data


async def all_of(audio: Audio) -> bytes:
    return b"".join([data async for data in audio])


STREAMING = [native, streamed, events, omni, cartesia, cartesia_bytes]
WAYS = [*STREAMING, whole, batch]
BY_SENTENCE = [native_by_sentence, omni_by_sentence, cartesia_by_sentence]  # these send a reply's text in pieces
