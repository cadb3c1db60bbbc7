"""Several front ends are one server: for limits, metrics, voices, faults and signals."""

import asyncio
import os
import re
import signal
from contextlib import AsyncExitStack, aclosing
from socket import socket as Socket

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosed

import ways
from fakes import DIE, FAIL, NAN, NAN_AUDIO, fake, heard
from processes import descendants, is_running
from servers import FAKE_TALKWIRE, PATIENCE_SECONDS, audio_of, serve_command, socket_to, spec_of, talkwire, until
from talkwire.config import Config
from talkwire.front_ends import pool
from talkwire.front_ends.setup import Setup
from talkwire.startup.access import Access
from talkwire.startup.listener import accepting, bind
from tiny_qwen import clip

ENDLESS = "On and on. " * 5000


def two_front_ends(*arguments):
    return serve_command("fake", "--api-server-count", 2, *arguments, program=FAKE_TALKWIRE)


@pytest.fixture(scope="module")
def shared_server():
    with two_front_ends("--max-turns-per-key", 3) as server:
        yield server


def front_end_of(server, socket):
    port = socket.connection.local_address[1]
    children = psutil.Process(server.pid).children()
    [owner] = [each for each in children if any(c.raddr and c.raddr.port == port for c in each.net_connections("tcp"))]
    return owner


async def one_socket_to_each(server, stack):
    """The second is made while the first one's front end is stopped, so that the other must accept it."""
    first = await stack.enter_async_context(socket_to(server.url))
    front_end_of(server, first).suspend()
    try:
        return first, await stack.enter_async_context(socket_to(server.url))
    finally:
        front_end_of(server, first).resume()


def metric(server, name):
    page = httpx.get(f"{server.url}/metrics", timeout=PATIENCE_SECONDS).text
    return sum(map(float, re.findall(rf"^talkwire_{name}\b\S* (\S+)$", page, re.MULTILINE)))


async def said(socket, text, **settings):
    await socket.send("start", "say", input=text, **settings)
    messages = await socket.until_ended("say")
    return messages[-1].get("message") or heard(audio_of(messages, "say"))


async def test_a_keys_limit_the_metrics_and_the_voices_hold_across_them(shared_server):
    async with AsyncExitStack() as stack:
        sockets = await one_socket_to_each(shared_server, stack)
        upload = {"data": {"name": "ann", "consent": "yes"}, "files": {"audio_sample": clip(1)}}
        httpx.post(f"{shared_server.url}/v1/audio/voices", **upload, timeout=PATIENCE_SECONDS).raise_for_status()
        before = metric(shared_server, "turns_total")
        assert [await said(socket, "Hi", voice="ann") for socket in sockets] == ["Hi", "Hi"]
        assert metric(shared_server, "turns_total") == before + 2
        for socket, name in zip(sockets * 2, "abc", strict=False):
            await socket.send("start", name)
        await until(lambda: metric(shared_server, "active_turns") == 3)
        for socket in sockets:
            assert "this key already has 3" in await said(socket, "Hi")
    await until(lambda: metric(shared_server, "active_turns") == 0)


async def test_a_fault_or_a_lost_socket_on_one_leaves_the_others_turn_whole(shared_server):
    async with AsyncExitStack() as stack:
        troubled, other = await one_socket_to_each(shared_server, stack)
        await other.send("start", "a")
        await other.send("text", "a", text="Nothing is wrong ")
        await other.send("flush", "a")
        for fault in FAIL, NAN, NAN_AUDIO:
            await troubled.send("start", "a", input=f"Well {fault}")
            assert (await troubled.until_ended("a"))[-1]["code"] == "engine_error"
        await troubled.send("start", "a", input=ENDLESS)
        await troubled.receive()
        troubled.connection.transport.abort()
        await until(lambda: metric(shared_server, "active_turns") == 1)
        await other.send("text", "a", text="here.")
        await other.send("end", "a")
        assert heard(audio_of(await other.until_ended("a"), "a")).replace(" ", "") == "Nothingiswronghere."
    await until(lambda: (metric(shared_server, "active_turns"), metric(shared_server, "engine_segments")) == (0, 0))


async def test_a_front_end_that_dies_costs_only_its_own_connections_and_is_replaced(shared_server):
    async with AsyncExitStack() as stack:
        doomed, other = await one_socket_to_each(shared_server, stack)
        await doomed.send("start", "a", input=ENDLESS)
        await other.send("start", "b")
        await until(lambda: metric(shared_server, "active_turns") == 2)
        front_end_of(shared_server, doomed).kill()
        with pytest.raises(ConnectionClosed):
            await doomed.until_ended("a")
        await until(lambda: (metric(shared_server, "active_turns"), metric(shared_server, "engine_segments")) == (1, 0))
        await other.send("text", "b", text="Still here")
        await other.send("end", "b")
        assert heard(audio_of(await other.until_ended("b"), "b")) == "Still here"
        await until(lambda: "is running again" in shared_server.log.read_text())
        assert [await said(socket, "Hi") for socket in await one_socket_to_each(shared_server, stack)] == ["Hi", "Hi"]


async def test_when_the_engine_dies_all_hear_of_it_and_go_on_with_the_next(shared_server):
    async with AsyncExitStack() as stack:
        sockets = await one_socket_to_each(shared_server, stack)
        await sockets[0].send("start", "waiting")
        await until(lambda: metric(shared_server, "active_turns") == 1)
        assert await said(sockets[1], f"Oh {DIE}") == "the speech engine has stopped"
        assert (await sockets[0].until_ended("waiting"))[-1]["code"] == "unavailable"
        for socket in sockets:
            async with asyncio.timeout(PATIENCE_SECONDS):
                while await said(socket, "Hi") != "Hi":
                    await asyncio.sleep(0.1)
        await until(lambda: metric(shared_server, "engine_restarts_total") == 1)


async def test_sigterm_lets_the_turns_of_all_finish():
    with two_front_ends() as server:
        children = descendants(server.pid)
        async with AsyncExitStack() as stack:
            sockets = await one_socket_to_each(server, stack)
            for socket in sockets:
                await socket.send("start", "a")
            await until(lambda: metric(server, "active_turns") == 2)
            for pid in (server.pid, *children):  # as a service manager does
                os.kill(pid, signal.SIGTERM)
            for socket in sockets:
                while await said(socket, "Late") != "the server is shutting down":
                    await asyncio.sleep(0.05)
            for socket in sockets:
                await socket.send("text", "a", text="Bye")
                await socket.send("end", "a")
                assert heard(audio_of(await socket.until_ended("a"), "a")) == "Bye"
        assert await asyncio.to_thread(server.wait, PATIENCE_SECONDS) == 0
        await until(lambda: not any(map(is_running, children)))
        assert "Traceback" not in server.log.read_text()


async def test_no_process_outlives_a_killed_server():
    with two_front_ends() as server:
        children = descendants(server.pid)
        async with aclosing(ways.native(server.url, ENDLESS)) as audio:
            await anext(audio)
            server.kill()
            await until(lambda: not any(map(is_running, children)))
    assert len(children) >= 3


async def test_one_that_hangs_is_replaced_and_a_stopping_server_replaces_none(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(pool, "HUNG_CHECKS", 4)
    with bind("127.0.0.1", 0) as listener:
        setup = Setup(Config(voices_dir=tmp_path), Access(), [spec_of(fake())], listener)
        async with pool.start_pool(1, setup, lambda *progress: None) as running:
            [worker] = running._workers
            hung = worker._process.pid
            os.kill(hung, signal.SIGSTOP)
            await until(lambda: "front end 0 has hung" in caplog.text and not is_running(hung) and worker._process)
            worker.drain(hurry=False)  # while its replacement is starting
            await worker.until_ended()
            replacement = worker._process
            await asyncio.sleep(1.2)
            assert worker._process is replacement and not replacement.is_alive()


async def test_once_one_has_begun_to_stop_the_others_take_no_turn_before_they_are_told(tmp_path):
    with bind("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        setup = Setup(Config(voices_dir=tmp_path), Access(), [spec_of(fake())], listener)
        async with pool.start_pool(2, setup, lambda *progress: None) as running:
            first, _ = running._workers
            first.drain(hurry=False)
            await first.until_ended()
            with pytest.raises(ways.Failed, match=r"503 .*shutting down"):
                await ways.all_of(ways.whole(url, "Too late."))


@pytest.mark.parametrize(("quota", "cores"), [("200000 100000", 2), ("max 100000", 64), ("9000000 100000", 64)])
def test_a_containers_quota_bounds_the_cores(monkeypatch, tmp_path, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(pool, "CPU_QUOTA", tmp_path / "cpu.max")
    pool.CPU_QUOTA.write_text(f"{quota}\n")
    assert pool.usable_cores() == cores


def test_one_that_is_starting_never_makes_the_shared_port_block():
    with bind("127.0.0.1", 0) as serving:
        serving.setblocking(False)
        for copy in accepting(Socket(fileno=os.dup(serving.fileno()))):  # as a new process is given it
            copy.close()
        assert not os.get_blocking(serving.fileno())


def test_a_front_ends_error_stops_the_server_with_its_cause():
    result = talkwire("serve", "--port", 0, "--api-server-count", 2, "--task-type", "Base", program=FAKE_TALKWIRE)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "--task-type is Base, but" in result.stderr
