"""Cartesia's HTTP route, POST /tts/bytes."""

from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from talkwire.audio.output import wav_header
from talkwire.dialects.cartesia.request import Request
from talkwire.dialects.common.http import (
    Stream,
    Whole,
    caller_of,
    checked_audio,
    ignored_fields,
    read_json,
    while_connected,
)
from talkwire.service.live_turn import ReplyShape
from talkwire.service.service import Service
from talkwire.settings import parse


async def speech(http: HttpRequest) -> Response:
    service: Service = http.app.state.service
    request = parse(Request, await read_json(http))
    settings = request.settings(service.model, word_timestamps=False)
    is_wav = request.output_format.container == "wav"  # it states its length, so it comes whole
    headers = ignored_fields(request.unused(settings), known=set())
    turn = service.open(caller_of(http), settings, request.transcript, ReplyShape(whole=is_wav, never_silent=True))

    if not is_wav:
        return Stream(turn, checked_audio(turn), headers | {"Content-Type": turn.output.media_type})
    samples, _ = await while_connected(http.receive, turn.whole()) or (b"", [])
    header = wav_header(settings.sample_rate, len(samples), settings.response_format)
    return Whole(header + samples, headers=headers | {"X-Finish-Reason": turn.reason}, media_type="audio/wav")
