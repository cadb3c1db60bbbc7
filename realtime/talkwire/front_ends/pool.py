"""The parent of the front ends: it runs the engines, replaces a front end that dies, and passes on signals."""

import asyncio
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from talkwire.front_ends.setup import DRAIN, HEARTBEAT_SECONDS, HURRY, Setup, Shared
from talkwire.service.counters import HEARTBEATS
from talkwire.service.engine.worker import EngineWorker
from talkwire.service.specs import ModelSpec, describe, plan_engines
from talkwire.service.supervisor import supervised
from talkwire.service.tables import Tables
from talkwire.startup.chat import chat_server
from talkwire.startup.listener import CLOSING_SECONDS
from talkwire.startup.models import sharing_gpus
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Report

MAX_DEFAULT_COUNT = 8  # enough for all that one GPU can speak, in any format
NVIDIA_DEVICE = Path("/dev/nvidiactl")
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
HUNG_CHECKS = 30  # with no heartbeat. They are counted, not timed, in case the whole machine was paused


def front_end_count(asked: int | None, specs: Sequence[ModelSpec]) -> int:
    """Return how many front ends to run. By default that is one for CPU models, and half the cores for a GPU."""
    if sys.platform != "linux":
        if asked not in (None, 1):
            raise SetupError("--api-server-count above 1 needs Linux")
        return 1
    if asked:
        return asked
    if not (any(spec.may_use_gpu for spec in specs) and NVIDIA_DEVICE.exists()):
        return 1
    return min(max(usable_cores() // 2, 1), MAX_DEFAULT_COUNT)


def usable_cores() -> int:
    """Return the cores that this process may run on, or fewer if its container has a quota."""
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # there may be no such file, or "max" for a quota
        quota, period = map(int, CPU_QUOTA.read_text().split())
        return min(cores, quota // period)
    return cores


def engine_listener() -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("")  # Linux picks a name that is not a file, so nothing is left behind
    listener.listen(socket.SOMAXCONN)
    return listener


class FrontEndWorker:
    """One front-end process, as a worker for the supervisor."""

    def __init__(self, number: int, setup: Setup, shared: Shared) -> None:
        self.name = f"front end {number}"
        self._number, self._setup, self._shared = number, setup, shared
        self._process: BaseProcess | None = None
        self._is_serving = self._is_draining = False

    async def start(self) -> None:
        await self._wait_for_ever_if_draining()
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        process = context.Process(target=_run_front_end, args=(self._number, self._setup, self._shared, far_end))
        with far_end:
            process.start()
        self._process = process
        await _readable(self._pipe.fileno())
        try:
            problem = self._pipe.recv()
        except (EOFError, ConnectionError):
            problem = f"{self.name} stopped while it was starting"
        await self._wait_for_ever_if_draining()
        if problem:
            raise SetupError(problem)
        self._is_serving = True

    async def until_lost(self) -> str:
        what = await self._watch()
        await self._wait_for_ever_if_draining()
        return what

    async def until_ended(self) -> None:
        if self._process:
            # A descriptor can have only one watcher, and this may have two.
            with open(os.dup(self._process.sentinel), "rb") as sentinel:
                await _readable(sentinel.fileno())

    def drain(self, hurry: bool) -> None:
        self._is_draining = True
        if self._process and not self._is_serving:
            self._process.kill()
        with suppress(OSError):
            self._pipe.send(HURRY if hurry else DRAIN)

    async def stop(self) -> None:
        if process := self._process:
            self._process, self._is_serving = None, False
            process.kill()
            process.join()
            self._pipe.close()
            self._shared.tables.clear(self._number)

    async def _watch(self) -> str:
        last_beat, silent = -1.0, 0
        while silent < HUNG_CHECKS:
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):  # `wait_for` may swallow a cancellation
                    await self.until_ended()
                return "has stopped"
            beat = self._shared.tables.server.cell(HEARTBEATS, self._number)
            last_beat, silent = beat, silent + 1 if beat == last_beat else 0
        return "has hung"

    async def _wait_for_ever_if_draining(self) -> None:
        """A server that is stopping replaces no front end."""
        if self._is_draining:
            await asyncio.Future()


class Pool:
    """The running front ends."""

    def __init__(self, workers: list[FrontEndWorker], summary: str, shutdown_seconds: float) -> None:
        self._workers, self._shutdown_seconds = workers, shutdown_seconds
        self.summary = summary

    async def serve(self) -> None:
        """Wait for SIGTERM or Ctrl-C, and then for the front ends to drain. A second Ctrl-C hurries them."""
        stopping, signals = asyncio.Event(), list[int]()

        def on_signal(number: int) -> None:
            for worker in self._workers:
                worker.drain(hurry=stopping.is_set() and number == signal.SIGINT)
            signals.append(number)
            stopping.set()

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
        await stopping.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._shutdown_seconds + 3 * CLOSING_SECONDS):
                await asyncio.gather(*(worker.until_ended() for worker in self._workers))
        if signals[0] == signal.SIGINT:
            raise KeyboardInterrupt  # for the same exit code as with one front end


@asynccontextmanager
async def start_pool(count: int, setup: Setup, report: Report) -> AsyncIterator[Pool]:
    """Start the engines and `count` front ends, and wait until all serve. Raises `SetupError` if one cannot."""
    async with AsyncExitStack() as stack:
        chat = await stack.enter_async_context(chat_server(setup.config, setup.specs, report))
        planned = plan_engines(setup.specs)
        listeners = [stack.enter_context(engine_listener()) for _ in planned]
        tables = Tables(len(planned), len(setup.specs), count, len(setup.access.keys))
        shared = Shared(os.getpid(), [listener.getsockname() for listener in listeners], tables, chat)
        workers = [FrontEndWorker(number, setup, shared) for number in range(count)]
        planned = plan_engines(await sharing_gpus(setup.config, setup.specs, report))
        engines = [
            EngineWorker(plan, report, len(planned) == 1, listener)
            for plan, listener in zip(planned, listeners, strict=True)
        ]
        await stack.enter_async_context(supervised(*engines, *workers))  # the engines take longest, so go first
        shared.readies.extend(engine.link.ready.result() for engine in engines)
        summary = describe(setup.specs, [ready.summary for ready in shared.readies])
        summary += f".\n{'It has' if len(engines) == 1 else 'They share'} {count} front ends"
        yield Pool(workers, summary, setup.config.shutdown_timeout)


def _run_front_end(number: int, setup: Setup, shared: Shared, parent: Connection) -> None:
    """Only the child imports the server, which would cost the parent half a second before it starts the engines."""
    from talkwire.front_ends.process import run_front_end

    run_front_end(number, setup, shared, parent)


async def _readable(descriptor: int) -> None:
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(descriptor)
