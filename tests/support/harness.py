"""Drives turns, the scheduler and a model's stages on one thread, on a clock that the test controls."""

import hashlib
import itertools
import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from talkwire.check.hearing import plain_words, transcribe
from talkwire.settings import Settings
from talkwire.turn.options import TurnOptions
from talkwire.turn.outbox import TimedAudio
from talkwire.turn.turn import Turn
from talkwire.voices.clips import clip_samples
from talkwire.voices.library import Library
from talkwire.voices.references import find_reference
from talkwire_engine.config.merge import read_deploy
from talkwire_engine.core.runner import make_runner
from talkwire_engine.core.scheduler import Scheduler
from talkwire_engine.messages import Audio, Clip, Feed, Finished, Open

GREEDY = {"sampling": {"temperature": 0}, "subtalker_sampling": {"temperature": 0}}


def load(checkpoint, **flags):
    layers = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, None, flags)
    checkpoint.download_weights(layers)
    deploy = layers.resolve()
    return checkpoint.frontend(deploy), checkpoint.load(deploy, lambda *progress: None), deploy


def words_heard(pcm, sample_rate=24_000):
    return plain_words(transcribe(pcm, sample_rate))


def samples(pcm):
    return np.frombuffer(pcm, "<i2") / 32767


@dataclass
class Spoken:
    """One segment, as the engine saw it."""

    state: object
    opened_at: float
    closed_at: float | None = None
    chunks: list = field(default_factory=list)  # (time, frames)
    seconds: list = field(default_factory=list)  # of audio in each
    ending: str | None = None


@dataclass
class Listener:
    turn: Turn
    reads: bool = True
    pcm: bytes = b""
    words: list = field(default_factory=list)
    segments: list = field(default_factory=list)

    @property
    def audio(self):
        return samples(self.pcm)

    @property
    def codes(self):
        return np.array([frame for segment in self.segments for frame in segment.state.frames])

    def assert_no_underrun_inside_a_segment(self, speed=1):
        underrun_at = 0
        for segment in self.segments:
            sent = [(at, seconds) for (at, _), seconds in zip(segment.chunks, segment.seconds, strict=True) if seconds]
            for index, (arrived_at, seconds) in enumerate(sent):
                assert index == 0 or arrived_at <= underrun_at
                underrun_at = max(underrun_at, arrived_at) + seconds / speed


class Rig:
    def __init__(self, frontend, stages, deploy, round_seconds=0.005):
        self.frontend, self.stages, self.deploy = frontend, stages, deploy
        self.scheduler = Scheduler(stages, deploy)
        self.round_seconds = round_seconds
        self.step_seconds = None  # for the talker, if that differs
        self.now = 1000.0
        self.listeners = {}
        self.plans = []
        self.loads = []
        self._timed_stages = stages._replace(
            talker=SimpleNamespace(step=self._timed(stages.talker.step, lambda: self.step_seconds)),
            code2wav=SimpleNamespace(
                decode=self._timed(stages.code2wav.decode, lambda: None),
                decode_bulk=self._timed(stages.code2wav.decode_bulk, lambda: None),
            ),
        )
        self._numbers = itertools.count()
        self._commands = []

    def open(self, text=None, delivery=(), **settings):
        number = next(self._numbers)
        settings = Settings.model_validate(settings)
        reference = find_reference(settings, self.frontend.info, Library(Path("no-voices")))
        plan = self.frontend.prepare(settings, text is not None, reference and reference.clone)
        delivery = TurnOptions(async_chunk=self.deploy.async_chunk, waits_for_clip=bool(reference), **dict(delivery))
        turn = Turn(number, settings, plan, self.frontend, delivery, self._commands.append, self.now)
        if reference:
            values, rate = clip_samples(reference.source, self.frontend.info, settings.verbatim)
            clip = Clip(values, rate, bool(reference.clone.transcript))
            key = hashlib.sha256(values.tobytes() + bytes([clip.in_context])).hexdigest()
            turn.use_clip(key, self.stages.cloner.encode_clip(key, clip), self.now)
        if text is not None:
            turn.add_text(text, self.now, last=True)
        self.listeners[number] = Listener(turn)
        return self.listeners[number]

    def speak(self, text, **settings):
        listener = self.open(text, **settings)
        self.run()
        return listener

    def trickle(self, listener, pieces, interval, end=True):
        for piece in pieces:
            listener.turn.add_text(piece, self.now)
            self.run(interval)
        if end:
            listener.turn.add_text("", self.now, last=True)
            self.run()

    def run(self, seconds=math.inf):
        """For so long, or until every turn has ended."""
        until = self.now + seconds
        while self.now < until:
            live = [listener.turn for listener in self.listeners.values() if not listener.turn.outcome]
            for turn in live:
                if turn.wake_at <= self.now:
                    turn.tick(self.now)
            self._read()
            self._deliver()
            self._round_began = self.now
            plan = self._runner.run_round()
            self.plans += [plan] if plan.chunks or plan.steps else []
            self._read()
            if plan.chunks or plan.steps or self._commands:
                continue
            wakes = [turn.wake_at for turn in live if not turn.outcome]
            if not wakes and until == math.inf:
                return
            self.now = max(self.now, min(until, plan.wake_at or until, *wakes))

    @cached_property
    def _runner(self):
        return make_runner(self.scheduler, self._timed_stages, lambda: self.now, self._hear)

    def _timed(self, stage, own_seconds):
        """Waiting for a stage moves the clock to the end of the round."""

        def start(work):
            wait = stage(work)

            def timed_wait():
                self.now = max(self.now, self._round_began + (own_seconds() or self.round_seconds))
                return wait()

            return timed_wait

        return start

    def _read(self):
        for listener in self.listeners.values():
            while listener.reads and (item := listener.turn.read(self.now)) is not None:
                if isinstance(item, TimedAudio):
                    listener.words += item.words
                    listener.pcm += item.pcm

    def _deliver(self):
        for command in self._commands:
            self.scheduler.apply(command)
            segments = self.listeners[command.turn].segments
            if isinstance(command, Open):
                segments.append(Spoken(self.scheduler.segments.get((0, command.turn)), self.now))
            if isinstance(command, Open | Feed) and command.closed:
                segments[-1].closed_at = self.now
        self._commands.clear()

    def _hear(self):
        events = self.scheduler.take_events().get(0, [])
        if events:
            self.loads.append(self.scheduler.load(self.now))
        for event in events:
            listener = self.listeners[event.turn]
            if isinstance(event, Audio):
                listener.segments[-1].chunks.append((self.now, event.frames))
                listener.segments[-1].seconds.append(len(event.pcm) / 2 / self.frontend.info.sample_rate)
            elif isinstance(event, Finished):
                listener.segments[-1].ending = event.ending
            listener.turn.receive_event(event, self.now)
