"""The voices and the models, in ElevenLabs' shapes. Its upload is not served, since it records no consent."""

from typing import Any

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from talkwire.dialects.common.vendors import language_code
from talkwire.dialects.elevenlabs.errors import with_detail_errors
from talkwire.dialects.elevenlabs.request import voice_name
from talkwire.service.models import Models
from talkwire.service.served_model import ServedModel
from talkwire.service.voice_list import ListedVoice, find_listed, listed_voices
from talkwire.settings import parse


class SearchQuery(BaseModel):
    """Which page of voices to list."""

    search: str = ""
    page_size: int = Field(10, ge=1, le=100)
    next_page_token: str = ""


async def list_voices(request: Request) -> Response:
    """List all the voices, as ElevenLabs' API does."""
    return JSONResponse({"voices": list(map(_described, await listed_voices(request.app.state.service.models)))})


@with_detail_errors
async def search_voices(request: Request) -> Response:
    """List a page of the voices, as ElevenLabs' API does."""
    query = parse(SearchQuery, dict(request.query_params))
    voices = sorted(await listed_voices(request.app.state.service.models))
    found = [voice for voice in voices if query.search.casefold() in voice.name.casefold()]
    rest = [voice for voice in found if voice.name > query.next_page_token]  # the token is a page's last name
    page, has_more = rest[: query.page_size], len(rest) > query.page_size
    paging = {"has_more": has_more, "total_count": len(found), "next_page_token": page[-1].name if has_more else None}
    return JSONResponse({"voices": list(map(_described, page)), **paging})


@with_detail_errors
async def get_voice(request: Request) -> Response:
    """Describe one voice, as ElevenLabs' API does."""
    models: Models = request.app.state.service.models
    name = voice_name(models, request.path_params["voice"])
    name = models.options.voice_aliases.get(name.lower(), name)
    return JSONResponse(_described(await find_listed(models, name)))


async def list_models(request: Request) -> Response:
    models: Models = request.app.state.service.models
    return JSONResponse([_described_model(name, model) for model in models for name in model.names])


def _described_model(name: str, model: ServedModel) -> dict[str, Any]:
    languages = [{"language_id": language_code(each), "name": each.title()} for each in model.info.languages]
    return {"model_id": name, "name": name, "can_do_text_to_speech": True, "languages": languages}


def _described(voice: ListedVoice) -> dict[str, Any]:
    model = voice.model
    return {
        "voice_id": voice.name,
        "name": voice.name,
        "category": "cloned" if voice.is_stored else "premade",
        "verified_languages": [
            {"language": language_code(each), "model_id": model.name} for each in model.info.languages
        ],
    }
