"""GET /openapi.json, made from the app's routes, their docstrings and the models that check their requests."""

import asyncio
import inspect
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from talkwire.dialects import openai
from talkwire.dialects.cartesia import http as cartesia
from talkwire.dialects.cartesia import voices as cartesia_voices
from talkwire.dialects.cartesia.request import Request as CartesiaRequest
from talkwire.dialects.elevenlabs import http as elevenlabs
from talkwire.dialects.elevenlabs import voices as elevenlabs_voices
from talkwire.dialects.elevenlabs.request import SpeechBody, SpeechQuery
from talkwire.dialects.vllm_omni import batch, voices
from talkwire.server import auth, demo

JSON, AUDIO, EVENTS = "application/json", "audio/*", "text/event-stream"
Schema = dict[str, Any]


class _Shape(NamedTuple):
    """What a route takes and gives. A route that is not in `_SHAPES` is listed with its path and summary alone."""

    body: type[BaseModel] | None = None
    query: type[BaseModel] | None = None
    replies: tuple[str, ...] = (JSON,)


_SHAPES: dict[Callable[..., Any], _Shape] = {
    openai.speech: _Shape(openai.SpeechRequest, replies=(AUDIO, EVENTS)),
    batch.batch: _Shape(openai.SpeechRequest),
    auth.new_token: _Shape(auth.TokenRequest),
    auth.new_cartesia_token: _Shape(auth.CartesiaTokenRequest),
    cartesia.speech: _Shape(CartesiaRequest, replies=(AUDIO,)),
    cartesia.events: _Shape(cartesia.EventsRequest, replies=(EVENTS,)),
    cartesia_voices.list_voices: _Shape(query=cartesia_voices.VoicesQuery),
    elevenlabs.speech: _Shape(SpeechBody, SpeechQuery, (AUDIO,)),
    elevenlabs.stream: _Shape(SpeechBody, SpeechQuery, (AUDIO,)),
    elevenlabs.timed_speech: _Shape(SpeechBody, SpeechQuery),
    elevenlabs.timed_stream: _Shape(SpeechBody, SpeechQuery, ("application/x-ndjson",)),
    elevenlabs_voices.search_voices: _Shape(query=elevenlabs_voices.SearchQuery),
}


async def openapi(request: Request) -> Response:
    """Describe the HTTP routes in OpenAPI 3.1."""
    prefix = request.scope.get("root_path") or "/"
    return JSONResponse(await asyncio.to_thread(_document, request.app.routes) | {"servers": [{"url": prefix}]})


def _document(routes: list[BaseRoute]) -> Schema:
    bodies = dict.fromkeys(shape.body for shape in _SHAPES.values() if shape.body)
    by_model, definitions = models_json_schema(
        [(body, "validation") for body in bodies], ref_template="#/components/schemas/{model}"
    )
    references: dict[type, Schema] = {body: reference for (body, _), reference in by_model.items()}
    schemas = definitions["$defs"]
    paths: dict[str, Schema] = {}
    for route in routes:
        if isinstance(route, Route) and route not in demo.ROUTES:
            for method in sorted((route.methods or set()) - {"HEAD"}):
                paths.setdefault(route.path_format, {})[method.lower()] = _operation(route, references, schemas)
    description = "A streaming speech server for voice agents. docs/protocol.md describes its WebSockets."
    return {
        "openapi": "3.1.0",
        "info": {"title": "talkwire", "version": version("talkwire"), "description": description},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{"key": []}, {}],  # a server may have no key
    }


def _operation(route: Route, references: dict[type, Schema], schemas: Schema) -> Schema:
    shape = _SHAPES.get(route.endpoint)
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in route.param_convertors
    ]
    query = shape.query.model_json_schema()["properties"] if shape and shape.query else {}
    replies: Schema = {media_type: {} for media_type in shape.replies} if shape else {}
    operation: Schema = {
        "summary": (inspect.getdoc(route.endpoint) or route.name.replace("_", " ").capitalize()).partition("\n")[0],
        "parameters": in_path + [{"name": name, "in": "query", "schema": schema} for name, schema in query.items()],
        "responses": {
            "200": {"description": "Success.", "content": replies},
            "default": {"description": "An error, with its message.", "content": {JSON: {}}},
        },
    }
    if shape and shape.body:
        body = references[shape.body]
        if route.endpoint is batch.batch:
            body = _batch_body(schemas[shape.body.__name__]["properties"])
        operation["requestBody"] = {"content": {JSON: {"schema": body}}}
    elif route.endpoint is voices.add_voice:
        operation["requestBody"] = {"content": {"multipart/form-data": {"schema": {"type": "object"}}}}
        operation["description"] = "docs/voices.md lists the form's fields."
    return operation


def _batch_body(settings: Schema) -> Schema:
    """Any setting may stand in an item or beside the list, so none is required in either place."""
    item = {"type": "object", "properties": settings}
    items = {"type": "array", "items": item, "minItems": 1, "maxItems": batch.MAX_BATCH_ITEMS}
    return {"type": "object", "properties": settings | {"items": items}, "required": ["items"]}
