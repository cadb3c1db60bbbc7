"""The ASGI app: every route, and the middleware around them."""

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import Lifespan, Receive, Scope, Send

from talkwire.dialects import cartesia, elevenlabs, native, open_webui, openai, openai_realtime, preview
from talkwire.dialects.common.http import error_response, refusal, refuse_tokens
from talkwire.dialects.vllm_omni import batch, stream, voices
from talkwire.server.auth import AuthMiddleware, new_cartesia_token, new_token
from talkwire.server.demo import ROUTES as DEMO_ROUTES
from talkwire.server.openapi import openapi
from talkwire.server.request_id import RequestIdMiddleware
from talkwire.server.request_limits import RequestLimitsMiddleware
from talkwire.service.service import Service
from talkwire.startup.access import Access
from talkwire_engine.errors import TurnError


def build_app(service: Service | None, access: Access, lifespan: Lifespan[Starlette] | None = None) -> Starlette:
    """Build the app. With no `service`, `lifespan` must put one in the app's state."""
    app = Starlette(
        routes=[
            Route("/v1/audio/speech", openai.speech, methods=["POST"]),
            Route("/v1/audio/speech/preview", preview.preview, methods=["POST"]),
            Route("/v1/audio/speech/batch", batch.batch, methods=["POST"]),
            WebSocketRoute("/v1/audio/speech/stream", stream.stream),
            Route("/v1/audio/voices", voices.list_voices),
            Route("/v1/audio/voices", voices.add_voice, methods=["POST"]),
            Route("/v1/audio/voices/{name}", voices.remove_voice, methods=["DELETE"]),
            WebSocketRoute("/v1/stream", native.stream),
            WebSocketRoute("/v1/realtime", openai_realtime.stream),
            Route("/v1/models", models),
            Route("/v1/tokens", new_token, methods=["POST"]),
            Route("/access-token", new_cartesia_token, methods=["POST"]),
            Route("/openapi.json", openapi),
            Route("/health", health),
            Route("/metrics", metrics),
            *cartesia.ROUTES,
            *elevenlabs.ROUTES,
            *open_webui.ROUTES,
            *DEMO_ROUTES,
        ],
        exception_handlers=dict.fromkeys([TurnError, HTTPException, ClientDisconnect], _as_error),
        middleware=[
            Middleware(RequestIdMiddleware),
            Middleware(
                CORSMiddleware, access.allowed_origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["*"]
            ),
            Middleware(RequestLimitsMiddleware),
            Middleware(AuthMiddleware, access),
        ],
        lifespan=lifespan,
    )
    app.router.default = _not_found
    app.state.service, app.state.access = service, access
    return app


async def _as_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(error.status_code, error.detail)
    return refusal(error) if isinstance(error, TurnError) else error_response(400, "the client left")


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    """Left to itself, Starlette refuses a socket to an unknown path with 403, which reads as a wrong key."""
    await error_response(404, "Not Found")(scope, receive, send)


async def models(request: Request) -> Response:
    """List the served models: in OpenAI's shape, or in ElevenLabs' for a request with `xi-api-key`."""
    response = await (elevenlabs.list_models if "xi-api-key" in request.headers else openai.models)(request)
    response.headers["Vary"] = "xi-api-key"
    return response


async def health(request: Request) -> Response:
    """Answer 200 while any model can speak, and otherwise 503."""
    service: Service = request.app.state.service
    if not service.healthy:
        return JSONResponse({"status": "unhealthy"}, 503)
    all_speak = all(engine.link.alive for engine in service.engines)
    return JSONResponse({"status": "healthy" if all_speak else "degraded"})


async def metrics(request: Request) -> Response:
    """Report Prometheus metrics."""
    refuse_tokens(request)
    return Response(generate_latest(request.app.state.service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
