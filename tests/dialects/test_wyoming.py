"""Wyoming, with the events that Home Assistant sends."""

import pytest

import ways
from fakes import FAIL, heard
from servers import until
from talkwire.dialects.wyoming import connection
from talkwire.dialects.wyoming.framing import MAX_LINE_BYTES, MAX_PART_BYTES
from talkwire.limits import MAX_CONNECTIONS
from wyoming_port import with_wyoming


@pytest.fixture
async def totals(server):
    async with with_wyoming(server):
        yield server.service.totals


@pytest.fixture
async def client(server, totals):
    async with ways.wyoming_at(server.url) as opened:
        yield opened


def stream(client, *chunks, **start):
    client.send("synthesize-start", **start)
    for chunk in chunks:
        client.send("synthesize-chunk", text=chunk)
    client.send("synthesize", text="".join(chunks), **start)
    client.send("synthesize-stop")


async def said(client, until="synthesize-stopped"):
    return heard(await ways.all_of(client.audio(until)))


async def test_a_listed_voice_brings_its_language(client):
    client.send("describe")
    [program] = (await client.receive())[1]["tts"]
    assert program["supports_synthesize_streaming"] and program["installed"] and program["attribution"]["name"]
    names = {(voice["description"], *voice["languages"]): voice["name"] for voice in program["voices"]}
    assert len(names) == 6
    for language, expected in [("en", "I have two."), ("fr", "I have 2.")]:
        stream(client, "I ha", "ve 2.", voice={"name": names["plain", language]})
        assert await said(client) == expected


async def test_a_stream_speaks_before_its_text_ends_and_a_disconnection_cancels_it(server, totals, client):
    client.send("synthesize-start")
    client.send("synthesize-chunk", text="So far ")
    assert (await client.receive())[:2] == ("audio-start", {"rate": 24_000, "width": 2, "channels": 1})
    assert heard((await client.receive())[2]).startswith("S")
    client.writer.close()
    await until(lambda: not (server.service.turns or totals.connections.total or totals.held_bytes.total))


async def test_whole_texts_are_spoken_in_order_with_their_data_in_either_place(client):
    client.send("synthesize", text="First, and longer.")
    client.writer.write(b'{"type": "audio-chunk", "payload_length": 3}\n\n\n\n')
    client.writer.write(b'{"type": "synthesize", "data": {"text": "Second."}}\n')
    assert [await said(client, "audio-stop") for _ in "12"] == ["First, and longer.", "Second."]
    stream(client, " ")
    assert [(await client.receive())[0] for _ in "123"] == ["audio-start", "audio-stop", "synthesize-stopped"]


@pytest.mark.parametrize(("text", "voice"), [("Hi. ", {"name": "nobody"}), ("Hi. ", 5), (f"{FAIL}. ", None)])
async def test_a_failed_stream_gives_one_error_and_none_of_its_rest(client, text, voice):
    stream(client, text, "The rest.", voice=voice)
    with pytest.raises(ways.Failed):
        await said(client)
    stream(client, "Anew.")
    assert await said(client) == "Anew."


@pytest.mark.parametrize(
    "sent",
    [b"POST / HTTP/1.1\r\n", b" " * (MAX_LINE_BYTES + 1), b'{"type": "a", "data_length": %d}\n' % (MAX_PART_BYTES + 1)],
    ids=["a web page", "a long line", "long data"],
)
async def test_broken_framing_is_reported_and_closes(client, sent):
    client.writer.write(sent)
    assert (await client.receive())[0] == "error" and await client.reader.read() == b""


async def test_connections_are_counted_and_idle_ones_closed(server, totals, monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.01)
    async with ways.wyoming_at(server.url) as client:
        assert await client.reader.read() == b""
    totals.connections.take(None, MAX_CONNECTIONS, MAX_CONNECTIONS)
    async with ways.wyoming_at(server.url) as client:
        assert (await client.receive())[1]["code"] == "overloaded"


async def test_a_stopping_server_tells_its_client(server):
    async with with_wyoming(server), ways.wyoming_at(server.url) as client:
        client.send("synthesize-start")
        client.send("synthesize-chunk", text="So far ")
        await until(lambda: server.service.turns)
        await server.service.drain()
        with pytest.raises(ways.Failed, match="shutting down"):
            await said(client)
