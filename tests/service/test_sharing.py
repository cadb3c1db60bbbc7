"""Who gets the engine, through the real server: listeners, whole replies, and clients that only wait."""

import asyncio
from contextlib import asynccontextmanager

import pytest

import families
import ways
from fakes import fake, heard
from servers import PATIENCE_SECONDS, audio_of, serving, socket_to, until
from talkwire.service import live_turn, open_turns, rehearsal
from talkwire.service.caller import Caller
from talkwire.service.live_turn import ReplyShape
from talkwire.service.whole_queue import WholeQueue
from talkwire.settings import Settings
from talkwire.startup.access import Access
from talkwire_engine.errors import TurnError
from talkwire_engine.models.registry import find_model

LONG = "This goes on and on, sentence after sentence. " * 200
WHOLE = ReplyShape(whole=True)


@asynccontextmanager
async def cpu_for(listeners, access=None, **flags):
    """A server whose engine is said to keep up with so many listeners."""
    model = fake({"max_batch": 1}, {"max_batch": 1}, overlap=False)
    async with serving(model, access, {"min_turns": 1}, **flags) as server:
        admission = server.service.model.admission
        assert admission.load.real_time_factor, "it must have been measured before its first client"
        admission.load.real_time_factor = 0.69 / listeners
        admission.receive_event = lambda load, now: None
        yield server


def metric(server, name, **labels):
    return server.service.metrics.registry.get_sample_value(f"talkwire_{name}", labels)


@pytest.mark.parametrize("family", ["qwen3_tts", "cosyvoice3"])
async def test_a_model_that_only_clones_is_measured_before_its_first_client(checkpoints, monkeypatch, family):
    monkeypatch.setattr(rehearsal, "MAX_SECONDS", PATIENCE_SECONDS)
    monkeypatch.setattr(rehearsal, "SPEECH_SECONDS", 0.3)
    folder = checkpoints["base"] if family == "qwen3_tts" else families.folder_of(family)
    async with serving(find_model(str(folder)), dtype="float32", talker={"max_num_seqs": 2}) as server:
        assert server.service.model.info.needs_clip and server.service.model.admission.load.real_time_factor


async def test_paused_players_block_nobody_and_count_again_when_they_go_on(monkeypatch):
    monkeypatch.setattr(open_turns, "REVIEW_SECONDS", 0.01)
    async with cpu_for(2) as server:
        service, paused = server.service, []
        for _ in range(17):
            paused.append(service.open(Caller(), Settings(), LONG))
            await until(lambda: paused[-1]._turn.unread_seconds > 9)
            paused[-1]._active_at -= live_turn.RESTING_SECONDS
            await until(lambda: not service.model.admission._listeners.total, every=0.005)
        assert heard(await ways.all_of(ways.streamed(server.url, "Hi"))) == "Hi"
        readers = [turn.events() for turn in paused[:2]]
        for reader in readers:
            await anext(reader)
            await anext(reader)
        await until(lambda: not service.model.admission.has_room(1, 0))
        for turn in paused:
            turn.cancel()
        assert service.model.admission.has_room(2, 0)


async def test_turns_with_no_text_block_nobody_and_are_admitted_by_their_first_text():
    async with cpu_for(2) as server, socket_to(server.url) as socket:
        for number in range(40):
            await socket.send("start", str(number))
        await until(lambda: len(server.service.turns) == 40)
        assert heard(await ways.all_of(ways.streamed(server.url, "Hi"))) == "Hi"
        await until(lambda: len(server.service.turns) == 40)
        for name in "012":
            await socket.send("text", name, text="Go")
        assert (await socket.receive()).items() >= {"id": "2", "code": "overloaded", "retryable": True}.items()
        assert metric(server, "refusals_total", code="overloaded") == 1
        await socket.send("end", "1")
        assert heard(audio_of(await socket.until_ended("1"), "1")) == "Go"


async def test_whole_replies_all_succeed_on_a_machine_too_slow_for_one_listener():
    async with cpu_for(0.2, talker={"max_num_seqs": 4}) as server:
        texts = [f"Reply {'abcdefghijklmnopqrst'[number]} is here." for number in range(20)]
        replies = asyncio.gather(*(ways.all_of(ways.whole(server.url, text)) for text in texts))
        await until(lambda: server.service.turns, every=0)
        assert heard(await ways.all_of(ways.streamed(server.url, "Live"))) == "Live"
        assert list(map(heard, await replies)) == texts
        assert not metric(server, "refusals_total", code="overloaded")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/audio/speech", {"input": "Hi", "model": "tts-1", "response_format": "pcm"}),
        ("/tts/bytes", {"transcript": "Hi", **ways.CARTESIA}),
    ],
    ids=["openai", "cartesia"],
)
async def test_a_vendors_request_that_asks_for_no_stream_waits_on_a_full_server(path, body):
    async def is_streamed(**headers):
        response = await server.http.post(path, json=body, headers=headers)
        assert (response.status_code, heard(response.content)) == (200, "Hi")
        return "content-length" not in response.headers

    async with cpu_for(1) as server:
        sdk = {"X-Stainless-Lang": "python"}
        assert await is_streamed() and await is_streamed(**sdk, **{"X-Stainless-Raw-Response": "stream"})
        assert not await is_streamed(**sdk)
        server.service.model.admission.count(1, 0)
        assert not any(await asyncio.gather(*(is_streamed() for _ in range(20))))
        assert not metric(server, "refusals_total", code="overloaded")
        assert (await server.speech(input="Hi", model="tts-1", stream_format="audio")).status_code == 429


async def test_the_queue_is_bounded_and_each_key_has_a_share_of_it(monkeypatch):
    monkeypatch.setattr(open_turns, "MAX_WAITING_REPLIES", 8)
    async with cpu_for(1, Access(("one", "two")), talker={"max_num_seqs": 2}) as server:
        service = server.service
        first = [service.open(Caller(totals=service.totals, key=0), Settings(), LONG, WHOLE) for _ in range(1 + 6)]
        with pytest.raises(TurnError, match="waiting"):
            service.open(Caller(totals=service.totals, key=0), Settings(), LONG, WHOLE)
        assert (metric(server, "active_turns"), metric(server, "waiting_turns")) == (1, 6)
        audio, _ = await service.open(Caller(totals=service.totals, key=1), Settings(), "Hi", WHOLE).whole()
        assert heard(audio) == "Hi"
        for turn in first:
            turn.cancel()
        assert (metric(server, "active_turns"), metric(server, "waiting_turns")) == (0, 0)


async def test_a_key_that_holds_every_slot_over_many_connections_gives_a_quiet_one_to_another_key():
    async with cpu_for(4, Access(("one", "two")), talker={"max_num_seqs": 4}) as server:
        hoard = [server.service.open(Caller(totals=server.service.totals, key=0), Settings()) for _ in range(4)]
        hoard[2]._active_at -= open_turns.GREEDY_QUIET_SECONDS
        other = server.service.open(Caller(totals=server.service.totals, key=1), Settings())
        assert [turn.cancelled for turn in hoard] == [False, False, True, False]
        for turn in [other, *hoard]:
            turn.cancel()


async def test_a_whole_reply_whose_text_is_still_coming_takes_no_place():
    async with cpu_for(1, talker={"max_num_seqs": 1}) as server:
        unfinished = server.service.open(Caller(), Settings(), shape=WHOLE)
        unfinished.add_text("So far. So")
        assert heard(await ways.all_of(ways.whole(server.url, "Hi"))) == "Hi"
        unfinished.add_text(" good.", last=True)
        assert heard((await unfinished.whole())[0]) == "So far. So good."


def test_keys_take_turns_in_the_queue_and_each_keeps_its_order():
    queue, order = WholeQueue(), []
    for reply in ["a1", "a2", "a3", "a4", "b1", "b2", "c1"]:
        queue.add(reply, reply[0])
    while reply := queue.take_next(1, lambda reply: True):
        order.append(reply)
        queue.discard(reply, reply[0])
    assert order == ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]
