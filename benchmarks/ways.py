"""One turn through each dialect, with a bare client. Each yields PCM, and closing it early drops the connection."""

import asyncio
import base64
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlencode

import httpx
import msgpack
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

Audio = AsyncGenerator[bytes]
Text = str | AsyncIterator[str]

CARTESIA = {"model_id": "any", "output_format": {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24_000}}
HEADERS: dict[str, str] = {}  # sent with every request
WYOMING_PORTS: dict[str, int] = {}  # by the URL of the same server's other routes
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


async def cartesia_events(url: str, text: str, **settings: Any) -> Audio:
    async with _post(f"{url}/tts/sse", {"transcript": text, **CARTESIA, **settings}) as response:
        async for line in response.aiter_lines():
            message = json.loads(line.removeprefix("data: ")) if line.startswith("data: ") else {}
            if message.get("type") == "error":
                raise Failed(message["message"])
            if message.get("type") == "chunk":
                yield base64.b64decode(message["data"])


async def realtime(url: str, text: str, **query: Any) -> Audio:
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    async with socket_at(url, f"/v1/realtime?{urlencode(query)}") as socket:
        await socket.send(json.dumps({"type": "response.create", "response": {"input": [item]}}))
        while (event := json.loads(await socket.recv()))["type"] != "response.done":
            if event["type"] == "error":
                raise Failed(event["error"]["message"])
            if event["type"] == "response.output_audio.delta":
                yield base64.b64decode(event["delta"])
    if event["response"]["status"] != "completed":
        raise Failed(event["response"]["status_details"]["error"]["message"])


def _elevenlabs_path(route: str, language: str | None = None) -> str:
    query = {"output_format": "pcm_24000"} | ({"language_code": language} if language else {})
    return f"/v1/text-to-speech/default{route}?{urlencode(query)}"


async def elevenlabs_stream(url: str, text: str, language: str | None = None, route: str = "/stream") -> Audio:
    async with _post(url + _elevenlabs_path(route), {"text": text, "language_code": language}) as response:
        async for data in response.aiter_raw():
            yield data


def elevenlabs_whole(url: str, text: str, language: str | None = None) -> Audio:
    return elevenlabs_stream(url, text, language, route="")


async def elevenlabs_lines(
    url: str, text: str, language: str | None = None, route: str = "/stream/with-timestamps"
) -> Audio:
    async with _post(url + _elevenlabs_path(route), {"text": text, "language_code": language}) as response:
        async for line in response.aiter_lines():
            if audio := json.loads(line)["audio_base64"]:
                yield base64.b64decode(audio)


def elevenlabs_timed(url: str, text: str, language: str | None = None) -> Audio:
    return elevenlabs_lines(url, text, language, route="/with-timestamps")


async def elevenlabs_context(url: str, text: str, language: str | None = None) -> Audio:
    async with socket_at(url, _elevenlabs_path("/multi-stream-input", language)) as socket:
        await socket.send(json.dumps({"context_id": "a", "text": text, "close_context": True}))
        async for data in _elevenlabs_audio(socket):
            yield data


async def elevenlabs_context_by_sentence(url: str, text: Text, language: str | None = None) -> Audio:
    async with socket_at(url, _elevenlabs_path("/multi-stream-input", language)) as socket:
        async for sentence in _sentences(text):
            await socket.send(json.dumps({"context_id": "a", "text": sentence, "flush": True}))
        await socket.send(json.dumps({"context_id": "a", "close_context": True}))
        async for data in _elevenlabs_audio(socket):
            yield data


def elevenlabs_input(url: str, text: str, language: str | None = None) -> Audio:
    return elevenlabs_input_by_sentence(url, _whole_text(text), language, flush=False)


async def elevenlabs_input_by_sentence(url: str, text: Text, language: str | None = None, flush: bool = True) -> Audio:
    async with socket_at(url, _elevenlabs_path("/stream-input", language)) as socket:
        with suppress(ConnectionClosed):  # an error closes this socket, and its message is still to be read
            async for sentence in _sentences(text):
                await socket.send(json.dumps({"text": sentence, "flush": flush}))
            await socket.send(json.dumps({"text": ""}))
        async for data in _elevenlabs_audio(socket):
            yield data


async def _elevenlabs_audio(socket: ClientConnection) -> Audio:
    while not (message := json.loads(await socket.recv())).get("isFinal"):
        if "error" in message:
            raise Failed(message["message"])
        if message["audio"]:
            yield base64.b64decode(message["audio"])


class WyomingClient:
    """Wyoming's events, one at a time."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    def send(self, kind: str, **data: Any) -> None:
        encoded = json.dumps(data).encode()
        self.writer.write(json.dumps({"type": kind, "data_length": len(encoded)}).encode() + b"\n" + encoded)

    async def receive(self) -> tuple[str, dict[str, Any], bytes]:
        """Return an event's type, data and payload."""
        header = json.loads(await self.reader.readuntil(b"\n"))
        data = json.loads(await self.reader.readexactly(header["data_length"]))
        return header["type"], data, await self.reader.readexactly(header["payload_length"] or 0)

    async def audio(self, until: str) -> Audio:
        while (event := await self.receive())[0] != until:
            if event[0] == "error":
                raise Failed(event[1]["text"])
            if event[0] == "audio-chunk":
                yield event[2]


@asynccontextmanager
async def wyoming_at(url: str) -> AsyncIterator[WyomingClient]:
    client = WyomingClient(*await asyncio.open_connection("127.0.0.1", WYOMING_PORTS[url]))
    try:
        yield client
    finally:
        client.writer.transport.abort()


async def wyoming(url: str, text: str, **voice: Any) -> Audio:
    async with wyoming_at(url) as client:
        client.send("synthesize", text=text, voice=voice)
        async for data in client.audio(until="audio-stop"):
            yield data


async def wyoming_by_sentence(url: str, text: Text, **voice: Any) -> Audio:
    async with wyoming_at(url) as client:
        client.send("synthesize-start", voice=voice)
        async for sentence in _sentences(text):
            client.send("synthesize-chunk", text=sentence)
        client.send("synthesize-stop")
        async for data in client.audio(until="synthesize-stopped"):
            yield data


async def all_of(audio: Audio) -> bytes:
    return b"".join([data async for data in audio])


STREAMING = [native, streamed, events, omni, cartesia, cartesia_bytes, cartesia_events, realtime]
STREAMING += [elevenlabs_stream, elevenlabs_lines, elevenlabs_input]
WAYS = [*STREAMING, whole, batch, elevenlabs_whole, elevenlabs_timed, elevenlabs_context]
# These send a reply's text in pieces.
BY_SENTENCE = [native_by_sentence, omni_by_sentence, cartesia_by_sentence]
BY_SENTENCE += [elevenlabs_context_by_sentence, elevenlabs_input_by_sentence]
# These have a port of their own and no keys, and give audio at the model's own rate.
WYOMING = [wyoming, wyoming_by_sentence]
