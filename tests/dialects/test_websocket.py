"""The native protocol and the Python client, through a real server around the fake model."""

import asyncio
import itertools

import msgpack
import pytest
from websockets.exceptions import ConnectionClosed

import talkwire
from fakes import FAIL, fake, heard
from servers import audio_of, serving, socket_to
from talkwire.limits import MAX_MESSAGE_BYTES, MAX_TURNS_PER_SOCKET

ENDLESS = "This goes on and on, sentence after sentence. " * 2000


@pytest.fixture
async def socket(server):
    async with socket_to(server.url) as opened:
        yield opened


@pytest.mark.parametrize("as_json", [False, True])
async def test_a_turn(socket, as_json):
    assert socket.ready.items() >= {"type": "ready", "protocol": 1, "model": "test", "voices": ["plain"]}.items()
    await socket.send("start", "a", voice="Plain", as_json=as_json)
    for piece in ["Hel", "lo wor", "ld."]:
        await socket.send("text", "a", text=piece, as_json=as_json)
    await socket.send("end", "a", as_json=as_json)
    *messages, done = await socket.until_ended("a")
    audio = [each for each in messages if each["type"] == "audio"]
    assert heard(audio_of(audio, "a")) == "Hello world."
    assert [(each["seq"], each["sample_rate"]) for each in audio] == [(seq, 24_000) for seq in range(len(audio))]
    assert done == {"type": "done", "id": "a", "reason": "complete", "audio_seconds": 0.96}


async def test_flush_speaks_and_leaves_the_turn_open(socket):
    await socket.send("start", "a")
    await socket.send("text", "a", text="Wait")
    await socket.send("flush", "a")
    pcm = b""
    while heard(pcm) != "Wait":
        pcm += (await socket.receive()).get("data", b"")
    await socket.send("text", "a", text="Now")
    await socket.send("end", "a")
    assert heard(audio_of(await socket.until_ended("a"), "a")) == "Now"


async def test_turns_overlap(socket):
    texts = {name: f"Turn {name} has words of its own." for name in "abc"}
    for name in texts:
        await socket.send("start", name)
    for index, name in itertools.product(range(len(texts["a"])), texts):
        await socket.send("text", name, text=texts[name][index])
    for name in texts:
        await socket.send("end", name)
    messages = await socket.until_ended(*texts)
    assert {name: heard(audio_of(messages, name)).strip() for name in texts} == texts


async def test_cancel_stops_a_turn_and_frees_its_id_at_once(socket, server):
    await socket.send("start", "a", input=ENDLESS)
    await socket.receive()
    await socket.send("cancel", "a")
    await socket.send("start", "a", input="New.")
    assert (await socket.until_ended("a"))[-1]["reason"] == "cancelled"
    assert heard(audio_of(await socket.until_ended("a"), "a")) == "New."
    assert not server.service.turns


async def test_messages_for_an_ended_turn_are_dropped_quietly(socket):
    await socket.send("start", "a", input="?!")
    assert await socket.receive() == {"type": "done", "id": "a", "reason": "complete", "audio_seconds": 0}
    for kind, fields in [("text", {"text": "Late."}), ("flush", {}), ("end", {}), ("cancel", {})]:
        await socket.send(kind, "a", **fields)
    await socket.send("start", "b", input="")
    assert (await socket.receive())["id"] == "b"


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (b"\xc1", "not valid msgpack"),
        (b"", "not valid msgpack"),
        (b"\x91" * 30_000, "not valid msgpack"),
        (b"\x81\xa4type\xa2\xff\xfe", "not valid msgpack"),
        ("[" * 100_000, "not valid JSON"),
        ('{"type": "text", "id": "good", "text": "\\ud800"}', "not valid JSON"),
        (msgpack.packb([1]), "must be a map"),
        (msgpack.packb({"type": ["shout"]}), "unknown type"),
        (b"\x81\xa4type" + b"\x91" * 1000 + b"\x01", "unknown type"),
        (msgpack.packb({"type": "start"}), "id: "),
        (msgpack.packb({"type": "start", "id": "good"}), "has not ended"),
        (msgpack.packb({"type": "text", "id": "good", "text": 5}), "text: Input should be a valid string"),
        (msgpack.packb({"type": "text", "id": "other", "text": "Hi"}), "send start first"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "frame",
)
async def test_a_bad_message_is_named_and_harms_no_turn(socket, frame, cause):
    await socket.send("start", "good")
    await socket.connection.send(frame)
    error = await socket.receive()
    assert (error["type"], error["code"], "id" in error) == ("error", "invalid_request", False)
    assert cause in error["message"]
    await socket.send("text", "good", text="Fine.")
    await socket.send("end", "good")
    assert heard(audio_of(await socket.until_ended("good"), "good")) == "Fine."


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"voice": "nobody"}, "unknown voice 'nobody'; this model has: default, plain"),
        ({"sped": 2}, "unknown field 'sped'; did you mean 'speed'?"),
        ({"seed": "7"}, "seed: Input should be a valid integer"),
        ({"sample_rate": 1}, "sample_rate: "),
        ({"ref_audio": "data:,"}, "ref_audio cannot take effect"),
        ({"ignore_eos": True}, "needs max_new_tokens"),
        ({"model": "other"}, "not 'other'"),
    ],
)
async def test_a_bad_setting_ends_its_turn_with_one_error(socket, settings, cause):
    await socket.send("start", "a", **settings)
    await socket.send("text", "a", text="Hello.")
    await socket.send("start", "b", input="")
    error, done = await socket.until_ended("a", "b")
    assert (error["type"], error["retryable"], done["id"]) == ("error", False, "b")
    assert cause in error["message"]


async def test_only_a_message_past_the_size_limit_closes_the_socket(socket):
    await socket.send("start", "a", input="x" * (MAX_MESSAGE_BYTES - 100))
    assert (await socket.receive())["code"] == "too_large"
    with pytest.raises(ConnectionClosed):
        await socket.send("start", "b", input="x" * MAX_MESSAGE_BYTES)
        await socket.receive()


async def test_the_limit_on_a_sockets_turns(socket):
    for number in range(MAX_TURNS_PER_SOCKET + 1):
        await socket.send("start", str(number))
    assert (await socket.receive()).items() >= {"id": str(MAX_TURNS_PER_SOCKET), "code": "overloaded"}.items()


async def test_a_full_server_refuses_until_a_client_leaves():
    async with serving(fake(), talker={"max_num_seqs": 1}) as server:
        async with socket_to(server.url) as socket:
            await socket.send("start", "a")
            await socket.send("start", "b")
            assert (await socket.receive()).items() >= {"id": "b", "code": "overloaded", "retryable": True}.items()
            response = await server.speech(input="Hi", stream=True)
            assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        await server.until_idle()
        assert (await server.speech(input="Hi")).status_code == 200


async def spoken(speech):
    return heard(b"".join([chunk.data async for chunk in speech]))


async def test_the_client_takes_any_kind_of_text(server):
    async def pieces():
        for piece in ["One ", None, "", talkwire.FLUSH, "two."]:
            yield piece

    async with talkwire.connect(server.url) as client:
        texts = ["One two.", ["One", " two."], iter(["On", "e two."]), pieces()]
        assert await asyncio.gather(*(spoken(client.speak(text)) for text in texts)) == ["One two."] * 4
        speech = client.speak("One two.", max_new_tokens=3)
        assert (await spoken(speech), speech.reason) == ("One", "length")


async def test_leaving_the_clients_loop_cancels_the_turn(server):
    async def never_ends():
        yield "Hello there. "
        await asyncio.Event().wait()

    async with talkwire.connect(server.url) as client:
        speech = client.speak(never_ends())
        async for _ in speech:
            break
        await server.until_idle()
        assert speech.reason == "cancelled"
        assert await spoken(client.speak("Next.")) == "Next."


async def test_the_client_raises_the_servers_errors_and_its_texts(server):
    def is_nan():
        yield "Hello "
        raise KeyError("the LLM failed")

    async with talkwire.connect(server.url) as client:
        with pytest.raises(talkwire.TalkwireError, match="unknown voice"):
            await spoken(client.speak(["Hi"], voice="nobody"))
        with pytest.raises(talkwire.TalkwireError, match="the model failed") as raised:
            await spoken(client.speak(f"Oh {FAIL}"))
        assert raised.value.retryable
        with pytest.raises(KeyError, match="the LLM failed"):
            await spoken(client.speak(is_nan()))
        await server.until_idle()


async def test_the_client_refuses_a_message_that_would_close_the_socket(server):
    async with talkwire.connect(server.url) as client:
        with pytest.raises(talkwire.TalkwireError, match="at most 28 MiB"):
            await spoken(client.speak("x" * MAX_MESSAGE_BYTES))
        assert await spoken(client.speak("Fine.", voice="plain", speaker="plain")) == "Fine."
