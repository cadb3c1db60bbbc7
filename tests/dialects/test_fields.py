"""What a request gets for a field that it leaves out or misspells, on each dialect."""

import asyncio
import json
from dataclasses import replace

import pytest
from websockets.asyncio.client import connect

import fakes
from servers import audio_of, serving, socket_to
from servers import talkwire as run_talkwire

HELLO_SECONDS = 6 * 0.08  # a fake makes a frame for each character


@pytest.mark.parametrize("name", ["mulaw", "alaw"])
async def test_g711_is_at_8_khz_unless_another_rate_is_asked_for(server, name):
    for fields, rate in [({}, 8000), ({"sample_rate": None}, 8000), ({"sample_rate": 24_000}, 24_000)]:
        reply = await server.speech(input="Hello.", response_format=name, **fields)
        assert (reply.headers["X-Sample-Rate"], len(reply.content)) == (str(rate), HELLO_SECONDS * rate)
    cartesia = {"transcript": "Hello.", "output_format": {"container": "raw", "encoding": f"pcm_{name}"}}
    assert len((await server.http.post("/tts/bytes", json=cartesia)).content) == HELLO_SECONDS * 8000
    async with socket_to(server.url) as socket:
        await socket.send("start", "a", input="Hello.", response_format=name)
        assert len(audio_of(await socket.until_ended("a"), "a")) == HELLO_SECONDS * 8000


async def test_say_writes_g711_at_8_khz(server, tmp_path):
    await asyncio.to_thread(run_talkwire, "say", "Hello.", "-o", tmp_path / "call.ulaw", "--url", server.url)
    assert (tmp_path / "call.ulaw").stat().st_size == HELLO_SECONDS * 8000


async def test_a_refusal_names_the_fields_that_were_ignored(monkeypatch):
    monkeypatch.setattr(fakes, "INFO", replace(fakes.INFO, needs_clip=True))
    async with serving(fakes.fake(clones=True)) as server:
        for path, body in [
            ("/v1/audio/speech", {"input": "Hi."}),
            ("/v1/audio/speech/preview", {"input": "Hi."}),
            ("/v1/audio/speech/batch", {"items": [{"input": "Hi."}]}),
            ("/tts/bytes", {"transcript": "Hi."}),
        ]:
            reply = await server.http.post(path, json=body | {"voice_id": "ann"})
            assert "or a stored voice (unknown and ignored: 'voice_id')" in reply.text, path
        async with connect(server.url.replace("http", "ws") + "/v1/audio/speech/stream") as socket:
            await socket.send(json.dumps({"type": "session.config", "voice_id": "ann"}))
            assert "or a stored voice (unknown and ignored: 'voice_id')" in await socket.recv()
        missing = (await server.speech(text="Hi.")).json()["error"]
        assert (missing["message"], missing["param"]) == (
            "input: Field required (unknown and ignored: 'text')",
            "input",
        )
