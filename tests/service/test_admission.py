"""Admission, with the real scheduler around the fake model, on a fake clock."""

import pytest

from fakes import Code2Wav, Fake, Talker, fake, fake_rig, heard
from talkwire.service.admission import Admission
from talkwire.service.counters import Counters
from talkwire_engine.interface import NO_FRAME_YET
from talkwire_engine.messages import Load

SIX_SECONDS = "x" * 75
WHOLE = {"delivery": {"streamed": False, "has_listener": False}, "word_timestamps": False}


class LongPrompts(Talker):
    """Each prompt fills the rows for prompts of four steps, as a long clip's can."""

    def context(self, segment):
        return super().context(segment) + 4 * self.max_prompt_positions - 1

    def step(self, steps):
        return lambda: [
            self._next(segment) if segment.filled + rows == self.context(segment) else NO_FRAME_YET
            for segment, rows in steps
        ]


def offer(rig, admission, rate, seconds):
    """Turns arrive evenly. Returns a listener for each, or None if it was refused."""
    listeners, began = [], rig.now
    while rig.now < began + seconds:
        while len(listeners) < (rig.now - began) * rate:
            speaking = sum(not each.turn.outcome for each in rig.listeners.values())
            admission.count(speaking, 0)
            listeners.append(rig.open(SIX_SECONDS, word_timestamps=False) if admission.admit(1, rig.now) else None)
            admission.count(-speaking, 0)
        rig.run(0.001)
        while rig.loads:
            admission.receive_event(load := rig.loads.pop(0), load.sent_at)
    return listeners


def told(max_batch, factor, counters=None, **more):
    admission = Admission(1024, counters)
    admission.receive_event(Load(segments=0, max_batch=max_batch, real_time_factor=factor, sent_at=0, **more), 0)
    return admission


def join(admission, now=0, speed=1):
    if is_admitted := admission.admit(speed, now):
        admission.count(speed, 0)
    return is_admitted


def one_at_a_time(round_seconds=0.01):
    return fake_rig(fake({"max_batch": 1}, {"max_batch": 1}, overlap=False), round_seconds)


@pytest.mark.parametrize("round_seconds", [0.01, 0.02])
def test_the_excess_is_refused_nobody_stalls_and_service_recovers(round_seconds):
    rig, admission = fake_rig(fake({"max_batch": 16}), round_seconds), Admission(1024)
    capacity = 16 / round_seconds / 75  # turns a second; the admission is not told
    assert all(offer(rig, admission, 0.8 * capacity, 3))
    flood = offer(rig, admission, 3 * capacity, 8)
    assert 0.3 < sum(map(bool, flood)) / len(flood) < 0.5
    offer(rig, admission, 0.3 * capacity, 2)
    assert all(offer(rig, admission, 0.8 * capacity, 2))
    rig.run()
    for listener in rig.listeners.values():
        listener.assert_no_underrun_inside_a_segment()


def test_listeners_are_refused_before_they_would_queue_long_behind_prompts():
    rig, admission = fake_rig(Fake(LongPrompts(max_batch=512), Code2Wav()), 0.01), Admission(1024)
    capacity = 25  # turns a second, at four steps each
    assert all(offer(rig, admission, 0.9 * capacity, 2))
    flood = [listener for listener in offer(rig, admission, 3 * capacity, 4) if listener]
    assert len(flood) > 0.9 * 4 * capacity
    rig.run(0.5)
    assert all(listener.pcm for listener in flood)
    assert all(offer(rig, admission, 0.9 * capacity, 1))


@pytest.mark.parametrize(("round_seconds", "most"), [(0.003, 16), (0.01, 5), (0.03, 1)])
def test_a_cpu_takes_only_the_listeners_that_it_can_keep_up_with(round_seconds, most):
    rig, admission = one_at_a_time(round_seconds), Admission(1024)
    offer(rig, admission, 0.5, 1)
    rig.run()
    burst = [rig.open(SIX_SECONDS, word_timestamps=False) for _ in range(40) if join(admission, rig.now)]
    assert most / 2 < len(burst) <= most
    rig.run()
    for listener in burst:
        listener.assert_no_underrun_inside_a_segment()


@pytest.mark.parametrize(
    ("max_batch", "factor", "on_gpu", "speed", "admitted"),
    [
        (100, 0.1, True, 1, 400),  # counted before the engine has reported any of them
        (384, 0.0, True, 1, 1000),
        (384, 0.5, True, 1, 16),  # a slow GPU's batches cost no more than one turn
        (384, 3.0, True, 1, 1),
        (1, 0.068, False, 1, 10),
        (1, 0.068, False, 2, 5),
        (1, 3.0, False, 1, 1),
        (1, 0.0, False, 1, 1),  # not yet measured
    ],
)
def test_a_burst_on_an_idle_server(max_batch, factor, on_gpu, speed, admitted):
    admission = told(max_batch, factor, on_gpu=on_gpu)
    assert sum(join(admission, 60, speed) for _ in range(1000)) == admitted


def test_segments_that_wait_for_their_reader_are_reported_as_resting():
    rig = fake_rig()
    paused = [rig.open("x" * 110 + ". " + "y" * 110, word_timestamps=False) for _ in range(17)]
    for listener in paused:
        listener.reads = False
    rig.run(5)
    load = rig.scheduler.load(rig.now)
    assert (load.segments, load.resting) == (17, 17)


def test_turns_that_never_reach_the_engine_stop_counting():
    admission = told(100, 0.1)
    assert all(join(admission, now) for now in range(700))


def test_a_lagging_event_loop_refuses_only_while_it_lags():
    admission = Admission(1024)
    admission.count(50, 0)
    for now in range(10):
        admission.receive_event(Load(segments=50, max_batch=384, real_time_factor=0.1, sent_at=now), now + 0.05)
    assert [admission.admit(1, now) for now in (9.06, 10)] == [False, True]


def test_conversions_fill_a_front_end_sooner_on_a_machine_that_is_slow_at_them():
    admission = told(384, 0.05)
    admission.count(100, 100 / 460)  # so many mp3 streams
    assert admission.admit(1, 0)
    for _ in range(1000):
        admission.conversions.converted(0.001, 0.003)
    assert not admission.admit(1, 0)


@pytest.mark.parametrize(("max_batch", "factor", "on_gpu", "admitted"), [(100, 0.1, True, 400), (1, 0.068, False, 10)])
def test_a_burst_is_counted_over_all_front_ends(max_batch, factor, on_gpu, admitted):
    counters, admissions = Counters(front_ends=2), []
    for counters.own in range(2):
        admissions.append(told(max_batch, factor, counters, on_gpu=on_gpu))
    assert sum(join(admissions[turns % 2]) for turns in range(1000)) == admitted


def test_whole_replies_take_no_time_from_a_listener_who_needs_it():
    rig = one_at_a_time()
    whole = [rig.open(SIX_SECONDS, **WHOLE) for _ in range(20)]
    rig.run(1)
    listener, began = rig.open(SIX_SECONDS, word_timestamps=False), rig.now
    while not listener.turn.outcome:
        rig.run(0.01)
    assert rig.now - began < 0.01 * (75 + 25)  # its own steps and chunks
    listener.assert_no_underrun_inside_a_segment()
    rig.run()
    assert {heard(each.pcm) for each in whole} == {SIX_SECONDS}


@pytest.mark.parametrize(("round_seconds", "rows"), [(0.005, 21), (0.04, 1)])
def test_whole_replies_share_a_listeners_batch_only_where_that_is_fast(round_seconds, rows):
    rig = fake_rig(round_seconds=round_seconds)
    for _ in range(20):
        rig.open(SIX_SECONDS, **WHOLE)
    rig.open(SIX_SECONDS, word_timestamps=False)
    rig.run()
    with_listener = [plan.steps for plan in rig.plans if any(step.segment.request.has_listener for step in plan.steps)]
    assert max(map(len, with_listener)) == rows


def test_a_long_listener_who_is_far_ahead_lets_whole_replies_go_on():
    rig = one_at_a_time()
    book, whole = rig.open(f"{SIX_SECONDS}. " * 100, word_timestamps=False), rig.open(SIX_SECONDS, **WHOLE)
    rig.run(6)
    assert (whole.turn.outcome, book.turn.outcome) == ("complete", None)


def test_whole_replies_wait_for_pages_and_leave_some_to_listeners():
    rig = fake_rig(fake(talker={"pages": 100}))
    listeners = []
    for _ in range(40):
        listeners.append(rig.open(SIX_SECONDS, **WHOLE))
        rig.run(0.04)
    listeners.append(rig.open(SIX_SECONDS))
    rig.run()
    assert {each.turn.outcome for each in listeners} == {"complete"}
