"""Cartesia's dialect, a message at a time. tests/interop has the real clients."""

import asyncio
import base64
import io
import json
from contextlib import asynccontextmanager

import av
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

import servers
from fakes import FAIL, fake, heard
from servers import PATIENCE_SECONDS, serving
from talkwire.startup.access import Access
from talkwire.text.languages import offered_language

MODULE = "talkwire.dialects.cartesia"
REQUEST = {
    "model_id": "sonic-3",
    "voice": {"mode": "id", "id": "01234567-89ab-cdef-0123-456789abcdef"},
    "language": "en",
    "output_format": {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24_000},
}


class Socket:
    def __init__(self, connection):
        self.connection = connection

    async def send(self, context_id, transcript, more=False, **fields):
        message = REQUEST | {"context_id": context_id, "transcript": transcript, "continue": more} | fields
        await self.connection.send(json.dumps(message))

    async def until(self, *kinds):
        messages = []
        while not messages or messages[-1]["type"] not in kinds:
            frame = await asyncio.wait_for(self.connection.recv(), PATIENCE_SECONDS)
            messages.append(message := json.loads(frame))
            assert message["type"] in ("chunk", "timestamps", "flush_done", "done", "error") and len(frame) < 1 << 20
            assert isinstance(message["context_id"], str) and message["done"] == (message["type"] == "done")
        return messages


@asynccontextmanager
async def socket_to(url, **options):
    async with connect(url.replace("http", "ws") + "/tts/websocket", **options) as connection:
        yield Socket(connection)


@pytest.fixture
async def socket(server):
    async with socket_to(server.url) as opened:
        yield opened


def audio_of(messages):
    return b"".join(base64.b64decode(message["data"]) for message in messages if message["type"] == "chunk")


@pytest.mark.parametrize(
    ("pieces", "fields", "said"),
    [
        (["Hello friend.", "This is it."], {"max_buffer_delay_ms": 0}, "Hello friend.This is it."),
        (["Hel", "lo", " ", "fri", "end"], {}, "Hello friend"),
        (["<think>Plan.", "More.</think>", "Yes."], {"max_buffer_delay_ms": 0}, "Yes."),
        (['<emotion value="sad" /><speed ratio="1.2"/>Oh <volume ratio="2"/>no <<n|oʊ>>'], {}, "Oh no"),
    ],
)
async def test_pieces_are_joined_as_each_client_means_them(socket, pieces, fields, said):
    for piece in pieces:
        await socket.send("a", piece, more=True, **fields)
    await socket.send("a", "", **fields)
    assert heard(audio_of(await socket.until("done"))).replace(". ", ".").strip() == said


async def test_a_unit_is_spoken_at_once(socket, monkeypatch):
    monkeypatch.setattr("talkwire.text.segmenter.WHOLE_WORD_SETTLE_SECONDS", 3600)
    await socket.send("a", "Pay $4", more=True, max_buffer_delay_ms=0)
    messages = []
    while heard(audio_of(messages)) != "Pay four dollars":
        messages += await socket.until("chunk")


async def test_waiting_text_is_spoken_after_the_buffer_delay(socket, monkeypatch):
    monkeypatch.setattr("talkwire.text.segmenter.WHOLE_WORD_SETTLE_SECONDS", 3600)
    await socket.send("a", "Let me check that", more=True, max_buffer_delay_ms=50)
    messages = []
    while heard(audio_of(messages)) != "Let me check that":
        messages += await socket.until("chunk")


async def test_word_times_cover_the_text_that_is_not_spoken(socket):
    await socket.send(
        "a",
        "<think>\nSay it.\n</think>\n\nSay [it](http://a.b).\n```\nls\n```\n",
        True,
        flush=True,
        add_timestamps=True,
    )
    await socket.send("a", "Done.")
    words = [word for each in await socket.until("done") for word in each.get("word_timestamps", {}).get("words", [])]
    assert words == ["Say it.", "Say", "[it](http://a.b).", "ls", "Done."]


async def test_a_stopping_server_lets_a_context_finish_between_flushes_and_takes_no_other():
    async with (
        serving(fake(), options={"shutdown_seconds": PATIENCE_SECONDS}) as server,
        socket_to(server.url) as socket,
    ):
        await socket.send("a", "A", more=True, flush=True)
        await socket.until("flush_done")
        draining = asyncio.create_task(server.service.drain())
        await socket.send("b", "Late.")
        assert (await socket.until("error"))[-1]["error_code"] == "unavailable" and not draining.done()
        await socket.send("a", "B")
        assert heard(audio_of(await socket.until("done", "error"))) == "B"
        await draining


async def test_a_context_between_flushes_hears_when_the_server_can_wait_no_longer():
    async with serving(fake()) as server, socket_to(server.url) as socket:
        await socket.send("a", "A", more=True, flush=True)
        await socket.until("flush_done")
        await server.service.drain()
        assert (await socket.until("error"))[-1]["error_code"] == "unavailable"


async def test_refusals_at_a_sockets_limit_are_counted(monkeypatch):
    monkeypatch.setattr("talkwire.dialects.common.socket.MAX_TURNS_PER_SOCKET", 0)
    async with serving(fake()) as server, socket_to(server.url) as socket, servers.socket_to(server.url) as native:
        await socket.send("a", "Hi")
        await socket.until("error")
        await native.send("start", "a")
        await native.until_ended("a")
        assert 'talkwire_refusals_total{code="overloaded"} 2' in (await server.http.get("/metrics")).text


async def test_flushes_are_numbered_and_word_times_run_on_across_them(socket):
    for text in ("One two.", "", "Three four."):
        await socket.send("a", text, more=True, flush=True, add_timestamps=True)
    await socket.send("a", "")
    messages, words, seconds = await socket.until("done"), [], 0
    for message in messages:
        if times := message.get("word_timestamps"):
            assert all(start >= seconds - 0.001 for start in times["start"])  # no later than their audio
            words += zip(times["words"], times["start"], strict=True)
        seconds += len(audio_of([message])) / 48_000
    assert [message["flush_id"] for message in messages if message["type"] == "flush_done"] == [1, 2, 3]
    assert heard(audio_of([message for message in messages if message.get("flush_id") == 3])) == "Three four."
    assert [text for text, _ in words] == ["One", "two.", "Three", "four."] and words[2][1] == 8 * 0.08


async def test_contexts_overlap_and_a_cancelled_one_is_silent(server, socket):
    await socket.send("old", "Old news. " * 100)
    await socket.until("chunk")
    for context_id in ("old", "never opened"):
        await socket.connection.send(json.dumps({"context_id": context_id, "cancel": True}))
    await socket.send("new", "Fresh.")
    order = [message["context_id"] for message in await socket.until("done", "error")]
    assert set(order[order.index("new") :]) == {"new"}
    await server.until_idle()


async def test_audio_stays_near_its_playing_and_closing_cancels(server):
    async with socket_to(server.url) as socket:
        began, seconds = asyncio.get_running_loop().time(), 0
        await socket.send("a", "Long story. " * 200)
        while seconds < 11.5:
            seconds += len(audio_of(await socket.until("chunk"))) / 48_000
            assert seconds <= asyncio.get_running_loop().time() - began + 10.5
        assert server.service.turns
    await server.until_idle()


async def test_a_quiet_context_is_kept_alive_and_at_last_expires(server, monkeypatch):
    monkeypatch.setattr(f"{MODULE}.socket.KEEP_ALIVE_SECONDS", 0.01)
    async with socket_to(server.url) as socket:
        await socket.send("a", "Wait.", more=True)
        messages = await socket.until("chunk") + await socket.until("timestamps")
        assert messages[-1]["word_timestamps"] == {"words": [], "start": [], "end": []}
        monkeypatch.setattr("talkwire.turn.turn.IDLE_TURN_SECONDS", 0.5)
        await socket.send("a", " Go.", more=True, max_buffer_delay_ms=0)
        messages += await socket.until("error")
    assert (heard(audio_of(messages)).split(), messages[-1]["error_code"]) == (["Wait.", "Go."], "timeout")


@pytest.mark.parametrize("limit", [{"talker": {"max_num_seqs": 1}}, {"options": {"max_turns_per_key": 1}}])
async def test_a_forgotten_context_is_evicted_for_a_new_one_on_its_own_socket(limit):
    async with serving(fake(), **limit) as server, socket_to(server.url) as socket:
        await socket.send("old", "A", more=True, flush=True)
        await socket.until("flush_done")
        [turn] = server.service.turns.values()
        turn._active_at = turn.playback.underrun_at = turn._active_at - 20
        await socket.send("new", "Fresh.")
        assert heard(audio_of(await socket.until("done"))) == "Fresh."


@pytest.mark.parametrize(
    ("text", "fields", "cause"),
    [
        ("Hi", {"voice": {"id": "plian"}}, "unknown voice 'plian'"),
        ("Hi", {"language": "de"}, "unknown language 'de'"),
        ("Hi", {"generation_config": {"speed": 9}}, "speed"),
        ("Hi", {"output_format": {"encoding": "opus"}}, "output_format.encoding"),
        ("Hi", {"output_format": {"container": "wav"}}, "must be raw"),
        (f"{FAIL} oh ", {}, "fail"),
        ("x" * 100_001, {}, "at most 100,000"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_an_error_ends_its_context_alone_and_drops_the_rest_of_its_text(socket, text, fields, cause):
    await socket.send("a", text, more=True, **fields)
    assert cause in (await socket.until("error"))[-1]["message"]
    await socket.send("a", "the rest", more=True)
    await socket.send("a", "")
    await socket.send("a", "Again.")
    assert heard(audio_of(await socket.until("done", "error"))) == "Again."


async def test_a_full_server_refuses_at_once_and_a_wrong_key_gets_401():
    async with serving(fake(), Access(("sesame",)), talker={"max_num_seqs": 1}) as server:
        with pytest.raises(InvalidStatus, match="401"):
            await socket_to(server.url, additional_headers={"X-API-Key": "wrong"}).__aenter__()
        async with socket_to(server.url, additional_headers={"X-API-Key": "sesame"}) as socket:
            for context_id in "ab":
                await socket.send(context_id, "Hold", more=True)
            error = (await socket.until("error"))[-1]
            assert (error["context_id"], error["status_code"]) == ("b", 429)
            assert error["request_id"] == socket.connection.response.headers["X-Request-Id"]


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "speed", "sample_rate"]), inner),
    max_leaves=4,
)
names = st.sampled_from([*REQUEST, *"transcript continue flush cancel generation_config speed context_id".split()])


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.dictionaries(names, values, max_size=3).map(json.dumps) | st.text() | st.binary(), max_size=4))
async def test_no_message_harms_the_socket(server, frames):
    async with socket_to(server.url) as socket:
        for frame in frames:
            await socket.connection.send(frame)
        await socket.send("the last", "Ok")
        messages = []
        while not messages or messages[-1]["context_id"] != "the last":
            messages += await socket.until("done", "error")
    assert heard(audio_of([message for message in messages if message["context_id"] == "the last"])) == "Ok"


@pytest.mark.parametrize("encoding", ["pcm_s16le", "pcm_f32le", "pcm_mulaw", "pcm_alaw"])
async def test_every_encoding_with_speed_and_volume(server, socket, encoding):
    audio = {"encoding": encoding, "sample_rate": 8000}
    request = REQUEST | {"transcript": "aaaaaaaaaa", "generation_config": {"speed": 2, "volume": 0.5}}
    raw, wav = [
        (await server.http.post("/tts/bytes", json=request | {"output_format": audio | {"container": kind}})).content
        for kind in ("raw", "wav")
    ]
    await socket.send("a", **request | {"output_format": audio})
    assert raw == wav[44:] == audio_of(await socket.until("done"))
    with av.open(io.BytesIO(wav)) as file:
        assert (file.streams.audio[0].codec_context.name, file.duration) == (encoding, 400_000)
        samples = np.hstack([frame.to_ndarray() for frame in file.decode(audio=0)])
    assert np.median(samples) * (32768 if encoding == "pcm_f32le" else 1) == pytest.approx(1097 / 2, rel=0.04)


async def test_text_with_nothing_to_say_still_gives_audio(server, socket):
    await socket.send("a", "🎉")
    response = await server.http.post("/tts/bytes", json=REQUEST | {"transcript": "🎉"})
    assert audio_of(await socket.until("done")) == response.content == bytes(960)


@pytest.mark.parametrize("voice", [None, "Plain", {"id": None}, {"mode": "embedding", "embedding": [0.1] * 192}])
async def test_voices_of_any_form(server, voice):
    response = await server.http.post("/tts/bytes", json=REQUEST | {"transcript": "Hi", "voice": voice})
    assert heard(response.content) == "Hi"


async def test_fields_that_are_missing_or_unused_are_named(server):
    assert (await server.http.post("/tts/bytes", json={"input": "Hi"})).json()["error"]["param"] == "transcript"
    unused = {"pronunciation_dict_id": "a", "output_format": {"container": "mp3", "bit_rate": 128_000}}
    response = await server.http.post("/tts/bytes", json=REQUEST | {"transcript": "Hi"} | unused)
    assert response.headers["X-Ignored-Fields"] == "bit_rate, pronunciation_dict_id"


def test_language_codes():
    asked = ["en-US", "zh_CN", "French", "de", "xx"]
    offered = [
        "chinese",
        "english",
        "french",
        "de-de",
    ]  # the last as a Piper voice with no name for its language has it
    assert [offered_language(code, offered) for code in asked] == ["english", "chinese", "french", "de-de", None]
    assert {offered_language(asked, ["kurmanji kurdish"]) for asked in ("ku", "ku-TR")} == {"kurmanji kurdish"}
