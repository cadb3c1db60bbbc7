"""The routes."""

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute

from talkwire.access import Access, AccessMiddleware
from talkwire.dialects import native, openai
from talkwire.service import Service


def build_app(service: Service, access: Access) -> Starlette:
    app = Starlette(
        routes=[
            Route("/v1/audio/speech", openai.speech, methods=["POST"]),
            WebSocketRoute("/v1/stream", native.stream),
            Route("/v1/models", openai.models),
            Route("/health", health),
        ],
        middleware=[
            Middleware(CORSMiddleware, access.allowed_origins, allow_methods=["*"], allow_headers=["*"]),
            Middleware(AccessMiddleware, access),
        ],
    )
    app.state.service = service
    return app


async def health(request: Request) -> Response:
    if request.app.state.service.healthy:
        return JSONResponse({"status": "healthy"})
    return JSONResponse({"status": "unhealthy"}, 503)
