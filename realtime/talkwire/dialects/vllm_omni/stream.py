"""vLLM-Omni's WebSocket, at /v1/audio/speech/stream. Each sentence is a turn of its own, spoken in order."""

import asyncio
import base64
from contextlib import ExitStack, suppress
from typing import Any, Literal

from starlette.websockets import WebSocket, WebSocketDisconnect

from talkwire.dialects.common.decoding import decode_json
from talkwire.dialects.openai import in_milliseconds
from talkwire.limits import IDLE_TURN_SECONDS, MAX_TURN_CHARACTERS
from talkwire.service.caller import CALLER
from talkwire.service.live_turn import LiveTurn
from talkwire.service.service import Service
from talkwire.settings import AudioFormat, Settings, parse_known
from talkwire.text.reader import Reader
from talkwire.text.timing import TimedWord
from talkwire.text.words import Break, has_speech
from talkwire_engine.errors import TurnError, quoted

CONFIG_SECONDS = 10
WAITING_MESSAGES = 16
LARGE_MESSAGE = 1 << 20  # characters; nothing waits behind one of these
_SPLITS_AT = {"none": Break.END, "sentence": Break.SENTENCE, "clause": Break.CLAUSE}


class _Config(Settings):
    response_format: AudioFormat = "wav"
    word_timestamps: bool = False
    stream_audio: bool = False
    split_granularity: Literal["none", "sentence", "clause"] = "none"


async def stream(socket: WebSocket) -> None:
    await socket.accept()
    # It is read while a sentence is being spoken too, so that a client's leaving is noticed.
    frames: asyncio.Queue[str | None] = asyncio.Queue(WAITING_MESSAGES)
    session = asyncio.create_task(_Session(socket, frames, socket.app.state.service).serve())

    async def read() -> None:
        while (frame := await socket.receive())["type"] == "websocket.receive":
            await frames.put(text := frame.get("text"))
            if len(text or "") > LARGE_MESSAGE:
                await frames.join()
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
    def __init__(self, socket: WebSocket, frames: asyncio.Queue[str | None], service: Service) -> None:
        self._socket, self._frames, self._service = socket, frames, service
        self._config: _Config | None = None
        self._utterance, self._sent_bytes = 0, 0
        self._job = ExitStack()  # from an utterance's first text to its end
        self._begin_utterance()

    async def serve(self) -> None:
        with self._job:
            await self._handle_all()

    async def _handle_all(self) -> None:
        while True:
            seconds = IDLE_TURN_SECONDS if self._config else CONFIG_SECONDS
            try:
                text = await asyncio.wait_for(self._frames.get(), seconds)
                self._frames.task_done()
                if text is None:
                    raise TurnError("a message must be JSON in a text frame")
                if not await self._handle(decode_json(text)):
                    return
            except TimeoutError:
                await self._send("error", message=f"no message came for {seconds:.0f} s")
                return
            except TurnError as error:
                await self._send("error", message=error.message)
                if not self._config:
                    return

    async def _handle(self, message: dict[str, Any]) -> bool:
        kind = message.get("type")
        if kind == "session.config":
            if self._characters:
                raise TurnError("session.config must come between utterances")
            config = parse_known(_Config, message)
            if config.word_timestamps and not config.stream_audio:
                raise TurnError("word_timestamps needs stream_audio")
            self._service.check(config)
            if config.ref_audio:  # fetched once for all sentences
                clip = await self._service.options.sources.read(config.ref_audio)
                config = config.model_copy(update={"ref_audio": clip})
            self._config = config
            self._begin_utterance()
        elif not self._config:
            raise TurnError("the first message must be session.config")
        elif kind == "input.text":
            if not isinstance(text := message.get("text"), str):
                raise TurnError("input.text needs text, as a string")
            if self._characters + len(text) > MAX_TURN_CHARACTERS:
                raise TurnError(f"an utterance takes at most {MAX_TURN_CHARACTERS:,} characters")
            if text and not self._characters:
                self._job.enter_context(self._service.job())
            self._characters += len(text)
            await self._add(text, self._config)
        elif kind == "input.done":
            await self._add(Break.END, self._config)
            await self._send("session.done", utterance_index=self._utterance, total_sentences=self._sentences)
            self._utterance += 1
            self._begin_utterance()
        elif kind != "session.close":
            raise TurnError(f"unknown type {quoted(kind)}")
        return bool(kind != "session.close")

    def _begin_utterance(self) -> None:
        self._job.close()
        self._sentences = self._characters = 0
        # Markup can span sentences, so it must go before the text is split.
        config = self._config
        splits = config is not None and config.split_granularity != "none" and config.clean_text and not config.verbatim
        self._reader = Reader(clean=splits)
        self._unspoken: list[str] = []

    async def _add(self, item: str | Break, config: _Config) -> None:
        self._reader.add(item)
        while word := self._reader.pop():
            self._unspoken.append(word.text + f'<break time="{word.pause}s"/>' * bool(word.pause))
            if word.after >= _SPLITS_AT[config.split_granularity]:
                text, self._unspoken = "".join(self._unspoken).strip(), []
                if has_speech(text):
                    await self._speak(text, config)
                    self._sentences += 1

    async def _speak(self, text: str, config: _Config) -> None:
        where = {"utterance_index": self._utterance, "sentence_index": self._sentences}
        about: dict[str, Any] = {"sentence_text": text, "format": config.response_format}
        about |= {"sample_rate": config.sample_rate} if config.stream_audio else {}
        about |= {"word_timestamps": True} if config.word_timestamps else {}
        await self._send("audio.start", **where, **about)
        self._sent_bytes, failed = 0, False
        try:
            turn = self._service.open(config, text, whole=not config.stream_audio)
            try:
                await self._deliver(turn, where, config.word_timestamps)
            finally:
                turn.cancel()
        except TurnError as error:
            partial = {"partial_audio": True, "action": "discard"} if self._sent_bytes else {}
            await self._send("error", message=error.message, **partial)
            failed = True
        await self._send("audio.done", **where, total_bytes=self._sent_bytes, error=failed)
        CALLER.get().release()

    async def _deliver(self, turn: LiveTurn, where: dict[str, int], timed: bool) -> None:
        words: list[TimedWord] = []
        chunks = start_ms = 0

        async def send_chunk(data: bytes, timestamps: object) -> None:
            nonlocal chunks, start_ms
            end_ms = round(1000 * turn.output.seconds)
            timing = {"chunk_id": chunks, "chunk_start_ms": start_ms, "chunk_end_ms": end_ms, "timestamps": timestamps}
            audio = {"sample_rate": turn.output.sample_rate, "audio_b64": base64.b64encode(data).decode()}
            await self._send("audio.chunk", **where, **timing, **audio)
            chunks, start_ms = chunks + 1, end_ms

        async for item in turn.speech():
            if isinstance(item, list):
                words += item
            else:
                await (send_chunk(item, None) if timed else self._socket.send_bytes(item))
                self._sent_bytes += len(item)
        if timed:
            await send_chunk(b"", in_milliseconds(words))

    async def _send(self, kind: str, **fields: object) -> None:
        await self._socket.send_json({"type": kind, **fields})
