"""uvicorn's protocols, with bounds on what never reaches the app."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.utils import ClientDisconnected
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode, Frame
from websockets.protocol import State

from talkwire.limits import HEADER_SECONDS, MAX_HEADER_BYTES, MAX_UNFINISHED_HEADER_BYTES, UNCOUNTED_BYTES
from talkwire.service.caller import Caller
from talkwire_engine.errors import TurnError

MAX_UNSENT_BYTES = 4 << 20
MAX_FRAME_BYTES = 1 << 20  # a frame is copied as it is sent, so a longer message goes in fragments
FRAGMENT_BYTES = 64  # that each takes beside its data
RECEIPT = b"receipt"


class Http(HttpToolsProtocol):
    """Limits the size and time of headers. They come before any key is checked, and uvicorn has no such limit."""

    _unfinished_bytes = 0  # of all this process's connections
    _counted_bytes = 0  # this one's part of those
    _bytes_since_body = 0
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        self._count(0)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._bytes_since_body += len(data)
        super().data_received(data)
        if self._bytes_since_body > MAX_HEADER_BYTES:
            self.send_400_response(f"The headers are over {MAX_HEADER_BYTES >> 20} MiB.")
        elif not self._count(self._bytes_since_body if self._bytes_since_body > UNCOUNTED_BYTES else 0):
            self.send_400_response("The server holds too many large headers; try again.")
        self._await_request()

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        self._bytes_since_body = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._bytes_since_body = 0
        super().on_body(body)

    def handle_websocket_upgrade(self) -> None:
        super().handle_websocket_upgrade()
        del self.parser  # it is in a cycle with this protocol, which will never hear that the connection is lost

    def _count(self, size: int) -> bool:
        """Say how much of this connection's headers is held, and return whether there is room for that."""
        Http._unfinished_bytes += size - self._counted_bytes
        self._counted_bytes = size
        return not size or Http._unfinished_bytes <= MAX_UNFINISHED_HEADER_BYTES

    def _await_request(self) -> None:
        is_idle = not self.cycle or self.cycle.response_complete
        if is_idle and not self._deadline and self in self.connections:  # once upgraded, it is not among them
            self._deadline = self.loop.call_later(HEADER_SECONDS, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None


class WebSocket(WebSocketsSansIOProtocol):
    """A WebSocket that can tell when its client has read everything, and that counts or bounds all that it holds."""

    awaits_receipt = False
    _fragment_bytes = 0  # of the message that is arriving
    _message_bytes = 0  # of large messages that are queued or in the app
    _latest_bytes = 0  # of those, the one that the app was given last
    _handled_bytes = 0  # and those before it, which it may hold until its answers have been sent
    _counted_bytes = 0  # of all those and the parser's buffer, held in the caller's name

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._sending = asyncio.Lock()
        self._queued_sizes = deque[int]()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._recount()

    def handle_cont(self, event: Frame) -> None:
        self._take_frame(event, super().handle_cont)

    def handle_text(self, event: Frame) -> None:
        self._take_frame(event, super().handle_text)

    def handle_bytes(self, event: Frame) -> None:
        self._take_frame(event, super().handle_bytes)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._recount()

    async def receive(self) -> Any:
        if self._latest_bytes:
            self._handled_bytes, self._latest_bytes = self._handled_bytes + self._latest_bytes, 0
            self._recount()
        message = await super().receive()
        if message["type"] == "websocket.receive":
            self._latest_bytes = self._queued_sizes.popleft()
        return message

    def send(self, message: Any) -> Coroutine[Any, Any, None]:  # not itself a coroutine, which each chunk would pay for
        if self._sending.locked() or len(message.get("bytes") or b"") > MAX_FRAME_BYTES:
            return self._send_in_turn(message)
        return super().send(message)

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

    async def _send_in_turn(self, message: Any) -> None:
        async with self._sending:
            if len(data := message.get("bytes") or b"") <= MAX_FRAME_BYTES:
                return await super().send(message)
            for start in range(0, len(data), MAX_FRAME_BYTES):
                await asyncio.sleep(0)
                await self.writable.wait()
                if self.disconnected or self.conn.state is not State.OPEN:
                    raise ClientDisconnected()
                send = self.conn.send_continuation if start else self.conn.send_binary
                send(data[start : start + MAX_FRAME_BYTES], fin=start + MAX_FRAME_BYTES >= len(data))
                self.transport.write(b"".join(self.conn.data_to_send()))

    def _take_frame(self, frame: Frame, handle: Callable[[Frame], None]) -> None:
        self._fragment_bytes += len(frame.data) + FRAGMENT_BYTES
        handle(frame)
        frame.data = b""  # the parser keeps its last frame until another comes
        if frame.fin and not self.close_sent:
            self._queued_sizes.append(size := self._fragment_bytes if self._fragment_bytes > UNCOUNTED_BYTES else 0)
            self._message_bytes += size
            self._fragment_bytes = 0

    def _recount(self) -> None:
        """Hold in the caller's name what has arrived, and close the socket if there is no room for it."""
        if self._handled_bytes and self.writable.is_set():
            self._message_bytes, self._handled_bytes = self._message_bytes - self._handled_bytes, 0
        size = len(self.conn.reader.buffer) + self._fragment_bytes + self._message_bytes
        more = (size if size > UNCOUNTED_BYTES else 0) - self._counted_bytes
        if not more or self.close_sent or not self.handshake_complete or not (caller := self.scope.get("caller")):
            return
        assert isinstance(caller, Caller)
        try:
            if more < 0:
                caller.release(-more)
            elif caller.is_connected:
                caller.hold(more)
            self._counted_bytes += more
        except TurnError as error:
            self.conn.fail(CloseCode.TRY_AGAIN_LATER, error.message)
            self.handle_parser_exception()
