"""vLLM-Omni's batch route. Each item is a reply of its own."""

import asyncio
import secrets
import time
from typing import Any, NamedTuple

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from talkwire.dialects.common.http import (
    Base64,
    Whole,
    caller_of,
    ignored_fields,
    read_json,
    skipped_field,
    while_connected,
)
from talkwire.dialects.openai import SpeechRequest, in_milliseconds, parse_speech, token_usage
from talkwire.logs import as_turn_error
from talkwire.service.live_turn import LiveTurn
from talkwire.service.service import Job, Service
from talkwire.settings import without_excess
from talkwire.text.timing import TimedWord
from talkwire_engine.errors import TurnError

MAX_BATCH_ITEMS = 32
BATCH_ITEMS_AT_ONCE = 8
BATCH_PATIENCE_SECONDS = 30.0  # how long a batch that has lost its last place tries for another
BATCH_RETRY_SECONDS = 0.25


class _Result(NamedTuple):
    """One item's JSON, in parts."""

    parts: list[bytes | Base64]
    error: TurnError | None = None


class _BatchTurns:
    """A batch's turns begin in order. Once one has begun, the rest wait for their key's limit rather than fail."""

    def __init__(self, service: Service, job: Job) -> None:
        self._service, self._job = service, job
        max_turns = max(engine.admission.max_turns for engine in service.engines)
        most = min(max_turns, service.options.max_turns_per_key or BATCH_ITEMS_AT_ONCE)
        self._room = asyncio.Semaphore(min(BATCH_ITEMS_AT_ONCE, most))
        self._in_order, self._one_ended = asyncio.Lock(), asyncio.Event()
        self._open = 0
        self._gives_up_at = 0.0

    async def speak(self, settings: SpeechRequest) -> tuple[LiveTurn, bytes, list[TimedWord]]:
        async with self._room:
            async with self._in_order:
                turn = await self._begin(settings)
            self._open += 1
            try:
                return turn, *await turn.whole()
            finally:
                self._open -= 1
                self._gives_up_at = time.monotonic() + BATCH_PATIENCE_SECONDS
                self._one_ended.set()

    async def _begin(self, settings: SpeechRequest) -> LiveTurn:
        while True:
            try:
                return self._service.open_in_job(self._job, settings, settings.input)
            except Exception as error:
                refusal = as_turn_error(error)
                can_wait = self._open or time.monotonic() < self._gives_up_at
                if refusal.code != "overloaded" or not can_wait:
                    raise self._service.count_refusal(self._job.caller, refusal, settings) from None
            self._one_ended.clear()
            await (self._one_ended.wait() if self._open else asyncio.sleep(BATCH_RETRY_SECONDS))


async def batch(request: Request) -> Response:
    """Speak several texts. Each of `items` overrides the settings that stand beside the list."""
    service: Service = request.app.state.service
    caller, shared = caller_of(request), await read_json(request)
    items = shared.pop("items", None)
    if not isinstance(items, list) or not 0 < len(items) <= MAX_BATCH_ITEMS:
        raise TurnError(f"items must be a list of 1 to {MAX_BATCH_ITEMS} requests", param="items")
    models = service.models.named(shared.get("model"))
    if any(model.info.clones for model in models) and isinstance(shared.get("ref_audio"), str):  # fetched once for all
        shared["ref_audio"] = await service.models.options.sources.read(shared["ref_audio"])

    common, parsing = without_excess(shared, SpeechRequest.names()), asyncio.Lock()

    async def speak(turns: _BatchTurns, index: int, item: object) -> _Result:
        try:
            if not isinstance(item, dict):
                raise TurnError("an item must be a JSON object")
            async with parsing:  # one in each pass of the event loop, since each may have a large dictionary
                await asyncio.sleep(0)
                settings = parse_speech(common | {name: value for name, value in item.items() if value is not None})
            turn, audio, words = await turns.speak(settings)
        except TurnError as error:
            failure = {"index": index, "status": "error", "error": error.message, "code": error.code}
            return _Result([to_json(failure)], error.detached())
        made: dict[str, Any] = {"index": index, "status": "success", "media_type": turn.output.media_type}
        made |= skipped_field(turn)
        if settings.word_timestamps:
            made["words"] = in_milliseconds(words)
        fields = to_json(made | {"usage": token_usage(turn), "finish_reason": turn.reason})
        return _Result([fields[:-1] + b',"audio_data":"', Base64(audio), b'"}'])

    with service.job(caller) as job:
        turns = _BatchTurns(service, job)
        speaking = asyncio.gather(*(speak(turns, index, item) for index, item in enumerate(items)))
        results = await while_connected(request.receive, speaking) or []
    errors = [result.error for result in results if result.error]
    if len(errors) == len(results) and (refused := [error for error in errors if error.code == "overloaded"]):
        raise refused[0].detached()
    counts = {"total": len(results), "succeeded": len(results) - len(errors), "failed": len(errors)}
    head = to_json({"id": f"speech-batch-{secrets.token_hex(8)}", **counts})[:-1] + b',"results":['
    listed = [part for result in results for part in (b",", *result.parts)][1:]
    given = [*shared, *(name for item in items if isinstance(item, dict) for name in item)]
    effective = SpeechRequest.names() - {"stream", "stream_format"}
    return Whole(head, *listed, b"]}", headers=ignored_fields(given, effective), media_type="application/json")
