"""One front-end process: it serves the shared port, and speaks through the engine that its parent runs."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from talkwire.config import Config
from talkwire.dialects.wyoming import serving_wyoming
from talkwire.event_loop import run_loop
from talkwire.launch import ChatServer, check_model_flags, service_options
from talkwire.logs import logging_to_stderr
from talkwire.server.auth import Access
from talkwire.server.uvicorn_server import accepting, build_server
from talkwire.service.counters import HEARTBEATS, Counters
from talkwire.service.engine.link import EngineLink
from talkwire.service.served_model import ServedModel
from talkwire.service.service import Service, load_libraries
from talkwire.text.reader import preload
from talkwire_engine.config.merge import DeployLayers
from talkwire_engine.core.executor import follow_parent
from talkwire_engine.core.gc_tuning import tune_gc
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Checkpoint

HEARTBEAT_SECONDS = 1.0
DRAIN, HURRY = "drain", "hurry"  # what the parent can ask


@dataclass(frozen=True)
class Setup:
    """All that a front end is started with."""

    config: Config
    access: Access
    checkpoint: Checkpoint
    layers: DeployLayers
    listener: socket.socket
    certfile: Path | None = None
    keyfile: Path | None = None
    wyoming: socket.socket | None = None


@dataclass(frozen=True)
class Shared:
    """What the parent has made for all its front ends."""

    parent_id: int
    engine_address: bytes
    counters: Counters
    chat: ChatServer | None


def run_front_end(number: int, setup: Setup, shared: Shared, parent: Connection) -> None:
    """Serve until the parent says to drain. The parent is sent None once it is serving, or why it cannot."""
    if not follow_parent(shared.parent_id):
        return
    shared.counters.own = number
    try:
        with logging_to_stderr(setup.config.log_turns):
            run_loop(_serve(setup, shared, parent))
    except SetupError as error:
        parent.send(str(error))


async def _serve(setup: Setup, shared: Shared, parent: Connection) -> None:
    async with (
        _joined_service(setup, shared) as service,
        serving_wyoming(service, setup.wyoming) if setup.wyoming else nullcontext(),
    ):
        server = build_server(service, setup.access, setup.certfile, setup.keyfile)
        server.capture_signals = nullcontext  # type: ignore[method-assign, assignment]  # they are the parent's

        def obey() -> None:
            try:
                server.force_exit = parent.recv() == HURRY
            except EOFError:
                asyncio.get_running_loop().remove_reader(parent.fileno())
            server.should_exit = True

        asyncio.get_running_loop().add_reader(parent.fileno(), obey)
        parent.send(None)
        await server.serve(accepting(setup.listener))


@asynccontextmanager
async def _joined_service(setup: Setup, shared: Shared) -> AsyncIterator[Service]:
    async with service_options(setup.config, shared.chat) as options:
        # These are done while the engine loads. Only a `platforms` block can make its config another.
        load_libraries()
        deploy = setup.layers.resolve()
        frontend = setup.checkpoint.frontend(deploy)
        preload(frontend.info.languages)
        link = await _connect(shared.engine_address)
        if link.ready.result().deploy != deploy:
            frontend = setup.checkpoint.frontend(link.ready.result().deploy)
        service = Service(options, ServedModel(options.model, frontend, link, shared.counters), shared.counters)
        check_model_flags(setup.config, service)
        tune_gc()
        keepers = [asyncio.create_task(_stay_attached(service, shared)), asyncio.create_task(_beat(service, shared))]
        try:
            yield service
        finally:
            for keeper in keepers:
                keeper.cancel()


async def _connect(address: bytes) -> EngineLink:
    """Wait for the engine. Its listener is the parent's, so a connection waits there while the engine restarts."""
    while True:
        link, connection = EngineLink(lambda *progress: None), socket.socket(socket.AF_UNIX)
        connection.connect(address)
        await asyncio.get_running_loop().create_unix_connection(lambda: link, sock=connection)  # noqa: B023
        try:
            await link.ready
        except SetupError:  # it was accepted by an engine that was about to die
            continue
        return link


async def _stay_attached(service: Service, shared: Shared) -> None:
    while True:
        await asyncio.shield(service.model.link.lost)
        service.reattach(await _connect(shared.engine_address))
        if shared.counters.own == 0:
            service.metrics.restarts.inc()


async def _beat(service: Service, shared: Shared) -> None:
    """Show the parent that this event loop is turning, and make room for turns that other front ends may get."""
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        shared.counters.tally(HEARTBEATS).add(1)
        service.evict_for_others()
