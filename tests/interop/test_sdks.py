"""The unmodified SDKs of OpenAI and Cartesia."""

import asyncio
import base64
import io
import json

import av
import numpy as np
import pytest
from cartesia import AsyncCartesia
from interop.calls import ANSWER, CUT_BYTES, STORY, check_interrupted_call, tokens, words_in
from openai import AsyncOpenAI

from talkwire.check.hearing import plain_words, word_errors

OPENAI = {"model": "gpt-4o-mini-tts", "voice": "alloy"}
CARTESIA = {"model_id": "sonic-3", "voice": {"mode": "id", "id": "01234567-89ab-cdef-0123-456789abcdef"}}


@pytest.fixture
async def openai(piper_url):
    async with AsyncOpenAI(base_url=f"{piper_url}/v1", api_key="none") as client:
        yield client.audio.speech


@pytest.fixture
async def cartesia(piper_url):
    async with AsyncCartesia(base_url=piper_url, websocket_base_url=f"ws{piper_url[4:]}", api_key="none") as client:
        yield client.tts


async def check_file(data, kind):
    with av.open(io.BytesIO(data)) as file:
        resampler = av.AudioResampler("s16", "mono", 24_000)
        samples = [part.to_ndarray() for frame in file.decode(audio=0) for part in resampler.resample(frame)]
        assert file.format.name == kind
    assert word_errors(plain_words(ANSWER), await words_in(np.hstack(samples).tobytes())) <= 1


async def test_openai_with_its_defaults(openai):
    await check_file((await openai.create(input=ANSWER, **OPENAI)).content, "mp3")


async def test_openai_streams_and_is_interrupted(openai):
    create = openai.with_streaming_response.create
    async with create(input=STORY, response_format="pcm", **OPENAI) as response:
        before = await anext(response.iter_bytes(CUT_BYTES))
    async with create(input=ANSWER, response_format="pcm", stream_format="sse", **OPENAI) as response:
        events = [json.loads(line[5:]) async for line in response.iter_lines() if line.startswith("data:")]
    await check_interrupted_call(before, b"".join(base64.b64decode(event["audio"]) for event in events[:-1]))
    assert events[-1]["type"] == "speech.audio.done"


async def test_cartesia_saves_a_file(cartesia):
    audio = {"container": "wav", "encoding": "pcm_f32le", "sample_rate": 44_100}
    await check_file(await (await cartesia.generate(transcript=ANSWER, output_format=audio, **CARTESIA)).read(), "wav")


async def test_cartesia_streams_and_is_interrupted(cartesia):
    audio, heard = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24_000}, []
    async with asyncio.timeout(120), cartesia.websocket_connect() as socket:
        for text in (STORY, ANSWER):
            context = socket.context(output_format=audio, **CARTESIA)
            for token in tokens(text):
                await context.push(token)
            await context.no_more_inputs()
            heard.append(b"")
            async for event in context.receive():
                heard[-1] += event.audio if event.type == "chunk" else b""
                if text == STORY and len(heard[-1]) >= CUT_BYTES:
                    await context.cancel()
                    break
    await check_interrupted_call(*heard)
