"""`POST /v1/audio/speech/preview`: the text that the model would get for a speech request, with no audio made."""

from collections.abc import Iterator

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from talkwire.dialects.common.http import read_json, while_connected
from talkwire.dialects.openai import parse_speech, unusable_fields
from talkwire.event_loop import with_rests
from talkwire.service.service import Service
from talkwire.text.segmenter import Segmenter
from talkwire.turn.inbox import Inbox
from talkwire.turn.options import TurnOptions, make_reader, segment_rules


async def preview(request: Request) -> Response:
    service: Service = request.app.state.service
    settings = parse_speech(await read_json(request))
    settings = settings.model_copy(update=dict.fromkeys(unusable_fields(settings, service.models)))
    choice = service.models.choose(settings)
    plan = choice.resolve(settings).plan
    options = TurnOptions(dictionary=service.options.dictionary)
    reader = make_reader(settings, plan, choice.model.info, options)
    segmenter = Segmenter(segment_rules(settings, plan, options), reader)
    Inbox(segmenter).add(settings.input, now=0.0, last=True, flush_after=0.0)
    segments = await while_connected(request.receive, _segments(segmenter))
    skipped = {"skipped": reader.skipped} if reader.skipped else {}
    return JSONResponse({"segments": segments, "language": reader.language} | skipped)


async def _segments(segmenter: Segmenter) -> list[str]:
    return [text async for text in with_rests(_texts(segmenter)) if text]


def _texts(segmenter: Segmenter) -> Iterator[str]:
    while (piece := segmenter.take(0.0, is_due=False)) or segmenter.is_busy:
        yield piece.text.strip() if piece else ""
