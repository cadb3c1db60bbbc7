"""Overlapping the two stages changes no audio."""

import itertools
import random
import time

import numpy as np
import pytest
import torch

import harness
from cases import BY_CHECKPOINT
from talkwire.bench.load import SENTENCES
from talkwire_engine.core.runner import PlainRunner, make_runner
from talkwire_engine.core.scheduler import Scheduler
from talkwire_engine.interface import VoiceSettings
from talkwire_engine.messages import Audio, Cancel, Finished, Open
from talkwire_engine.models.qwen3_tts import Qwen3TTS

TURNS, KINDS, SLOTS = (100_000, 64, 256) if torch.cuda.is_available() else (30, 5, 8)
TOLERANCE = 3  # of 32767, which is 1e-4


@pytest.mark.parametrize(("first_chunk", "prompt_rows"), [(1, 512), (3, 512), (1, 5)])
def test_first_audio_that_is_decoded_unread_is_upstreams_or_is_dropped(qwen, monkeypatch, first_chunk, prompt_rows):
    frontend, stages, deploy = qwen
    monkeypatch.setattr(stages.talker, "max_prompt_positions", prompt_rows)
    guesses = []
    stages = stages._replace(
        overlap=True, decode_unread=lambda chunks: guesses.append(1) or qwen[1].decode_unread(chunks)
    )
    case = BY_CHECKPOINT["custom"][0]
    rig = harness.Rig(frontend, stages, deploy)
    case.check_audio(rig.speak(case.text, **case.settings, initial_codec_chunk_frames=first_chunk).audio)
    assert guesses


def test_overlapping_turns_equal_their_solo_audio(checkpoints):
    """A third of them are cancelled."""
    model = Qwen3TTS(checkpoints["custom"])
    frontend, stages, deploy = harness.load(model, dtype="float32", talker={"max_num_seqs": SLOTS})
    plan, chance = frontend.prepare(VoiceSettings(), True), random.Random(0)
    texts = [" ".join(chance.choice(SENTENCES).split()[: chance.randint(1, 5)]) for _ in range(KINDS)]
    tokens = [frontend.encoder(plan).push(text, True) for text in texts]

    def request(turn):
        kind = turn % KINDS
        frames = 3 + kind % 9
        return Open(
            turn, plan.prompt, kind, tokens[kind], True, frames, max_frames=frames, guarded=False, ignore_eos=True
        )

    def solo(kind):
        scheduler = Scheduler(stages, deploy)
        runner = PlainRunner(scheduler, stages, time.monotonic, lambda: None)
        scheduler.apply(request(kind))
        while scheduler.segments:
            runner.run_round()
        events = scheduler.take_events()[0]
        return np.frombuffer(b"".join(event.pcm for event in events if isinstance(event, Audio)), np.int16)

    expected = [solo(kind) for kind in range(KINDS)]
    assert len({audio.tobytes() for audio in expected}) == KINDS

    scheduler, rounds = Scheduler(stages, deploy), 0
    runner = make_runner(scheduler, stages._replace(overlap=True), lambda: 1 + 0.02 * rounds, lambda: None)
    waiting, heard, cancels, finished = iter(range(TURNS)), {}, {}, set()
    while len(heard) < TURNS or scheduler.segments:
        rounds += 1
        for turn in cancels.pop(rounds, []):
            scheduler.apply(Cancel(turn))
        # The load swings, so that batches of every size are seen. A cancelled turn's slot is the next to be taken.
        for turn in itertools.islice(waiting, max(rounds % SLOTS + 1 - len(scheduler.segments), 0)):
            scheduler.apply(request(turn))
            heard[turn] = 0
            if turn % 3 == 0:
                cancels.setdefault(rounds + chance.randint(1, request(turn).max_frames - 1), []).append(turn)
        runner.run_round()
        for event in scheduler.take_events().get(0, []):
            whole = expected[event.turn % KINDS]
            if isinstance(event, Finished):
                assert heard[event.turn] == len(whole)
                finished.add(event.turn)
                continue
            assert isinstance(event, Audio), event
            samples, start = np.frombuffer(event.pcm, np.int16), heard[event.turn]
            heard[event.turn] += len(samples)
            assert np.abs(samples - whole[start : start + len(samples)]).max(initial=0) <= TOLERANCE, event.turn
    assert finished == {turn for turn in range(TURNS) if turn % 3}
