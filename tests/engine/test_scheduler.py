"""The scheduler and the turn together, around a fake model, on a fake clock."""

import itertools
import random

import pytest

from fakes import BABBLE, FAIL, GAP, HUSH, fake, fake_rig, heard
from talkwire.limits import IDLE_TURN_SECONDS, MAX_TURN_CHARACTERS, MAX_UNREAD_SECONDS

LONG = "The quick brown fox jumps over the lazy dog and runs far away into the deep green woods beyond the hill"


def chunk_sizes(listener):
    return [frames for segment in listener.segments for _, frames in segment.chunks]


def assert_nothing_is_held(rig):
    assert not rig.scheduler.segments
    assert sorted(rig.scheduler.free_slots) == list(range(rig.stages.max_turns))
    assert sorted(rig.scheduler.pages.free) == list(range(rig.stages.talker.pages))


def test_chunks_start_at_one_frame_and_grow_to_the_limit():
    listener = fake_rig(connectors={"codec_chunk_frames": 16}).speak(LONG)
    sizes = chunk_sizes(listener)
    assert heard(listener.pcm) == LONG
    assert (sizes[0], sizes[8], max(sizes)) == (1, 16, 16)
    assert sizes[:-1] == sorted(sizes[:-1])


def test_a_request_can_ask_for_a_larger_first_chunk():
    assert chunk_sizes(fake_rig().speak(LONG, initial_codec_chunk_frames=6))[0] == 6


def test_a_first_chunk_larger_than_the_reader_allows_still_comes():
    rig = fake_rig(connectors={"codec_chunk_frames": 400})
    assert heard(rig.speak(LONG, speed=0.25, initial_codec_chunk_frames=400).pcm) == LONG


def test_chunks_keep_to_what_the_model_declares():
    rig = fake_rig(fake(code2wav={"lookahead_frames": 3, "chunk_multiple": 5}))
    listener = rig.open(LONG)
    rig.run(0.005 * 6.5)
    assert chunk_sizes(listener) == []  # eight frames are needed for the first five
    rig.run()
    assert heard(listener.pcm) == LONG
    assert {size % 5 for size in chunk_sizes(listener)[:-1]} == {0}


def test_the_talker_steps_on_beside_a_pass_that_outlasts_many_steps():
    rig, answers = fake_rig(), itertools.cycle([True] * 9 + [False])
    rig._timed_stages = rig._timed_stages._replace(is_decoding=answers.__next__)
    listeners = [rig.open(LONG), rig.open(LONG[:30])]
    rig.run()
    assert [heard(listener.pcm) for listener in listeners] == [LONG, LONG[:30].strip()]
    assert len(rig.plans) < len(LONG) / 3


def test_code2wav_runs_while_the_talker_goes_on():
    rig = fake_rig()
    rig.speak(LONG)
    assert sum(bool(plan.chunks and plan.steps) for plan in rig.plans) > 5


def test_without_async_chunk_audio_waits_for_the_segments_end():
    rig = fake_rig(async_chunk=False)
    listener = rig.speak(LONG)
    assert heard(listener.pcm) == LONG
    assert not any(plan.chunks for plan in rig.plans[: len(LONG)])


def test_a_new_turn_comes_first_then_the_listener_closest_to_running_dry():
    rig = fake_rig(fake(talker={"max_batch": 1}))
    rig.open(LONG)
    rig.run(0.3)
    rig.plans.clear()
    rig.open(LONG)
    rig.run(0.3)
    assert [plan.steps[0].segment.request.turn for plan in rig.plans[:20]] == [1] * 20
    rig.run()
    assert [heard(listener.pcm) for listener in rig.listeners.values()] == [LONG, LONG]


def test_a_burst_of_new_turns_does_not_stall_a_listener_when_the_stages_take_turns():
    rig = fake_rig(fake({"max_batch": 1, "all_at_once": True}, {"max_batch": 1}, overlap=False), round_seconds=0.01)
    rig.step_seconds = 0.15
    rig.open(LONG)
    rig.run(0.155)
    for _ in range(4):
        rig.open(LONG)
    rig.run()
    for listener in rig.listeners.values():
        listener.assert_no_underrun_inside_a_segment()


def test_a_client_that_does_not_read_holds_a_bounded_buffer_and_only_itself_up():
    rig, text = fake_rig(), f"{LONG}. " * 6
    stuck, other = rig.open(text), rig.open(text)
    stuck.reads = False
    rig.run(60)
    assert 10 <= sum(chunk_sizes(stuck)) * 0.08 <= MAX_UNREAD_SECONDS + 2
    assert other.turn.outcome == "complete"
    stuck.reads = True
    rig.run()
    assert heard(stuck.pcm) == text


def test_a_runaway_segment_is_cut_at_its_budget_and_the_turn_goes_on():
    first = f"This {BABBLE} segment never finds its end token, alas. "
    listener = fake_rig().speak(first + "Next.")
    assert heard(listener.pcm) == first + "~" * 100 + "Next."
    assert listener.turn.outcome == "length"


def test_three_seconds_of_silence_end_a_segment_only_once_its_text_is_fed():
    text = f"a{GAP * 50}b{HUSH}"
    listener = fake_rig().speak(text)
    assert len(listener.audio) == (len(text) + 38) * 1920
    assert listener.turn.outcome == "complete"
    assert len(fake_rig().speak(text, verbatim=True).audio) == (len(text) + 100) * 1920


def test_max_new_tokens_counts_over_the_whole_turn():
    text = f"{LONG}. {LONG}."
    listener = fake_rig().speak(text, max_new_tokens=120)
    assert (heard(listener.pcm), listener.turn.outcome) == (text[:120], "length")


def test_a_stage_that_raises_fails_only_its_batch():
    rig = fake_rig(fake(talker={"max_batch": 1}))
    good, bad = rig.open(LONG), rig.open(f"Oh {FAIL}")
    rig.run()
    assert (bad.turn.outcome.code, bad.turn.outcome.retryable) == ("engine_error", True)
    assert heard(good.pcm) == LONG
    assert_nothing_is_held(rig)


def test_when_pages_run_out_the_newest_turns_give_way():
    rig = fake_rig(fake(talker={"pages": 10}))
    listeners = [rig.open(LONG) for _ in range(12)]
    rig.run()
    assert heard(listeners[0].pcm) == LONG
    assert {listener.turn.outcome.code for listener in listeners[1:]} == {"overloaded"}
    assert listeners[-1].pcm == b""
    assert_nothing_is_held(rig)


def test_a_turn_survives_a_long_pause_but_not_an_endless_one():
    rig = fake_rig()
    listener = rig.open()
    rig.trickle(listener, ["Let me look. ", "Found it. "], interval=IDLE_TURN_SECONDS - 5, end=False)
    assert (heard(listener.pcm), listener.turn.outcome) == ("Let me look. Found it. ", None)
    rig.run(10)
    assert listener.turn.outcome.code == "timeout"


def test_the_limit_on_a_turns_text():
    rig = fake_rig()
    assert rig.speak("Hi" + " " * (MAX_TURN_CHARACTERS - 2)).turn.outcome == "complete"
    assert rig.speak("Hi" + " " * (MAX_TURN_CHARACTERS - 1)).turn.outcome.code == "too_large"


@pytest.mark.parametrize("seed", range(25))
def test_random_traffic_ends_every_turn_rightly_and_leaks_nothing(seed):
    chance = random.Random(seed)
    model = fake({"max_batch": chance.choice([2, 64])}, {"max_frames": chance.choice([8, 128])}, chance.random() < 0.5)
    rig, texts = fake_rig(model, async_chunk=chance.random() < 0.8), {}
    for _ in range(150):
        live = [number for number, each in rig.listeners.items() if not (each.turn.outcome or each.turn.text_ended)]
        action = chance.random()
        if not live or action < 0.08:
            texts[len(texts)] = ""
            rig.open()
            continue
        number = chance.choice(live)
        listener = rig.listeners[number]
        if action < 0.8:
            piece = chance.choice([" the", " fox", "es", ",", ".", " ", "\n", f" {LONG}"])
            texts[number] += piece
            listener.turn.add_text(piece, rig.now)
        elif action < 0.88:
            listener.reads = not listener.reads
        elif action < 0.96:
            listener.turn.flush(rig.now)
        else:
            listener.turn.cancel()
        rig.run(chance.choice([0, 0.01, 0.03, 0.5]))
    for listener in rig.listeners.values():
        listener.reads = True
        listener.turn.add_text("", rig.now, last=True)
    rig.run()
    for number, listener in rig.listeners.items():
        said, sent = ("".join(filter(str.isalnum, text)) for text in (heard(listener.pcm), texts[number]))
        assert sent.startswith(said) if listener.turn.outcome == "cancelled" else said == sent
    assert_nothing_is_held(rig)
