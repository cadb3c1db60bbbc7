"""Keeps a worker running: the engine, or a chat model's server."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from talkwire.logs import logger
from talkwire_engine.errors import SetupError

RESTART_SECONDS = 900  # the longest that a later start may take. The first may have to download
MAX_PAUSE_SECONDS = 30  # between starts. A run that lasts longer counts as a good one


class Worker(Protocol):
    """Something that can be started, watched and stopped."""

    name: str

    async def start(self) -> None:
        """Returns once it can serve. Raises `SetupError` if it cannot."""

    async def until_lost(self) -> str:
        """Returns what has happened to it."""

    async def stop(self) -> None:
        """May be called at any time after `start` has been, and more than once."""


@asynccontextmanager
async def supervised(*workers: Worker) -> AsyncIterator[None]:
    """Start the workers side by side, and keep each running. If one cannot start, all are stopped."""
    tasks = [asyncio.create_task(worker.start()) for worker in workers]
    try:
        await asyncio.gather(*tasks)
        tasks = [asyncio.create_task(_keep_running(worker)) for worker in workers]
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await asyncio.gather(*(worker.stop() for worker in workers))


async def _keep_running(worker: Worker) -> None:
    pause, is_running = 0, True
    while True:
        if is_running:
            began = time.monotonic()
            logger.error("%s %s; starting it again", worker.name, await worker.until_lost())
            if time.monotonic() - began > MAX_PAUSE_SECONDS:
                pause = 0
        await worker.stop()
        await asyncio.sleep(pause)
        pause = min(2 * pause or 1, MAX_PAUSE_SECONDS)
        try:
            async with asyncio.timeout(RESTART_SECONDS):
                await worker.start()
        except (SetupError, OSError) as error:
            is_running = False
            logger.error("%s did not start: %s", worker.name, str(error) or "it took too long")
        else:
            is_running = True
            logger.info("%s is running again", worker.name)
