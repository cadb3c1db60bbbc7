"""vLLM-Omni's WebSocket, at /v1/audio/speech/stream. An utterance is one turn, with its sentences as parts."""

import asyncio
import base64
from contextlib import suppress
from typing import Any, Literal

from starlette.websockets import WebSocket, WebSocketDisconnect

from talkwire.dialects.common.decoding import decode_json
from talkwire.dialects.common.http import caller_of, skipped_field
from talkwire.dialects.openai import in_milliseconds
from talkwire.limits import IDLE_TURN_SECONDS, UNCOUNTED_BYTES
from talkwire.service.live_turn import RAN_ON, LiveTurn, ReplyShape
from talkwire.service.service import Service
from talkwire.settings import AudioFormat, Settings, parse_known
from talkwire.text.timing import TimedWord
from talkwire.text.words import Break
from talkwire.turn.events import AudioChunk, PartEnd, PartStart, Words
from talkwire_engine.errors import TurnError, quoted

CONFIG_SECONDS = 10
WAITING_MESSAGES = 16
_PARTS = {"none": Break.END, "sentence": Break.SENTENCE, "clause": Break.CLAUSE}


class _Config(Settings):
    response_format: AudioFormat = "wav"
    word_timestamps: bool = False
    stream_audio: bool = False
    split_granularity: Literal["none", "sentence", "clause"] = "none"


async def stream(socket: WebSocket) -> None:
    await socket.accept()
    # It is read while an utterance is being finished too, so that a client's leaving is noticed.
    frames: asyncio.Queue[str | None] = asyncio.Queue(WAITING_MESSAGES)
    session = asyncio.create_task(_Session(socket, frames).serve())

    async def read() -> None:
        while (frame := await socket.receive())["type"] == "websocket.receive":
            await frames.put(text := frame.get("text"))
            if len(text or "") > UNCOUNTED_BYTES:  # a message is counted only until the next is asked for
                await frames.join()
            del frame, text
        session.cancel()

    reader = asyncio.create_task(read())
    try:
        with suppress(WebSocketDisconnect, RuntimeError, asyncio.CancelledError):  # each means that it has closed
            await session
            await socket.close()
    finally:
        reader.cancel()
        session.cancel()


class _Session:
    """One socket's config and its utterances, which follow one another."""

    def __init__(self, socket: WebSocket, frames: asyncio.Queue[str | None]) -> None:
        self._socket, self._frames = socket, frames
        self._service: Service = socket.app.state.service
        self._config: _Config | None = None
        self._utterance_index = 0
        self._utterance: _Utterance | None = None

    async def serve(self) -> None:
        try:
            while await self._handle_next():
                pass
        finally:
            if self._utterance:
                self._utterance.cancel()

    async def _handle_next(self) -> bool:
        """Wait for a message and act on it. Returns whether the session goes on."""
        seconds = IDLE_TURN_SECONDS if self._config else CONFIG_SECONDS
        try:
            async with asyncio.timeout(seconds):  # not `wait_for`, which on Python 3.11 can swallow a cancel
                text = await self._frames.get()
        except TimeoutError:
            await _send(self._socket, "error", message=f"no message came for {seconds:.0f} s")
            return False
        try:
            if text is None:
                raise TurnError("a message must be JSON in a text frame")
            return await self._handle(decode_json(text))
        except TurnError as error:
            await _send(self._socket, "error", message=error.message)
            return self._config is not None
        finally:
            self._frames.task_done()

    async def _handle(self, message: dict[str, Any]) -> bool:
        kind = message.get("type")
        if kind == "session.config":
            await self._configure(message)
        elif not self._config:
            raise TurnError("the first message must be session.config")
        elif kind == "input.text":
            if not isinstance(text := message.get("text"), str):
                raise TurnError("input.text needs text, as a string")
            if not self._utterance and text.strip():
                self._utterance = _Utterance(self._socket, self._config, self._utterance_index)
            if self._utterance:
                self._utterance.add_text(text)
        elif kind == "input.done":
            ending = await self._utterance.finish() if self._utterance else {"total_sentences": 0}
            await _send(self._socket, "session.done", utterance_index=self._utterance_index, **ending)
            self._utterance = None
            self._utterance_index += 1
        elif kind != "session.close":
            raise TurnError(f"unknown type {quoted(kind)}")
        return bool(kind != "session.close")

    async def _configure(self, message: dict[str, Any]) -> None:
        if self._utterance:
            raise TurnError("session.config must come between utterances")
        config = parse_known(_Config, message)
        if config.word_timestamps and not config.stream_audio:
            raise TurnError("word_timestamps needs stream_audio")
        self._service.models.choose(config).resolve(config)
        if config.ref_audio:  # fetched once for all utterances
            clip = await self._service.models.options.sources.read(config.ref_audio)
            config = config.model_copy(update={"ref_audio": clip})
        caller = caller_of(self._socket)
        caller.hold(len(config.ref_audio or b""))
        if self._config:
            caller.release(len(self._config.ref_audio or b""))
        self._config = config


class _Utterance:
    """Opens a turn and sends its events. If the turn is refused or fails, the rest of the text is dropped."""

    def __init__(self, socket: WebSocket, config: _Config, index: int) -> None:
        self._socket, self._config, self._index = socket, config, index
        self._sentences = 0
        self._sentence: _Sentence | None = None
        self._turn: LiveTurn | None = None
        shape = ReplyShape(whole=not config.stream_audio, parts=_PARTS[config.split_granularity])
        try:
            self._turn = turn = socket.app.state.service.open(caller_of(socket), config, shape=shape)
            self._sending = asyncio.create_task(self._send_all(turn))
        except TurnError as error:
            self._sending = asyncio.create_task(self._send_failure(error.detached()))

    def add_text(self, text: str) -> None:
        if self._turn:
            self._turn.add_text(text)

    async def finish(self) -> dict[str, Any]:
        """End the text, wait until all has been sent, and return what `session.done` says of it."""
        if self._turn:
            self._turn.add_text("", last=True)
        await self._sending
        return {"total_sentences": self._sentences, **skipped_field(self._turn)}

    def cancel(self) -> None:
        if self._turn:
            self._turn.cancel()
        self._sending.cancel()

    async def _send_all(self, turn: LiveTurn) -> None:
        try:
            async for event in turn.events():
                match event, self._sentence:
                    case PartStart(text), _:
                        await self._begin_sentence(text)
                    case Words(words), _Sentence() as sentence:
                        sentence.words += words
                    case AudioChunk(data), _Sentence() as sentence:
                        await sentence.send_audio(data, turn.output.seconds)
                    case PartEnd(ran_on), _Sentence() as sentence:
                        self._sentence = None
                        await sentence.end(ran_on)
        except TurnError as error:
            await self._send_failure(error)

    async def _begin_sentence(self, text: str) -> "_Sentence":
        self._sentence = _Sentence(self._socket, self._config, self._index, self._sentences)
        self._sentences += 1
        await self._sentence.start(text)
        return self._sentence

    async def _send_failure(self, error: TurnError) -> None:
        """Clients expect an error inside a sentence, so one is begun for it if none is open."""
        sentence = self._sentence or await self._begin_sentence("")
        await sentence.fail(error)


class _Sentence:
    """The messages for one part of the turn."""

    def __init__(self, socket: WebSocket, config: _Config, utterance_index: int, sentence_index: int) -> None:
        self._socket, self._config = socket, config
        self._where = {"utterance_index": utterance_index, "sentence_index": sentence_index}
        self._sent_bytes = 0
        self._chunks = 0
        self._sent_ms = 0
        self.words: list[TimedWord] = []

    async def start(self, text: str) -> None:
        about: dict[str, Any] = {"sentence_text": text, "format": self._config.response_format}
        if self._config.stream_audio:
            about["sample_rate"] = self._config.sample_rate
        if self._config.word_timestamps:
            about["word_timestamps"] = True
        await _send(self._socket, "audio.start", **self._where, **about)

    async def send_audio(self, data: bytes, end_seconds: float) -> None:
        self._sent_bytes += len(data)
        if self._config.word_timestamps:
            await self._send_chunk(data, round(1000 * end_seconds), timestamps=None)
        else:
            with suppress(WebSocketDisconnect, RuntimeError):
                await self._socket.send_bytes(data)

    async def end(self, ran_on: bool) -> None:
        if self._config.word_timestamps:
            await self._send_chunk(b"", self._sent_ms, in_milliseconds(self.words))
        if ran_on:
            await _send(self._socket, "error", message=RAN_ON)
        await _send(self._socket, "audio.done", **self._where, total_bytes=self._sent_bytes, error=ran_on)

    async def fail(self, error: TurnError) -> None:
        partial = {"partial_audio": True, "action": "discard"} if self._sent_bytes else {}
        await _send(self._socket, "error", message=error.message, **partial)
        await _send(self._socket, "audio.done", **self._where, total_bytes=self._sent_bytes, error=True)

    async def _send_chunk(self, data: bytes, end_ms: int, timestamps: object) -> None:
        timing = {"chunk_id": self._chunks, "chunk_start_ms": self._sent_ms, "chunk_end_ms": end_ms}
        audio = {"sample_rate": self._config.sample_rate, "audio_b64": base64.b64encode(data).decode()}
        await _send(self._socket, "audio.chunk", **self._where, **timing, timestamps=timestamps, **audio)
        self._chunks += 1
        self._sent_ms = end_ms


async def _send(socket: WebSocket, kind: str, **fields: object) -> None:
    with suppress(WebSocketDisconnect, RuntimeError):  # it has closed, and the session is about to be cancelled
        await socket.send_json({"type": kind, **fields})
