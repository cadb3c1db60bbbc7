"""One timed request, over HTTP or a WebSocket."""

import asyncio
import base64
import json
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

import httptools
import numpy as np
from websockets.asyncio.client import connect as open_socket
from websockets.exceptions import WebSocketException

from talkwire.bench.lengths import Meter, meter_for
from talkwire.client import Client, TalkwireError, connect
from talkwire_engine.core.output import is_sound

REQUEST_TIMEOUT_SECONDS = 300


@dataclass
class Timing:
    """When the audio arrived, as a player that starts at its first byte would see it."""

    sample_rate: int
    prompt: str = ""
    sent_at: float = 0.0
    first_at: float = 0.0
    audible_at: float = 0.0  # when the player reaches the first sound
    last_at: float = 0.0
    audio_seconds: float = 0.0
    stalled_seconds: float = 0.0
    error: str | None = None
    refused: bool = False  # as overloaded
    enough_seconds: float = math.inf  # of audio, at which the client leaves
    _odd: int = 0  # 1 if the network cut the last piece inside a sample

    audio_format: str = "pcm"
    _meter: Meter | None = None

    def arrived(self, data: bytes, now: float) -> None:
        self._meter = self._meter or meter_for(self.audio_format, self.sample_rate)
        self.last_at = now
        if not (seconds := self._meter(data)):
            return
        if not self.audio_seconds:
            self.first_at = now
        self.stalled_seconds = max(self.stalled_seconds, now - self.first_at - self.audio_seconds)
        if not self.audible_at and self.audio_format == "pcm":
            self._find_sound(data)
        self.audio_seconds += seconds

    def finish(self) -> None:
        """Drop the meter, so that the timing can go to another process."""
        self._meter = None

    def _find_sound(self, pcm: bytes) -> None:
        samples = np.frombuffer(pcm, "<i2", (len(pcm) - self._odd) // 2, self._odd)
        if (sound := np.flatnonzero(is_sound(samples))).size:
            before = self.audio_seconds + int(sound[0]) / self.sample_rate
            self.audible_at = self.first_at + self.stalled_seconds + before
        self._odd ^= len(pcm) % 2


@dataclass
class Target(ABC):
    """A server, and the way and the settings with which it is asked for speech."""

    url: str
    api_key: str | None
    settings: dict[str, Any]
    tokens_per_second: float = 30  # for a target that sends text a word at a time
    requests_a_second_per_process: ClassVar[int] = 60  # that one client process can time truly

    def with_settings(self, more: dict[str, Any]) -> Self:
        return replace(self, settings=self.settings | more)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Self]:
        """The same, for several requests on one connection where the protocol has that."""
        yield self

    @abstractmethod
    async def speak(self, text: str, timing: Timing) -> None: ...


async def timed(target: Target, text: str, done: Callable[[], object], cancel_after: float | None = None) -> Timing:
    """`cancel_after` is in seconds of audio that has arrived."""
    timing = Timing(target.settings.get("sample_rate", 24_000), text, enough_seconds=cancel_after or math.inf)
    timing.audio_format = target.settings.get("response_format", "pcm")
    try:
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            await target.speak(text, timing)
        if not timing.audio_seconds:
            timing.error = "no audio"
    except (OSError, TalkwireError, httptools.HttpParserError, WebSocketException) as error:
        timing.error = str(error) or type(error).__name__
        timing.refused = not timing.audio_seconds and getattr(error, "code", None) == "overloaded"
        timing.last_at = time.perf_counter()
    timing.finish()
    done()
    return timing


@dataclass
class WebSocketTarget(Target):
    """Sends text a word at a time, as an LLM does, over the native WebSocket."""

    requests_a_second_per_process = 30
    client: Client | None = None  # a connection to use again

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Self]:
        async with connect(self.url, api_key=self.api_key) as client:
            yield replace(self, client=client)

    async def speak(self, text: str, timing: Timing) -> None:
        if not self.client:
            async with self.connected() as connected:
                return await connected.speak(text, timing)
        timing.sent_at = time.perf_counter()
        async for chunk in self.client.speak(_paced(text, self.tokens_per_second), **self.settings):
            timing.arrived(chunk.data, time.perf_counter())
            if timing.audio_seconds >= timing.enough_seconds:
                break


class CartesiaTarget(Target):
    """The same over Cartesia's WebSocket, with word times. Its reply is cut at `max_seconds`."""

    requests_a_second_per_process = 25
    max_seconds = 6.0

    async def speak(self, text: str, timing: Timing) -> None:
        audio = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": timing.sample_rate}
        request = {"context_id": "a", "language": "en", "output_format": audio, "add_timestamps": True}
        request |= {"voice": self.settings.get("voice")}
        address = re.sub("^http", "ws", self.url).rstrip("/").removesuffix("/v1") + "/tts/websocket"
        headers = {"X-API-Key": self.api_key} if self.api_key else {}
        async with open_socket(address, additional_headers=headers, compression=None) as socket:

            async def send_text() -> None:
                async for word in _paced(text, self.tokens_per_second):
                    await socket.send(json.dumps(request | {"transcript": word, "continue": True}))
                await socket.send(json.dumps(request | {"transcript": ""}))

            timing.sent_at = time.perf_counter()
            sender = asyncio.create_task(send_text())
            try:
                while timing.audio_seconds < min(self.max_seconds, timing.enough_seconds):
                    message = json.loads(await socket.recv())
                    if message["type"] == "chunk":
                        timing.arrived(base64.b64decode(message["data"]), time.perf_counter())
                    elif message["type"] == "error":
                        raise TalkwireError(message["message"], message["error_code"])
                    elif message["type"] == "done":
                        break
            finally:
                sender.cancel()
                socket.transport.abort()  # a closing handshake would wait behind audio that is no longer read


async def _paced(text: str, words_per_second: float) -> AsyncIterator[str]:
    """Yield each word with the space after it, which shows it to be whole. So the clock starts at the first."""
    began = time.perf_counter()
    for index, word in enumerate(re.findall(r"\S+\s*", text)):
        if index:
            await asyncio.sleep(began + index / words_per_second - time.perf_counter())
        yield word


class HttpTarget(Target):
    """Written on the bare parser: a full client's own overhead would be a good part of a 10 ms answer."""

    async def speak(self, text: str, timing: Timing) -> None:
        url = urlsplit(re.sub("^ws", "http", self.url))
        fields = {"input": text, "stream": True, "stream_format": "audio", "response_format": "pcm"}
        body = json.dumps(fields | self.settings).encode()
        head = [
            f"POST {url.path.rstrip('/').removesuffix('/v1')}/v1/audio/speech HTTP/1.1",
            f"Host: {url.netloc}",
            "Content-Type: application/json",
            f"Content-Length: {len(body)}",
            *([f"Authorization: Bearer {self.api_key}"] if self.api_key else []),
        ]
        secure = url.scheme == "https"
        reader, writer = await asyncio.open_connection(url.hostname, url.port or (443 if secure else 80), ssl=secure)
        try:
            response = _Response(timing)
            timing.sent_at = time.perf_counter()
            writer.write("\r\n".join([*head, "", ""]).encode() + body)
            while not response.complete and timing.audio_seconds < timing.enough_seconds:
                if not (data := await reader.read(1 << 20)):
                    raise ConnectionError("the response was cut off")
                response.parser.feed_data(data)
        finally:
            writer.close()
        if (status := response.parser.get_status_code()) != 200:
            message = f"HTTP {status}: {response.error_body[:300].decode(errors='replace')}"
            raise TalkwireError(message, "overloaded" if status == 429 else "failed")


@dataclass
class _Response:
    timing: Timing
    complete: bool = False
    error_body: bytes = b""
    parser: httptools.HttpResponseParser = field(init=False)

    def __post_init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)

    def on_body(self, body: bytes) -> None:
        if self.parser.get_status_code() == 200:
            self.timing.arrived(body, time.perf_counter())
        else:
            self.error_body += body

    def on_message_complete(self) -> None:
        self.complete = True
