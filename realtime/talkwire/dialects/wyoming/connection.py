"""One Wyoming client. It speaks one text at a time, and cancels by disconnecting."""

import asyncio
from contextlib import suppress
from functools import partial

from talkwire.dialects.common.http import skipped_field
from talkwire.dialects.common.lazy_turn import LazyTurn
from talkwire.dialects.common.vendors import VendorFields
from talkwire.dialects.wyoming.framing import Event, encode_event, read_event
from talkwire.dialects.wyoming.voices import Voice, info_event
from talkwire.limits import IDLE_TURN_SECONDS
from talkwire.service.caller import Caller
from talkwire.service.live_turn import ReplyShape
from talkwire.service.service import Service
from talkwire.settings import parse
from talkwire_engine.errors import TurnError

SHAPE = ReplyShape(silence_if_empty=True)
IDLE_SECONDS = IDLE_TURN_SECONDS + 10  # so that an idle turn's own error comes first


class _Start(VendorFields):
    voice: Voice = Voice()


class _Text(VendorFields):
    text: str


def error_event(error: TurnError) -> bytes:
    return encode_event("error", {"text": error.message, "code": error.code})


class Connection:
    """Reads the client's events in `serve`, while a task of its own sends each text's audio."""

    def __init__(
        self, service: Service, caller: Caller, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._service, self._caller, self._reader, self._writer = service, caller, reader, writer
        self._idle = asyncio.timeout(IDLE_SECONDS)
        self._reply: LazyTurn | None = None
        self._sender: asyncio.Task[None] | None = None
        self._in_stream = False  # between `synthesize-start` and `synthesize-stop`, even if its turn has failed

    async def serve(self) -> None:
        """Return once the client has left. Raises `TurnError` if its framing is broken, and `OSError` if it is lost."""
        async with self._idle:
            try:
                while event := await read_event(self._reader, self._caller):
                    self._note_activity()
                    await self._answer(event)
                    await asyncio.sleep(0)  # buffered events are read with no wait, so a flood would hold the loop
            finally:
                self._abort()

    async def _answer(self, event: Event) -> None:
        try:
            await self._handle(event)
        except TurnError as error:
            self._abort()
            await self._send(error_event(error))

    async def _handle(self, event: Event) -> None:
        """Any other event is ignored, as the protocol asks."""
        match event.type:
            case "describe":
                await self._send(await info_event(self._service.models))
            case "ping":
                text = event.data.get("text")
                await self._send(encode_event("pong", {"text": text if isinstance(text, str) else None}))
            case "synthesize" if not self._in_stream:  # within a stream it repeats the text, for older servers
                await self._finish_earlier()
                self._begin(parse(_Start, event.data)).add_text(parse(_Text, event.data).text, last=True)
            case "synthesize-start":
                if self._in_stream and self._reply:
                    raise TurnError("synthesize-start came before the last stream's synthesize-stop")
                await self._finish_earlier()
                self._in_stream = True
                self._begin(parse(_Start, event.data))
            case "synthesize-chunk" if self._in_stream and self._reply:
                self._reply.add_text(parse(_Text, event.data).text)
            case "synthesize-stop" if self._in_stream:
                self._in_stream = False
                if self._reply:
                    self._reply.add_text("", last=True)

    async def _finish_earlier(self) -> None:
        if self._sender:
            await self._sender

    def _begin(self, request: _Start) -> LazyTurn:
        settings = request.voice.settings(self._service.models)
        self._reply = LazyTurn(partial(self._service.open, self._caller, settings, shape=SHAPE))
        self._sender = asyncio.create_task(self._deliver(self._reply, settings.sample_rate, self._in_stream))
        return self._reply

    async def _deliver(self, reply: LazyTurn, sample_rate: int, is_stream: bool) -> None:
        audio_format = {"rate": sample_rate, "width": 2, "channels": 1}
        try:
            turn = await reply.opened()
            await self._send(encode_event("audio-start", audio_format))
            if turn:
                async for data in turn.audio():
                    await self._send(encode_event("audio-chunk", audio_format, data))
                turn.raise_for_runaways()
            ending = encode_event("audio-stop", skipped_field(turn))
            ending += encode_event("synthesize-stopped") if is_stream else b""
        except TurnError as error:
            ending = error_event(error)  # Home Assistant would take a closed socket for a normal end
        except OSError:
            return
        finally:
            reply.cancel()
        self._reply = None
        with suppress(OSError):
            await self._send(ending)

    def _abort(self) -> None:
        if self._reply:
            self._reply.cancel()
        if self._sender:
            self._sender.cancel()
        self._reply = self._sender = None

    async def _send(self, event: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(event)
        await self._writer.drain()
        self._note_activity()

    def _note_activity(self) -> None:
        if not self._idle.expired():
            self._idle.reschedule(asyncio.get_running_loop().time() + IDLE_SECONDS)
