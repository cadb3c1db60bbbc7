"""Starts and stops the engine, and notices when it has died or hung."""

import asyncio
import socket
from collections.abc import Callable

from talkwire.service.engine.link import EngineLink
from talkwire.service.specs import EngineSpec
from talkwire_engine.core.executor import Executor
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Report
from talkwire_engine.messages import Ping

# Checks are counted, not timed, so that a pause of the server's own is not held against the engine.
CHECK_SECONDS = 1.0
STILL_CHECKS = 10  # with no answer, and no work done either
BUSY_CHECKS = 120  # with no answer, though it is working: a loaded CPU can be very slow


class EngineWorker:
    """The engine as a worker for the supervisor."""

    link: EngineLink

    def __init__(self, spec: EngineSpec, report: Report, is_alone: bool, listener: socket.socket | None = None) -> None:
        """Front ends in other processes reach the engine by `listener`, which outlasts its restarts."""
        self.name = "the engine" if is_alone else f"the engine of {spec.name}"
        self._prefix = "" if is_alone else f"{spec.name}: "
        self._spec, self._report, self._listener = spec, report, listener
        self._executor: Executor | None = None
        self.on_restart: Callable[[EngineLink], None] | None = None

    async def start(self) -> None:
        if self._executor and self._executor.is_alive:
            raise SetupError("its thread is still stuck, and only the `mp` executor can be killed; restart the server")
        report, self._report = self._report, lambda *progress: None
        self.link = link = EngineLink(lambda task, done, total: report(self._prefix + task, done, total))
        self._executor = Executor(self._spec.checkpoint, self._spec.layers, self._listener)
        await asyncio.get_running_loop().create_connection(lambda: link, sock=self._executor.link)
        try:
            await link.ready
        except SetupError as error:
            raise SetupError(f"{self._prefix}{error}") from None
        if self.on_restart:
            self.on_restart(link)

    async def until_lost(self) -> str:
        link, executor = self.link, self._executor
        assert executor
        # A process that waits for a hung GPU spins. But with graphs a round takes milliseconds.
        patience = STILL_CHECKS if link.ready.result().uses_graphs else BUSY_CHECKS
        silent = still = 0
        while silent < patience and still < STILL_CHECKS:
            link.has_answered = False
            link.send(Ping())
            await asyncio.wait([link.lost], timeout=CHECK_SECONDS)
            if link.lost.done():
                return "has stopped"
            silent = 0 if link.has_answered else silent + 1
            still = 0 if link.has_answered or executor.has_worked() else still + 1
        executor.kill()
        return "has hung"

    async def stop(self) -> None:
        if self._executor:
            self.link.close()
            if self.link.ready.cancelled():  # one that is still loading would not notice
                self._executor.kill()
            await asyncio.to_thread(self._executor.join)
