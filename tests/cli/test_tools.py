"""The benchmark's arithmetic, and playback."""

import asyncio
import json
from xml.etree import ElementTree

import miniaudio
import pytest

from fakes import FAIL
from servers import talkwire
from talkwire.bench.load import SENTENCES, Arrivals, ClosedLoop, Conversations, measure
from talkwire.bench.report import summarise
from talkwire.bench.requests import HttpTarget, Target, Timing, WebSocketTarget, timed
from talkwire.check.hearing import word_errors
from talkwire.cli.sinks import speakers


def timing(*arrivals):
    result = Timing(sample_rate=1000, sent_at=10)
    for at, seconds in arrivals:
        result.arrived(bytes(int(2000 * seconds)), at)
    return result


def test_figures():
    steady, stalled = timing((10.1, 1), (11, 1)), timing((10.3, 1), (11.5, 1), (12, 2))
    result = summarise([steady, stalled, Timing(1000, sent_at=11, last_at=11.02, error="429", refused=True)])
    expected = {"completed": 2, "failed": 1, "stalled": 1, "audio_throughput": 3, "request_throughput": 1}
    expected |= {"mean_ttfp_ms": 200, "p95_ttfp_ms": 290, "median_e2e_ms": 1500, "p99_rtf": 0.5, "max_refusal_ms": 20}
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert stalled.stalled_seconds == pytest.approx(0.2)


def test_the_workload():
    assert {len(sentence.split()) for sentence in SENTENCES} == {18}
    assert len(Arrivals.poisson(30, 100).times) == pytest.approx(3000, rel=0.05)


class Counting(Target):
    running = most = 0

    async def speak(self, text, timing):
        self.running += 1
        await asyncio.sleep(0)
        self.most, self.running = max(self.most, self.running), self.running - 1


async def test_a_closed_loop_keeps_so_many_in_flight():
    target = Counting("", None, {})
    assert (len(await ClosedLoop(3, 10).run(target, ["Hi"], int)), target.most) == (10, 3)


async def test_a_heavy_load_is_shared_among_processes(server, monkeypatch):
    monkeypatch.setattr("multiprocessing.cpu_count", lambda: 6)
    monkeypatch.setattr("talkwire.bench.requests.Target.requests_a_second_per_process", 1)
    load = Arrivals([0, 0.1, 0.2])
    target = HttpTarget(server.url, None, {})
    assert [part.times for part in load.split(target, 2)] == [[0, 0.2], [0.1]]
    assert summarise(await measure(load, target, ["Hi"], int))["completed"] == 3


async def test_conversations_have_mixed_lengths_and_some_cancels(server, monkeypatch):
    monkeypatch.setattr("talkwire.bench.load.TURN_SECONDS", (0.4, 8))
    monkeypatch.setattr("talkwire.bench.load.CANCELLED_SHARE", 0.5)
    timings = await Conversations(range(8), 2).run(WebSocketTarget(server.url, None, {}, 300), ["a"], int)
    assert not any(timing.error for timing in timings)
    assert len({timing.audio_seconds for timing in timings}) > 4
    assert {timing.enough_seconds < 9 for timing in timings} == {True, False}
    await server.until_idle()


def test_a_plot_from_saved_results(tmp_path):
    common = {"config_name": "a <b>", "mean_audio_duration_s": 6, "failed": 0}
    points = [
        {"request_rate": 10, "p95_ttfp_ms": 20, "stalled": 0},
        {"request_rate": 20, "p95_ttfp_ms": 90, "stalled": 3},
    ]
    (tmp_path / "a.json").write_text(json.dumps([common | point for point in points]))
    assert talkwire("bench", "--saved", tmp_path / "a.json", "--plot", tmp_path / "a.svg").returncode == 0
    svg = ElementTree.parse(tmp_path / "a.svg").getroot()
    clean, stalled = (circle.attrib for circle in svg.findall("{*}circle"))
    assert (float(stalled["cx"]) > float(clean["cx"]), float(stalled["cy"]) < float(clean["cy"])) == (True, True)
    assert (stalled["fill"], "a <b>" in "".join(svg.itertext())) == ("white", True)


@pytest.mark.parametrize(("text", "error"), [(FAIL, "HTTP 500"), (f"Well, well {FAIL}", "cut off"), ("?", "no audio")])
async def test_failures_are_not_counted_as_speech(server, text, error):
    assert error in (await timed(HttpTarget(server.url, None, {}), text, int)).error


def test_playback_gives_the_device_every_sample_in_order(monkeypatch):
    played, real_device = bytearray(), miniaudio.PlaybackDevice

    class Tapped(real_device):
        def __init__(self, **options):
            super().__init__(**options | {"backends": [miniaudio.Backend.NULL]})

        def start(self, feeder):
            def tap():
                frames = yield b""
                while True:
                    played.extend(block := feeder.send(frames))
                    frames = yield block

            tapped = tap()
            next(tapped)
            super().start(tapped)

    monkeypatch.setattr(miniaudio, "PlaybackDevice", Tapped)
    pcm = bytes(range(1, 201)) * 40
    with speakers(24_000) as play:
        play(pcm[:1000])
        play(pcm[1000:])
    assert played.replace(b"\0", b"") == pcm


def test_the_first_sound_is_timed_as_a_player_reaches_it():
    result, pcm = Timing(sample_rate=1000), bytes(600) + b"\x00\x10" * 50
    result.arrived(pcm[:401], 10.0)  # cut inside a sample
    result.arrived(pcm[401:], 10.1)
    assert result.audible_at == pytest.approx(10.3, abs=0.001)


def test_word_errors():
    assert word_errors("the cat sat on the mat".split(), "a cat on the mat today".split()) == 3


@pytest.mark.parametrize("url", ["127.0.0.1:8000", "http://127.0.0.1:80x"])
def test_a_malformed_url_is_refused(url):
    assert "must look like" in talkwire("bench", "--url", url).stderr
