"""ElevenLabs' dialect, with the messages that its SDK, Pipecat and LiveKit send."""

import base64
import io
import json
import logging
from contextlib import asynccontextmanager

import av
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed

import ways
from fakes import FAIL, fake, heard
from servers import serving, until
from talkwire.dialects.elevenlabs.alignment import exact_characters
from talkwire.startup.access import Access
from talkwire.text.timing import TimedWord
from talkwire.voices.voice_file import Voice

THEIR_VOICE = "hpp4J3VqNfWAUOO0d1Us"
PCM = "output_format=pcm_24000"
TEXT = "One two three. Four five six."


async def post(server, route="", voice=THEIR_VOICE, query=PCM, **body):
    return await server.http.post(f"/v1/text-to-speech/{voice}{route}?{query}", json={"text": TEXT} | body)


class Socket:
    def __init__(self, connection):
        self.connection = connection

    async def send(self, context_id=None, **fields):
        await self.connection.send(json.dumps({"context_id": context_id, **fields}))

    async def receive(self):
        return json.loads(await self.connection.recv())

    async def until_final(self, context_id=None):
        messages = [await self.receive()]
        while not (messages[-1].get("isFinal") and messages[-1].get("contextId") == context_id):
            messages.append(await self.receive())
        return [each for each in messages if each.get("contextId") == context_id]

    async def close_code(self):
        with pytest.raises(ConnectionClosed) as closed:
            await self.receive()
        return closed.value.rcvd.code


@asynccontextmanager
async def socket_at(server, query="", route="multi-stream-input", voice="None"):
    async with ways.socket_at(server.url, f"/v1/text-to-speech/{voice}/{route}?{PCM}&{query}") as connection:
        yield Socket(connection)


def said(messages):
    return heard(b"".join(base64.b64decode(each.get("audio") or "") for each in messages))


@pytest.mark.parametrize(
    ("query", "kind", "rate"),
    [("", "mp3", 44_100), ("output_format=opus_48000_64", "ogg", 48_000), ("output_format=wav_8000", "wav", 8000)],
)
@pytest.mark.parametrize("route", ["", "/stream"])
async def test_formats(server, route, query, kind, rate):
    response = await post(server, route, query=query, voice_settings=None, previous_text="Before.")
    with av.open(io.BytesIO(response.content)) as file:
        assert (file.format.name, file.streams.audio[0].sample_rate) == (kind, rate)
    assert response.headers["content-type"].startswith("audio/")
    assert response.headers["x-ignored-fields"] == "previous_text"


async def test_speed_and_the_phone_format(server):
    response = await post(server, query="output_format=ulaw_8000", voice_settings={"speed": 2, "stability": 0.5})
    assert len(response.content) == pytest.approx(len(TEXT) * 640 / 2, abs=8)


@pytest.mark.parametrize(
    ("asked", "status", "message"),
    [
        ({"voice": "nobody"}, 400, "unknown voice"),
        ({"query": "output_format=midi"}, 400, "output_format"),
        ({"query": "output_format=opus_44100"}, 400, "sample_rate"),
        ({"text": None}, 400, "text"),
        ({"text": FAIL, "route": "/stream"}, 500, "failed"),
    ],
)
async def test_errors_have_elevenlabs_shape(server, asked, status, message):
    response = await post(server, **asked)
    assert response.status_code == status and message in response.json()["detail"]["message"]


async def test_a_whole_alignment_has_exactly_the_texts_characters(server):
    text = "# Hi\n\nIt is **$4** now 🎉 雨停了。"
    reply = (await post(server, "/with-timestamps", text=text, language_code="en")).json()
    alignment, seconds = reply["alignment"], len(base64.b64decode(reply["audio_base64"])) / 48_000
    assert "".join(alignment["characters"]) == text and alignment["character_end_times_seconds"][-1] <= seconds
    native = (await server.speech(input=text, language="en", word_timestamps=True)).headers["x-word-timestamps"]
    [now] = [word for word in json.loads(native) if word["word"] == "now"]
    assert alignment["character_start_times_seconds"][text.index("now")] == now["start_ms"] / 1000


@settings(max_examples=50)
@given(
    st.lists(st.tuples(st.text(" *", max_size=3), st.text("a雨", min_size=1, max_size=5), st.integers(0, 900))),
    st.floats(0, 9),
)
def test_exact_characters_never_go_backwards(pieces, audio_seconds):
    text, words, now = "", [], 0.0
    for gap, word, length in pieces:
        text += gap + word
        words.append(TimedWord(word, now, now := now + length / 1000, len(text)))
    characters = exact_characters(text + "\n", words, audio_seconds)
    edges = [edge for each in characters for edge in (each.start, each.end)]
    assert "".join(each.text for each in characters) == text + "\n"
    assert edges == sorted(edges) and edges[-1] == round(1000 * audio_seconds)


async def test_streamed_lines_are_short_and_end_where_the_audio_does():
    text = "A" + " long" * 20 + ' way. <break time="1s"/>'
    async with serving(fake(talker={"all_at_once": True})) as server:
        response = await post(server, "/stream/with-timestamps", text=text, query="output_format=pcm_48000")
    assert max(map(len, response.content.splitlines())) < 512 << 10  # Pipecat's limit
    lines = [json.loads(line) for line in response.content.splitlines()]
    alignments = [line["alignment"] for line in lines if line["alignment"]]
    seconds = sum(len(base64.b64decode(line["audio_base64"])) for line in lines) / 96_000
    assert "".join("".join(each["characters"]) for each in alignments) == text.partition("<")[0]
    assert alignments[-1]["character_end_times_seconds"][-1] == pytest.approx(seconds, abs=0.001)


async def test_its_key_header_and_the_two_shapes_of_the_model_list(caplog):
    caplog.set_level(logging.INFO, "talkwire.turns")
    async with serving(fake(), Access(("sesame",))) as server:
        assert (await server.http.get("/v1/models", headers={"xi-api-key": "wrong"})).status_code == 401
        assert (await server.http.get("/v1/models", headers={"x-api-key": "sesame"})).json()["data"][0]["id"] == "test"
        server.http.headers["xi-api-key"] = "sesame"
        [model] = (await server.http.get("/v1/models")).json()
        await post(server, "/stream", voice="plain")
    assert model["model_id"] == "test" and [each["language_id"] for each in model["languages"]] == ["zh", "en", "fr"]
    assert json.loads(caplog.messages[-1])["route"] == "/v1/text-to-speech/{voice}/stream"


async def test_voices_are_listed_paged_and_found():
    async with serving(fake(clones=True), options={"voice_aliases": {THEIR_VOICE.lower(): "plain"}}) as server:
        server.service.model.options.library.put(Voice(name="Ann", consent="yes", created_at=0), b"")

        async def get(path, **query):
            return (await server.http.get(path, params=query)).json()

        listed = {voice["voice_id"]: voice["category"] for voice in (await get("/v1/voices"))["voices"]}
        assert listed == {"default": "premade", "plain": "premade", "Ann": "cloned"}
        first = await get("/v2/voices", page_size=2)
        second = await get("/v2/voices", page_size=2, next_page_token=first["next_page_token"])
        assert [voice["name"] for voice in first["voices"] + second["voices"]] == sorted(listed)
        assert (first["has_more"], second["has_more"], second["total_count"]) == (True, False, 3)
        assert (await get("/v2/voices", search="aN"))["total_count"] == 1
        found = [(await get(f"/v1/voices/{name}"))["name"] for name in ("ann", THEIR_VOICE, "x" * 20)]
        assert found == ["Ann", "plain", "default"]
        assert (await get("/v1/voices/nobody"))["detail"]["status"] == "not_found"


async def test_pipecats_and_livekits_clocks_agree(server):
    async with socket_at(server, "auto_mode=true&sync_alignment=true") as socket:
        await socket.send("a", text=" ", voice_settings={})
        for sentence in ("One two three.", "Four five six."):  # with no space after them
            await socket.send("a", text=sentence)
        await socket.send("a", text="", flush=True)
        await socket.send("a", close_context=True)
        messages = await socket.until_final("a")
    assert messages[-1] == {"contextId": "a", "isFinal": True}
    characters, added_up, absolute, clock = "", [], [], 0
    for message in (each for each in messages if "alignment" in each):
        relative = message["alignment"]
        characters += "".join(relative["chars"])
        added_up += [clock + start for start in relative["charStartTimesMs"]]
        clock = added_up[-1] + relative["charDurationsMs"][-1]
        absolute += message["normalizedAlignment"]["charStartTimesMs"]
    assert characters == TEXT + " " and added_up == absolute == sorted(absolute)
    assert absolute[TEXT.index("Four")] == pytest.approx(80 * len("One two three."), abs=100)


async def test_livekit_gets_chinese_unspaced_and_absolute(server):
    async with socket_at(server, "sync_alignment=true&language_code=zh") as socket:
        await socket.send("a", text="雨停了。走吧！", close_context=True)
        timed = [each for each in await socket.until_final("a") if "alignment" in each]
    assert "".join("".join(each["alignment"]["chars"]) for each in timed) == "雨停了。走吧！"
    assert all(each["alignment"] == each["normalizedAlignment"] for each in timed)


async def test_tokens_are_joined_as_sent_and_keep_alives_open_nothing(server):
    async with socket_at(server, "auto_mode=false") as socket:
        await socket.send(text="")
        await socket.send("gone", close_context=True)
        await socket.send("blank", text=" ")
        for token in ("Hel", "", "lo", " ", "there."):
            await socket.send("a", text=token)
        await socket.send("a", close_context=True)
        assert said(await socket.until_final("a")) == "Hello there."
        await server.until_idle()


async def test_a_second_close_cancels_and_a_new_context_never_waits(server):
    async with socket_at(server) as socket:
        await socket.send("long", text="Go on. " * 5000, close_context=True)
        await socket.send("short", text="Hi", close_context=True)
        assert said(await socket.until_final("short")) == "Hi"
        [turn] = server.service.turns.values()
        await socket.send("long", close_context=True)
        await socket.until_final("long")
        assert turn.cancelled and turn.audio_seconds < 1000


async def test_after_an_error_the_rest_of_a_context_is_ignored(server):
    async with socket_at(server) as socket:
        await socket.send("a", text=f"Oh {FAIL}. ", flush=True)
        assert (await socket.until_final("a"))[-2]["code"] == "engine_error"
        await socket.send("a", text="the rest.")
        await socket.send("a", close_context=True)
        await socket.send("a", text="Anew.", close_context=True)
        assert said(await socket.until_final("a")) == "Anew."


async def test_close_socket_lets_open_contexts_finish(server):
    async with socket_at(server) as socket:
        await socket.send("a", text="Goodbye")
        await socket.send(close_socket=True)
        assert (said(await socket.until_final("a")), await socket.close_code()) == ("Goodbye", 1000)


async def test_stream_input_ends_at_empty_text_and_closes(server):
    async with socket_at(server, route="stream-input") as socket:
        for text in (" ", "Hello ", " ", "there. ", "", "Too late."):
            await socket.send(text=text, try_trigger_generation=True, voice_settings=None)
        assert (said(await socket.until_final()).split(), await socket.close_code()) == (["Hello", "there."], 1000)
    async with socket_at(server, route="stream-input", voice="nobody") as socket:
        await socket.send(text="Hello ")
        assert "unknown voice" in (await socket.receive())["message"] and await socket.close_code() == 1008
    async with socket_at(server, route="stream-input") as socket:
        await socket.send(text="Left open ")
        await until(lambda: server.service.turns)
    await server.until_idle()


async def test_a_bad_address_is_refused_at_the_handshake(server):
    with pytest.raises(ways.Failed, match="400"):
        async with socket_at(server, "output_format=midi"):
            pass
