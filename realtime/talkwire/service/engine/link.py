"""The server's end of the socket to the engine."""

import asyncio
from collections.abc import Callable
from typing import Self, cast

from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Report
from talkwire_engine.messages import (
    CannotStart,
    ClipEncoded,
    Command,
    EncodeClip,
    Event,
    EvictClip,
    Load,
    Loading,
    Open,
    Ping,
    Ready,
    Unpacker,
    pack,
)


class EngineLink(asyncio.Protocol):
    """Sends commands to one run of the engine, and passes its events to `on_event`."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._unpacker = Unpacker()
        self._transport: asyncio.Transport | None = None
        self._outbox: list[Command | EncodeClip | EvictClip | Ping] = []
        self.ready: asyncio.Future[Ready] = asyncio.get_running_loop().create_future()
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.on_event: Callable[[Event | ClipEncoded | Load], None] | None = None
        self.has_answered = False

    @classmethod
    def to_stopped_engine(cls, ready: Ready) -> Self:
        """Return a link that is never alive, to an engine that was once `ready`."""
        link = cls(lambda *progress: None)
        link.ready.set_result(ready)
        return link

    @property
    def alive(self) -> bool:
        return self._transport is not None and not self._transport.is_closing()

    def send(self, command: Command | EncodeClip | EvictClip | Ping) -> None:
        """Commands from one pass of the event loop travel together. `Open` goes at once: a burst's pass is long."""
        self._outbox.append(command)
        if isinstance(command, Open):
            self._flush()
        elif len(self._outbox) == 1:
            asyncio.get_running_loop().call_soon(self._flush)

    def close(self) -> None:
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.has_answered = True
        for message in self._unpacker.feed(data):
            match message:
                case Loading():
                    self._report(message.task, message.done, message.total)
                case Ready() | CannotStart() if self.ready.cancelled():  # another engine has failed to start
                    pass
                case Ready():
                    self.ready.set_result(message)
                case CannotStart():
                    self.ready.set_exception(SetupError(message.reason))
                case _ if self.on_event:
                    self.on_event(message)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.ready.done():
            self.ready.set_exception(SetupError("the engine stopped while it was loading the model"))
        self.lost.set_result(None)

    def _flush(self) -> None:
        commands, self._outbox = self._outbox, []
        if commands and self._transport and self.alive:
            self._transport.write(pack(commands))
