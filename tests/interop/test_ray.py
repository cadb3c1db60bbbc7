"""A real Ray cluster. Its tests run in order: it grows to two replicas, loses one, and is stopped."""

import asyncio
import json
import re
import signal
from contextlib import AsyncExitStack

import httpx
import pytest
from interop.cluster import ray_cluster
from interop.isolated import is_isolated
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

import talkwire
from clips import encoded
from servers import MIN_TURNS, PATIENCE_SECONDS, socket_to, until

pytestmark = pytest.mark.skipif(not is_isolated(), reason="Ray is started only in a network namespace")

KEY = {"Authorization": "Bearer sesame"}
SHORT = {"seed": 1, "max_new_tokens": 4, "ignore_eos": True}


@pytest.fixture(scope="module")
def cluster(checkpoints, tmp_path_factory):
    args = {"model": str(checkpoints["base"]), "voices_dir": str(tmp_path_factory.mktemp("voices"))}
    args["min_turns"] = MIN_TURNS
    scaling = {"max_replicas": 2, "target_ongoing_requests": 2, "upscale_delay_s": 0, "look_back_period_s": 1}
    environment = {
        "TALKWIRE_API_KEY": "sesame",
        "RAY_SERVE_REPLICA_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "0.5",
        "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "0",
    }
    with ray_cluster(args, scaling | {"metrics_interval_s": 0.5}, environment) as running:
        store(running.url, "first", seconds=2)
        yield running


def store(url, name, seconds):
    form, clip = {"name": name, "consent": "yes"}, encoded("flac", "flac", seconds=seconds)
    httpx.post(
        f"{url}/v1/audio/voices", data=form, files={"audio_sample": clip}, headers=KEY, timeout=60
    ).raise_for_status()


def live_turns(url):
    return float(re.search(r"^talkwire_active_turns (.+)", httpx.get(f"{url}/metrics", headers=KEY).text, re.M)[1])


async def speak(url, voice):
    async with talkwire.connect(url, api_key="sesame") as client:
        return b"".join([chunk.data async for chunk in client.speak("Hello.", voice=voice, **SHORT)])


async def open_sockets(stack, cluster, count):
    return [await stack.enter_async_context(socket_to(cluster.url, additional_headers=KEY)) for _ in range(count)]


async def test_it_is_the_same_app(cluster):
    assert httpx.get(f"{cluster.url}/v1/models").status_code == 401
    body = {"input": "Hello.", "voice": "first", "response_format": "pcm", "stream": True, **SHORT}
    response = httpx.post(f"{cluster.url}/v1/audio/speech", json=body, headers=KEY, timeout=PATIENCE_SECONDS)
    assert response.headers["transfer-encoding"] == "chunked"
    assert response.content == await speak(cluster.url, "first") and len(response.content) == 4 * 3840
    async with socket_to(cluster.url, additional_headers=KEY) as socket:
        assert not socket.connection.protocol.extensions
        await socket.send("start", "large", ref_audio=bytes(19 << 20), x_vector_only_mode=True, input="Hi")
        assert (await socket.receive())["code"] == "invalid_request"


async def test_a_client_that_sends_and_never_reads_is_held_back(cluster):
    message, sent = json.dumps({"context_id": "x" * 256, "padding": "x" * 4000}), 0  # each is answered with an error
    socket = await connect("ws://127.0.0.1:8000/tts/websocket", additional_headers=KEY)
    with pytest.raises(TimeoutError):
        while sent < 1 << 30:
            await asyncio.wait_for(socket.send(message), 2)
            sent += len(message)
    socket.transport.abort()


async def test_it_grows_with_live_turns_and_not_with_idle_sockets(cluster):
    async with AsyncExitStack() as stack:
        sockets = await open_sockets(stack, cluster, 6)
        await asyncio.sleep(4)
        assert sum("ServeReplica" in " ".join(process.cmdline()) for process in cluster.processes()) == 1
        for socket in sockets:
            await socket.send("start", "a", voice="first", **SHORT)
        # Only the new replica has no turns, so then the proxy has begun to use it.
        await asyncio.to_thread(cluster.wait_for, lambda: len(cluster.replicas()) == 2 and not live_turns(cluster.url))
        await sockets[0].send("text", "a", text="Still here.")
        await sockets[0].send("end", "a")
        assert (await sockets[0].until_ended("a"))[-1]["type"] == "done"


async def test_replicas_share_voices_with_no_stale_copy(cluster):
    urls, heard = list(cluster.replicas()), []
    for seconds, url in enumerate(urls, 3):  # the second replaces the first
        store(url, "Ann", seconds)
        heard.append({await speak(each, "ann") for each in urls})
    assert len(heard[0]) == len(heard[1]) == 1 and heard[0] != heard[1]
    httpx.delete(f"{urls[0]}/v1/audio/voices/ann", headers=KEY).raise_for_status()
    for url in urls:
        async with socket_to(url, additional_headers=KEY) as socket:
            assert socket.ready["voices"] == ["first"]
        with pytest.raises(talkwire.TalkwireError, match="unknown voice"):
            await speak(url, "ann")


async def test_turns_are_spread_and_outlive_a_replica(cluster):
    async def finish(socket):
        try:
            await socket.send("text", "a", text="Hello.")
            await socket.send("end", "a")
            return (await socket.until_ended("a"))[-1]["type"]
        except ConnectionClosed:
            return "closed"

    (doomed, process), (survivor, _) = cluster.replicas().items()
    async with AsyncExitStack() as stack:
        sockets = await open_sockets(stack, cluster, 6)
        for socket in sockets:
            await socket.send("start", "a", voice="first", **SHORT)
        await until(lambda: live_turns(doomed) + live_turns(survivor) == 6)
        assert (lost := live_turns(doomed)) in (2, 3, 4)
        process.kill()
        endings = await asyncio.gather(*map(finish, sockets))
    assert (endings.count("closed"), endings.count("done")) == (lost, 6 - lost)
    assert all([await speak(cluster.url, "first") for _ in range(4)])


async def test_a_replica_that_is_stopped_finishes_its_turns(cluster):
    url = next(iter(cluster.replicas()))
    async with socket_to(url, additional_headers=KEY) as socket:
        await socket.send("start", "a", voice="first", **SHORT)
        await until(lambda: live_turns(url))
        cluster.driver.send_signal(signal.SIGINT)
        await until(lambda: httpx.get(f"{url}/health").status_code == 503)
        await socket.send("start", "b", voice="first", input="Too late.")
        assert (await socket.receive())["retryable"]
        await socket.send("text", "a", text="Goodbye.")
        await socket.send("end", "a")
        assert (await socket.until_ended("a"))[-1]["type"] == "done"
