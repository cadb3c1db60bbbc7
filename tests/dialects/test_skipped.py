"""How each route reports text that the voice cannot pronounce, and what the default voice then says."""

import asyncio
import json
import logging
from urllib.parse import unquote

import httpx
import pytest

import talkwire
import ways
from fakes import heard
from servers import talkwire as run_talkwire
from wyoming_port import with_wyoming

BLOCK = "<<w|ˈ|ɪ|n>>"
TEXT = f"Hello {BLOCK} there."


async def test_each_route_reports_a_phoneme_block_that_the_model_cannot_say(server, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("talkwire"), "handlers", [caplog.handler])
    async with talkwire.connect(server.url) as client:
        speech = client.speak(TEXT)
        assert (heard(b"".join([chunk.data async for chunk in speech])), speech.skipped) == ("Hello there.", [BLOCK])
    assert "cannot pronounce was skipped" in caplog.text and BLOCK not in caplog.text
    for path, body in [
        ("/v1/audio/speech", {"input": TEXT}),
        ("/tts/bytes", {"transcript": TEXT, "output_format": {"container": "wav"}}),
        ("/v1/text-to-speech/plain", {"text": TEXT}),
        ("/v1/audio/speech", {"input": "A long way in. " * 30 + TEXT, "stream": True}),
        ("/tts/bytes", {"transcript": TEXT, **ways.CARTESIA}),
        ("/v1/text-to-speech/plain/stream", {"text": TEXT}),
        ("/v1/text-to-speech/plain/stream/with-timestamps", {"text": TEXT}),
        ("/v1/text-to-speech/plain/with-timestamps", {"text": TEXT}),
    ]:
        assert unquote((await server.http.post(path, json=body)).headers["X-Skipped-Text"]) == BLOCK, path
    events = await server.speech(input=TEXT, stream_format="sse")
    assert json.loads(events.text.rpartition("data: ")[2])["skipped"] == [BLOCK]
    batch = await server.http.post("/v1/audio/speech/batch", json={"items": [{"input": TEXT}, {"input": "Hi."}]})
    assert [result.get("skipped") for result in batch.json()["results"]] == [[BLOCK], None]
    assert BLOCK in (await asyncio.to_thread(run_talkwire, "say", TEXT, "--dry-run", "--url", server.url)).stderr


@pytest.mark.parametrize(
    "way",
    [
        ways.omni,
        ways.cartesia,
        ways.cartesia_events,
        ways.realtime,
        ways.elevenlabs_context,
        ways.elevenlabs_input,
        ways.wyoming,
    ],
)
async def test_other_vendors_last_message_lists_what_was_skipped(server, monkeypatch, way):
    received, loads = [], json.loads
    monkeypatch.setattr(ways.json, "loads", lambda text: received.append(loads(text)) or received[-1])
    async with with_wyoming(server):
        assert heard(await ways.all_of(way(server.url, TEXT))) == "Hello there."
    assert received[-1]["skipped"] == [BLOCK]


async def test_the_default_voice_skips_what_it_would_spell_and_speaks_a_block(piper_url):
    async def spoken(text):
        speech = client.speak(text, seed=1)
        return b"".join([chunk.data async for chunk in speech]), [word.text for word in speech.words], speech.skipped

    async with talkwire.connect(piper_url) as client:
        plain, words, _ = await spoken("Welcome to the city.")
        assert await spoken("Welcome to 北京 the สวัสดี city.") == (plain, words, ["北京", "สวัสดี"])
        assert await spoken("你好，世界。") == (b"", [], ["你好", "世界"])
        tagged, *_ = await spoken('Hello <phoneme ph="wˈɪn">Nguyen</phoneme>, welcome.')
        assert await spoken(f"Hello {BLOCK}, welcome.") == (tagged, ["Hello", BLOCK, "welcome."], [])
    for body, skipped in [({}, "北京"), ({"pronunciations": {"北京": "Beijing"}}, "")]:
        streamed = httpx.post(f"{piper_url}/v1/audio/speech", json={"input": "To 北京.", "stream": True} | body)
        assert unquote(streamed.headers.get("X-Skipped-Text", "")) == skipped
    preview = httpx.post(f"{piper_url}/v1/audio/speech/preview", json={"input": "北京", "verbatim": True})
    assert preview.json()["segments"] == ["北京"]
