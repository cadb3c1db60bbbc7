"""No one turn costs the others much: not by its text, its silence, its memory or a fault in its audio."""

import ctypes
import gc
import itertools
import platform
import random
import sys
import tracemalloc

import av.filter
import numpy as np
import pytest

import fakes
import families
import harness
from fakes import LEVEL, fake, fake_rig, heard
from talkwire.audio.output import FORMATS, Output
from talkwire.text.words import Break
from talkwire.turn.events import PartStart
from talkwire_engine.interface import VoiceSettings
from talkwire_engine.models.piper.frontend import PASS_IDS
from talkwire_engine.models.piper.phonemes import Phonemes
from talkwire_engine.models.registry import find_model


@pytest.fixture(scope="module")
def piper():
    return harness.load(find_model("piper:en_US-ljspeech-medium"))


@pytest.fixture
def mute_piper(piper):
    """Piper's frontend, with an engine that makes a frame for each of its ids."""
    _, stages, deploy = harness.load(fake({"all_at_once": True}))
    return harness.Rig(piper[0], stages, deploy)


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("W X " * 70, {}),
        ("wxq-" * 60, {}),
        ("% $ " * 70 + "a", {"clean_text": False}),
        ("Go on now, " * 55, {"verbatim": True}),
    ],
    ids=["letters", "one word", "signs", "verbatim"],
)
def test_no_pass_of_pipers_prior_is_longer_than_a_long_sentences(mute_piper, text, settings):
    listener = mute_piper.speak(text, word_timestamps=False, **settings)
    sizes = [len(segment.state.tokens) for segment in listener.segments]
    assert listener.turn.outcome == "complete" and max(sizes) <= PASS_IDS
    assert sum(sizes) > 1.5 * PASS_IDS


def test_a_segment_that_is_cut_keeps_its_words_their_times_and_its_part(piper):
    text, events = "W X " * 30 + "done.", []
    rig = harness.Rig(*piper)
    listener = rig.open(text, delivery={"parts": Break.SENTENCE}, sampling={"length_scale": 0.25})
    read = listener.turn.read
    listener.turn.read = lambda now: events.append(read(now)) or events[-1]
    rig.run()
    assert len(listener.segments) == 2 and [word.text for word in listener.words] == text.split()
    assert [word.start for word in listener.words] == sorted(word.start for word in listener.words)
    assert [event.text for event in events if isinstance(event, PartStart)] == [text]


def test_verbatim_text_that_is_far_too_long_is_never_phonemised(mute_piper, monkeypatch):
    monkeypatch.setattr(Phonemes, "push", None)
    assert mute_piper.speak("word " * 20_000, verbatim=True).turn.outcome.code == "too_large"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it reads glibc's counts")
def test_phonemising_words_keeps_no_memory(piper):
    class MallocInfo(ctypes.Structure):
        _fields_ = [(f"field{number}", ctypes.c_size_t) for number in range(10)]

    read, allocated = ctypes.CDLL(None).mallinfo2, []
    read.restype = MallocInfo
    words = "the morning train is late again so please wait near".split()
    blocks = []  # of Python's own small objects, which malloc sees only now and then
    for _ in range(150):
        encoder = piper[0].encoder(piper[0].prepare(VoiceSettings(), True))
        encoder.push(" ".join(words), True)
        encoder.locate(words)
        allocated.append(read().field7)
        blocks.append(sys.getallocatedblocks())
    assert np.median(np.diff(allocated)) / len(words) < 16 and np.median(np.diff(blocks)) < len(words) / 2


def test_a_turns_filters_are_freed_without_a_collection():
    gc.collect()
    gc.disable()
    try:
        for audio_format, last in itertools.product(FORMATS, [False, True]):
            Output(22_050, 24_000, audio_format, 1.1, whole=False).convert(bytes(9600), last)
        assert not any(type(each) is av.filter.Graph for each in gc.get_objects())
    finally:
        gc.enable()


@pytest.mark.parametrize("parts", [None, Break.SENTENCE])
def test_silence_is_made_only_as_it_is_read(parts):
    rig = fake_rig()
    tracemalloc.start()
    try:
        listener = rig.open(delivery={"parts": parts})
        listener.reads = False
        listener.turn.add_text('<break time="10s"/>' * 1050 + "Hi.", rig.now, last=True)
        rig.run(1)
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()
    assert listener.turn.unread_seconds >= 12


@pytest.mark.parametrize("seed", range(6))
def test_an_exception_in_code2wav_fails_only_the_turn_that_caused_it(monkeypatch, seed):
    def decode(self, chunks):
        """Its state is the next frame that it expects of each slot, and a failed pass spoils that."""
        assert all(start in (0, expected.get(segment.slot)) for segment, start, _ in chunks)
        expected.update({segment.slot: start + count for segment, start, count in chunks})
        if any(ord("!") + LEVEL in segment.frames[start : start + count] for segment, start, count in chunks):
            sizes.append(len(chunks))
            raise RuntimeError("the fake code2wav was told to fail")
        return sound(self, chunks)

    sound, expected, sizes, chance = fakes.Code2Wav.decode, {}, [], random.Random(seed)
    monkeypatch.setattr(fakes.Code2Wav, "decode", decode)
    rig = fake_rig(fake(overlap=bool(seed % 2)))
    texts = ["".join(chance.choices("abcdefgh", k=60)) for _ in range(12)]
    for number in chance.sample(range(12), 2):
        texts[number] = texts[number][: chance.randrange(30)] + "!" + "x" * 30
    listeners = [rig.open(text, word_timestamps=False) for text in texts]
    rig.run()
    assert max(sizes) > 1 and not rig.scheduler.segments
    for text, listener in zip(texts, listeners, strict=True):
        assert listener.turn.outcome.code == "engine_error" if "!" in text else heard(listener.pcm) == text


def test_a_real_decoder_that_fails_after_writing_its_state_gives_the_same_audio(monkeypatch):
    rig = harness.Rig(*families.loaded("voxcpm2"))
    settings, decode = {"seed": 1, "max_new_tokens": 4, "verbatim": True}, rig.stages.code2wav.decode
    expected, passes = rig.speak("Go.", **settings).audio, iter([False, True])

    def failing(chunks):
        audio = decode(chunks)()
        return lambda: 1 / 0 if next(passes, False) else audio

    monkeypatch.setattr(rig.stages.code2wav, "decode", failing)
    rig = harness.Rig(*families.loaded("voxcpm2"))
    listeners = [rig.open("Go.", **settings) for _ in range(2)]
    rig.run()
    assert next(passes, None) is None
    for listener in listeners:
        np.testing.assert_allclose(listener.audio, expected, atol=1e-4)
