"""What OpenAI's clients send when they are left to their defaults."""

import asyncio
import base64
import io
import json
from dataclasses import replace

import av
import pytest

from fakes import INFO, fake, heard
from servers import serving, socket_to, until

TEXT = "Good morning."


def mp3_seconds(data):
    with av.open(io.BytesIO(data)) as file:
        assert file.format.name == "mp3"
        return sum(frame.samples / frame.sample_rate for frame in file.decode(audio=0))


@pytest.mark.parametrize("model", ["tts-1", "tts-1-hd", "gpt-4o-mini-tts", "gpt-4o-mini-tts-2025-12-15"])
async def test_their_model_names_give_streamed_mp3(server, model):
    response = await server.speech(model=model, voice="alloy", input=TEXT, response_format=None)
    assert (response.headers["content-type"], response.headers["transfer-encoding"]) == ("audio/mpeg", "chunked")
    assert mp3_seconds(response.content) == pytest.approx(0.08 * len(TEXT), abs=0.1)


async def test_mp3_as_events(server):
    response = await server.speech(model="gpt-4o-mini-tts", voice="ash", input=TEXT, speed=1.0, stream_format="sse")
    *deltas, done = [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]
    assert done["type"] == "speech.audio.done" and len(deltas) > 1
    assert mp3_seconds(b"".join(base64.b64decode(each["audio"]) for each in deltas)) > 1


@pytest.mark.parametrize("asked", [{"stream": False}, {"word_timestamps": True}, {"model": "test"}])
async def test_what_is_asked_for_beats_those_defaults(server, asked):
    body = {"model": "tts-1", "voice": {"id": "Nova"}, "input": TEXT, "response_format": "pcm"} | asked
    response = await server.speech(**body)
    assert heard(response.content) == TEXT and "content-length" in response.headers


async def test_other_names_are_still_refused(server):
    assert (await server.speech(model="tts-2", input=TEXT)).status_code == 404
    assert (await server.speech(model="tts-1", voice="allow", input=TEXT)).status_code == 400


async def test_an_alias_chooses_the_voice():
    async with serving(fake(), options={"voice_aliases": {"alloy": "first", "default": "second"}}) as server:
        for voice, meant in [("Alloy", "first"), ("ash", "second"), (None, "second")]:
            assert f"unknown voice '{meant}'" in (await server.speech(voice=voice, input=TEXT)).text
        assert (await server.speech(voice="plain", input=TEXT)).status_code == 200


@pytest.mark.parametrize(
    ("takes", "size", "ignored"), [(True, 9, None), (True, 501, "instructions"), (False, 9, "instructions")]
)
async def test_instructions_that_the_model_cannot_take_are_dropped_and_named(monkeypatch, takes, size, ignored):
    monkeypatch.setattr("fakes.INFO", replace(INFO, instructions=takes))
    async with serving(fake()) as server:
        response = await server.speech(model="tts-1", input=TEXT, instructions="x" * size, response_format="pcm")
    assert (heard(response.content), response.headers.get("X-Ignored-Fields")) == (TEXT, ignored)


async def test_nothing_to_say_is_a_moment_of_silence(server):
    for asked in ({}, {"stream": False}):
        assert mp3_seconds((await server.speech(model="tts-1", input="🎉", **asked)).content) > 0
        assert (await server.speech(model="tts-1", input="🎉", response_format="pcm", **asked)).content == bytes(960)
    assert "speech.audio.delta" in (await server.speech(model="tts-1", input="🎉", stream_format="sse")).text


async def test_a_batch_waits_for_its_keys_limit_once_it_has_begun_and_is_else_refused_whole():
    async with serving(fake(), options={"max_turns_per_key": 2}) as server, socket_to(server.url) as other:

        def batch():
            return server.http.post("/v1/audio/speech/batch", json={"items": [{"input": "Sure."}] * 6 + [{}]})

        await other.send("start", "a")
        await until(lambda: server.service.turns)
        results = (await batch()).json()["results"]
        assert [each.get("code") for each in results] == [None] * 6 + ["invalid_request"]
        await other.send("start", "b")
        await until(lambda: len(server.service.turns) == 2)
        assert [reply.status_code for reply in await asyncio.gather(batch(), batch())] == [429, 429]
