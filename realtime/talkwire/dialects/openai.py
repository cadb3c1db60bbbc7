"""The OpenAI-style speech routes, with vLLM-Omni's fields."""

import base64
import json
from collections.abc import AsyncIterator
from typing import Any, Literal

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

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
    skipped_field,
    while_connected,
)
from talkwire.service.live_turn import LiveTurn, ReplyShape
from talkwire.service.models import Models
from talkwire.service.service import Service
from talkwire.service.voice_list import described_models, listed_voices
from talkwire.settings import AudioFormat, Settings, parse_known
from talkwire.text.timing import TimedWord
from talkwire.turn.events import AudioChunk, Words
from talkwire_engine.errors import TurnError

MAX_WORD_HEADER_BYTES = 4096


class SpeechRequest(Settings):
    """The speech settings with their HTTP defaults, the text, and how the reply is sent."""

    input: str
    response_format: AudioFormat = "wav"
    word_timestamps: bool = False
    stream: bool = False
    stream_format: Literal["audio", "sse"] | None = None


async def speech(request: Request) -> Response:
    """Speak a text, as a whole file, a stream of audio, or server-sent events."""
    service: Service = request.app.state.service
    fields = await read_json(request)
    # One of OpenAI's model names means a client that expects what OpenAI would send.
    as_openai = service.models.is_openai_name(fields.get("model"))
    settings = parse_speech(_with_openai_defaults(fields) if as_openai else fields)
    dropped = unusable_fields(settings, service.models)
    settings = settings.model_copy(update=dict.fromkeys(dropped)) if dropped else settings
    streamed = settings.stream or settings.stream_format is not None
    prefers_events = service.options.stream_as_sse or "text/event-stream" in request.headers.get("accept", "")
    as_events = settings.stream_format == "sse" if settings.stream_format else settings.stream and prefers_events
    if streamed and settings.word_timestamps and not as_events:
        raise TurnError('raw audio has no room for word_timestamps; use stream_format "sse"', param="stream")
    may_wait = streamed and not (settings.stream or fields.get("stream_format"))
    whole = not streamed or (may_wait and reads_to_the_end(request))
    shape = ReplyShape(whole=whole, may_wait=may_wait, silence_if_empty=as_openai)
    turn = service.open(caller_of(request), settings, settings.input, shape)
    headers = {"Content-Type": turn.output.media_type, "X-Sample-Rate": str(turn.output.sample_rate)}
    headers |= ignored_fields(fields, SpeechRequest.names() - dropped)
    if as_events:
        return Stream(turn, _events(turn, settings.response_format), headers | EVENT_STREAM_HEADERS)
    if not turn.shape.whole:
        return Stream(turn, checked_audio(turn), headers, text=settings.input)
    body, words = await while_connected(request.receive, turn.whole()) or (b"", [])
    return Whole(body, headers=headers | ending_headers(turn) | _word_header(words) | _usage_headers(turn))


async def models(request: Request) -> Response:
    """List the served models by each of their names, with their voices and languages."""
    served: Models = request.app.state.service.models
    common = {"object": "model", "created": 0, "owned_by": "talkwire"}
    described = zip(served, described_models(served, await listed_voices(served)), strict=True)
    data = [about | {"id": name, **common} for model, about in described for name in model.names]
    return JSONResponse({"object": "list", "data": data})


def unusable_fields(settings: Settings, models: Models) -> set[str]:
    """OpenAI's clients send instructions to any model, so those that ours cannot take are dropped, not refused."""
    if settings.instructions is None or not models.is_openai_name(settings.model):
        return set()
    model = models.likely(settings)
    return set() if model.info.needs_instructions or model.follows(settings.instructions) else {"instructions"}


def _with_openai_defaults(fields: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in fields.items() if value is not None}
    streams = "stream" not in given and not given.get("word_timestamps")
    return {"response_format": "mp3", "stream_format": "audio" if streams else None} | given


def parse_speech(fields: dict[str, Any]) -> SpeechRequest:
    settings = parse_known(SpeechRequest, fields)
    if not settings.input.strip():
        raise TurnError("input is blank", param="input")
    return settings


async def _events(turn: LiveTurn, audio_format: str) -> AsyncIterator[bytes]:
    def event(name: str, **fields: object) -> bytes:
        return f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n".encode()

    began = False
    try:
        async for item in turn.events():
            began = True
            if isinstance(item, Words):
                yield event("speech.audio.words", words=in_milliseconds(item.words))
            elif isinstance(item, AudioChunk):
                audio = base64.b64encode(item.data).decode()
                yield event("speech.audio.delta", audio=audio, response_format=audio_format)
        yield event("speech.audio.done", usage=token_usage(turn), finish_reason=turn.reason, **skipped_field(turn))
    except TurnError as error:
        if not began:
            raise
        failure = {"message": error.message, "type": "server_error", "param": None, "code": 500}
        yield event("speech.audio.error", error=failure | {"partial_audio": True, "action": "discard"})


def token_usage(turn: LiveTurn) -> dict[str, Any]:
    """Count a turn's tokens in vLLM-Omni's shape."""
    text, clip, made = turn.usage
    details = {"text_tokens": text, "audio_tokens": clip}
    totals = {"input_tokens": text + clip, "output_tokens": made, "total_tokens": text + clip + made}
    return totals | {"input_token_details": details}


def _usage_headers(turn: LiveTurn) -> dict[str, str]:
    text, clip, made = turn.usage
    counts = {
        "INPUT": text + clip,
        "OUTPUT": made,
        "TOTAL": text + clip + made,
        "INPUT-TEXT": text,
        "INPUT-AUDIO": clip,
    }
    return {f"X-VLLM-OMNI-{name}-TOKENS": str(count) for name, count in counts.items()}


def in_milliseconds(words: list[TimedWord]) -> list[dict[str, Any]]:
    return [
        {"word": word.text, "start_ms": round(1000 * word.start), "end_ms": round(1000 * word.end)} for word in words
    ]


def _word_header(words: list[TimedWord]) -> dict[str, str]:
    """A word takes over 30 bytes, so the first few show whether all would fit."""
    value = json.dumps(in_milliseconds(words[: MAX_WORD_HEADER_BYTES // 30]), separators=(",", ":"))
    if len(value) > MAX_WORD_HEADER_BYTES:
        return {"X-Word-Timestamps-Omitted": f"over {MAX_WORD_HEADER_BYTES} bytes"}
    return {"X-Word-Timestamps": value} if words else {}
