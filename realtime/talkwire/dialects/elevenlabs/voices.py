"""The voices and the model, in ElevenLabs' shapes. Its upload is not served, since it records no consent."""

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from talkwire.dialects.common.vendors import ListedVoice, language_code, listed_voices
from talkwire.dialects.elevenlabs.errors import with_detail_errors
from talkwire.dialects.elevenlabs.request import voice_name
from talkwire.service.served_model import ServedModel
from talkwire.settings import parse
from talkwire_engine.errors import TurnError, quoted


class SearchQuery(BaseModel):
    """Which page of voices to list."""

    search: str = ""
    page_size: int = Field(10, ge=1, le=100)
    next_page_token: str = ""


async def list_voices(request: Request) -> Response:
    """List all the voices, as ElevenLabs' API does."""
    return JSONResponse({"voices": list(map(_described, await listed_voices(request.app.state.service.model)))})


@with_detail_errors
async def search_voices(request: Request) -> Response:
    """List a page of the voices, as ElevenLabs' API does."""
    query = parse(SearchQuery, dict(request.query_params))
    voices = sorted(await listed_voices(request.app.state.service.model))
    found = [voice for voice in voices if query.search.casefold() in voice.name.casefold()]
    rest = [voice for voice in found if voice.name > query.next_page_token]  # the token is a page's last name
    page, has_more = rest[: query.page_size], len(rest) > query.page_size
    paging = {"has_more": has_more, "total_count": len(found), "next_page_token": page[-1].name if has_more else None}
    return JSONResponse({"voices": list(map(_described, page)), **paging})


@with_detail_errors
async def get_voice(request: Request) -> Response:
    """Describe one voice, as ElevenLabs' API does."""
    model: ServedModel = request.app.state.service.model
    name = voice_name(model, request.path_params["voice"])
    name = model.options.voice_aliases.get(name.lower(), name)
    for voice in await listed_voices(model):
        if voice.name.casefold() == name.casefold():
            return JSONResponse(_described(voice))
    raise TurnError(f"there is no voice {quoted(name)}", "not_found")


async def list_models(request: Request) -> Response:
    model: ServedModel = request.app.state.service.model
    languages = [{"language_id": language_code(name), "name": name.title()} for name in model.info.languages]
    abilities = {"can_do_text_to_speech": True, "languages": languages}
    return JSONResponse([{"model_id": name, "name": name, **abilities} for name in model.options.names])


def _described(voice: ListedVoice) -> dict[str, str]:
    return {"voice_id": voice.name, "name": voice.name, "category": "cloned" if voice.is_stored else "premade"}
