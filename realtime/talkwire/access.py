"""Who may use the server: holders of the key, and no web page but its own."""

import ipaddress
import secrets
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from talkwire.dialects.http import error_response


@dataclass(frozen=True)
class Access:
    api_key: str | None = None
    loopback: bool = True  # whether the server listens there only
    allowed_origins: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class AccessMiddleware:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_checked = scope["type"] != "lifespan" and scope["path"] != "/health"
        refusal = self._refusal(Headers(scope=scope)) if is_checked else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> Response | None:
        access = self._access
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        try:
            host_name, origin_host = urlsplit(f"//{host}").hostname or "", urlsplit(origin or "").netloc
        except ValueError:
            return error_response(400, "the Host or Origin header is malformed")
        # A page can reach loopback under its own name by changing what that name resolves to.
        if access.loopback and not is_loopback(host_name) and host_name not in access.allowed_hosts:
            return error_response(403, "this Host is not allowed; see --allowed-hosts")
        if origin is not None and origin_host != host and not {origin, "*"}.intersection(access.allowed_origins):
            return error_response(403, "requests from this page are not allowed; see --allowed-origins")
        if access.api_key:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(key.encode(), access.api_key.encode()):
                return error_response(401, "the API key is missing or wrong; send it as `Authorization: Bearer KEY`")
        return None
