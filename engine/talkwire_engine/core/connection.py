"""The engine's end of the socket to one front end."""

import socket
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from talkwire_engine.messages import Unpacker, pack

SEND_BUFFER_BYTES = 4 << 20  # about a round's audio; the system may grant less
DONT_WAIT = getattr(socket, "MSG_DONTWAIT", 0)  # Windows lacks it


class Connection:
    """Sends and receives messages. A front end that reads late holds up neither the engine nor the other front ends."""

    def __init__(self, number: int, link: socket.socket) -> None:
        self.number, self.socket = number, link
        link.setblocking(True)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        self._unpacker = Unpacker()
        self._writer = ThreadPoolExecutor(1, "writer")
        self._backlog: Future[None] | None = None

    def receive(self) -> list[Any] | None:
        """Return the messages that have arrived, or None if the other end has closed. Call it when there is data."""
        try:
            data = self.socket.recv(1 << 20)
        except ConnectionError:
            return None
        return self._unpacker.feed(data) if data else None

    def send(self, messages: list[Any]) -> None:
        """Send what the socket takes at once, and leave the rest to a thread. `receive` notices a closed socket."""
        data = memoryview(pack(messages))
        if not self._backlog or self._backlog.done():
            with suppress(BlockingIOError, ConnectionError):
                data = data[self.socket.send(data, DONT_WAIT) :]
        if data:
            self._backlog = self._writer.submit(self.socket.sendall, data)

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # which wakes the writer
        self._writer.shutdown()
        self.socket.close()
