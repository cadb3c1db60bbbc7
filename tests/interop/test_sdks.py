"""The unmodified SDKs of OpenAI, Cartesia, ElevenLabs and Wyoming."""

import asyncio
import base64
import io
import json
import subprocess
from contextlib import aclosing

import av
import numpy as np
import pytest
import soxr
from agents import set_tracing_disabled
from agents.voice import OpenAIVoiceModelProvider, TTSModelSettings
from cartesia import AsyncCartesia
from elevenlabs import AsyncElevenLabs, ElevenLabs
from interop.calls import ANSWER, CUT_BYTES, SEEDED, STORY, check_interrupted_call, tokens, words_in
from openai import AsyncOpenAI
from wyoming import tts as wyoming
from wyoming.audio import AudioChunk
from wyoming.client import AsyncTcpClient
from wyoming.info import Describe, Info

import ways
from servers import PATIENCE_SECONDS, serve_command, serving
from talkwire.check.hearing import plain_words, word_errors
from talkwire_engine.models.registry import find_model
from wyoming_port import with_wyoming

OPENAI = {"model": "gpt-4o-mini-tts", "voice": "alloy"}
CARTESIA = {"model_id": "sonic-3", "voice": {"mode": "id", "id": "01234567-89ab-cdef-0123-456789abcdef"}}
ELEVENLABS_VOICE = "hpp4J3VqNfWAUOO0d1Us"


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


async def test_cartesias_events_voices_and_token(piper_url):
    audio = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24_000}
    async with asyncio.timeout(PATIENCE_SECONDS), AsyncCartesia(base_url=piper_url, api_key="none") as client:
        stream = await client.tts.generate_sse(transcript=ANSWER, output_format=audio, locale="en-GB", **CARTESIA)
        pcm = b"".join([event.audio async for event in stream if event.type == "chunk"])
        assert "default" in [voice.id async for voice in client.voices.list(limit=1)]
        assert (await client.access_token.create(grants={"tts": True}, expires_in=60)).token
    assert word_errors(plain_words(ANSWER), await words_in(pcm)) <= 1


async def test_openais_realtime_client_is_interrupted(piper_url):
    heard, statuses = [], []
    async with (
        asyncio.timeout(PATIENCE_SECONDS),
        AsyncOpenAI(base_url=f"{piper_url}/v1", api_key="none") as client,
        client.realtime.connect(model="gpt-realtime-2.1-mini") as session,
    ):
        await session.session.update(session={"type": "realtime", "audio": {"output": {"voice": "marin"}}})
        for text in (f"{STORY} " * 200, ANSWER):  # the story is too long to end before the cancel arrives
            item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
            await session.conversation.item.create(item=item)
            await session.response.create()
            pcm = b""
            while (event := await session.recv()).type != "response.done":
                assert event.type != "error", event
                if event.type == "response.output_audio.delta":
                    pcm += base64.b64decode(event.delta)
                    if text != ANSWER and len(pcm) >= CUT_BYTES:
                        await session.response.cancel(response_id=event.response_id)
            heard.append(pcm)
            statuses.append(event.response.status)
    assert statuses == ["cancelled", "completed"]
    await check_interrupted_call(heard[0][:CUT_BYTES], heard[1])


async def start_of(chunks):
    """Returns the audio up to the interruption, and leaves the stream there."""
    pcm = b""
    async with aclosing(chunks):
        while len(pcm) < CUT_BYTES:
            pcm += await anext(chunks)
    return pcm[:CUT_BYTES]


async def test_openai_agents_default_speech_model_is_interrupted(piper_url):
    set_tracing_disabled(True)  # it would upload traces
    model = OpenAIVoiceModelProvider(api_key="none", base_url=f"{piper_url}/v1").get_tts_model(None)
    assert "realtime" in model.model_name
    before = await start_of(model.run(STORY, TTSModelSettings()))
    await check_interrupted_call(before, await ways.all_of(model.run(ANSWER, TTSModelSettings())))


async def test_elevenlabs_with_its_defaults_and_its_lists(piper_url):
    client = AsyncElevenLabs(api_key="none", base_url=piper_url)
    await check_file(await ways.all_of(client.text_to_speech.convert(ELEVENLABS_VOICE, text=ANSWER)), "mp3")
    assert "default" in [voice.voice_id for voice in (await client.voices.search()).voices]
    assert (await client.voices.get(ELEVENLABS_VOICE)).name == "default"
    assert [each.language_id for model in await client.models.list() for each in model.languages] == ["en"]


async def test_elevenlabs_is_interrupted_and_its_times_find_a_word(piper_url):
    speech = AsyncElevenLabs(api_key="none", base_url=piper_url).text_to_speech
    before = await start_of(speech.stream(ELEVENLABS_VOICE, text=STORY, output_format="pcm_24000"))
    lines = speech.stream_with_timestamps(ELEVENLABS_VOICE, text=ANSWER, output_format="pcm_24000")
    await check_interrupted_call(before, b"".join([base64.b64decode(line.audio_base_64) async for line in lines]))

    timed = await speech.convert_with_timestamps(ELEVENLABS_VOICE, text=STORY, output_format="pcm_24000")
    start = timed.alignment.character_start_times_seconds[STORY.index("Nobody")]
    from_there = await words_in(base64.b64decode(timed.audio_base_64)[2 * round(24_000 * start) :])
    assert from_there[0] == "nobody" and len(from_there) == 4, from_there


async def test_elevenlabs_streams_text_in_over_tls(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with serve_command("--ssl-certfile", certificate, "--ssl-keyfile", key, *SEEDED) as server:
        speech = ElevenLabs(api_key="none", base_url=server.url).text_to_speech
        words = (f"{word} " for word in ANSWER.split())
        await check_file(b"".join(speech.convert_realtime(ELEVENLABS_VOICE, text=words)), "mp3")


async def wyoming_audio(port, text):
    """Speaks as Home Assistant does, and yields audio at 24 kHz."""
    async with AsyncTcpClient("127.0.0.1", port) as client:
        await client.write_event(Describe().event())
        [program] = Info.from_event(await client.read_event()).tts
        assert program.supports_synthesize_streaming and program.voices[0].languages == ["en"]
        voice = wyoming.SynthesizeVoice(program.voices[0].name)
        events = [wyoming.SynthesizeStart(voice), *map(wyoming.SynthesizeChunk, tokens(text))]
        for event in [*events, wyoming.Synthesize(text, voice), wyoming.SynthesizeStop()]:
            await client.write_event(event.event())
        resampler = None
        while not wyoming.SynthesizeStopped.is_type((event := await client.read_event()).type):
            assert event.type != "error", event
            if AudioChunk.is_type(event.type):
                chunk = AudioChunk.from_event(event)
                resampler = resampler or soxr.ResampleStream(chunk.rate, 24_000, 1, "int16")
                yield resampler.resample_chunk(np.frombuffer(chunk.audio, "<i2")).tobytes()


async def test_wyomings_client_is_interrupted():
    piper, seeded = find_model("piper:en_US-ljspeech-medium"), {"default_sampling_params": {"seed": 1}}
    async with asyncio.timeout(PATIENCE_SECONDS), serving(piper, talker=seeded) as server, with_wyoming(server):
        port = ways.WYOMING_PORTS[server.url]
        before = await start_of(wyoming_audio(port, STORY))
        await server.until_idle()
        after = await ways.all_of(wyoming_audio(port, ANSWER))
    await check_interrupted_call(before, after)
