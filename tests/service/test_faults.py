"""Whatever goes wrong harms one turn, on every dialect, and a client that does not keep up harms only itself."""

import asyncio
import json
import logging
import time
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace

import pytest

import fakes
import ways
from fakes import BABBLE, DIE, FAIL, NAN, NAN_AUDIO, RUIN, STALL, TOIL, fake, fake_rig, heard
from servers import PATIENCE_SECONDS, audio_of, serving, socket_to, spec_of, until
from talkwire.server.tokens import make_token
from talkwire.service import live_turn, open_turns
from talkwire.service.caller import Caller, Grant
from talkwire.service.engine import worker
from talkwire.service.specs import plan_engines
from talkwire.settings import Settings
from talkwire.startup.access import Access
from talkwire.turn import turn
from talkwire.turn.playback import Playback
from talkwire_engine.core import executor

ENDLESS = "This goes on and on, sentence after sentence. " * 2000
GOOD = "Nothing is wrong with this one."

every_way = pytest.mark.parametrize("way", ways.WAYS)


async def said(way, server, text):
    return heard(await ways.all_of(way(server.url, text)))


def metric(server, name, **labels):
    return server.service.metrics.registry.get_sample_value(f"talkwire_{name}", labels)


async def until_empty(server):
    await until(lambda: not metric(server, "active_turns") and not metric(server, "engine_segments"))


@every_way
async def test_a_fault_fails_its_own_turn_and_never_looks_like_success(server, way):
    texts = [each for fault in (FAIL, NAN, NAN_AUDIO) for each in (fault, f"Well, well, well {fault}")]
    *failures, good = await asyncio.gather(
        *(said(way, server, each) for each in [*texts, GOOD]), return_exceptions=True
    )
    assert good == GOOD and all(isinstance(each, ways.Failed) for each in failures), failures
    await until_empty(server)


@pytest.mark.parametrize("fault", [FAIL, NAN, NAN_AUDIO])
def test_its_neighbours_in_the_batch_go_on(fault):
    rig = fake_rig()
    listeners = [
        rig.open(f"Turn {fault if number in (2, 5) else number} here.", clean_text=False) for number in range(7)
    ]
    rig.run()
    assert max(len(plan.steps) for plan in rig.plans) == 7
    for number, listener in enumerate(listeners):
        if number in (2, 5):
            assert listener.turn.outcome.code == "engine_error"
        else:
            assert heard(listener.pcm) == f"Turn {number} here."


@pytest.mark.parametrize("place", ["prepare", "push"])
async def test_a_bug_in_the_server_fails_one_turn_and_logs_no_text(server, monkeypatch, caplog, place):
    def faulty(self, given, *rest):
        if "secret" in str(given):
            raise KeyError(given)
        return sound(self, given, *rest)

    sound = getattr(fakes.Frontend, place)
    monkeypatch.setattr(fakes.Frontend, place, faulty)
    async with socket_to(server.url) as socket:
        await socket.send("start", "good", input=ENDLESS[:500])
        # The second sentence is reached on an event from the engine.
        await socket.send("start", "bad", input=f"{GOOD} {GOOD} My secret.", instructions="secret")
        messages = await socket.until_ended("good", "bad")
    assert [(each["id"], each["code"]) for each in messages if each["type"] == "error"] == [("bad", "engine_error")]
    assert server.service.healthy and "KeyError" in caplog.text and "secret" not in caplog.text.replace('"secret"', "")


async def test_when_the_engine_dies_every_dialect_hears_and_it_comes_back():
    async with serving(fake(), distributed_executor_backend="mp") as server, AsyncExitStack() as stack:
        streams = [await stack.enter_async_context(aclosing(way(server.url, ENDLESS))) for way in ways.STREAMING]
        for stream in streams:
            await anext(stream)
        async with socket_to(server.url) as socket:
            await socket.send("start", "waiting")
            await socket.send("start", "fatal", input=f"Oh {DIE}")
            errors = [each for each in await socket.until_ended("waiting", "fatal") if each["type"] == "error"]
            assert [(error["code"], error["retryable"]) for error in errors] == [("unavailable", True)] * 2
            assert (await server.http.get("/health")).status_code == 503
            for stream in streams:
                with pytest.raises(ways.Failed):
                    await ways.all_of(stream)
            await until(lambda: server.service.healthy)
            await socket.send("start", "again", input=GOOD)
            assert heard(audio_of(await socket.until_ended("again"), "again")) == GOOD
        assert metric(server, "engine_restarts_total") == 1


async def test_a_ruined_device_ends_the_engine_rather_than_fail_every_turn():
    async with serving(fake(), distributed_executor_backend="mp") as server:
        assert (await server.speech(input=RUIN)).status_code == 503
        await until(lambda: server.service.healthy)
        assert await said(ways.whole, server, GOOD) == GOOD


@pytest.mark.parametrize(("delay", "busy_checks", "status"), [(STALL, 10**6, 503), (TOIL, 10**6, 200), (TOIL, 10, 503)])
async def test_a_hung_engine_is_told_from_a_slow_one(monkeypatch, delay, busy_checks, status):
    monkeypatch.setattr(worker, "CHECK_SECONDS", 0.03)
    monkeypatch.setattr(worker, "BUSY_CHECKS", busy_checks)
    async with serving(fake()) as server:
        assert (await server.speech(input=f"Hm {delay * 2}")).status_code == status
        monkeypatch.undo()
        await until(lambda: server.service.healthy)  # a thread cannot be killed, but this one returns
        assert await said(ways.whole, server, "Hi") == "Hi"


@every_way
async def test_leaving_frees_the_slot(server, way):
    reading = asyncio.create_task(said(way, server, f"{BABBLE}. " * 20_000))
    await until(lambda: server.service.turns)
    reading.cancel()
    await until_empty(server)
    assert metric(server, "turns_total", outcome="cancelled") == 1


# Cartesia's socket is paced by the clock, so there such a client looks like any listener until the buffers are full.
@pytest.mark.parametrize("way", [way for way in ways.STREAMING if way is not ways.cartesia])
async def test_a_client_that_never_reads_holds_little_and_gives_way_when_the_server_is_full(way, monkeypatch):
    monkeypatch.setattr(open_turns, "MAX_QUIET_SECONDS", 1)
    async with serving(fake(), talker={"max_num_seqs": 1}) as server, aclosing(way(server.url, ENDLESS)) as stuck:
        await anext(stuck)
        [live] = server.service.turns.values()
        await until(lambda: time.monotonic() > live._active_at + 0.5)
        assert live.usage.frames < len(ENDLESS) / 10  # the rest of what was made is in the sockets' buffers
        assert (
            await server.speech(input=GOOD, stream=True)
        ).status_code == 429  # it may be playing what it has been sent
        while live.quiet_seconds(time.monotonic()) < 1.3:
            live.playback.underrun_at = 0  # as if that had been played
            await asyncio.sleep(0.1)
        assert await said(ways.whole, server, GOOD) == GOOD
        with pytest.raises(ways.Failed):
            await ways.all_of(stuck)


async def test_a_hoard_of_quiet_turns_gives_way_and_one_long_pause_does_not():
    async with (
        serving(fake(), talker={"max_num_seqs": 4}) as server,
        socket_to(server.url) as hoarder,
        socket_to(server.url) as pausing,
    ):
        for socket, name in [(pausing, "p"), (hoarder, "a"), (hoarder, "b"), (hoarder, "c")]:
            await socket.send("start", name)
        await until(lambda: len(server.service.turns) == 4)
        for live in server.service.turns.values():
            live._active_at -= 25
        assert await said(ways.whole, server, GOOD) == GOOD
        assert (await hoarder.receive()).items() >= {"id": "a", "code": "overloaded", "retryable": True}.items()
        await hoarder.send("start", "d")
        await until(lambda: len(server.service.turns) == 4)
        assert (await server.speech(input=GOOD, stream=True)).status_code == 429
        await pausing.send("text", "p", text=GOOD)
        await pausing.send("end", "p")
        assert heard(audio_of(await pausing.until_ended("p"), "p")) == GOOD


@pytest.mark.parametrize("text", [None, GOOD, ENDLESS], ids=["no text", "made but unread", "half made"])
async def test_an_idle_turn_ends_whether_or_not_it_is_read(server, monkeypatch, text):
    for module in (turn, live_turn):
        monkeypatch.setattr(module, "IDLE_TURN_SECONDS", 0.2)
    live = server.service.open(Caller(), Settings(), text)
    await until_empty(server)
    assert live.error.code == "timeout"


async def test_paced_audio_stays_near_the_clock_and_can_be_cancelled():
    async with serving(fake(), options={"paced": True}) as server, socket_to(server.url) as socket:
        began, seconds = time.monotonic(), 0
        await socket.send("start", "a", input=ENDLESS)
        while seconds < 14.5:
            seconds += len((await socket.receive()).get("data", b"")) / 48_000
            assert seconds <= time.monotonic() - began + 14  # 12 s and one chunk
        await socket.send("cancel", "a")
        assert (await socket.until_ended("a"))[-1]["reason"] == "cancelled"
        assert len((await server.speech(input=ENDLESS[:5000])).content) > 300 * 48_000


@every_way
async def test_the_limit_for_each_key_holds(way):
    async with serving(fake(), options={"max_turns_per_key": 1}) as server:
        async with aclosing(ways.native(server.url, ENDLESS)) as first:
            await anext(first)
            with pytest.raises(ways.Failed, match="this key already has"):
                await said(way, server, GOOD)
        await server.until_idle()
        assert await said(way, server, GOOD) == GOOD


async def test_a_key_shares_its_limit_with_its_tokens_and_with_no_other_key():
    async with (
        serving(fake(), Access(("one", "two")), {"max_turns_per_key": 1}) as server,
        socket_to(server.url, additional_headers={"X-API-Key": "one"}) as socket,
    ):
        await socket.send("start", "a")
        await until(lambda: server.service.turns)
        for key, status in [("one", 429), (make_token("one", Grant(time.time() + 600, False)), 429), ("two", 200)]:
            response = await server.http.post("/v1/audio/speech", json={"input": "Hi"}, headers={"X-API-Key": key})
            assert response.status_code == status


async def test_a_full_key_loses_an_abandoned_turn_unasked_and_shares_nothing_with_the_keyless():
    async with serving(fake(), Access(("one",)), {"max_turns_per_key": 1}) as server:
        abandoned = server.service.open(Caller(key=0), Settings(), shape=live_turn.ReplyShape(abandoned_after=0))
        keyless = server.service.open(Caller(), Settings())
        engine = server.service.model.engine
        engine.open_turns.evict_for_others(engine.admission, time.monotonic())
        assert (abandoned.error.code, keyless.cancelled) == ("overloaded", False)
        keyless.cancel()


async def test_an_expired_token_finishes_its_turn_and_begins_no_other(monkeypatch):
    headers = {"X-API-Key": make_token("one", Grant(expiry := time.time() + 600, False))}
    async with serving(fake(), Access(("one",))) as server, socket_to(server.url, additional_headers=headers) as socket:
        await socket.send("start", "a")
        await until(lambda: server.service.turns)
        monkeypatch.setattr(time, "time", lambda: expiry + 1)
        await socket.send("start", "b", input="Hi")
        assert (await socket.receive()).items() >= {"id": "b", "code": "unauthorized", "retryable": False}.items()
        await socket.send("end", "a")
        assert (await socket.receive())["reason"] == "complete"


async def test_draining_lets_an_utterance_of_several_turns_finish():
    async with (
        serving(fake(), options={"shutdown_seconds": 120}) as server,
        ways.socket_at(server.url, "/v1/audio/speech/stream") as socket,
    ):
        await socket.send(json.dumps({"type": "session.config", "split_granularity": "sentence"}))
        await socket.send(json.dumps({"type": "input.text", "text": "One is here. Two is "}))
        await socket.recv()
        draining = asyncio.create_task(server.service.drain())
        await socket.send(json.dumps({"type": "input.text", "text": "there."}))
        await socket.send(json.dumps({"type": "input.done"}))
        messages = []
        while not messages or messages[-1]["type"] != "session.done":
            messages += [json.loads(frame)] if isinstance(frame := await socket.recv(), str) else []
        assert [each["error"] for each in messages if each["type"] == "audio.done"] == [False, False]
        await draining
        for way in ways.WAYS:
            with pytest.raises(ways.Failed, match="shutting down"):
                await said(way, server, GOOD)


async def test_metrics_and_one_log_line_a_turn(server, caplog):
    caplog.set_level(logging.INFO, "talkwire.turns")
    await said(ways.streamed, server, GOOD)
    await server.speech(input=FAIL)
    await server.http.post(
        "/v1/audio/speech", json={"input": GOOD, "voice": "nobody"}, headers={"X-Request-Id": "call-7"}
    )
    page = (await server.http.get("/metrics")).text
    for line in [
        'turns_total{outcome="complete"} 1.0',
        'turns_total{outcome="error"} 1.0',
        'refusals_total{code="invalid_request"} 1.0',
        "ttfp_seconds_count 1.0",
        "rtf_count 1.0",
        "active_turns 0.0",
        "audio_seconds_total 2.48",
    ]:
        assert f"\ntalkwire_{line}\n" in page
    assert metric(server, "batch_size_sum") == metric(server, "step_seconds_count") > 0
    lines = [json.loads(record.message) for record in caplog.records if record.name == "talkwire.turns"]
    outcomes = [("complete", None), ("error", "engine_error"), ("refused", "invalid_request")]
    assert [(line["outcome"], line["code"]) for line in lines] == outcomes
    assert lines[2]["request_id"] == "call-7" and "talkwire_build_info{version=" in page
    assert lines[0].items() >= {"route": "/v1/audio/speech", "characters": len(GOOD), "audio_seconds": 2.48}.items()


async def test_a_slow_engine_counts_as_a_stall(server):
    await said(ways.native, server, f"Hi {STALL} there.")
    assert metric(server, "stalls_total") >= 1


def test_waiting_for_text_is_no_stall():
    playback = Playback()
    playback.on_text(1, last=False)
    playback.deliver(0.5, now=1.25)
    playback.on_audio(9, mid_segment=False)
    assert (playback.ttfp, playback.stalls) == (0.25, 0)
    playback.on_audio(9, mid_segment=True)
    assert playback.stalls == 1


async def test_an_engine_that_is_still_loading_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(executor, "STOP_SECONDS", PATIENCE_SECONDS + 10)
    spec = spec_of(replace(fake(), load_seconds=PATIENCE_SECONDS + 10), distributed_executor_backend="mp")
    reports = []
    engine = worker.EngineWorker(plan_engines([spec])[0], lambda *progress: reports.append(progress), is_alone=True)
    starting = asyncio.create_task(engine.start())
    await until(lambda: reports)
    starting.cancel()
    async with asyncio.timeout(PATIENCE_SECONDS):
        await engine.stop()
    assert not engine._executor.is_alive
