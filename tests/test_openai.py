"""What OpenAI's clients send when they are left to their defaults."""

import base64
import io
import json

import av
import pytest

from fakes import fake, heard
from servers import serving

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
