"""Puts the app on a port."""

import asyncio
import socket
import time
from pathlib import Path
from typing import Any

import uvicorn

from talkwire.limits import IDLE_TURN_SECONDS, MAX_MESSAGE_BYTES
from talkwire.server import protocols
from talkwire.server.app import build_app
from talkwire.service.service import DRAIN_CHECK_SECONDS, Service
from talkwire.startup.access import Access
from talkwire.startup.listener import BACKLOG, CLOSING_SECONDS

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
