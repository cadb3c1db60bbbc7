"""`POST /v1/audio/speech/preview`: the text that the model would get for a speech request, with no audio made."""

import asyncio

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from talkwire.dialects.common.http import read_json, while_connected
from talkwire.dialects.openai import parse_speech
from talkwire.service.service import Service
from talkwire.text.segmenter import Segmenter
from talkwire.turn.inbox import Inbox
from talkwire.turn.turn import TurnOptions, make_reader, segment_rules


async def preview(request: Request) -> Response:
    service: Service = request.app.state.service
    model, fields = service.model, await read_json(request)
    instructions = fields.get("instructions")
    is_unusable = isinstance(instructions, str) and not (model.info.needs_instructions or model.follows(instructions))
    if is_unusable and model.is_openai_name(fields.get("model")):
        del fields["instructions"]  # as the speech route does for OpenAI's clients
    settings = parse_speech(fields)
    plan = model.resolve(settings).plan
    options = TurnOptions(dictionary=service.options.dictionary)
    reader = make_reader(settings, plan, model.info, options)
    segmenter = Segmenter(segment_rules(settings, plan, options), reader)
    Inbox(segmenter).add(settings.input, now=0.0, last=True, flush_after=0.0)
    segments = await while_connected(request.receive, _segments(segmenter))
    return JSONResponse({"segments": segments, "language": reader.language})


async def _segments(segmenter: Segmenter) -> list[str]:
    segments = []
    while (piece := segmenter.take(0.0, is_due=False)) or segmenter.is_busy:
        if piece and piece.text.strip():
            segments.append(piece.text.strip())
        await asyncio.sleep(0)  # a long text must not hold up the listeners
    return segments
