"""Who may use the server: holders of a key or a token, and no web page but its own."""

import asyncio
import secrets
import time
from contextlib import suppress
from urllib.parse import urlsplit

from pydantic import Field
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

from talkwire.dialects.common.http import caller_of, error_response, read_json, refusal, refuse_tokens
from talkwire.dialects.common.vendors import VendorFields
from talkwire.limits import EXPIRED_SOCKET_SECONDS, MAX_TOKEN_SECONDS, UNCOUNTED_BYTES
from talkwire.server.tokens import make_token, read_token
from talkwire.service.caller import Caller, Grant
from talkwire.settings import parse
from talkwire.startup.access import Access, is_loopback
from talkwire_engine.errors import TurnError
from talkwire_engine.validation import Strict

EXPIRED = "the token has expired"


class AuthMiddleware:
    """Refuses a wrong key, page or host, and counts the connection under the key or token that it holds."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["caller"].route == "/health":
            return await self._app(scope, receive, send)
        connection, caller = HTTPConnection(scope), scope["caller"]
        try:
            self._check_page(connection.headers)
            self._identify(connection, caller)
            caller.connect()
            if (size := sum(len(name) + len(value) for name, value in scope["headers"])) > UNCOUNTED_BYTES:
                caller.hold(size)
        except HTTPException as error:
            if error.status_code == 401:
                _count_unauthorized(scope, error.detail)
            return await error_response(error.status_code, error.detail)(scope, receive, send)
        except TurnError as error:
            return await refusal(error)(scope, receive, send)
        if scope["type"] == "http" or not caller.grant:
            return await self._app(scope, receive, send)
        closing = asyncio.create_task(_close_once_useless(caller, caller.grant, send))
        try:
            await self._app(scope, receive, send)
        finally:
            closing.cancel()

    def _check_page(self, headers: Headers) -> None:
        access = self._access
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        try:
            host_name, origin_host = urlsplit(f"//{host}").hostname or "", urlsplit(origin or "").netloc
        except ValueError:
            raise HTTPException(400, "the Host or Origin header is malformed") from None
        # A page can reach loopback under its own name by changing what that name resolves to.
        if access.loopback and not is_loopback(host_name) and host_name not in access.allowed_hosts:
            raise HTTPException(403, "this Host is not allowed; see --allowed-hosts")
        if origin is not None and origin_host != host and not {origin, "*"}.intersection(access.allowed_origins):
            raise HTTPException(403, "requests from this page are not allowed; see --allowed-origins")

    def _identify(self, connection: HTTPConnection, caller: Caller) -> None:
        path, method = caller.route, connection.scope.get("method")
        is_page = method in ("GET", "HEAD") and (path == "/" or path.startswith("/static/"))
        if is_page or not self._access.keys:
            return
        scheme, _, bearer = connection.headers.get("authorization", "").partition(" ")
        in_header = connection.headers.get("x-api-key") or connection.headers.get("xi-api-key", "")
        given = bearer if scheme.lower() == "bearer" else in_header
        # A browser's WebSocket can set no header. Proxies log addresses, so a key is never taken from one.
        token = given or ("" if method else connection.query_params.get("access_token", ""))
        for index, key in enumerate(self._access.keys):
            caller.grant = read_token(key, token)
            if caller.grant or secrets.compare_digest(given.encode("latin-1"), key.encode()):
                caller.key = index
                if caller.has_expired:
                    raise HTTPException(401, EXPIRED)
                return
        raise HTTPException(401, "the API key is missing or wrong; send it as `Authorization: Bearer KEY`")


def _count_unauthorized(scope: Scope, message: str) -> None:
    """The log gets the route's pattern, since a path is the client's text and may name a voice."""
    app, caller = scope["app"], scope["caller"]
    caller.route = next((route.path for route in app.routes if route.matches(scope)[0] != Match.NONE), "")
    app.state.service.count_refusal(caller, TurnError(message, "unauthorized"))


async def _close_once_useless(caller: Caller, grant: Grant, send: Send) -> None:
    """Close a socket whose token has expired, once it has had no turn for a while. It could never open another."""
    await asyncio.sleep(grant.expires_at - time.time())
    is_in_use = True
    while is_in_use:
        is_in_use = bool(caller.open_turns)
        await asyncio.sleep(EXPIRED_SOCKET_SECONDS)
    with suppress(RuntimeError, OSError):  # it is closing already
        await send({"type": "websocket.close", "code": 1008, "reason": EXPIRED})


class TokenRequest(Strict):
    """How long a token lasts, and whether it may add and remove voices."""

    seconds: int = Field(600, ge=1, le=MAX_TOKEN_SECONDS)
    voices: bool = False


class _CartesiaGrants(VendorFields):
    tts: bool = True


class CartesiaTokenRequest(VendorFields):
    """The same in Cartesia's words. Such a token only speaks and lists."""

    grants: _CartesiaGrants = _CartesiaGrants()
    expires_in: int = Field(600, ge=1, le=3600)


async def new_token(request: Request) -> Response:
    """Make a short-lived token that stands in for the key."""
    refuse_tokens(request)
    asked = parse(TokenRequest, await read_json(request, optional=True))
    return _token_response(request, asked.seconds, asked.voices)


async def new_cartesia_token(request: Request) -> Response:
    """Make a short-lived token, as Cartesia's API does."""
    refuse_tokens(request)
    asked = parse(CartesiaTokenRequest, await read_json(request, optional=True))
    if not asked.grants.tts:
        raise TurnError("every token of this server can speak, so grants.tts cannot be false", param="grants.tts")
    return _token_response(request, asked.expires_in, voices=False)


def _token_response(request: Request, seconds: int, voices: bool) -> Response:
    index = caller_of(request).key
    # A server with no key accepts anything, so a client's code can be the same with and without one.
    key = "" if index is None else request.app.state.access.keys[index]
    token = make_token(key, Grant(time.time() + seconds, voices))
    return JSONResponse({"token": token, "expires_in": seconds}, headers={"Cache-Control": "no-store"})
