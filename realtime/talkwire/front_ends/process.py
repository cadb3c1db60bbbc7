"""One front-end process: it serves the shared port, and speaks through the engines that its parent runs."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from multiprocessing.connection import Connection

from talkwire.dialects.wyoming import serving_wyoming
from talkwire.event_loop import run_loop
from talkwire.front_ends.setup import HEARTBEAT_SECONDS, HURRY, Setup, Shared
from talkwire.launch import check_model_flags, service_options
from talkwire.logs import logging_to_stderr
from talkwire.server.collector import collect_only_when_needed
from talkwire.server.uvicorn_server import build_server
from talkwire.service.counters import HEARTBEATS
from talkwire.service.engine.link import EngineLink
from talkwire.service.served_engine import ServedEngine
from talkwire.service.service import Service, load_libraries
from talkwire.service.specs import deploys_on
from talkwire.startup.listener import accepting
from talkwire.text.reader import preload
from talkwire_engine.core.executor import follow_parent
from talkwire_engine.errors import SetupError

ENGINE_WAIT_SECONDS = 2.0  # after which a replacement front end serves without an engine that is down


def run_front_end(number: int, setup: Setup, shared: Shared, parent: Connection) -> None:
    """Serve until the parent says to drain. The parent is sent None once it is serving, or why it cannot."""
    if not follow_parent(shared.parent_id):
        return
    shared.tables.write_as(number)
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
        # These are done while the engines load. Only a `platforms` block can make a model's config another.
        load_libraries()
        specs = setup.specs
        frontends = [spec.checkpoint.frontend(spec.layers.resolve()) for spec in specs]
        preload([language for frontend in frontends for language in frontend.info.languages])
        connecting = [asyncio.create_task(_connect(address)) for address in shared.engine_addresses]
        await asyncio.wait(connecting, timeout=ENGINE_WAIT_SECONDS if shared.readies else None)
        links = [
            task.result() if task.done() else EngineLink.to_stopped_engine(shared.readies[number])
            for number, task in enumerate(connecting)
        ]
        for place, deploy in enumerate(deploys_on(specs, [link.ready.result().platform for link in links])):
            if deploy != specs[place].layers.resolve():
                frontends[place] = specs[place].checkpoint.frontend(deploy)
        service = Service(options, specs, frontends, links, shared.tables)
        check_model_flags(specs, service.models)
        if not shared.readies:  # else this one replaces another, and the engines know their speed
            await service.measure_engines()
        collect_only_when_needed(service.totals)
        keepers = [asyncio.create_task(service.keep_evicting()), asyncio.create_task(_beat(shared))]
        for engine, first, address in zip(service.engines, connecting, shared.engine_addresses, strict=True):
            keepers.append(asyncio.create_task(_stay_attached(engine, first, address, shared.tables.server.own == 0)))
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


async def _stay_attached(
    engine: ServedEngine, first: asyncio.Task[EngineLink], address: bytes, counts_restarts: bool
) -> None:
    link = await first
    while True:
        if link is not engine.link:
            engine.attach(link)
            if counts_restarts:
                engine.metrics.restarts.add(1)
        await asyncio.shield(link.lost)
        link = await _connect(address)


async def _beat(shared: Shared) -> None:
    """Show the parent that this event loop is turning."""
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        shared.tables.server.tally(HEARTBEATS).add(1)
