"""What clients make the server hold is counted, each key has its share, and no request keeps the event loop long.

The limits are lowered here. benchmarks/limits.py tries them at their real values.
"""

import asyncio
import base64
import json
import logging
import time
import tracemalloc
from contextlib import AsyncExitStack

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

import ways
from fakes import fake, heard
from servers import data_uri, serving, socket_to, until
from talkwire import event_loop, settings
from talkwire.dialects.openai_realtime.request import ResponseCreate
from talkwire.server import auth, protocols
from talkwire.server.tokens import make_token
from talkwire.service import caller
from talkwire.service.caller import Caller, Grant
from talkwire.service.counters import HELD_BYTES, Counters, Quota
from talkwire.service.live_turn import ReplyShape
from talkwire.startup.access import Access
from talkwire_engine.errors import TurnError
from tiny_qwen import clip

MIB = 1 << 20
KEYS = Access(("one", "two"))
MINUTE = "A" + '<break time="10s"/>' * 6


def held(server):
    return server.service.totals.held_bytes.total


def token_of_one(seconds=600):
    return {"X-API-Key": make_token("one", Grant(time.time() + seconds, False))}


@pytest.fixture
def traced():
    tracemalloc.start()
    yield
    tracemalloc.stop()


async def post_and_drop(server, path, body):
    """Returns the size of the answer."""
    async with server.http.stream("POST", path, json=body) as response:
        assert response.status_code == 200
        return sum([len(data) async for data in response.aiter_raw()])


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/audio/speech", {"input": MINUTE * 8}),
        ("/v1/audio/speech", {"input": MINUTE * 4, "response_format": "f32"}),
        ("/v1/audio/speech/batch", {"items": [{"input": MINUTE}] * 8}),
        ("/v1/text-to-speech/default/with-timestamps?output_format=pcm_24000", {"text": MINUTE * 8}),
        (
            "/tts/bytes",
            {"transcript": MINUTE * 8, "output_format": ways.CARTESIA["output_format"] | {"container": "wav"}},
        ),
    ],
    ids=["wav", "f32", "batch", "base64", "cartesia"],
)
async def test_a_whole_reply_takes_about_the_memory_that_is_counted(server, monkeypatch, traced, path, body):
    counted, hold = [], Caller.hold
    monkeypatch.setattr(Caller, "hold", lambda self, size: hold(self, size) or counted.append(self.held_bytes))
    tracemalloc.reset_peak()
    before = tracemalloc.get_traced_memory()[0]
    assert await post_and_drop(server, path, body) > 20 * MIB
    assert tracemalloc.get_traced_memory()[1] - before < 1.5 * max(counted)


async def test_a_batchs_audio_is_whole_across_the_slices_that_it_is_sent_in(server):
    texts = ["Hi", "Over several slices. " * 20]
    body = {"items": [{"input": text} for text in texts], "response_format": "pcm"}
    results = (await server.http.post("/v1/audio/speech/batch", json=body)).json()["results"]
    assert [heard(base64.b64decode(each["audio_data"], validate=True)) for each in results] == texts


@pytest.mark.parametrize(
    ("path", "fields"),
    [("/v1/audio/speech/preview", {}), ("/v1/audio/speech", {"stream": True})],
    ids=["preview", "skipped"],
)
async def test_reading_a_long_text_through_leaves_the_gil_to_the_engine(server, monkeypatch, path, fields):
    rests, sleep = [], asyncio.sleep
    monkeypatch.setattr(event_loop, "WORK_SECONDS", -1)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: rests.append(seconds) or sleep(0))
    await server.http.post(
        path, json={"input": "This is a sentence that is long enough to be a segment. " * 20 + "<<a|b>>"} | fields
    )
    assert rests.count(event_loop.REST_SECONDS) >= 10


async def test_others_run_while_a_long_silence_is_made(server):
    turn = server.service.open(Caller(), settings.Settings(), MINUTE * 20, ReplyShape(whole=True))
    reading, steps = asyncio.create_task(turn.whole()), []
    while not reading.done():
        before = turn.audio_seconds
        await asyncio.sleep(0)
        steps.append(turn.audio_seconds - before)
    assert sum(steps) > 1200 and max(steps) < 10


@pytest.mark.parametrize(
    ("sent", "counted"),
    [
        (b"\x82\xff" + (2 * MIB).to_bytes(8) + bytes(4 + MIB), MIB),
        (b"\x02\xff" + MIB.to_bytes(8) + bytes(4 + MIB), MIB),
        (b"\x02\x80" + bytes(4) + (b"\x00\x80" + bytes(4)) * 17_000, MIB),
    ],
    ids=["cut off", "a fragment", "empty fragments"],
)
async def test_unfinished_messages_count_and_past_the_limit_close_their_socket(server, monkeypatch, sent, counted):
    monkeypatch.setattr(caller, "MAX_HELD_BYTES", 3 * MIB // 2)
    async with socket_to(server.url) as first, socket_to(server.url) as second, socket_to(server.url) as speaking:
        first.connection.transport.write(sent)
        await until(lambda: held(server) >= counted)
        second.connection.transport.write(sent)
        with pytest.raises(ConnectionClosed, match="1013"):
            await second.receive()
        await speaking.send("start", "a", input="Hi")
        assert (await speaking.until_ended("a"))[-1]["type"] == "done"
        first.connection.transport.abort()
    await until(lambda: not held(server))


@pytest.mark.parametrize("path", ["/v1/stream", "/tts/websocket", "/v1/realtime", "/v1/audio/speech/stream"])
async def test_an_idle_socket_keeps_nothing_of_its_last_message(server, traced, path):
    async with ways.socket_at(server.url, path) as socket:
        await socket.send(json.dumps({"type": "session.config"}))
        before = tracemalloc.get_traced_memory()[0]
        await socket.send(" " * (4 * MIB))
        while "JSON" not in str(await socket.recv()):
            pass
        await until(lambda: not held(server) and tracemalloc.get_traced_memory()[0] - before < MIB)


async def test_an_idle_sessions_clip_counts():
    sound = clip(20)
    async with serving(fake(clones=True)) as server, ways.socket_at(server.url, "/v1/audio/speech/stream") as socket:
        for config, size in [({"ref_audio": data_uri(sound)}, len(sound))] * 2 + [({}, 0)]:
            await socket.send(json.dumps({"type": "session.config", **config}))
            await socket.send(json.dumps({"type": "input.done"}))
            assert "session.done" in await socket.recv()
            assert held(server) == size


async def test_a_long_file_on_a_socket_is_one_message_in_fragments(server):
    async with ways.socket_at(server.url, "/v1/audio/speech/stream") as socket:
        for message in {"type": "session.config"}, {"type": "input.text", "text": MINUTE}, {"type": "input.done"}:
            await socket.send(json.dumps(message))
        await socket.recv()
        sizes = [len(fragment) async for fragment in socket.recv_streaming()]
        assert max(sizes) == protocols.MAX_FRAME_BYTES and json.loads(await socket.recv())["total_bytes"] == sum(sizes)


async def test_large_headers_that_never_end_are_bounded_together(server, monkeypatch):
    monkeypatch.setattr(protocols, "MAX_UNFINISHED_HEADER_BYTES", 150_000)
    streams = [await asyncio.open_connection("127.0.0.1", server.http.base_url.port) for _ in range(2)]
    for _, writer in streams:
        writer.write(b"GET / HTTP/1.1\r\nCookie: " + b"x" * 100_000)
        await until(lambda: protocols.Http._unfinished_bytes)
    assert b" 400 " in await streams[1][0].readline()
    assert (await server.http.get("/health")).status_code == 200
    for _, writer in streams:
        writer.close()
    await until(lambda: not protocols.Http._unfinished_bytes)


def test_no_keys_together_can_take_anothers_share():
    quota = Quota(Counters(keys=4), HELD_BYTES)
    assert [sum(quota.take(key, 1, 80) for _ in range(100)) for key in range(4)] == [50, 10, 10, 10]
    assert sum(Quota(counters, HELD_BYTES).take(0, 1, 80) for counters in [Counters(keys=1)] * 100) == 80


async def test_a_tokens_sockets_and_stalled_uploads_shut_out_no_other_key(monkeypatch):
    monkeypatch.setattr(caller, "MAX_CONNECTIONS", 8)
    monkeypatch.setattr(caller, "MAX_HELD_BYTES", 4 * MIB)
    async with serving(fake(), KEYS) as server, AsyncExitStack() as stack:
        _, upload = await asyncio.open_connection("127.0.0.1", server.http.base_url.port)
        stack.callback(upload.close)
        head = f"POST /v1/audio/speech HTTP/1.1\r\nContent-Length: 9999999\r\nX-API-Key: {token_of_one()['X-API-Key']}"
        upload.write(f"{head}\r\n\r\n".encode() + bytes(3 * MIB))
        await until(lambda: held(server) == 3 * MIB)
        assert (await server.http.post("/v1/audio/speech", json={}, headers=token_of_one())).status_code == 429
        with pytest.raises(InvalidStatus, match="429"):
            for _ in range(6):
                await stack.enter_async_context(socket_to(server.url, additional_headers=token_of_one()))
        other = await server.http.post("/v1/audio/speech", json={"input": "Hi"}, headers={"X-API-Key": "two"})
        assert other.status_code == 200


async def test_a_socket_is_closed_once_its_token_has_expired_and_its_turns_have_ended(monkeypatch):
    monkeypatch.setattr(auth, "EXPIRED_SOCKET_SECONDS", 0.05)
    monkeypatch.setattr(Caller, "has_expired", False)  # so that an old token gets in, and opens a turn
    async with serving(fake(), KEYS) as server:
        opened = []
        connect = Caller.connect

        def connect_with_a_turn(self):
            connect(self)
            if not opened:
                opened.append(server.service.open(self, settings.Settings()))

        monkeypatch.setattr(Caller, "connect", connect_with_a_turn)
        async with socket_to(server.url, additional_headers=token_of_one(-1)) as busy:
            with pytest.raises(ConnectionClosed, match=r"1008.*expired"):
                async with socket_to(server.url, additional_headers=token_of_one(-1)) as idle:
                    await idle.receive()
            await (await busy.connection.ping())
            opened[0].cancel()
            with pytest.raises(ConnectionClosed, match="1008"):
                await busy.receive()


async def test_a_wrong_key_is_counted_and_logged_without_its_path(caplog):
    caplog.set_level(logging.INFO, "talkwire.turns")
    async with serving(fake(), KEYS) as server:
        await server.http.post("/v1/text-to-speech/secret", json={}, headers={"X-API-Key": "secret"})
        await server.http.get("/secret", headers=token_of_one(-1))
        page = (await server.http.get("/metrics", headers={"X-API-Key": "one"})).text
    assert 'talkwire_refusals_total{code="unauthorized"} 2.0' in page and "secret" not in caplog.text
    lines = [json.loads(record.message) for record in caplog.records if record.name == "talkwire.turns"]
    assert [(line["key"], line["code"]) for line in lines] == [(None, "unauthorized"), (0, "unauthorized")]


@pytest.mark.parametrize(
    "response",
    [
        {"input": [0] * 99_000},
        {"input": [{"content": [{}] * 99_000}]},
        {"output_modalities": [0] * 99_000},
        {"metadata": dict.fromkeys(map(str, range(39_000)), 0)},
    ],
    ids=["items", "parts", "modalities", "metadata"],
)
def test_the_faults_of_a_long_list_or_map_inside_a_message_are_not_all_described(monkeypatch, response):
    counts, first_problem = [0], settings.first_problem
    monkeypatch.setattr(
        settings, "first_problem", lambda error: counts.append(error.error_count()) or first_problem(error)
    )
    with pytest.raises(TurnError, match=r"at most|39,000"):
        settings.parse(ResponseCreate, {"response": response})
    assert max(counts) <= 1


def test_unknown_fields_and_long_names_cost_no_more_than_a_few(monkeypatch):
    counts, first_problem = [], settings.first_problem
    monkeypatch.setattr(
        settings, "first_problem", lambda error: counts.append(error.error_count()) or first_problem(error)
    )
    with pytest.raises(TurnError, match="unknown field '0'"):
        settings.parse(settings.Settings, dict.fromkeys(map(str, range(99_000)), 0))
    assert counts == [settings.MAX_CHECKED_FIELDS]
    for name in "voice", "model", "language":
        with pytest.raises(TurnError, match=f"{name}: at most"):
            settings.parse(settings.Settings, {name: "x" * MIB})
