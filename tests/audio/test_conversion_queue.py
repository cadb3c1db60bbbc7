"""Who converts when on a busy event loop, and what admission sees of that. The clock is a fake one."""

import asyncio
import math
import time

import pytest

from talkwire.audio.converter import Converter
from talkwire.audio.output import Output
from talkwire.service.admission import Admission
from talkwire_engine.messages import Load

PASS_SECONDS = 0.02
WHOLE = math.inf


@pytest.fixture
async def admission(monkeypatch):
    """That of a front end with 50 listeners and a fast engine, whose every pass of the loop is long."""
    loop, now = asyncio.get_running_loop(), time.monotonic()

    def take_a_pass():
        nonlocal now, next_pass
        now, next_pass = now + PASS_SECONDS, loop.call_soon(take_a_pass)

    admission = Admission(1024)
    admission.receive_event(Load(segments=50, max_batch=384, real_time_factor=0.05, sent_at=now), now)
    admission.count(50, 0)
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: now)
        next_pass = loop.call_soon(take_a_pass)
        yield admission
        next_pass.cancel()


def convert(admission, buffered_seconds):
    """A task that converts one frame for a phone call, and gives the seconds that it waited."""

    async def timed():
        began = time.monotonic()
        converter = Converter(Output(24_000, 8000, "mulaw", 1, False), admission.conversions)
        assert await converter.convert(bytes(3840), False, buffered_seconds)
        return time.monotonic() - began

    return asyncio.create_task(timed())


async def test_a_listener_with_little_to_play_goes_first(admission):
    relaxed = [convert(admission, 5) for _ in range(10)]
    assert await convert(admission, 0.1) == 0
    assert min(await asyncio.gather(*relaxed)) > 0


async def test_no_listener_runs_out_in_a_long_queue(admission):
    buffered = [1 + number % 5 for number in range(200)]
    waits = await asyncio.gather(*(convert(admission, seconds) for seconds in buffered))
    assert min(seconds - wait for seconds, wait in zip(buffered, waits, strict=True)) > 0.5


async def test_new_listeners_are_refused_only_while_others_wait_long(admission):
    queued = [convert(admission, 5) for _ in range(50)]
    await queued[10]
    assert not admission.has_room(1, time.monotonic())
    for task in queued[30:]:  # their clients have left
        task.cancel()
    await asyncio.wait(queued)
    assert admission.has_room(1, time.monotonic())


async def test_one_pause_of_the_loop_refuses_nobody(admission):
    queued = [convert(admission, 5) for _ in range(4)]
    await asyncio.sleep(0)
    assert admission.has_room(1, time.monotonic() + 0.15)
    await asyncio.gather(*queued)


async def test_whole_replies_neither_shut_out_nor_hold_up_a_listener(admission):
    whole = [convert(admission, WHOLE) for _ in range(200)]
    await whole[10]
    assert admission.has_room(1, time.monotonic())
    assert await convert(admission, 5) < 3 * PASS_SECONDS
    await asyncio.gather(*whole)
