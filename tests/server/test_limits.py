"""Each stated limit, just under it and far over it. The real command runs under a cap on its memory."""

import asyncio
import io
import json
import sys
from contextlib import AsyncExitStack

import av
import httpx
import msgpack
import numpy as np
import psutil
import pytest
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect
from websockets.exceptions import ConnectionClosed, InvalidStatus

import tiny_qwen
import ways
from fakes import fake, heard
from servers import FAKE_TALKWIRE, PATIENCE_SECONDS, data_uri, serve_command, serving, socket_to, until
from talkwire.dialects.vllm_omni import stream
from talkwire.limits import (
    MAX_CLIP_BYTES,
    MAX_HEADER_BYTES,
    MAX_JSON_FIELDS,
    MAX_MESSAGE_BYTES,
    MAX_MESSAGE_VALUES,
    MAX_TURN_CHARACTERS,
    MAX_TURNS_PER_SOCKET,
)
from talkwire.server import protocols, request_limits
from talkwire.server.app import build_app
from talkwire.service import caller
from talkwire.startup.access import Access
from talkwire.turn import turn
from talkwire.voices.library import MAX_VOICES, Library, Voice
from talkwire_engine.errors import TurnError

HEADROOM_BYTES = 400 << 20
REFUSAL_CPU_SECONDS = 5  # far above what any takes, and far below what the work itself would
SOCKETS = ["/v1/stream", "/v1/audio/speech/stream", "/tts/websocket"]
POSTS = ["/v1/audio/speech", "/v1/audio/speech/batch", "/tts/bytes", "/v1/tokens"]
BIG = MAX_MESSAGE_BYTES - 1000
CLIP = tiny_qwen.clip(30)
BOMBS = {
    "maps": "[" + "{}," * (BIG // 3) + "{}]",
    "nesting": "[" * BIG,
    "deep": '{"a":' * 100_000,
    "digits": '{"seed":' + "9" * BIG + "}",
}


@pytest.fixture(scope="module", params=[1, 2], ids=["one front end", "two"])
def capped_server(request):
    if sys.platform != "linux":
        pytest.skip("it needs prlimit")
    flags = ["--distributed-executor-backend", "uni", "--api-server-count", request.param]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALLOC_ARENA_MAX", "2")  # else each new thread reserves memory of its own
        with serve_command(*flags, program=FAKE_TALKWIRE) as server:
            server.processes = [psutil.Process(server.pid), *psutil.Process(server.pid).children()]
            for process in server.processes:
                process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + HEADROOM_BYTES,) * 2)
            yield server


@pytest.fixture
async def capped(capped_server):
    """A client. Afterwards the server must be unharmed, and have done little work."""

    def cpu_seconds():
        return sum(sum(process.cpu_times()[:2]) for process in capped_server.processes)

    async with httpx.AsyncClient(base_url=capped_server.url, timeout=PATIENCE_SECONDS, verify=False) as http:
        http.url, before = capped_server.url, cpu_seconds()
        yield http
        assert cpu_seconds() - before < REFUSAL_CPU_SECONDS
    assert heard(await ways.all_of(ways.whole(http.url, "Fine."))) == "Fine."
    assert "Error" not in capped_server.log.read_text()


async def first_answer(url, path, frame):
    async with ways.socket_at(url, path) as socket:
        if path == "/v1/stream":
            await socket.recv()
        await socket.send(frame)
        answer = await socket.recv()
        return msgpack.unpackb(answer) if path == "/v1/stream" else json.loads(answer)


@pytest.mark.parametrize("way", ways.WAYS)
async def test_a_turns_characters(capped, way):
    assert heard(await ways.all_of(way(capped.url, "Hi" + " " * (MAX_TURN_CHARACTERS - 2)))).strip() == "Hi"
    with pytest.raises(ways.Failed, match="100,000 characters"):
        await ways.all_of(way(capped.url, "ab " * (BIG // 3)))


@pytest.mark.parametrize("path", [*POSTS, "/v1/audio/voices"])
async def test_a_bodys_size(capped, path):
    async def endless():
        yield b'--x\r\nContent-Disposition: form-data; name="audio_sample"; filename="a"\r\n\r\n'
        for _ in range(2 * HEADROOM_BYTES >> 20):
            yield bytes(1 << 20)

    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    assert (await capped.post(path, content=endless(), headers=headers)).status_code == 413
    if path in POSTS:
        body = b"{}" if path == "/v1/tokens" else b'{"input": "Hi", "transcript": "Hi", "items": [{}]}'
        assert (await capped.post(path, content=body.ljust(MAX_MESSAGE_BYTES))).status_code == 200


async def test_the_headers_size(capped):
    assert (await capped.get("/health", headers={"Cookie": "x" * (MAX_HEADER_BYTES - 1000)})).status_code == 200
    _, writer = await asyncio.open_connection("127.0.0.1", capped.base_url.port)
    writer.write(b"GET / HTTP/1.1\r\n")
    with pytest.raises(ConnectionError):
        for _ in range(2 * HEADROOM_BYTES >> 20):
            writer.write(b"Cookie: " + b"x" * (1 << 20) + b"\r\n")
            await writer.drain()


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\nA: "])
async def test_waiting_for_headers(server, monkeypatch, sent):
    async with socket_to(server.url) as socket:
        monkeypatch.setattr(protocols, "HEADER_SECONDS", 0.2)
        reader, writer = await asyncio.open_connection("127.0.0.1", server.http.base_url.port)
        writer.write(sent)
        assert await asyncio.wait_for(reader.read(), PATIENCE_SECONDS) == b""
        writer.close()
        await socket.send("start", "a", input="")
        assert (await socket.receive())["type"] == "done"


@pytest.mark.parametrize("path", SOCKETS)
async def test_a_messages_size(capped, path):
    assert "not valid JSON" in (await first_answer(capped.url, path, " " * MAX_MESSAGE_BYTES))["message"]
    with pytest.raises(ConnectionClosed):
        await first_answer(capped.url, path, (" " * (1 << 20) for _ in range(2 * HEADROOM_BYTES >> 20)))


async def test_the_app_itself_bounds_a_message_under_any_other_server(server):
    def send_too_much():
        with TestClient(build_app(server.service, Access())).websocket_connect("ws://localhost/v1/stream") as socket:
            socket.receive_bytes()
            socket.send_text("é" * (MAX_MESSAGE_BYTES // 2 + 1))
            socket.receive_bytes()

    with pytest.raises(WebSocketDisconnect) as raised:
        await asyncio.to_thread(send_too_much)
    assert raised.value.code == 1009


@pytest.mark.parametrize("bomb", BOMBS)
async def test_json_that_would_grow_when_parsed(capped, bomb):
    for path in POSTS:
        assert (await capped.post(path, content=BOMBS[bomb])).status_code in (400, 413)
    for path in SOCKETS:
        assert (await first_answer(capped.url, path, BOMBS[bomb]))["type"] == "error"


@pytest.mark.parametrize(
    "bomb",
    [
        b"\xdd" + BIG.to_bytes(4) + b"\x80" * BIG,
        b"\xdc\x0a\x00" + (b"\xdc\x27\x10" + b"\x80" * 10_000) * 0xA00,
        (b"\xdc\x27\x10" + b"\xa2ab" * 9999) * 900,
        (b"\xdd\x00\x03\x00\x00" * 1000).ljust(MAX_MESSAGE_VALUES),
        b"\x91" * BIG,
    ],
    ids=["long", "lists of lists", "never complete", "only announced", "nesting"],
)
async def test_msgpack_that_would_grow_when_parsed(capped, bomb):
    assert (await first_answer(capped.url, "/v1/stream", bomb))["type"] == "error"


async def test_a_messages_values_just_under_the_limit(capped):
    too_many = dict.fromkeys(map(str, range(MAX_JSON_FIELDS + 1)), 0)
    assert (await capped.post("/v1/audio/speech", json=too_many)).status_code == 413
    fields = dict.fromkeys(map(str, range(MAX_JSON_FIELDS - 10)), 0)
    fields["0"] = [0] * (MAX_MESSAGE_VALUES - MAX_JSON_FIELDS)
    assert (await capped.post("/v1/audio/speech", json={"input": "Hi"} | fields)).status_code == 200
    frame = json.dumps({"type": "start", "id": "a"} | fields)
    assert "unknown field" in (await first_answer(capped.url, "/v1/stream", frame))["message"]
    largest = {"pronunciations": {f"w{number}": "x" * 200 for number in range(1000)}, "input": "", "id": "a" * 256}
    assert (await first_answer(capped.url, "/v1/stream", msgpack.packb({"type": "start"} | largest)))["type"] == "done"


@pytest.mark.parametrize(
    ("field", "under", "over"),
    [
        ("instructions", "x" * 500, "x" * BIG),
        ("pronunciations", {"k" * 64: "v" * 200}, {"k" * (BIG // 2): "v" * (BIG // 2)}),
        ("pronunciations", {f"w{n}": "x" for n in range(1000)}, {f"w{n}": "x" for n in range(39_000)}),
        ("max_new_tokens", 4096, 10**18),
        ("initial_codec_chunk_frames", 4096, 10**18),
        ("sample_rate", 48_000, 10**18),
        ("speed", 0.25, 1e-18),
        ("seed", 2**64 - 1, 10**400),
        ("voice", "default", "x" * BIG),
        ("language", "english", "x" * BIG),
        ("ref_text", "x" * 2000, "x" * BIG),
        ("speaker_embedding", [0.5] * 8192, [0.5] * 150_000),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
async def test_a_settings_limit(capped, field, under, over):
    clip = {"ref_audio": data_uri(CLIP)} if field == "ref_text" else {}
    assert (await capped.post("/v1/audio/speech", json={"input": "Hi", field: under} | clip)).status_code == 200
    response = await capped.post("/v1/audio/speech", json={"input": "Hi", field: over})
    assert response.status_code == 400 and response.json()["error"]["param"].startswith(field)
    assert len(response.content) < 1000


async def test_a_clips_size_and_length(capped):
    with av.open(hours := io.BytesIO(), "w", "flac") as file:
        stream = file.add_stream("flac", 48_000, {"compression_level": "0"}, layout="mono")
        minute = av.AudioFrame.from_ndarray(np.ones((1, 60 * 48_000), np.int16), "s16", "mono")
        minute.sample_rate = 48_000
        packets = stream.encode(minute)
        file.mux(packets[0])
    frames = b"".join(map(bytes, packets[1:]))
    for clip, cause in [
        (CLIP.ljust(MAX_CLIP_BYTES, b"\0"), None),
        (CLIP.ljust(BIG - 1000, b"\0"), "over 20 MiB"),
        (hours.getvalue() + frames * 600, "too long"),
    ]:
        frame = msgpack.packb({"type": "start", "id": "a", "input": "Hi", "ref_audio": clip, "ref_text": "Hi"})
        answer = await first_answer(capped.url, "/v1/stream", frame)
        upload = await capped.post("/v1/audio/voices", data={"name": "a", "consent": "a"}, files={"audio_sample": clip})
        if cause:
            assert cause in answer["message"] and cause in upload.text
        else:
            assert answer["type"] != "error" and upload.status_code == 200


@pytest.mark.parametrize(("field", "most"), [("name", 100), ("consent", 2000), ("speaker_description", 2000)])
async def test_an_uploads_fields(capped, field, most):
    for size, status in [(most, 200), (500_000, 400), (BIG - len(CLIP), 400)]:
        fields = {"name": "a", "consent": "a", field: "x" * size}
        assert (await capped.post("/v1/audio/voices", data=fields, files={"audio_sample": CLIP})).status_code == status


def test_the_librarys_voices(tmp_path):
    for number in range(MAX_VOICES - 1):
        (tmp_path / f"{number}.voice").touch()
    Library(tmp_path).put(Voice(name="last", consent="a", created_at=0), CLIP)
    with pytest.raises(TurnError, match="full"):
        Library(tmp_path).put(Voice(name="more", consent="a", created_at=0), CLIP)


async def test_an_ids_length(capped):
    for size, kind in [(256, "done"), (BIG, "error")]:
        start, context = {"type": "start", "id": "x" * size, "input": ""}, {"context_id": "x" * size, "transcript": ""}
        for path, message in [("/v1/stream", start), ("/tts/websocket", context)]:
            answer = await first_answer(capped.url, path, json.dumps(message))
            assert answer["type"] == kind and len(str(answer)) < 1000


async def test_a_sockets_contexts(capped):
    async with ways.socket_at(capped.url, "/tts/websocket") as socket:
        for number in range(count := 50 * MAX_TURNS_PER_SOCKET):
            await socket.send(json.dumps({"context_id": str(number), "transcript": "", "continue": True}))
        refused = []
        while len(refused) < count - MAX_TURNS_PER_SOCKET:
            message = json.loads(await socket.recv())
            refused += [int(message["context_id"])] * (message["type"] == "error")
    assert refused == list(range(MAX_TURNS_PER_SOCKET, count))


async def test_a_batchs_items(capped):
    for count, status in [(32, 200), (33, 400), (50_000, 413)]:
        assert (
            await capped.post("/v1/audio/speech/batch", json={"items": [{"input": "a"}] * count})
        ).status_code == status


async def test_a_sockets_turns(capped):
    async with socket_to(capped.url) as socket:
        for number in range(count := 50 * MAX_TURNS_PER_SOCKET):
            await socket.send("start", str(number))
        refused = [int((await socket.receive())["id"]) for _ in range(count - MAX_TURNS_PER_SOCKET)]
    assert refused == list(range(MAX_TURNS_PER_SOCKET, count))


async def test_pings_from_a_client_that_never_reads(capped_server, capped):
    async with ways.socket_at(capped.url, "/v1/stream") as socket:
        socket.transport.pause_reading()
        for _ in range(100):
            socket.transport.write((b"\x89\xfd" + bytes(4 + 125)) * 1000)
            await socket.drain()
        await until(lambda: not socket.transport.get_write_buffer_size())
        await socket.send("{")
        socket.transport.resume_reading()
        received, feed = 0, socket.data_received

        def count(data):
            nonlocal received
            received += len(data)
            feed(data)

        socket.data_received = count
        while b"JSON" not in await socket.recv():
            pass
    assert received < 100_000 * 127


# These limits are too large to reach in a test, so each is lowered.


async def test_connections(server, monkeypatch):
    monkeypatch.setattr(caller, "MAX_CONNECTIONS", 3)
    async with AsyncExitStack() as stack:
        for _ in range(3):
            await stack.enter_async_context(socket_to(server.url))
        for _ in range(30):
            with pytest.raises(InvalidStatus, match="429"):
                await stack.enter_async_context(socket_to(server.url))
        assert (await server.http.get("/health")).status_code == 200
    async with asyncio.timeout(PATIENCE_SECONDS):
        while (await server.speech(input="Hi")).status_code != 200:
            pass


@pytest.mark.parametrize(
    ("module", "limit", "value", "status"),
    [(caller, "MAX_HELD_BYTES", 500_000, 429), (turn, "MAX_WHOLE_SECONDS", 10, 413)],
)
async def test_audio_that_is_not_streamed(server, monkeypatch, module, limit, value, status):
    monkeypatch.setattr(module, limit, value)
    for sentences, expected in [(20, 200), (15_000, status), (20, 200)]:
        assert (await server.speech(input="Word. " * sentences)).status_code == expected
    assert (await server.speech(input="Word. " * 200, stream=True)).status_code == 200


async def test_an_unread_file_counts_until_its_client_leaves(server, monkeypatch):
    monkeypatch.setattr(caller, "MAX_HELD_BYTES", 40 << 20)
    body = {"input": 'A <break time="10s"/>' * 60}  # 29 MB
    async with server.http.stream("POST", "/v1/audio/speech", json=body) as unread:
        assert (unread.status_code, (await server.speech(**body)).status_code) == (200, 429)
    async with asyncio.timeout(PATIENCE_SECONDS):
        while (await server.speech(**body)).status_code != 200:
            pass


@pytest.mark.skipif(sys.platform != "linux", reason="it needs TCP_USER_TIMEOUT")
async def test_a_connection_that_takes_nothing_is_closed(monkeypatch):
    monkeypatch.setattr("talkwire.startup.listener.IDLE_TURN_SECONDS", 0.5)
    body = {"input": 'A <break time="10s"/>' * 60}
    async with serving(fake()) as server, server.http.stream("POST", "/v1/audio/speech", json=body):
        await until(lambda: not server.uvicorn.server_state.connections)


async def test_clips_count_while_their_turns_are_open(monkeypatch):
    monkeypatch.setattr(caller, "MAX_HELD_BYTES", 7 * len(CLIP) // 2)  # two, and a message with a third
    async with serving(fake(clones=True)) as server, socket_to(server.url) as socket:
        for kind, name in [("start", "a"), ("start", "b"), ("start", "c"), ("cancel", "a"), ("start", "d")]:
            await socket.send(kind, name, **{"ref_audio": CLIP, "ref_text": "Hi"} if kind == "start" else {})
            await (await socket.connection.ping())
        await socket.send("end", "d")
        endings = {each["id"]: each.get("code") or each["reason"] for each in await socket.until_ended(*"acd")}
    assert endings == {"c": "overloaded", "a": "cancelled", "d": "complete"}


async def test_waiting_for_a_body_or_a_config(monkeypatch):
    monkeypatch.setattr(request_limits, "IDLE_TURN_SECONDS", 0.1)
    monkeypatch.setattr(stream, "CONFIG_SECONDS", 0.1)
    async with serving(fake()) as server:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.http.base_url.port)
        writer.write(b"POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        assert b" 408 " in await reader.readline()
        writer.close()
        async with ways.socket_at(server.url, "/v1/audio/speech/stream") as socket:
            assert "no message came" in await socket.recv()
