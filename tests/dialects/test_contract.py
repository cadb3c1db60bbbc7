"""What every dialect must do, since each only translates one turn. A new dialect adds its client to `ways`."""

import asyncio
import time

import pytest

import families
import talkwire
import ways
from fakes import BABBLE, FAIL, fake, heard
from servers import serving, until
from servers import talkwire as run_talkwire
from talkwire.server.tokens import make_token
from talkwire.service.caller import Grant
from talkwire.startup.access import Access
from talkwire.text.reader import Reader
from talkwire_engine.messages import Open
from talkwire_engine.models.registry import find_model
from wyoming_port import with_wyoming


def each_of(*clients):
    return pytest.mark.parametrize("way", clients, ids=lambda way: way.__name__)


every_way = each_of(*ways.WAYS, *ways.BY_SENTENCE, *ways.WYOMING)
every_socket = each_of(*ways.BY_SENTENCE, ways.wyoming_by_sentence)
PILLS = "Take one pill. Do not take two. Never with wine. Call us later."


@pytest.fixture
async def server(server):
    async with with_wyoming(server):
        yield server


async def said(way, server, text, **options):
    return heard(await ways.all_of(way(server.url, text, **options)))


def metric(server, name, **labels):
    return server.service.metrics.registry.get_sample_value(f"talkwire_{name}", labels)


@every_way
async def test_the_same_text_reaches_the_model(server, way):
    for language, text, expected in [
        ("en-US", "**Sure!** It is $4. <think>Hm. No.</think> Go on.", "Sure! It is four dollars. Go on."),
        ("en", "| Tea | ✅ |\n| Jam | ❌ |\n", "Tea, yes. Jam, no."),
        ("French", "Il a 2 ans. Oui.", "Il a 2 ans. Oui."),
    ]:
        assert "".join((await said(way, server, text, language=language)).split()) == "".join(expected.split())


@every_way
async def test_a_reply_is_admitted_once_and_has_no_hole(server, way, monkeypatch):
    answers = iter([True])
    monkeypatch.setattr(server.service.model.admission, "admit", lambda *load: next(answers, False))
    assert "".join((await said(way, server, PILLS)).split()) == "".join(PILLS.split())
    await until(lambda: metric(server, "turns_total", outcome="complete") == 1)


@every_socket
async def test_a_voice_holds_through_a_reply(way, monkeypatch):
    async with serving(find_model(str(families.folder_of("voxcpm2"))), talker={"max_num_seqs": 1}) as server:
        link, commands = server.service.model.link, []
        monkeypatch.setattr(link, "send", lambda command, send=link.send: commands.append(command) or send(command))
        async with with_wyoming(server):
            await ways.all_of(way(server.url, f"We can go home now{' and we can go' * 5}. " * 2))
    first, *later = [command for command in commands if isinstance(command, Open)]
    assert later and all(each.turn == first.turn for each in later) and later[-1].inherited


@each_of(*ways.WAYS, *ways.BY_SENTENCE)  # Wyoming has no keys
async def test_an_expired_token_opens_nothing(way, monkeypatch):
    expiry = time.time() + 600
    monkeypatch.setattr(ways, "HEADERS", {"X-API-Key": make_token("key", Grant(expiry, False))})
    async with serving(fake(), Access(("key",))) as server:
        assert await said(way, server, "Hi") == "Hi"
        monkeypatch.setattr(time, "time", lambda: expiry + 1)
        with pytest.raises(ways.Failed, match="401"):
            await said(way, server, "Hi")


@each_of(*ways.BY_SENTENCE)
async def test_a_blank_message_does_not_outlast_its_token(way, monkeypatch):
    expiry = time.time() + 600
    monkeypatch.setattr(ways, "HEADERS", {"X-API-Key": make_token("key", Grant(expiry, False))})

    async def blank_and_then_late():
        yield " "
        await asyncio.sleep(0.1)
        monkeypatch.setattr(time, "time", lambda: expiry + 1)
        yield "Hi."

    async with serving(fake(), Access(("key",))) as server:
        if way is ways.native_by_sentence:  # `start` itself opened the turn in time, and that one may finish
            assert (await said(way, server, blank_and_then_late())).strip() == "Hi."
        else:
            with pytest.raises(ways.Failed, match="expired"):
                await said(way, server, blank_and_then_late())


@every_way
async def test_a_failed_or_cut_reply_is_reported(server, way):
    for fault, report in [(FAIL, "failed|aborted"), (BABBLE, "ran on|aborted|length")]:
        with pytest.raises(ways.Failed, match=report):
            await said(way, server, f"Well {fault} then.")


@every_socket
async def test_a_long_message_is_read_a_little_at_a_time(server, way, monkeypatch):
    reads, pop = [], Reader.pop
    monkeypatch.setattr(Reader, "pop", lambda reader: reads.append(None) or pop(reader))

    async def one_message():
        yield "Go on. " * 14_000

    audio = way(server.url, one_message())
    await anext(audio)
    assert len(reads) < 14_000
    await audio.aclose()


async def test_a_start_that_cannot_be_decoded_ends_its_turn(server):
    async with talkwire.connect(server.url) as client:
        with pytest.raises(talkwire.TalkwireError, match="not valid msgpack"):
            await ways.all_of(client.speak("Call 911.", pronunciations={911: "x"}))


async def test_openais_names_and_its_base_url_work_everywhere(server):
    body = {"model": "tts-1", "voice": "alloy", "items": [{"input": "Hi"}]}
    assert (await server.http.post("/v1/audio/speech/batch", json=body)).json()["succeeded"] == 1
    async with talkwire.connect(server.url) as client:
        assert [chunk async for chunk in client.speak("Hi", model="tts-1", voice="alloy")]
    listed = await asyncio.to_thread(run_talkwire, "voices", "list", "--url", f"{server.url}/v1")
    assert listed.stdout.split() == ["default", "plain"]


async def test_a_batch_that_waits_for_room_counts_no_refusal(server, monkeypatch):
    monkeypatch.setattr(server.service.model.admission, "max_turns", 1)
    reply = await server.http.post("/v1/audio/speech/batch", json={"items": [{"input": "Hi"}] * 8})
    assert (reply.json()["succeeded"], metric(server, "refusals_total", code="overloaded")) == (8, None)


async def test_a_model_that_clones_still_has_its_own_voices():
    async with serving(fake(clones=True)) as server:
        assert heard((await server.speech(input="Hi", voice="plain", response_format="pcm")).content) == "Hi"
