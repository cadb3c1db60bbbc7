"""POST /tts/bytes"""

from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from talkwire.audio.output import wav_header
from talkwire.dialects.cartesia.request import Request
from talkwire.dialects.common.http import Stream, Whole, ignored_fields, read_json, while_connected
from talkwire.dialects.common.silence import audio_or_silence, silence
from talkwire.service.service import Service
from talkwire.settings import parse


async def speech(http: HttpRequest) -> Response:
    service: Service = http.app.state.service
    request = parse(Request, await read_json(http))
    settings = request.settings(service, word_timestamps=False)
    is_wav = request.output_format.container == "wav"  # it states its length, so it comes whole
    headers = ignored_fields(request.unused(settings), known=set())
    turn = service.open(settings, request.transcript, whole=is_wav)

    if not is_wav:
        return Stream(turn, audio_or_silence(turn, settings), headers | {"Content-Type": turn.output.media_type})
    samples, _ = await while_connected(http.receive, turn.whole()) or (b"", [])
    samples = samples or silence(settings)
    header = wav_header(settings.sample_rate, len(samples), settings.response_format)
    return Whole(header + samples, headers=headers, media_type="audio/wav")
