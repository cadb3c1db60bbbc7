"""A full garbage collection stops every listener, so none must be needed, and none runs for live connections alone."""

import asyncio
import gc
import weakref

import pytest

import ways
from servers import until
from talkwire.server import collector
from talkwire.service.caller import Caller, Totals


class Node:
    def __init__(self):
        self.itself = self


@pytest.fixture
def own_collections():
    """Puts the process's collector back as it was."""
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.disable()
    yield
    gc.set_debug(0)
    gc.garbage.clear()
    gc.set_threshold(*thresholds)
    gc.unfreeze()
    gc.enable()


async def test_no_dialect_leaves_its_turn_or_its_connection_in_a_cycle(server, own_collections):
    for way in ways.WAYS:
        await ways.all_of(way(server.url, "Hello there."))
    await until(lambda: not server.uvicorn.server_state.connections and not server.uvicorn.server_state.tasks)
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    assert not {type(each) for each in gc.garbage if type(each).__module__.startswith(("talkwire", "uvicorn"))}


async def test_only_memory_that_connections_do_not_explain_brings_a_full_collection(own_collections, monkeypatch):
    monkeypatch.setattr(collector, "CHECK_SECONDS", 0)
    monkeypatch.setattr(collector, "SPARE_BLOCKS", 10_000)
    collector.collect_only_when_needed(totals := Totals())
    callers = [Caller(totals=totals) for _ in range(500)]
    for caller in callers:
        caller.connect()
    for _ in range(50_000):
        garbage = weakref.ref(Node())
    for _ in range(10):
        await asyncio.sleep(0)
    assert garbage() and gc.get_threshold()[2] == collector.NEVER
    for caller in callers:
        caller.disconnect()
    await until(lambda: not garbage())
