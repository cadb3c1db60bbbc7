"""Full garbage collections are rare in the server, so nothing large may be left in a cycle, however a turn ends."""

import asyncio
import gc
import json
import tracemalloc

import pytest

import ways
from fakes import fake
from servers import data_uri, serving, until
from tiny_qwen import clip

SIZE = 2 << 20
LONG = "x" * SIZE
GOOD_CLIP, BAD_CLIP = data_uri(clip(2).ljust(SIZE, b"\0")), data_uri(bytes(SIZE))
SPEECH = "/v1/audio/speech"
START = {"type": "start", "id": "a"}


@pytest.fixture
async def server():
    async with serving(fake(clones=True)) as running:
        gc.disable()
        tracemalloc.start()
        try:
            yield running
            await until(lambda: not large_blocks(), every=0.1)
        finally:
            tracemalloc.stop()
            gc.enable()


def large_blocks():
    """But for the test's own."""
    blocks = [each.traceback[0] for each in tracemalloc.take_snapshot().traces if each.size >= SIZE // 2]
    return [str(place) for place in blocks if place.filename != __file__]


@pytest.mark.parametrize(
    ("path", "body", "waits"),
    [
        (SPEECH, {"input": LONG, "stream": True}, True),
        (SPEECH, {"input": "Hi", "voice": LONG}, True),
        (SPEECH, {"input": "Hi", "ref_audio": GOOD_CLIP, "stream": True}, True),
        (SPEECH, {"input": "Hi", "ref_audio": BAD_CLIP}, True),
        (SPEECH, {"input": 'A <break time="10s"/>' * 4000, "ref_audio": GOOD_CLIP}, False),
        (f"{SPEECH}/batch", {"items": [{"input": LONG}]}, True),
        ("/tts/bytes", {"transcript": LONG}, True),
    ],
    ids=["too long", "refused", "a clip", "a bad clip", "left", "batch", "cartesia"],
)
async def test_after_a_request(server, path, body, waits):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.http.base_url.port)
    content = json.dumps(body).encode()
    writer.write(f"POST {path} HTTP/1.0\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content)
    if waits:
        assert await reader.read()
    else:
        await until(lambda: any(turn.output.seconds for turn in server.service.turns.values()))
    writer.close()


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/v1/stream", START | {"input": LONG}),
        ("/v1/stream", START | {"voice": LONG}),
        ("/v1/stream", START | {"input": "Hi", "ref_audio": GOOD_CLIP}),
        ("/v1/stream", START | {"input": "Hi", "ref_audio": BAD_CLIP}),
        (f"{SPEECH}/stream", {"type": "session.config", "voice": LONG}),
        ("/tts/websocket", {"transcript": LONG}),
    ],
    ids=["too long", "refused", "a clip", "a bad clip", "omni", "cartesia"],
)
async def test_after_a_socket(server, path, message):
    async with ways.socket_at(server.url, path) as socket:
        await socket.send(json.dumps(message))
        for _ in range(1 + (path == "/v1/stream")):
            await socket.recv()


@pytest.mark.parametrize(("first_byte", "missing"), [(b"\x82", 9), (b"\x02", 0)], ids=["cut off", "a fragment"])
async def test_after_a_message_that_never_ends(server, first_byte, missing):
    async with ways.socket_at(server.url, "/v1/stream") as socket:
        socket.transport.write(first_byte + b"\xff" + (SIZE + missing).to_bytes(8) + bytes(4 + SIZE))
        await until(lambda: not socket.transport.get_write_buffer_size() and large_blocks())
