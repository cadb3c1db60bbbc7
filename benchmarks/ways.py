"""One turn through each dialect, with a bare client. Each yields PCM, and closing it early drops the connection."""

import base64
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
import msgpack
from websockets.asyncio.client import ClientConnection, connect

Audio = AsyncGenerator[bytes]

CARTESIA = {"model_id": "any", "output_format": {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24_000}}
_NO_TLS = {"verify": False, "trust_env": False}  # loading certificates would take longer than a turn


class Failed(Exception):
    """The server said that the turn failed, in its dialect's way."""


@asynccontextmanager
async def socket_at(url: str, path: str) -> AsyncIterator[ClientConnection]:
    socket = await connect(url.replace("http", "ws") + path, max_size=None, open_timeout=None, ping_interval=None)
    try:
        yield socket
    finally:
        socket.transport.abort()


@asynccontextmanager
async def _post(url: str, body: dict[str, Any]) -> AsyncIterator[httpx.Response]:
    async with httpx.AsyncClient(timeout=None, **_NO_TLS) as http, http.stream("POST", url, json=body) as response:
        if response.status_code != 200:
            raise Failed(f"{response.status_code} {(await response.aread()).decode()}")
        try:
            yield response
        except httpx.RemoteProtocolError:
            raise Failed("aborted") from None


async def native(url: str, text: str) -> Audio:
    async with socket_at(url, "/v1/stream") as socket:
        await socket.send(msgpack.packb({"type": "start", "id": "a", "input": text}))
        while (message := msgpack.unpackb(await socket.recv()))["type"] != "done":
            if message["type"] == "error":
                raise Failed(message["message"])
            if message["type"] == "audio":
                yield message["data"]


async def streamed(url: str, text: str, stream: bool = True) -> Audio:
    async with _post(f"{url}/v1/audio/speech", {"input": text, "response_format": "pcm", "stream": stream}) as response:
        async for data in response.aiter_raw():
            yield data


def whole(url: str, text: str) -> Audio:
    return streamed(url, text, stream=False)


async def events(url: str, text: str) -> Audio:
    body = {"input": text, "response_format": "pcm", "stream_format": "sse"}
    async with _post(f"{url}/v1/audio/speech", body) as response:
        async for line in response.aiter_lines():
            event = json.loads(line.removeprefix("data: ")) if line.startswith("data: ") else {}
            if "error" in event:
                raise Failed(event["error"]["message"])
            if "audio" in event:
                yield base64.b64decode(event["audio"])


async def batch(url: str, text: str) -> Audio:
    async with _post(
        f"{url}/v1/audio/speech/batch", {"items": [{"input": text}], "response_format": "pcm"}
    ) as response:
        [result] = json.loads(await response.aread())["results"]
    if "error" in result:
        raise Failed(result["error"])
    yield base64.b64decode(result["audio_data"])


async def omni(url: str, text: str) -> Audio:
    async with socket_at(url, "/v1/audio/speech/stream") as socket:
        await socket.send(json.dumps({"type": "session.config", "response_format": "pcm", "stream_audio": True}))
        await socket.send(json.dumps({"type": "input.text", "text": text}))
        await socket.send(json.dumps({"type": "input.done"}))
        while True:
            if isinstance(frame := await socket.recv(), bytes):
                yield frame
            elif (message := json.loads(frame))["type"] == "error":
                raise Failed(message["message"])
            elif message["type"] == "session.done":
                return


async def cartesia(url: str, text: str) -> Audio:
    async with socket_at(url, "/tts/websocket") as socket:
        await socket.send(json.dumps({"context_id": "a", "transcript": text, **CARTESIA}))
        while (message := json.loads(await socket.recv()))["type"] != "done":
            if message["type"] == "error":
                raise Failed(message["message"])
            if message["type"] == "chunk":
                yield base64.b64decode(message["data"])


async def cartesia_bytes(url: str, text: str) -> Audio:
    async with _post(f"{url}/tts/bytes", {"transcript": text, **CARTESIA}) as response:
        async for data in response.aiter_raw():
            yield data


async def all_of(audio: Audio) -> bytes:
    return b"".join([data async for data in audio])


STREAMING = [native, streamed, events, omni, cartesia, cartesia_bytes]
WAYS = [*STREAMING, whole, batch]
