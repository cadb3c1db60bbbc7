"""uvicorn's protocols, with bounds on what never reaches the app."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.protocol import State

from talkwire.limits import HEADER_SECONDS, MAX_HEADER_BYTES

MAX_UNSENT_BYTES = 4 << 20
RECEIPT = b"receipt"


class Http(HttpToolsProtocol):
    """Limits the size and time of headers. They come before any key is checked, and uvicorn has no such limit."""

    _bytes_since_body = 0
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._bytes_since_body += len(data)
        super().data_received(data)
        if self._bytes_since_body > MAX_HEADER_BYTES:
            self.send_400_response(f"The headers are over {MAX_HEADER_BYTES >> 20} MiB.")
        self._await_request()

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        self._bytes_since_body = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._bytes_since_body = 0
        super().on_body(body)

    def _await_request(self) -> None:
        is_idle = not self.cycle or self.cycle.response_complete
        if is_idle and not self._deadline and self in self.connections:  # once upgraded, it is not among them
            self._deadline = self.loop.call_later(HEADER_SECONDS, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None


class WebSocket(WebSocketsSansIOProtocol):
    """A WebSocket that can tell when its client has read everything, and that bounds its unsent pongs."""

    awaits_receipt = False

    def ask_for_receipt(self) -> None:
        """A client answers a ping only once it has read all that came before."""
        if self.conn.state is State.OPEN:
            self.awaits_receipt = True
            self.conn.send_ping(RECEIPT)
            self.transport.write(b"".join(self.conn.data_to_send()))

    def handle_pong(self, event: Frame) -> None:
        self.awaits_receipt &= event.data != RECEIPT
        super().handle_pong(event)

    def connection_lost(self, exc: Exception | None) -> None:
        """The parser is in a cycle, and full collections are rare, so it would keep its last message for long."""
        super().connection_lost(exc)
        self.conn.parser.close()
        self.conn.reader.buffer.clear()
        self.frames.clear()

    def handle_ping(self) -> None:
        """Answers to a client that pings and never reads would pile up without end."""
        if self.transport.get_write_buffer_size() < MAX_UNSENT_BYTES:
            super().handle_ping()
        else:
            self.conn.data_to_send()
