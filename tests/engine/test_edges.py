"""A turn's start, its pauses, its word times and its runaways, around the fake model."""

import json

import numpy as np
import pytest

from fakes import BABBLE, GAP, UNLUCKY, fake_rig, heard
from servers import audio_of, socket_to
from talkwire_engine.core.output import Onset

TEXT = "The quick brown fox jumps over the lazy dog"
FRAME, KEPT = 1920, 720


@pytest.mark.parametrize(("silent_frames", "left"), [(0, 0), (1, KEPT), (5, KEPT), (10, 10 * FRAME - 12_000)])
def test_leading_silence_is_dropped_up_to_half_a_second(silent_frames, left):
    listener = fake_rig().speak(GAP * silent_frames + TEXT)
    assert np.flatnonzero(listener.audio)[0] == left
    assert heard(listener.pcm[2 * left :]) == TEXT
    listener.assert_no_underrun_inside_a_segment()


def test_only_the_turns_own_start_is_trimmed_and_not_if_verbatim():
    text = f"{GAP * 2}{TEXT}. {GAP * 2}Next."
    assert len(fake_rig().speak(text).audio) == (len(text) - 2) * FRAME + KEPT
    assert len(fake_rig().speak(text, verbatim=True).audio) == len(text) * FRAME


def test_a_first_sound_at_a_chunks_end_waits_for_more():
    onset, chunk = Onset(24_000, 0.5, 0.08), np.zeros(FRAME, np.int16)
    chunk[-10:] = 5000
    assert not onset.push(chunk, is_last=False).size
    assert len(onset.push(chunk, is_last=False)) == KEPT + 10 + FRAME


@pytest.mark.parametrize("speed", [0.5, 1, 2])
@pytest.mark.parametrize("rate", [5, 30])
def test_a_silent_first_frame_neither_closes_growing_text_nor_stalls_it(rate, speed):
    rig = fake_rig()
    listener = rig.open(speed=speed)
    rig.trickle(listener, [GAP, *(f" {word}" for word in TEXT.split())], 1 / rate)
    assert (len(listener.segments), heard(listener.pcm[2 * KEPT :])) == (1, f" {TEXT}")
    listener.assert_no_underrun_inside_a_segment(speed)


def test_text_that_stops_before_any_sound_is_still_spoken():
    rig = fake_rig()
    listener = rig.open()
    listener.turn.add_text(f"{GAP} ", rig.now)
    rig.run(0.5)
    assert listener.segments[0].ending == "complete"


@pytest.mark.parametrize("speed", [0.5, 1, 4])
def test_a_pause_is_as_long_as_asked_at_any_speed_and_moves_the_words_after_it(speed):
    listener = fake_rig().speak('<break time="250ms"/>One<break time="2s"/>two', speed=speed)
    assert len(listener.audio) == 24_000 * 2.25 * speed + 7 * FRAME  # before the change of speed
    assert [(word.text, word.start) for word in listener.words] == [("One", 0.25), ("two", 2.25 + 0.32 / speed)]


def test_a_flush_pushes_its_last_word_through_the_filters():
    rig = fake_rig()
    listener = rig.open(delivery={"held_seconds": 0.125})
    listener.turn.add_text("Wait", rig.now)
    listener.turn.flush(rig.now)
    listener.turn.flush(rig.now)
    rig.run(1)
    assert len(listener.audio) == 4 * FRAME + 3000


def test_a_runaway_is_faded_out_and_counted():
    listener = fake_rig().speak(f"{BABBLE} {TEXT}. Next.")
    end = -len("Next.") * FRAME
    assert (np.diff(listener.audio[end - 1500 : end]) <= 0).all()
    assert (listener.audio[end - 1], listener.turn.runaways, heard(listener.pcm)[-5:]) == (0, 1, "Next.")


@pytest.mark.parametrize("unsent", [{"delivery": {"streamed": False}}, {"async_chunk": False}])
def test_a_runaway_that_nobody_has_heard_is_made_again(unsent):
    text, delivery = f"{UNLUCKY} {TEXT}. Next.", unsent.pop("delivery", {})
    listener = fake_rig(**unsent).speak(text, seed=1, delivery=delivery)
    assert (heard(listener.pcm), listener.turn.outcome) == (text, "complete")
    assert [word.text for word in listener.words] == text.split()
    hopeless = fake_rig(**unsent).speak(BABBLE, delivery=delivery)
    assert (len(hopeless.segments), hopeless.turn.outcome) == (2, "length")


async def test_runaways_are_reported(server):
    async with socket_to(server.url) as socket:
        await socket.send("start", "a", input=UNLUCKY, seed=1)
        assert (await socket.until_ended("a"))[-1].items() >= {"reason": "length", "runaways": 1}.items()
    assert (await server.speech(input=UNLUCKY, seed=1)).headers["x-finish-reason"] == "complete"
    assert (await server.speech(input=BABBLE)).headers["x-finish-reason"] == "length"


@pytest.mark.parametrize(
    ("language", "text", "words"),
    [
        ("english", "# Hi 🎉\nIt's **$4.20** on March 3, 2026. " + TEXT, f"Hi It's **$4.20** on March 3, 2026. {TEXT}"),
        ("chinese", "我有2个，OK？", "我 有 2 个， OK？"),
        ("english", "I a o " * 30, "I a o " * 30),  # the fake says these much faster than the estimate
    ],
)
async def test_estimated_words_are_the_clients_own_in_order_and_never_after_their_audio(server, language, text, words):
    async with socket_to(server.url) as socket:
        await socket.send("start", "a", input=text, language=language)
        messages = await socket.until_ended("a")
    timed = []
    for index, message in enumerate(messages):
        if message["type"] == "words":
            assert message["estimated"]
            assert message["words"][0]["start"] >= len(audio_of(messages[:index], "a")) / 48_000 - 0.001
            timed += message["words"]
    assert [word["text"] for word in timed] == words.split()
    times = [time for word in timed for time in (word["start"], word["end"])]
    assert times == sorted(times)
    assert times[-1] <= messages[-1]["audio_seconds"] + 0.4


async def test_word_times_over_http(server):
    response = await server.speech(input="Héllo there", word_timestamps=True)
    assert [word["word"] for word in json.loads(response.headers["x-word-timestamps"])] == ["Héllo", "there"]
    assert "x-word-timestamps-omitted" in (await server.speech(input="a " * 200, word_timestamps=True)).headers
    assert (await server.speech(input="Hi", word_timestamps=True, stream=True)).status_code == 400


async def test_what_reaches_the_model_follows_the_settings(server):
    async def reaches(**settings):
        return heard((await server.speech(input="**SQL** 42", response_format="pcm", **settings)).content)

    assert await reaches() == await reaches(language="French") == "SQL 42"
    assert await reaches(language="English", pronunciations={"SQL": "sequel"}) == "sequel forty two"
    assert await reaches(language="Chinese") == "SQL 四十二"
    assert await reaches(language="English", clean_text=False) == await reaches(verbatim=True) == "**SQL** 42"
