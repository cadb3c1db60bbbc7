"""The engine owns its slots and clips: no front end, and no exception in a model, can take them from another."""

import socket
import threading
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

import fakes
import families
from fakes import fake, fake_rig, heard
from harness import Rig
from talkwire.front_ends.pool import engine_listener
from talkwire_engine.config.merge import read_deploy
from talkwire_engine.core.loop import run_engine
from talkwire_engine.messages import (
    Audio,
    Clip,
    ClipEncoded,
    EncodeClip,
    EvictClip,
    Failed,
    Finished,
    Load,
    Open,
    Ping,
    Ready,
    Unpacker,
    pack,
)


class FrontEnd:
    def __init__(self, link):
        self.link, self._unpacker, self._waiting = link, Unpacker(), []
        link.settimeout(60)
        self.until(Ready)

    def send(self, *commands):
        self.link.sendall(pack(list(commands)))

    def until(self, *kinds):
        messages = []
        while not messages or not isinstance(messages[-1], kinds):
            while not self._waiting:
                self._waiting += self._unpacker.feed(self.link.recv(1 << 20))
            messages.append(self._waiting.pop(0))
        return messages

    def speak(self, text):
        self.send(opening(text))
        return self.until(Finished, Failed)

    def until_segments(self, count):
        self.send(Ping())
        while self.until(Load)[-1].segments != count:
            self.send(Ping())


def opening(text, closed=True, **more):
    return Open(0, None, 1, list(map(ord, text)), closed, allowed_frames=10**6, **more)


def said(messages):
    return heard(b"".join(each.pcm for each in messages if isinstance(each, Audio)))


@contextmanager
def engine(slots):
    """Yields the function that connects a front end."""
    model = fake(clones=True)
    layers = read_deploy(model.deploy_file, model.deploy_schema, None, {"talker": {"max_num_seqs": slots}})
    with ExitStack() as stack:
        listener = stack.enter_context(engine_listener())
        owner, far_end = socket.socketpair()
        thread = threading.Thread(target=run_engine, args=(far_end, model, layers, listener))
        thread.start()
        stack.callback(thread.join)
        stack.enter_context(owner)

        def connect():
            link = stack.enter_context(socket.socket(socket.AF_UNIX))
            link.connect(listener.getsockname())
            return FrontEnd(link)

        yield connect


def test_turns_are_keyed_by_connection_and_an_open_with_no_slot_is_refused():
    with engine(slots=2) as connect:
        first, second, third = connect(), connect(), connect()
        first.send(opening("Held", closed=False))
        assert said(second.speak("Mine")) == "Mine"
        second.send(opening("Held", closed=False))
        second.until_segments(2)
        assert third.speak("Late")[-1].error.code == "overloaded"
        first.link.close()
        third.until_segments(1)
        assert said(third.speak("Now")) == "Now"


def test_a_front_end_that_does_not_read_holds_up_no_other():
    with engine(slots=2) as connect:
        stuck, other = connect(), connect()
        stuck.send(opening("x" * 5000))
        other.until_segments(0)
        assert said(other.speak("Mine")) == "Mine"
        assert said(stuck.until(Finished)) == "x" * 5000


def test_a_clip_is_encoded_once_and_kept_while_anything_uses_it(monkeypatch):
    calls, evicted = [], threading.Event()
    monkeypatch.setattr(fakes.Cloner, "encode_clip", lambda self, key, clip: calls.append(key) or 7)
    monkeypatch.setattr(fakes.Cloner, "evict_clip", lambda self, key: evicted.set())
    with engine(slots=2) as connect:
        first, second, third = connect(), connect(), connect()
        first.send(EncodeClip(0, "ann", None))
        assert first.until(ClipEncoded)[-1] == ClipEncoded(0, None)
        clip = Clip(np.zeros(1, np.float32))
        for front_end, given in ((first, clip), (third, clip), (second, None)):
            front_end.send(EncodeClip(0, "ann", given))
            assert front_end.until(ClipEncoded)[-1] == ClipEncoded(0, 7)
        first.link.close()
        third.link.close()
        second.send(opening("Held", closed=False, clip="ann"), EvictClip(0))
        second.until_segments(1)
        assert not evicted.wait(0.1)
        second.link.close()
        assert evicted.wait(60) and calls == ["ann"]


@pytest.mark.parametrize(
    ("stage", "method"),
    [
        *((fakes.Talker, name) for name in ("begin", "context", "frame_budget")),
        *((fakes.Code2Wav, name) for name in ("begin", "shortest_chunk")),
    ],
)
def test_an_exception_about_one_segment_fails_it_alone(monkeypatch, stage, method):
    sound = getattr(stage, method)
    monkeypatch.setattr(stage, method, lambda self, segment: sound(self, segment) if segment.request.turn else 1 / 0)
    rig = fake_rig()
    bad, good = rig.open("Bad one."), rig.open("Good one.")
    rig.run()
    assert (bad.turn.outcome.code, heard(good.pcm)) == ("engine_error", "Good one.")
    assert len(rig.scheduler.free_slots) == rig.stages.max_turns


def test_a_step_that_is_tried_again_changes_no_seeded_turn(monkeypatch):
    rig, settings = Rig(*families.loaded("voxcpm2")), {"seed": 1, "max_new_tokens": 3, "verbatim": True}
    expected = rig.speak("Go.", **settings).audio
    sample, failures = rig.stages.talker._sample, iter([True])
    monkeypatch.setattr(rig.stages.talker, "_sample", lambda table: 1 / 0 if next(failures, False) else sample(table))
    listeners = [rig.open("Go.", **settings) for _ in range(2)]
    rig.run()
    for listener in listeners:
        np.testing.assert_allclose(listener.audio, expected, atol=1e-4)
