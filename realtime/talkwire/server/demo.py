"""Serves the demo page, and the JavaScript module that other pages import."""

import mimetypes
from importlib.resources import files
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.staticfiles import StaticFiles

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; media-src blob:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # after an upgrade, old and new modules must not mix
}

mimetypes.add_type("text/javascript", ".js")  # Windows' registry may call it plain text, which browsers will not run
_FILES = StaticFiles(directory=Path(str(files("talkwire_web") / "index.html")).parent)


async def _file(request: Request) -> Response:
    response = await _FILES.get_response(request.path_params.get("path", "index.html"), request.scope)
    response.headers.update(HEADERS)
    return response


ROUTES = [Route("/", _file), Route("/static/{path:path}", _file)]
