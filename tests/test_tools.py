"""The benchmark's arithmetic, and playback."""

import asyncio

import miniaudio
import pytest

from fakes import FAIL
from servers import talkwire
from talkwire.bench.load import SENTENCES, closed_loop, poisson_arrivals
from talkwire.bench.report import summarise
from talkwire.bench.requests import HttpTarget, Timing, timed
from talkwire.cli.sinks import speakers
from talkwire.hearing import word_errors


def timing(*arrivals):
    result = Timing(sample_rate=1000, sent_at=10)
    for at, seconds in arrivals:
        result.arrived(bytes(int(2000 * seconds)), at)
    return result


def test_figures():
    steady, stalled = timing((10.1, 1), (11, 1)), timing((10.3, 1), (11.5, 1), (12, 2))
    result = summarise([steady, stalled, Timing(1000, error="HTTP 429")], seconds=2)
    expected = {"completed": 2, "failed": 1, "stalled": 1, "audio_throughput": 3, "request_throughput": 1}
    expected |= {"mean_ttfp_ms": 200, "p95_ttfp_ms": 290, "median_e2e_ms": 1500, "p99_rtf": 0.5}
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert stalled.stalled_seconds == pytest.approx(0.2)


def test_the_workload():
    assert {len(sentence.split()) for sentence in SENTENCES} == {18}
    assert len(poisson_arrivals(30, 100)) == pytest.approx(3000, rel=0.05)


async def test_a_closed_loop_keeps_so_many_in_flight():
    running, seen = set(), []

    async def request(number):
        running.add(number)
        await asyncio.sleep(0)
        seen.append(len(running))
        running.remove(number)
        return number

    assert sorted(await closed_loop(request, count=10, concurrency=3)) == list(range(10))
    assert max(seen) == 3


@pytest.mark.parametrize(("text", "error"), [(FAIL, "HTTP 500"), (f"Well, well {FAIL}", "cut off"), ("?", "no audio")])
async def test_failures_are_not_counted_as_speech(server, text, error):
    assert error in (await timed(HttpTarget(server.url, None, {}, 24_000), text)).error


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
