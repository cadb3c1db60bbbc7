"""A WebSocket that carries several turns at once, each under an id of the client's choosing."""

import asyncio
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from pydantic_core import to_json
from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect

from talkwire.dialects.common.http import caller_of
from talkwire.limits import MAX_TURNS_PER_SOCKET
from talkwire.service.service import Service
from talkwire_engine.errors import TurnError

REMEMBERED_IDS = 1024
MAX_REASON_BYTES = 123  # all that a close frame has room for


class Cancellable(Protocol):
    """A dialect's own record of one reply."""

    def cancel(self) -> None: ...


Reply = TypeVar("Reply", bound=Cancellable)


class Running(NamedTuple, Generic[Reply]):
    """A reply, and the task that sends it."""

    reply: Reply
    task: asyncio.Task[None]


class RecentIds:
    """The latest ids of turns that have ended, for which a client may still be sending."""

    def __init__(self) -> None:
        self._ids: OrderedDict[str, None] = OrderedDict()

    def __contains__(self, turn_id: str) -> bool:
        return turn_id in self._ids

    def add(self, turn_id: str) -> None:
        self._ids[turn_id] = None
        if len(self._ids) > REMEMBERED_IDS:
            self._ids.popitem(last=False)

    def discard(self, turn_id: str) -> None:
        self._ids.pop(turn_id, None)


class MultiplexedSocket(ABC, Generic[Reply]):
    """Reads frames for a dialect's `handle`, limits its replies, and cancels them all when the socket closes."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self.service: Service = socket.app.state.service
        self.caller = caller_of(socket)
        self.running: dict[str, Running[Reply]] = {}

    @abstractmethod
    async def handle(self, frame: Message) -> None:
        """Act on one frame from the client. A bad one is answered, not raised."""

    async def serve(self) -> None:
        try:
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                await self.handle(frame)
                del frame  # or an idle socket would keep its last message
        finally:
            for turn_id in list(self.running):
                self.abort(turn_id)

    def require_room(self) -> None:
        if len(self.running) >= MAX_TURNS_PER_SOCKET:
            full = TurnError(f"a socket carries at most {MAX_TURNS_PER_SOCKET} turns at once", "overloaded")
            raise self.service.count_refusal(self.caller, full)

    def run(self, turn_id: str, reply: Reply, sending: Coroutine[Any, Any, None]) -> None:
        """Start to send a reply. `sending` must take its id out of `running` when it ends."""
        self.running[turn_id] = Running(reply, asyncio.create_task(sending))

    def abort(self, turn_id: str) -> None:
        """Cancel a reply, if there is one with this id, and send nothing more of it."""
        if running := self.running.pop(turn_id, None):
            running.reply.cancel()
            running.task.cancel()

    async def send(self, frame: bytes | str) -> None:
        # A closed socket raises one or the other. `serve` hears of it too, and cleans up.
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.send({"type": "websocket.send", "bytes" if isinstance(frame, bytes) else "text": frame})

    async def send_json(self, message: dict[str, Any]) -> None:
        await self.send(to_json(message).decode())

    async def close(self, code: int = 1000, reason: str = "") -> None:
        """Close the socket from this side, which ends `serve`."""
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.close(code, reason.encode()[:MAX_REASON_BYTES].decode(errors="ignore"))
