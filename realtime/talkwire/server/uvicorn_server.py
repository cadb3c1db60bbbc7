"""Puts the app on a port."""

import asyncio
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn

from talkwire.limits import IDLE_TURN_SECONDS, MAX_MESSAGE_BYTES
from talkwire.server import protocols
from talkwire.server.app import build_app
from talkwire.server.auth import Access
from talkwire.service.service import DRAIN_CHECK_SECONDS, Service
from talkwire_engine.errors import SetupError

CLOSING_SECONDS = 3  # for sockets to send what they hold, once every turn has ended
BACKLOG = 2048
MAX_KERNEL_UNSENT_BYTES = 128 << 10  # by default it takes 4 MiB, so a paused player would be made minutes of speech


def bind(host: str, port: int) -> socket.socket:
    """Take the port before the model loads, so that a clash shows at once. Early clients wait in its backlog."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if sys.platform == "linux":  # else a client that never reads keeps its connection, and what waits to be sent
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(1000 * IDLE_TURN_SECONDS))
            with suppress(OSError):  # some sandboxes lack it
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, MAX_KERNEL_UNSENT_BYTES)
        listener.bind(address)
        listener.listen(BACKLOG)
    except OSError as error:
        raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}; choose with --host and --port") from None
    return listener


def accepting(listener: socket.socket) -> list[socket.socket]:
    """libuv accepts one connection a socket in each pass of the loop, which under load is too few."""
    # `dup` gives its mode to every process that shares the port, and a blocking accept would freeze a front end.
    listener.setblocking(False)
    return [listener, *(listener.dup() for _ in range(7))]


SOCKET_OPTIONS: dict[str, Any] = {
    "http": protocols.Http,
    "ws": protocols.WebSocket,
    "ws_max_size": MAX_MESSAGE_BYTES,
    "ws_per_message_deflate": False,  # audio does not compress, and trying takes time
    "ws_ping_timeout": IDLE_TURN_SECONDS,  # a client that is busy playing answers pings late
}


class DrainingServer(uvicorn.Server):
    """uvicorn's server, which on a signal first lets live turns finish and be read."""

    service: Service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        deadline = time.monotonic() + self.service.options.shutdown_seconds
        await self.service.drain(hurry=lambda: self.force_exit)  # first, since uvicorn closes WebSockets at once
        # A client that reads as it plays still has audio on its way, which closing under it could lose.
        deadline = min(deadline, self.service.playing_until + CLOSING_SECONDS)
        for connection in self.server_state.connections:
            if isinstance(connection, protocols.WebSocket):
                connection.ask_for_receipt()
        while self._is_being_read() and time.monotonic() < deadline and not self.force_exit:
            await asyncio.sleep(DRAIN_CHECK_SECONDS)
        await super().shutdown(sockets)

    def _is_being_read(self) -> bool:
        return any(
            each.awaits_receipt if isinstance(each, protocols.WebSocket) else each.transport.get_write_buffer_size()
            for each in self.server_state.connections
        )


def build_server(
    service: Service, access: Access, certfile: Path | None = None, keyfile: Path | None = None
) -> uvicorn.Server:
    config = uvicorn.Config(
        build_app(service, access),
        **SOCKET_OPTIONS,
        ssl_certfile=certfile,
        ssl_keyfile=keyfile,
        backlog=BACKLOG,
        proxy_headers=False,
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=CLOSING_SECONDS,
    )
    server = DrainingServer(config)
    server.service = service
    return server
