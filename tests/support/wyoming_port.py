"""Wyoming beside a server that `serving` has started."""

from contextlib import asynccontextmanager

import ways
from talkwire.dialects.wyoming import serving_wyoming
from talkwire.server.uvicorn_server import bind
from talkwire.service.caller import Totals


@asynccontextmanager
async def with_wyoming(server):
    """Yields what its connections hold. `ways` then finds its port by the server's URL."""
    with bind("127.0.0.1", 0) as listener:
        async with serving_wyoming(server.service, totals := Totals(), listener):
            ways.WYOMING_PORTS[server.url] = listener.getsockname()[1]
            yield totals
