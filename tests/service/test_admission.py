"""Admission, with the real scheduler around the fake model, on a fake clock."""

import pytest

from fakes import fake, fake_rig
from talkwire.service.admission import ALWAYS_ADMITTED, Admission
from talkwire.service.counters import Counters
from talkwire_engine.messages import Load

SIX_SECONDS = "x" * 75


def offer(rig, admission, rate, seconds):
    """Turns arrive evenly. Returns a listener for each, or None if it was refused."""
    listeners, began = [], rig.now
    while rig.now < began + seconds:
        while len(listeners) < (rig.now - began) * rate:
            open_turns = sum(not each.turn.outcome for each in rig.listeners.values())
            listeners.append(
                rig.open(SIX_SECONDS, word_timestamps=False) if admission.admit(open_turns, rig.now) else None
            )
        rig.run(0.001)
        while rig.loads:
            admission.receive_event(load := rig.loads.pop(0), load.sent_at)
    return listeners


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


def test_a_burst_on_an_idle_server_is_counted_before_the_engine_reports():
    admission = Admission(1024)
    admission.receive_event(Load(segments=0, max_batch=100, real_time_factor=0.1, sent_at=0), 0)
    assert sum(admission.admit(turns, 60) for turns in range(1000)) == 400


def test_turns_that_wait_for_text_are_no_load_and_a_slow_machine_still_serves_a_few():
    admission = Admission(1024)
    admission.receive_event(Load(segments=0, max_batch=1, real_time_factor=3, sent_at=0), 0)
    assert sum(admission.admit(500 + turns, 0) for turns in range(100)) == ALWAYS_ADMITTED


def test_turns_that_never_reach_the_engine_stop_counting():
    admission = Admission(1024)
    admission.receive_event(Load(segments=0, max_batch=1, real_time_factor=3, sent_at=0), 0)
    assert all(admission.admit(turns, turns) for turns in range(100))


def test_a_lagging_event_loop_refuses_only_while_it_lags():
    admission = Admission(1024)
    for now in range(10):
        admission.receive_event(Load(segments=50, max_batch=384, real_time_factor=0.1, sent_at=now), now + 0.05)
    assert [admission.admit(50, now) for now in (9.06, 10)] == [False, True]


def test_conversions_fill_a_front_end_sooner_on_a_machine_that_is_slow_at_them():
    admission = Admission(1024)
    admission.receive_event(Load(segments=0, max_batch=384, real_time_factor=0.05, sent_at=0), 0)
    admission.conversion_cost = 100 / 460  # so many mp3 streams
    assert admission.admit(100, 0)
    for _ in range(1000):
        admission.converted(0.001, 0.003)
    assert not admission.admit(100, 0)


def test_a_burst_is_counted_over_all_front_ends():
    counters, admissions = Counters(front_ends=2), []
    for counters.own in range(2):
        admissions.append(Admission(1024, counters))
        admissions[-1].receive_event(Load(segments=0, max_batch=100, real_time_factor=0.1, sent_at=0), 0)
    assert sum(admissions[turns % 2].admit(turns, 0) for turns in range(1000)) == 400
