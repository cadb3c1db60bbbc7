"""ElevenLabs' four HTTP routes for speech: whole or streamed, and with or without times."""

import asyncio
from collections.abc import AsyncIterator

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from talkwire.dialects.common.http import (
    Base64,
    Stream,
    Whole,
    checked_audio,
    ending_headers,
    ignored_fields,
    read_json,
    while_connected,
)
from talkwire.dialects.elevenlabs.alignment import (
    Character,
    exact_characters,
    in_seconds,
    milliseconds,
    spaced_characters,
    timed_audio,
)
from talkwire.dialects.elevenlabs.errors import detail_response, with_detail_errors
from talkwire.dialects.elevenlabs.request import SpeechBody, caller_without_voice, speech_settings
from talkwire.service.live_turn import LiveTurn, ReplyShape
from talkwire.service.service import Service
from talkwire.settings import parse
from talkwire.text.gapless_words import GaplessWords


@with_detail_errors
async def speech(request: Request) -> Response:
    """Speak a text as a whole file, as ElevenLabs' API does."""
    turn, _, headers = await _open(request, whole=True, timed=False)
    audio, _ = await while_connected(request.receive, turn.whole()) or (b"", [])
    return Whole(audio, headers=headers | ending_headers(turn), media_type=turn.output.media_type)


@with_detail_errors
async def stream(request: Request) -> Response:
    """Stream a text's speech, as ElevenLabs' API does."""
    turn, text, headers = await _open(request, whole=False, timed=False)
    return Stream(turn, checked_audio(turn), headers | {"Content-Type": turn.output.media_type}, detail_response, text)


@with_detail_errors
async def timed_speech(request: Request) -> Response:
    """Speak a text, and answer with its audio in base64 and a time for each character."""
    turn, text, headers = await _open(request, whole=True, timed=True)
    audio, words = await while_connected(request.receive, turn.whole()) or (b"", [])

    def encode_times() -> bytes:
        return _timed_json("", exact_characters(text, words, turn.audio_seconds))

    times = await asyncio.to_thread(encode_times)  # a long text takes long enough to stall other listeners
    turn.caller.hold(len(times))
    head, _, tail = times.partition(b'""')
    parts = head + b'"', Base64(audio), b'"' + tail
    return Whole(*parts, headers=headers | ending_headers(turn), media_type="application/json")


@with_detail_errors
async def timed_stream(request: Request) -> Response:
    """Stream a text's speech as lines of JSON, each with audio in base64 and its characters' times."""
    turn, text, headers = await _open(request, whole=False, timed=True)
    return Stream(turn, _lines(turn, text), headers | {"Content-Type": "application/x-ndjson"}, detail_response, text)


async def _open(request: Request, whole: bool, timed: bool) -> tuple[LiveTurn, str, dict[str, str]]:
    """Begin a request's turn, and return it with its text and the reply's first headers."""
    service: Service = request.app.state.service
    body = parse(SpeechBody, await read_json(request))
    fields = {"speed": body.voice_settings.speed, "seed": body.seed, "word_timestamps": timed}
    settings = speech_settings(request, body.model_id, body.language_code, **fields)
    turn = service.open(caller_without_voice(request), settings, body.text, ReplyShape(whole, silence_if_empty=True))
    return turn, body.text, ignored_fields(body.unused(), known=set())


async def _lines(turn: LiveTurn, text: str) -> AsyncIterator[bytes]:
    gapless = GaplessWords()
    gapless.add(text)
    # Pipecat starts the next sentence's clock at the last character's end. So the latest space is kept back, to be
    # stretched to the end of the audio if no word follows it.
    space: list[Character] = []
    async for audio, words in timed_audio(turn, gapless):
        characters = space + spaced_characters(words)
        space = characters[-1:]
        yield _timed_json(audio, characters[:-1]) + b"\n"
    start = space[0].start if space else 0
    yield _timed_json("", [Character(" ", start, max(start, milliseconds(turn.audio_seconds)))]) + b"\n"


def _timed_json(audio: str, characters: list[Character]) -> bytes:
    alignment = in_seconds(characters) if characters else None
    return to_json({"audio_base64": audio, "alignment": alignment, "normalized_alignment": alignment})
