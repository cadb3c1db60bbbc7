"""Cartesia's HTTP routes for speech, POST /tts/bytes and POST /tts/sse."""

import uuid
from collections.abc import AsyncIterator

from pydantic import Field
from pydantic_core import to_json
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from talkwire.audio.output import wav_header
from talkwire.dialects.cartesia.context import Message, Translator, done_message, error_message
from talkwire.dialects.cartesia.request import Request
from talkwire.dialects.common.http import (
    EVENT_STREAM_HEADERS,
    Stream,
    Whole,
    caller_of,
    checked_audio,
    ending_headers,
    ignored_fields,
    read_json,
    reads_to_the_end,
    while_connected,
)
from talkwire.service.live_turn import LiveTurn, ReplyShape
from talkwire.service.service import Service
from talkwire.settings import parse
from talkwire_engine.errors import TurnError


class EventsRequest(Request):
    """The body of POST /tts/sse."""

    add_timestamps: bool = False
    context_id: str | None = Field(None, max_length=256)


async def speech(http: HttpRequest) -> Response:
    """Speak a text, as Cartesia's API does."""
    service: Service = http.app.state.service
    request = parse(Request, await read_json(http))
    settings = request.settings(service.models, word_timestamps=False)
    is_wav = request.output_format.container == "wav"  # it states its length, so it comes whole
    headers = ignored_fields(request.unused(settings), known=set())
    shape = ReplyShape(whole=is_wav or reads_to_the_end(http), may_wait=True, silence_if_empty=True)
    turn = service.open(caller_of(http), settings, request.transcript, shape)
    headers["Content-Type"] = "audio/wav" if is_wav else turn.output.media_type
    if not turn.shape.whole:
        return Stream(turn, checked_audio(turn), headers, text=request.transcript)
    audio, _ = await while_connected(http.receive, turn.whole()) or (b"", [])
    header = wav_header(settings.sample_rate, len(audio), settings.response_format) if is_wav else b""
    return Whole(header, audio, headers=headers | ending_headers(turn))


async def events(http: HttpRequest) -> Response:
    """Speak a text, as Cartesia's server-sent events."""
    service: Service = http.app.state.service
    request = parse(EventsRequest, await read_json(http))
    if request.output_format.container != "raw":
        raise TurnError("output_format.container must be raw in events", param="output_format")
    settings = request.settings(service.models, request.add_timestamps)
    context_id = request.context_id or str(uuid.uuid4())
    turn = service.open(caller_of(http), settings, request.transcript, ReplyShape(silence_if_empty=True))
    translator = Translator(context_id)
    translator.gapless.add(request.transcript)
    body = _events(turn, translator, context_id, http.scope["request_id"])
    return Stream(turn, body, EVENT_STREAM_HEADERS | ignored_fields(request.unused(settings), known=set()))


async def _events(turn: LiveTurn, translator: Translator, context_id: str, request_id: str) -> AsyncIterator[bytes]:
    def event(message: Message) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (message["type"].encode(), to_json(message))

    began = False
    try:
        async for message in translator.messages(turn):
            began = True
            yield event(message)
        yield event(done_message(context_id, turn))
    except TurnError as error:
        if not began:
            raise
        yield event(error_message(context_id, error, request_id))
