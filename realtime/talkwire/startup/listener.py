"""The socket on which the server listens."""

import socket
import sys
from contextlib import suppress

from talkwire.limits import IDLE_TURN_SECONDS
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
