"""The real command and its children, under real signals."""

import asyncio
import os
import re
import resource
import signal
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from socket import create_connection

import httpx
import pytest

import ways
from fakes import FAIL, STALL, heard
from processes import descendants, engine_of, is_running
from servers import FAKE_TALKWIRE, PATIENCE_SECONDS, audio_of, serve_command, socket_to, talkwire, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

# It has a child of its own, and neither heeds SIGTERM.
STUBBORN_VLLM = f"""#!{sys.executable}
import os, signal, subprocess, sys
sys.path.append({str(Path(__file__).parents[1] / "support")!r})
from mock_chat import mock_chat
assert os.environ["VLLM_NO_USAGE_STATS"] == "1" and sys.argv[sys.argv.index("--host") + 1] == "127.0.0.1"
if "--fail" in sys.argv:
    sys.exit("no room for the weights: " + str(sys.argv))
if "--slow" in sys.argv:
    subprocess.run(["sleep", "600"])
signal.signal(signal.SIGTERM, signal.SIG_IGN)
with mock_chat(port=int(sys.argv[sys.argv.index("--port") + 1])):
    subprocess.run(["sleep", "600"])
"""


@pytest.fixture(params=[1, 2], ids=["one front end", "two"])
def front_ends(request):
    return ["--api-server-count", str(request.param)]


@pytest.fixture
def fake_command(front_ends):
    return lambda *arguments: serve_command(*arguments, *front_ends, program=FAKE_TALKWIRE)


def health(server):
    """Return None if the probe came to an idle front end at the moment that it stopped."""
    with suppress(httpx.RemoteProtocolError, httpx.ReadError):
        return httpx.get(f"{server.url}/health").status_code


async def until_gone(pids):
    await until(lambda: not any(map(is_running, pids)))


async def begin(socket):
    await socket.send("start", "a")
    await socket.send("text", "a", text="First half. ")
    await socket.send("flush", "a")
    return [await socket.receive()]


@pytest.fixture
def vllm(tmp_path, monkeypatch):
    (tmp_path / "vllm").write_text(STUBBORN_VLLM)
    (tmp_path / "vllm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


async def test_an_engine_that_is_killed_or_frozen_is_started_again(fake_command):
    with fake_command() as server:
        async with socket_to(server.url) as socket:
            for number in (signal.SIGKILL, signal.SIGSTOP):
                await begin(socket)
                os.kill(engine := engine_of(server.pid), number)
                error = (await socket.until_ended("a"))[-1]
                assert (error["code"], error["retryable"], health(server)) == ("unavailable", True, 503)
                await until(lambda: health(server) == 200)
                assert not is_running(engine)
                assert heard(await ways.all_of(ways.whole(server.url, "Back."))) == "Back."
        assert re.findall("the engine has (.*);", server.log.read_text()) == ["stopped", "hung"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_to_every_process_lets_live_turns_finish_and_takes_no_more(fake_command, number):
    with fake_command("--shutdown-timeout", PATIENCE_SECONDS) as server:
        children = descendants(server.pid)
        async with socket_to(server.url) as socket:
            messages = await begin(socket)
            for pid in [server.pid, *children]:
                os.kill(pid, number)
            await until(lambda: health(server) == 503)
            with pytest.raises(ways.Failed, match=r"503 .*shutting down"):
                await ways.all_of(ways.whole(server.url, "Too late."))
            await socket.send("text", "a", text="Second half.")
            await socket.send("end", "a")
            messages += await socket.until_ended("a")
        assert heard(audio_of(messages, "a")).replace(" ", "") == "Firsthalf.Secondhalf."
        assert server.wait(PATIENCE_SECONDS) == (0 if number == signal.SIGTERM else 130)
        await until_gone(children)
        assert "Traceback" not in server.log.read_text()


async def test_the_engine_comes_back_with_over_a_thousand_connections_open(fake_command):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with fake_command() as server, ExitStack() as idle:
        for _ in range(1100):
            idle.enter_context(create_connection(("127.0.0.1", httpx.URL(server.url).port)))
        assert health(server) == 200
        os.kill(engine_of(server.pid), signal.SIGKILL)
        await until(lambda: "the engine is running again" in server.log.read_text())
        assert heard(await ways.all_of(ways.whole(server.url, "Back."))) == "Back."


async def test_a_stopping_server_waits_for_a_client_that_has_yet_to_read_its_turn(fake_command):
    text = "We walk to the river."  # the kernel takes all of its audio, so the turn ends unread
    with fake_command("--shutdown-timeout", PATIENCE_SECONDS) as server:
        async with socket_to(server.url, max_queue=1) as socket:
            socket.connection.transport.pause_reading()
            await socket.send("start", "a", input=text)
            await until(lambda: '"outcome": "complete"' in server.log.read_text())
            server.terminate()
            await until(lambda: health(server) == 503)
            await asyncio.sleep(0.5)
            assert server.poll() is None
            socket.connection.transport.resume_reading()
            assert heard(audio_of(await socket.until_ended("a"), "a")) == text
            assert await asyncio.to_thread(server.wait, PATIENCE_SECONDS) == 0


async def test_turns_that_outlast_the_limit_get_a_retryable_error(fake_command):
    with fake_command("--shutdown-timeout", 0.2) as server:
        async with socket_to(server.url) as socket:
            await begin(socket)
            server.terminate()
            assert (await socket.until_ended("a"))[-1].items() >= {"code": "unavailable", "retryable": True}.items()
        assert server.wait(PATIENCE_SECONDS) == 0


async def test_sigkill_leaves_no_child_even_if_the_engine_is_stuck_and_vllm_is_stubborn(fake_command, vllm):
    with fake_command("--llm", "any") as server:
        children = descendants(server.pid)
        assert any(command.startswith("sleep") for command in children.values())
        async with socket_to(server.url) as socket:
            await socket.send("start", "a", input=f"Hm {STALL * 600}")
            await socket.receive()
            server.kill()
        await until_gone(children)


async def test_vllm_is_started_again_while_speech_goes_on(fake_command, vllm):
    async def chat(socket):
        await socket.send("chat", "a", messages=[{"role": "user", "content": "Hi"}])
        return (await socket.until_ended("a"))[-1]

    with fake_command("--llm", "any") as server:
        [(keeper, _), (child, _), (grandchild, _)] = [
            each for each in descendants(server.pid).items() if "multiprocessing" not in each[1]
        ]
        async with socket_to(server.url) as socket:
            os.kill(child, signal.SIGKILL)
            await until_gone([keeper, child, grandchild])
            assert health(server) == 200
            await until(lambda: "vLLM is running again" in server.log.read_text())
            assert (await chat(socket))["reason"] == "complete"
        children = descendants(server.pid)
        server.terminate()
        assert server.wait(PATIENCE_SECONDS) == 0
        await until_gone(children)


def test_a_vllm_that_cannot_start_says_why(vllm):
    result = talkwire("serve", "--port", 0, "--llm", "any", "--llm-args", "--fail 'my_dir x'", program=FAKE_TALKWIRE)
    assert result.returncode == 1 and "no room for the weights" in result.stderr
    assert "'--gpu-memory-utilization', '0.5'" in result.stderr and "'my_dir x'" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_a_signal_during_start_up_leaves_no_child(vllm, number):
    with subprocess.Popen([*FAKE_TALKWIRE, "serve", "--port", "0", "--llm", "any", "--llm-args=--slow"]) as server:
        await until(lambda: any(each.startswith("sleep") for each in descendants(server.pid).values()))
        children = descendants(server.pid)
        server.send_signal(number)
        await until_gone([server.pid, *children])


async def test_tls_and_a_key_file_and_a_log_that_holds_neither_text_nor_key(fake_command, tmp_path):
    cert, key, keys = tmp_path / "cert", tmp_path / "key", tmp_path / "keys"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    keys.write_text("# the app\r\nsecret-one\r\n\r\n secret-two  # the team\r\n", "utf-8-sig")
    with fake_command("--ssl-certfile", cert, "--ssl-keyfile", key, "--api-key-file", keys) as server:
        trust = ssl.create_default_context(cafile=cert)
        with httpx.Client(base_url=server.url, verify=trust) as http:
            for given, status in [("", 401), ("# the app", 401), ("secret-one", 200), ("secret-two", 200)]:
                response = http.post("/v1/audio/speech", json={"input": "A secret."}, headers={"X-API-Key": given})
                assert response.status_code == status
        async with socket_to(server.url, ssl=trust, additional_headers={"X-API-Key": "secret-one"}) as socket:
            await socket.send("start", "secret", input="Hi", voice="secret")
            await socket.receive()
        server.terminate()
        server.wait(PATIENCE_SECONDS)
        log = server.log.read_text()
    assert "secret" not in log and re.findall(r'"key": (\d)', log) == ["0", "1", "0"]


@pytest.mark.parametrize("executor", ["uni", "mp"])
async def test_a_log_that_nobody_reads_holds_up_nothing(executor):
    command = [*FAKE_TALKWIRE, "serve", "--port", "0", "--distributed-executor-backend", executor]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, pipesize=4096) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Ready on")).split()[-1]
            async with socket_to(url) as socket:
                for _ in range(200):
                    await socket.send("start", "a", input="")
                    assert (await socket.receive())["reason"] == "complete"
                await socket.send("start", "a", input=f"Well{FAIL}")
                assert (await socket.until_ended("a"))[-1]["code"] == "engine_error"
            server.terminate()
            assert await asyncio.to_thread(server.wait, PATIENCE_SECONDS) == 0
        finally:
            server.kill()


@pytest.mark.slow
def test_a_short_soak(front_ends):
    script = Path(__file__).parents[2] / "benchmarks" / "soak.py"
    command = [sys.executable, script, "--turns", "100", "--words", "0", *front_ends]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
