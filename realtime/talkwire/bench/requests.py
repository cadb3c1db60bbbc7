"""One timed request, over HTTP or the native WebSocket."""

import asyncio
import json
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import urlsplit

import httptools
import numpy as np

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

    def arrived(self, pcm: bytes, now: float) -> None:
        if not self.audio_seconds:
            self.first_at = now
        self.stalled_seconds = max(self.stalled_seconds, now - self.first_at - self.audio_seconds)
        if not self.audible_at:
            samples = np.frombuffer(pcm, "<i2", (len(pcm) - self._odd) // 2, self._odd)
            if (sound := np.flatnonzero(is_sound(samples))).size:
                before = self.audio_seconds + int(sound[0]) / self.sample_rate
                self.audible_at = self.first_at + self.stalled_seconds + before
        self._odd ^= len(pcm) % 2
        self.audio_seconds += len(pcm) / 2 / self.sample_rate
        self.last_at = now


@dataclass
class Target(ABC):
    """A server, and the way and the settings with which it is asked for speech."""

    url: str
    api_key: str | None
    settings: dict[str, Any]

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
    try:
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            await target.speak(text, timing)
        if not timing.audio_seconds:
            timing.error = "no audio"
    except (OSError, TalkwireError, httptools.HttpParserError) as error:
        timing.error = str(error) or type(error).__name__
        timing.refused = not timing.audio_seconds and getattr(error, "code", None) == "overloaded"
        timing.last_at = time.perf_counter()
    done()
    return timing


@dataclass
class WebSocketTarget(Target):
    """Sends text a word at a time, each with the space before it, as an LLM does."""

    tokens_per_second: float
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
        async for chunk in self.client.speak(self._paced(text, timing), **self.settings):
            timing.arrived(chunk.data, time.perf_counter())
            if timing.audio_seconds >= timing.enough_seconds:
                break

    async def _paced(self, text: str, timing: Timing) -> AsyncIterator[str]:
        began = time.perf_counter()
        for index, token in enumerate(re.findall(r"\s*\S+", text)):
            await asyncio.sleep(began + index / self.tokens_per_second - time.perf_counter())
            if index <= 1:  # the clock starts with the piece that shows the first word to be whole
                timing.sent_at = time.perf_counter()
            yield token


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
