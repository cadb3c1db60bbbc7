"""The OpenAI-style speech routes, with vLLM-Omni's fields."""

import asyncio
import base64
import json
import re
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any, Literal

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from talkwire.dialects.common.http import Stream, Whole, ignored_fields, read_json, while_connected
from talkwire.dialects.common.silence import audio_or_silence, silence
from talkwire.service.live_turn import LiveTurn
from talkwire.service.service import Service
from talkwire.settings import AudioFormat, Settings, parse_known
from talkwire.text.timing import TimedWord
from talkwire_engine.errors import TurnError

MAX_WORD_HEADER_BYTES = 4096
MAX_BATCH_ITEMS = 32
BATCH_ITEMS_AT_ONCE = 8
BATCH_PATIENCE_SECONDS = 30.0  # how long a batch that has lost its last place tries for another
BATCH_RETRY_SECONDS = 0.25
OPENAI_MODEL = re.compile(r"(tts-1(-hd)?|gpt-4o-mini-tts)(-[0-9-]+)?")
OPENAI_VOICES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split()


class _SpeechRequest(Settings):
    input: str
    response_format: AudioFormat = "wav"
    word_timestamps: bool = False
    stream: bool = False
    stream_format: Literal["audio", "sse"] | None = None


async def speech(request: Request) -> Response:
    service: Service = request.app.state.service
    fields = await read_json(request)
    as_openai = _names_openai_model(fields, service)
    dropped = {"instructions"} if as_openai and _cannot_take(fields.get("instructions"), service) else set()
    settings = _parse(_with_openai_defaults(fields, dropped) if as_openai else fields, service)
    streamed = settings.stream or settings.stream_format is not None
    if streamed and settings.word_timestamps:
        raise TurnError("word_timestamps come in a header, so not with a stream; use /v1/stream", param="stream")
    prefers_events = service.options.stream_as_sse or "text/event-stream" in request.headers.get("accept", "")
    as_events = settings.stream_format == "sse" if settings.stream_format else settings.stream and prefers_events
    turn = service.open(settings, settings.input, whole=not streamed)
    headers = {"Content-Type": turn.output.media_type, "X-Sample-Rate": str(turn.output.sample_rate)}
    headers |= ignored_fields(fields, _SpeechRequest.names() - dropped)
    audio = audio_or_silence(turn, settings) if as_openai else turn.audio()
    if as_events:
        headers |= {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
        return Stream(turn, _events(turn, audio, settings.response_format), headers)
    if streamed:
        return Stream(turn, audio, headers)
    body, words = await while_connected(request.receive, turn.whole()) or (b"", [])
    if as_openai and not turn.output.seconds:
        body = silence(settings)
    return Whole(body, headers=headers | {"X-Finish-Reason": turn.reason} | _word_header(words) | _usage_headers(turn))


class _BatchTurns:
    """A batch's turns begin in order. Once one has begun, the rest wait for room rather than fail."""

    def __init__(self, service: Service) -> None:
        self._service = service
        most = min(service.admission.max_turns, service.options.max_turns_per_key or BATCH_ITEMS_AT_ONCE)
        self._room = asyncio.Semaphore(min(BATCH_ITEMS_AT_ONCE, most))
        self._in_order, self._one_ended = asyncio.Lock(), asyncio.Event()
        self._open = 0
        self._gives_up_at = 0.0

    async def speak(self, settings: _SpeechRequest) -> tuple[LiveTurn, bytes]:
        async with self._room:
            async with self._in_order:
                turn = await self._begin(settings)
            self._open += 1
            try:
                return turn, (await turn.whole())[0]
            finally:
                self._open -= 1
                self._gives_up_at = time.monotonic() + BATCH_PATIENCE_SECONDS
                self._one_ended.set()

    async def _begin(self, settings: _SpeechRequest) -> LiveTurn:
        while True:
            try:
                return self._service.open(settings, settings.input, whole=True)
            except TurnError as error:
                if error.code != "overloaded" or not (self._open or time.monotonic() < self._gives_up_at):
                    raise
            self._one_ended.clear()
            await (self._one_ended.wait() if self._open else asyncio.sleep(BATCH_RETRY_SECONDS))


async def batch(request: Request) -> Response:
    service: Service = request.app.state.service
    shared = await read_json(request)
    items = shared.pop("items", None)
    if not isinstance(items, list) or not 0 < len(items) <= MAX_BATCH_ITEMS:
        raise TurnError(f"items must be a list of 1 to {MAX_BATCH_ITEMS} requests", param="items")
    service.check_model(shared.get("model"))
    if service.info.clones and isinstance(shared.get("ref_audio"), str):  # fetched once for all
        shared["ref_audio"] = await service.options.sources.read(shared["ref_audio"])
    turns = _BatchTurns(service)

    async def speak(index: int, item: object) -> dict[str, Any]:
        try:
            if not isinstance(item, dict):
                raise TurnError("an item must be a JSON object")
            settings = _parse(shared | {name: value for name, value in item.items() if value is not None}, service)
            turn, audio = await turns.speak(settings)
        except TurnError as error:
            return {"index": index, "status": "error", "error": error.message, "code": error.code}
        made = {"audio_data": base64.b64encode(audio).decode(), "media_type": turn.output.media_type}
        return {"index": index, "status": "success", **made, "usage": _usage(turn), "finish_reason": turn.reason}

    with service.job():
        speaking = asyncio.gather(*(speak(*each) for each in enumerate(items)))
        results = await while_connected(request.receive, speaking) or []
    succeeded = sum(result["status"] == "success" for result in results)
    if not succeeded and (refused := [result for result in results if result["code"] == "overloaded"]):
        raise TurnError(refused[0]["error"], "overloaded")
    counts = {"total": len(results), "succeeded": succeeded, "failed": len(results) - succeeded}
    body = to_json({"id": f"speech-batch-{secrets.token_hex(8)}", **counts, "results": results})
    given = [*shared, *(name for item in items if isinstance(item, dict) for name in item)]
    effective = _SpeechRequest.names() - {"stream", "stream_format", "word_timestamps"}
    return Whole(body, headers=ignored_fields(given, effective), media_type="application/json")


async def models(request: Request) -> Response:
    common = {"object": "model", "created": 0, "owned_by": "talkwire"}
    names = request.app.state.service.options.model_names
    return JSONResponse({"object": "list", "data": [{"id": name, **common} for name in names]})


def _names_openai_model(fields: dict[str, Any], service: Service) -> bool:
    """One of OpenAI's model names means ours, and a client that expects what OpenAI would send."""
    model = fields.get("model")
    return isinstance(model, str) and bool(OPENAI_MODEL.fullmatch(model)) and model not in service.options.model_names


def _cannot_take(instructions: object, service: Service) -> bool:
    if not isinstance(instructions, str) or service.info.needs_instructions:
        return False
    info, is_short = service.info, len(instructions) <= service.options.max_instructions
    return not (info.instructions and is_short and info.follows(instructions))


def _with_openai_defaults(fields: dict[str, Any], dropped: set[str]) -> dict[str, Any]:
    given = {name: value for name, value in fields.items() if value is not None and name not in ("model", *dropped)}
    streams = "stream" not in given and not given.get("word_timestamps")
    return {"response_format": "mp3", "stream_format": "audio" if streams else None} | given


def _parse(fields: dict[str, Any], service: Service) -> _SpeechRequest:
    settings = parse_known(_SpeechRequest, fields)
    if not settings.input.strip():
        raise TurnError("input is blank", param="input")
    if (settings.voice or "").lower() in OPENAI_VOICES:
        return settings.model_copy(update={"voice": service.stand_in_voice(settings.voice)})
    return settings


async def _events(turn: LiveTurn, audio: AsyncIterator[bytes], audio_format: str) -> AsyncIterator[bytes]:
    def event(name: str, **fields: object) -> bytes:
        return f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n".encode()

    began = False
    try:
        async for data in audio:
            began = True
            yield event("speech.audio.delta", audio=base64.b64encode(data).decode(), response_format=audio_format)
        yield event("speech.audio.done", usage=_usage(turn), finish_reason=turn.reason)
    except TurnError as error:
        if not began:
            raise
        failure = {"message": error.message, "type": "server_error", "param": None, "code": 500}
        yield event("speech.audio.error", error=failure | {"partial_audio": True, "action": "discard"})


def _usage(turn: LiveTurn) -> dict[str, Any]:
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
    value = json.dumps(in_milliseconds(words), separators=(",", ":"))
    if len(value) > MAX_WORD_HEADER_BYTES:
        return {"X-Word-Timestamps-Omitted": f"over {MAX_WORD_HEADER_BYTES} bytes"}
    return {"X-Word-Timestamps": value} if words else {}
