"""Puts the app on a port."""

import socket
from pathlib import Path

import uvicorn

from talkwire.access import Access
from talkwire.app import build_app
from talkwire.limits import IDLE_TURN_SECONDS, MAX_MESSAGE_BYTES
from talkwire.service import Service
from talkwire_engine.errors import SetupError

SHUTDOWN_SECONDS = 5
BACKLOG = 2048


def bind(host: str, port: int) -> socket.socket:
    """Take the port before the model loads, so that a clash shows at once. Early clients wait in its backlog."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(BACKLOG)
    except OSError as error:
        raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}; choose with --host and --port") from None
    return listener


def accepting(listener: socket.socket) -> list[socket.socket]:
    """libuv accepts one connection a socket in each pass of the loop, which under load is too few."""
    return [listener, *(listener.dup() for _ in range(7))]


def build_server(
    service: Service, access: Access, certfile: Path | None = None, keyfile: Path | None = None
) -> uvicorn.Server:
    config = uvicorn.Config(
        build_app(service, access),
        ws="websockets-sansio",
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,  # audio does not compress, and trying takes time
        ws_ping_timeout=IDLE_TURN_SECONDS,  # a client that is busy playing answers pings late
        ssl_certfile=certfile,
        ssl_keyfile=keyfile,
        backlog=BACKLOG,
        proxy_headers=False,
        lifespan="off",
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)
