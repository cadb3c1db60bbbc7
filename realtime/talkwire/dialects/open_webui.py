"""A second base URL for Open WebUI, which wants objects where vLLM-Omni's clients want a list of voices' names."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route, WebSocketRoute

from talkwire.dialects import openai, openai_realtime
from talkwire.service.models import Models
from talkwire.service.voice_list import listed_voices

BASE = "/open-webui/v1"


async def list_voices(request: Request) -> Response:
    """List the voices for Open WebUI."""
    voices = await listed_voices(request.app.state.service.models)
    return JSONResponse({"voices": [{"id": voice.name, "name": voice.name} for voice in voices]})


async def list_models(request: Request) -> Response:
    """List the served models' names for Open WebUI."""
    models: Models = request.app.state.service.models
    # It sends one model with every voice, so it is first offered a name that lets the voice choose.
    names = ["tts-1", *models.names] if len(models) > 1 else models.names
    return JSONResponse({"models": [{"id": name} for name in names]})


ROUTES: list[BaseRoute] = [
    Route(f"{BASE}/audio/speech", openai.speech, methods=["POST"]),
    Route(f"{BASE}/audio/voices", list_voices),
    Route(f"{BASE}/audio/models", list_models),
    Route(f"{BASE}/models", openai.models),
    WebSocketRoute(f"{BASE}/realtime", openai_realtime.stream),
]
