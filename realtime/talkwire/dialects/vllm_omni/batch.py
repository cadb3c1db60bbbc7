"""vLLM-Omni's batch route. Each item is a reply of its own."""

import asyncio
import base64
import secrets
import time
from typing import Any

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from talkwire.dialects.common.http import Whole, caller_of, ignored_fields, read_json, while_connected
from talkwire.dialects.openai import SpeechRequest, in_milliseconds, parse_speech, token_usage
from talkwire.logs import as_turn_error
from talkwire.service.live_turn import LiveTurn
from talkwire.service.service import Job, Service
from talkwire.text.timing import TimedWord
from talkwire_engine.errors import TurnError

MAX_BATCH_ITEMS = 32
BATCH_ITEMS_AT_ONCE = 8
BATCH_PATIENCE_SECONDS = 30.0  # how long a batch that has lost its last place tries for another
BATCH_RETRY_SECONDS = 0.25


class _BatchTurns:
    """A batch's turns begin in order. Once one has begun, the rest wait for room rather than fail."""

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
    shared = await read_json(request)
    items = shared.pop("items", None)
    if not isinstance(items, list) or not 0 < len(items) <= MAX_BATCH_ITEMS:
        raise TurnError(f"items must be a list of 1 to {MAX_BATCH_ITEMS} requests", param="items")
    models = service.models.named(shared.get("model"))
    if any(model.info.clones for model in models) and isinstance(shared.get("ref_audio"), str):  # fetched once for all
        shared["ref_audio"] = await service.models.options.sources.read(shared["ref_audio"])

    async def speak(turns: _BatchTurns, index: int, item: object) -> dict[str, Any]:
        try:
            if not isinstance(item, dict):
                raise TurnError("an item must be a JSON object")
            settings = parse_speech(shared | {name: value for name, value in item.items() if value is not None})
            turn, audio, words = await turns.speak(settings)
        except TurnError as error:
            return {"index": index, "status": "error", "error": error.message, "code": error.code}
        made: dict[str, Any] = {"audio_data": base64.b64encode(audio).decode(), "media_type": turn.output.media_type}
        if settings.word_timestamps:
            made["words"] = in_milliseconds(words)
        return {"index": index, "status": "success", **made, "usage": token_usage(turn), "finish_reason": turn.reason}

    with service.job(caller_of(request)) as job:
        turns = _BatchTurns(service, job)
        speaking = asyncio.gather(*(speak(turns, index, item) for index, item in enumerate(items)))
        results = await while_connected(request.receive, speaking) or []
    succeeded = sum(result["status"] == "success" for result in results)
    if not succeeded and (refused := [result for result in results if result["code"] == "overloaded"]):
        raise TurnError(refused[0]["error"], "overloaded")
    counts = {"total": len(results), "succeeded": succeeded, "failed": len(results) - succeeded}
    body = to_json({"id": f"speech-batch-{secrets.token_hex(8)}", **counts, "results": results})
    given = [*shared, *(name for item in items if isinstance(item, dict) for name in item)]
    effective = SpeechRequest.names() - {"stream", "stream_format"}
    return Whole(body, headers=ignored_fields(given, effective), media_type="application/json")
