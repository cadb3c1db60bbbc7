"""The voices in Cartesia's shape, GET /voices and GET /voices/{id}."""

from typing import Any

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from talkwire.dialects.common.vendors import language_code
from talkwire.service.voice_list import ListedVoice, find_listed, listed_voices
from talkwire.settings import parse


class VoicesQuery(BaseModel):
    """Which page of voices to list."""

    limit: int = Field(100, ge=1, le=100)
    starting_after: str | None = None
    ending_before: str | None = None
    q: str = ""
    is_owner: bool | None = None


async def list_voices(request: Request) -> Response:
    """List the voices, as Cartesia's API does."""
    query = parse(VoicesQuery, dict(request.query_params))
    # The pages go by the order of names, so that one can follow a voice that has since been removed.
    voices = [
        voice
        for voice in sorted(await listed_voices(request.app.state.service.models))
        if query.q.casefold() in voice.name.casefold()
        and query.is_owner in (None, voice.is_stored)
        and (not query.starting_after or voice.name > query.starting_after)
        and (not query.ending_before or voice.name < query.ending_before)
    ]
    page = voices[-query.limit :] if query.ending_before else voices[: query.limit]
    return JSONResponse({"data": [_described(voice) for voice in page], "has_more": len(page) < len(voices)})


async def get_voice(request: Request) -> Response:
    """Describe one voice, as Cartesia's API does."""
    return JSONResponse(_described(await find_listed(request.app.state.service.models, request.path_params["voice"])))


def _described(voice: ListedVoice) -> dict[str, Any]:
    codes = [language_code(name) for name in voice.model.info.languages]
    return {
        "id": voice.name,
        "name": voice.name,
        "description": "",
        "tagline": "",
        "language": "en" if "en" in codes or not codes else codes[0],
        "locales": [{"locale": code, "is_native": len(codes) == 1} for code in codes],
        "created_at": "1970-01-01T00:00:00Z",
        "is_owner": voice.is_stored,
        "access": "private",
        "visibility": "owner",
        "model": voice.model.name,
    }
