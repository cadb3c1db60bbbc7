"""Wyoming beside a server that `serving` has started."""

from contextlib import asynccontextmanager

import ways
from talkwire.dialects.wyoming import serving_wyoming
from talkwire.startup.listener import bind


@asynccontextmanager
async def with_wyoming(server):
    """While this lasts, `ways` finds its port by the server's URL."""
    with bind("127.0.0.1", 0) as listener:
        async with serving_wyoming(server.service, listener):
            ways.WYOMING_PORTS[server.url] = listener.getsockname()[1]
            yield
