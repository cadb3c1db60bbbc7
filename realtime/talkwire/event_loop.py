"""Runs a coroutine on the fastest event loop that the platform has, and long work on that loop without hogging it."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import Any, TypeVar

Result = TypeVar("Result")

WORK_SECONDS, REST_SECONDS = 0.002, 0.004


def run_loop(main: Coroutine[Any, Any, Result]) -> Result:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


async def with_rests(steps: Iterable[Result]) -> AsyncIterator[Result]:
    """Yield each step. Merely giving way between them would still keep the GIL from an engine on another thread."""
    rest_at = time.monotonic() + WORK_SECONDS
    for step in steps:
        yield step
        if time.monotonic() > rest_at:
            await asyncio.sleep(REST_SECONDS)
            rest_at = time.monotonic() + WORK_SECONDS
