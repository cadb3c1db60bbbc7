"""The Python client for the native WebSocket protocol."""

import asyncio
import enum
import itertools
import os
import re
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import msgpack
from websockets.asyncio.client import ClientConnection
from websockets.asyncio.client import connect as open_socket
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.protocol import State

from talkwire.limits import IDLE_TURN_SECONDS, MAX_MESSAGE_BYTES

DEFAULT_URL = "ws://127.0.0.1:8000"


class _Signal(enum.Enum):
    FLUSH = enum.auto()


FLUSH = _Signal.FLUSH
"""Among a turn's pieces of text: speak all that has come so far, as before a tool call."""

Piece = str | _Signal | None
Text = str | Iterable[Piece] | AsyncIterable[Piece]
_Inbox = asyncio.Queue[dict[str, Any] | Exception]


class TalkwireError(Exception):
    """A turn or the connection has failed. `code` says how, and `retryable` whether to try again."""

    def __init__(self, message: str, code: str, retryable: bool = False) -> None:
        super().__init__(message)
        self.code, self.retryable = code, retryable


@dataclass(frozen=True)
class Chunk:
    """A piece of a turn's audio."""

    data: bytes  # mono 16-bit little-endian samples, unless another `response_format` was asked for
    sample_rate: int
    seq: int


@dataclass(frozen=True)
class Word:
    """One of the text's words, and when it is spoken."""

    text: str
    start: float  # seconds from the turn's first sample
    end: float
    estimated: bool
    text_end: int = 0  # the turn's `text[:text_end]` ends with this word


@asynccontextmanager
async def connect(
    url: str = DEFAULT_URL, *, api_key: str | None = None, ping_timeout: float = IDLE_TURN_SECONDS
) -> AsyncIterator["Client"]:
    """Open a connection, which can carry many turns at once. The key defaults to TALKWIRE_API_KEY.

    It counts as lost once a ping goes unanswered for `ping_timeout`. The default suits a caller that blocks to play.
    """
    address = re.sub("^http", "ws", url).rstrip("/").removesuffix("/v1/stream").removesuffix("/v1") + "/v1/stream"
    api_key = api_key or os.environ.get("TALKWIRE_API_KEY")
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        socket = await open_socket(
            address,
            additional_headers=headers,
            compression=None,
            max_size=None,
            ping_interval=min(ping_timeout, 20),
            ping_timeout=ping_timeout,
            close_timeout=min(ping_timeout, 10),
        )
        ready = msgpack.unpackb(await socket.recv())
    except InvalidStatus as error:
        status, body = error.response.status_code, bytes(error.response.body or b"").decode(errors="replace")
        problem = f"{address} refused the connection with {status}: {body[:300]}"
        raise TalkwireError(problem, "refused", retryable=status == 429 or status >= 500) from None
    except (OSError, ValueError, WebSocketException) as error:
        raise TalkwireError(f"cannot connect to {address}: {error}", "connection", retryable=True) from None
    client = Client(socket, ready)
    receiver = asyncio.create_task(client._receive())
    try:
        yield client
    finally:
        await socket.close()
        await receiver


class Client:
    """An open connection. Get one from `connect`."""

    def __init__(self, socket: ClientConnection, ready: dict[str, Any]) -> None:
        self._socket = socket
        self._ids = map(str, itertools.count())
        self._inboxes: dict[str, _Inbox] = {}
        self.info = ready
        """The server's `ready` message: its model, voices and abilities."""

    def speak(self, text: Text, **settings: Any) -> "Speech":
        """A turn, which begins when it is iterated. `text` is a string, or any iterable of pieces cut anywhere."""
        if isinstance(text, str):
            return Speech(self, {"type": "start", "input": text, **settings})
        return Speech(self, {"type": "start", **settings}, text)

    def chat(self, messages: Iterable[Mapping[str, Any]], **settings: Any) -> "Speech":
        """A turn whose text is the server's chat model's answer to `messages`, which are in OpenAI's form."""
        return Speech(self, {"type": "chat", "messages": [dict(message) for message in messages], **settings})

    @property
    def is_open(self) -> bool:
        return self._socket.state is State.OPEN

    async def _send(self, **message: Any) -> None:
        frame = msgpack.packb(message)
        if len(frame) > MAX_MESSAGE_BYTES:  # the server would close the socket, and other turns with it
            raise TalkwireError(f"a message may be at most {MAX_MESSAGE_BYTES >> 20} MiB", "too_large")
        try:
            await self._socket.send(frame)
        except ConnectionClosed:
            raise self._lost() from None

    async def _receive(self) -> None:
        with suppress(ConnectionClosed):
            async for frame in self._socket:
                message = msgpack.unpackb(frame)
                if inbox := self._inboxes.get(message.get("id")):
                    inbox.put_nowait(message)
        for inbox in self._inboxes.values():
            inbox.put_nowait(self._lost())

    def _lost(self) -> TalkwireError:
        reason = self._socket.close_reason
        return TalkwireError("the connection was lost" + (f": {reason}" if reason else ""), "connection", True)


class Speech:
    """One turn's chunks of audio. Leaving the loop cancels the turn."""

    def __init__(self, client: Client, opening: dict[str, Any], pieces: Text | None = None) -> None:
        self._client, self._opening, self._pieces = client, opening, pieces
        self._has_begun = False
        self.reason: str | None = None
        """Why it ended, once it has: `complete`, `cancelled` or `length`."""
        self.words: list[Word] = []
        """The text's own words, each added before the chunk in which it begins."""
        self.skipped: list[str] = []
        """Once it has ended, the words that were left out because the voice cannot pronounce them."""
        self.reply = ""
        """In a chat, the model's answer so far."""

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        async with aclosing(self.events()) as events:
            async for event in events:
                if isinstance(event, Chunk):
                    yield event

    async def events(self) -> AsyncGenerator[Chunk | Word | str, None]:
        """In place of the chunks alone: chunks, words and the pieces of a chat's answer, each as it arrives."""
        if self._has_begun:
            raise RuntimeError("a turn can be iterated only once; call speak or chat again")
        self._has_begun, client = True, self._client
        turn_id = next(client._ids)
        inbox = client._inboxes[turn_id] = asyncio.Queue()
        sender: asyncio.Task[None] | None = None
        try:
            await client._send(id=turn_id, **self._opening)
            if self._pieces is not None:
                sender = asyncio.create_task(self._send_text(self._pieces, turn_id, inbox))
            while self.reason is None:
                message = await inbox.get()
                if isinstance(message, Exception):
                    raise message
                if message["type"] == "audio":
                    yield Chunk(message["data"], message["sample_rate"], message["seq"])
                    await asyncio.sleep(0)  # a caller that blocks to play must still let the socket be served
                elif message["type"] == "words":
                    for word, text_end in zip(message["words"], message["text_ends"], strict=True):
                        self.words.append(
                            Word(word["text"], word["start"], word["end"], message["estimated"], text_end)
                        )
                        yield self.words[-1]
                elif message["type"] == "reply":
                    self.reply += message["text"]
                    yield message["text"]
                elif message["type"] == "error":
                    raise TalkwireError(message["message"], message["code"], message["retryable"])
                elif message["type"] == "done":
                    self.reason, self.skipped = message["reason"], message.get("skipped", [])
        finally:
            del client._inboxes[turn_id]
            if sender:
                sender.cancel()
            if self.reason is None:
                self.reason = "cancelled"
                with suppress(TalkwireError):
                    await client._send(type="cancel", id=turn_id)

    async def _send_text(self, text: Text, turn_id: str, inbox: _Inbox) -> None:
        try:
            async for piece in _pieces(text):
                if piece is FLUSH:
                    await self._client._send(type="flush", id=turn_id)
                elif not isinstance(piece, str | None):
                    raise TypeError(f"text must be given as strings, not {type(piece).__name__}")
                elif piece:  # LLM clients yield None and "" too
                    await self._client._send(type="text", id=turn_id, text=piece)
            await self._client._send(type="end", id=turn_id)
        except Exception as error:  # the caller's own iterable may raise anything; it surfaces in their loop
            inbox.put_nowait(error)


async def _pieces(text: Text) -> AsyncIterator[object]:
    if isinstance(text, AsyncIterable):
        async for piece in text:
            yield piece
    elif isinstance(text, list | tuple):
        for piece in text:
            yield piece
    else:
        # It may block, as a synchronous LLM stream does, and audio must keep arriving meanwhile.
        iterator, finished = iter(text), object()
        while (item := await asyncio.to_thread(next, iterator, finished)) is not finished:
            yield item
