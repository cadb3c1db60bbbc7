"""Accepts Wyoming's connections, under the same limits as the app's."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from talkwire.dialects.wyoming.connection import Connection, error_event
from talkwire.dialects.wyoming.framing import MAX_LINE_BYTES
from talkwire.service.caller import Caller
from talkwire.service.service import Service
from talkwire_engine.errors import TurnError

CLOSING_SECONDS = 3  # for a connection to send what it still holds
BACKLOG = 2048


@asynccontextmanager
async def serving_wyoming(service: Service, listener: socket.socket) -> AsyncIterator[None]:
    """Serve Wyoming on a bound socket, which stays the caller's. Leaving cuts its turns, so drain first."""
    handlers: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        handlers.add(task := asyncio.create_task(_serve(service, reader, writer)))
        task.add_done_callback(handlers.discard)

    listener.setblocking(False)  # else `dup` would make it block, in the other front ends too
    server = await asyncio.start_server(accept, sock=listener.dup(), limit=MAX_LINE_BYTES, backlog=BACKLOG)
    try:
        yield
    finally:
        server.close()
        for task in handlers:
            task.cancel()
        await asyncio.gather(*handlers, return_exceptions=True)


async def _serve(service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    caller = Caller("wyoming", service.totals)
    try:
        caller.connect()
        await Connection(service, caller, reader, writer).serve()
    except TurnError as error:  # this also shuts out web pages, whose first line is HTTP's
        if not writer.is_closing():
            writer.write(error_event(error))
    except OSError:  # it was lost, or idle for too long
        pass
    finally:
        caller.disconnect()
        await _close(writer)


async def _close(writer: asyncio.StreamWriter) -> None:
    writer.close()
    try:
        with suppress(OSError):
            async with asyncio.timeout(CLOSING_SECONDS):
                await writer.wait_closed()
    finally:
        if writer.transport.get_write_buffer_size():
            writer.transport.abort()
