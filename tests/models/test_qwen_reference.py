"""Qwen3-TTS against upstream's recorded outputs, in float32. With a GPU, these run on graphs and Triton kernels."""

import itertools
import random

import numpy as np
import pytest
import torch

import harness
from cases import BY_CHECKPOINT, ORACLE, checkpoint_name, cut_at_random, needs_outside_data
from harness import Rig
from talkwire_engine.interface import Chunk, Segment
from talkwire_engine.messages import Open
from talkwire_engine.models.qwen3_tts import Qwen3TTS
from talkwire_engine.runtime import loader


def load(folder, talker=(), **flags):
    return harness.load(Qwen3TTS(folder), dtype="float32", talker={"max_num_seqs": 16, **dict(talker)}, **flags)


@pytest.fixture(scope="module", params=BY_CHECKPOINT, ids=checkpoint_name)
def recorded(request, checkpoints):
    folder = checkpoints.get(request.param, request.param)
    return folder, load(folder), BY_CHECKPOINT[request.param]


def check(case, listener):
    assert listener.codes.tolist() == case.codes.tolist(), case.name
    assert listener.turn.outcome == case.reason, case.name
    case.check_audio(listener.audio)


def test_alone(recorded):
    _, model, cases = recorded
    for case in cases:
        check(case, Rig(*model).speak(case.text, **case.settings))


def test_again_from_a_kept_prefix(recorded):
    _, model, cases = recorded
    rig = Rig(*model)
    for case in [case for case in cases if "ref_text" in case.settings] * 2:
        check(case, rig.speak(case.text, **case.settings))
    assert (len(rig.scheduler.pages.free) < rig.stages.talker.pages) == model[0].info.clones


def test_batched_with_others(recorded):
    _, model, cases = recorded
    rig = Rig(*model)
    rig.open(
        "A neighbour that samples, with another seed.",
        instructions="Loud" * model[0].info.instructions,
        max_new_tokens=30,
        **{"ref_audio": cases[0].settings["ref_audio"], "x_vector_only_mode": True} if model[0].info.clones else {},
    )
    listeners = []
    for case in cases:
        listeners.append(rig.open(case.text, **case.settings))
        rig.run(0.008)
    rig.run()
    assert max(len(plan.steps) for plan in rig.plans) > 2
    for case, listener in zip(cases, listeners, strict=True):
        check(case, listener)


def test_text_cut_at_random_places(recorded):
    _, model, cases = recorded
    chance = random.Random(0)
    for case in cases:
        rig = Rig(*model)
        listener = rig.open(**case.settings)
        rig.trickle(listener, cut_at_random(case.text, chance), interval=chance.choice([0.001, 0.03, 0.4]))
        check(case, listener)


def test_a_prompt_that_takes_several_steps(recorded):
    folder, _, cases = recorded
    rig = Rig(*load(folder, talker={"max_num_batched_tokens": 5}))
    listeners = [rig.open(case.text, **case.settings) for case in cases[-2:]]
    rig.run()
    for case, listener in zip(cases[-2:], listeners, strict=True):
        check(case, listener)


@pytest.mark.parametrize(("talker", "code2wav", "async_chunk"), list(itertools.product([False, True], repeat=3)))
def test_every_mode_gives_the_same_audio(checkpoints, qwen, talker, code2wav, async_chunk):
    folder = checkpoints["custom"]
    model = load(folder, {"enforce_eager": talker}, code2wav={"enforce_eager": code2wav}, async_chunk=async_chunk)
    if torch.cuda.is_available():
        assert model[1].summary.count("on CUDA graphs") == 2 - talker - code2wav
    for case in BY_CHECKPOINT["custom"]:
        check(case, Rig(*model).speak(case.text, **case.settings))
    sampled = [Rig(*each).speak("The sun is on.", seed=5, max_new_tokens=20, ignore_eos=True) for each in (model, qwen)]
    np.testing.assert_allclose(sampled[0].audio, sampled[1].audio, atol=1e-4)
    [segment] = sampled[0].segments
    rounds_to_first_audio = round((segment.chunks[0][0] - segment.opened_at) / 0.005)
    rounds_to_decode = 0 if model[1].overlap else 1  # stages that overlap decode in the round of the step
    assert rounds_to_first_audio == (1 if async_chunk else 20) + rounds_to_decode


@pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests already run the kernels")
@pytest.mark.slow
def test_the_whole_model_on_interpreted_kernels(checkpoints, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(loader, "why_no_triton", lambda device: None)
    model = load(checkpoints["custom"], enforce_eager=True)
    assert model[1].summary.count("Triton") == 2
    case = BY_CHECKPOINT["custom"][0]
    listener = Rig(*model).speak(case.text, **case.settings | {"max_new_tokens": 2})
    assert listener.codes.tolist() == case.codes[:2].tolist()
    np.testing.assert_allclose(listener.audio[::7], case.waveform[:549], atol=1e-4)


def decode(code2wav, codes, sizes):
    """Decode the same codes in several slots at once, each cut into chunks its own way."""
    segments = [
        Segment(Open(slot, None, 0, [], True, 0), 0, slot, [], True, 0, 0, frames=codes.tolist())
        for slot in range(len(sizes))
    ]
    audio = [[] for _ in segments]
    while live := [segment for segment in segments if segment.decoded < len(codes)]:
        chunks = [Chunk(each, each.decoded, min(sizes[each.slot](), len(codes) - each.decoded)) for each in live]
        for chunk, samples in zip(chunks, code2wav.decode(chunks)(), strict=True):
            chunk.segment.decoded += chunk.frames
            audio[chunk.segment.slot].append(samples.ravel() / 32767)
    return [np.concatenate(parts) for parts in audio]


@needs_outside_data
def test_codec_decode():
    arrays, chance = np.load(ORACLE / "cases/decode_100.npz"), random.Random(1)
    code2wav = load(ORACLE / "custom_voice")[1].code2wav  # every checkpoint has the same codec
    for audio in decode(code2wav, arrays["codes"], [lambda: 1, lambda: 25, lambda: chance.randint(1, 25)]):
        np.testing.assert_allclose(audio, arrays["waveform"], atol=1e-4)


def test_chunks_equal_the_whole_decode(checkpoints, qwen):
    codes, chance = np.random.default_rng(0).integers(64, size=(120, 16)), random.Random(2)
    in_one_piece = load(checkpoints["custom"], connectors={"codec_chunk_frames": 120})[1].code2wav
    [whole] = decode(in_one_piece, codes, [lambda: 120])
    assert np.abs(whole[1920:] - whole[:-1920]).mean() > 0.005  # the codes matter
    for audio in decode(qwen[1].code2wav, codes, [lambda: 3, lambda: 25, lambda: chance.randint(1, 25)]):
        np.testing.assert_allclose(audio, whole, atol=1e-4)
