"""What every model must do, whatever it is made of. Piper has its real weights, and the others tiny ones."""

import base64
import json
from typing import NamedTuple

import numpy as np
import pytest
import torch
from typer.testing import CliRunner
from websockets.asyncio.client import connect

import families
import harness
import tiny_qwen
from harness import Rig
from servers import audio_of, serving, socket_to
from talkwire.check import trials
from talkwire.cli import app
from talkwire.cli.serve import DEFAULT_MODEL
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import Talker
from talkwire_engine.models.registry import find_model

pytestmark = pytest.mark.slow

TEXTS = ["We can go home now.", "The sun is on the hill, and we walk.", "Go on."]
SMALL = {"dtype": "float32", "talker": {"max_num_seqs": 8, "max_num_batched_tokens": 48}}


class Family(NamedTuple):
    name: str
    flags: dict
    loaded: tuple
    settings: dict  # for a second or two of speech

    def rig(self, **changes):
        frontend, stages, deploy = self.loaded
        return Rig(frontend, stages, deploy.model_copy(update=changes))

    def voice(self, number):
        """Each in a voice of its own, if the model clones."""
        clip = {"ref_audio": tiny_qwen.clip(1 + 0.3 * number, 200 + 50 * number), "ref_text": "A day."}
        return self.settings | {"seed": number, "verbatim": True} | (clip if self.loaded[0].info.clones else {})


@pytest.fixture(scope="module", params=["piper", "qwen3_tts", "cosyvoice3", "voxcpm2", "qwen3_omni", "fish_speech"])
def family(request, checkpoints):
    if request.param == "piper":
        return Family(DEFAULT_MODEL, {}, harness.load(find_model(DEFAULT_MODEL)), {})
    name = str(checkpoints["base"] if request.param == "qwen3_tts" else families.folder_of(request.param))
    loaded = harness.load(find_model(name), **SMALL)
    settings = {"max_new_tokens": round(1.6 / loaded[0].info.frame_seconds), "sampling": {"min_tokens": 999}}
    return Family(name, SMALL, loaded, settings)


@pytest.fixture(scope="module")
def alone(family):
    return [family.rig().speak(text, **family.voice(number)) for number, text in enumerate(TEXTS)]


def assert_same(audio, expected):
    assert expected.std() > 0.002
    np.testing.assert_allclose(audio, expected, atol=2e-4)


def assert_all_is_free(rig):
    assert not rig.scheduler.segments
    assert len(set(rig.scheduler.free_slots)) == rig.stages.max_turns
    pages = rig.scheduler.pages
    assert (len(set(pages.free)), pages.spare) == (len(pages.free), rig.stages.talker.pages)


def test_the_card_is_true(family, alone):
    info, code2wav = family.loaded[0].info, family.loaded[1].code2wav
    assert (info.sample_rate, info.frame_seconds) == (code2wav.sample_rate, code2wav.frame_seconds)
    assert info.clones == bool(family.loaded[1].cloner)
    assert len(alone[0].audio) == alone[0].turn.usage.frames * info.frame_samples


def test_streamed_equals_whole(family, alone):
    whole = family.rig(async_chunk=False).speak(TEXTS[1], **family.voice(1), initial_codec_chunk_frames=4096)
    assert len(whole.segments[0].chunks) < len(alone[1].segments[0].chunks)
    assert_same(whole.audio, alone[1].audio)


def test_batched_equals_alone(family, alone):
    rig, listeners = family.rig(), []
    for number, text in enumerate(TEXTS):
        listeners.append(rig.open(text, **family.voice(number)))
        rig.run(0.008)
    rig.run()
    assert max(len(plan.steps) for plan in rig.plans) == min(len(TEXTS), rig.stages.talker.max_batch)
    for listener, expected in zip(listeners, alone, strict=True):
        assert_same(listener.audio, expected.audio)
    assert_all_is_free(rig)


def test_turns_in_one_voice_each_equal_their_solo_run_when_they_share_its_prefix(family, monkeypatch):
    if family.loaded[1].talker.prefix.__func__ is Talker.prefix or not family.loaded[0].info.clones:
        pytest.skip("it has no prefixes")
    voice = family.voice(0) | {"ref_text": "A day on the hill, and we walk."}
    rig, listeners = family.rig(), []
    for text in TEXTS:
        listeners.append(rig.open(text, **voice))
        rig.run(0.03)
    rig.run()
    listeners.append(rig.speak(TEXTS[0], **voice))
    assert len({listener.segments[0].state.pages[0] for listener in listeners}) == 1
    for text, listener in zip([*TEXTS, TEXTS[0]], listeners, strict=True):
        assert_same(listener.audio, family.rig().speak(text, **voice).audio)
    monkeypatch.setattr(family.loaded[1].talker, "prefix", lambda segment: None)
    assert_same(listeners[-1].audio, family.rig().speak(TEXTS[0], **voice).audio)
    assert_all_is_free(rig)


def test_trickled_text_equals_the_same_text_at_once(family):
    rig = family.rig()
    listeners = [rig.open(**family.voice(1)) for _ in range(2)]
    rig.trickle(listeners[0], [TEXTS[1]], 0, end=False)
    listeners[0].turn.add_text("", rig.now, last=True)
    rig.trickle(listeners[1], TEXTS[1], 0.004)
    assert_same(listeners[1].audio, listeners[0].audio)


def test_another_seed_gives_other_speech(family, alone):
    other = family.rig().speak(TEXTS[0], **family.voice(0) | {"seed": 99})
    assert np.abs(other.audio[:12_000] - alone[0].audio[:12_000]).max() > 0.002


def test_a_cancelled_turn_leaves_nothing_for_the_next(family, alone):
    rig = family.rig()
    cancelled = rig.open(TEXTS[1], **family.voice(1))
    while not cancelled.pcm:
        rig.run(0.005)
    cancelled.turn.cancel()
    rig.run(0.005)
    assert cancelled.turn.outcome == "cancelled"
    assert_all_is_free(rig)
    assert_same(rig.speak(TEXTS[0], **family.voice(0)).audio, alone[0].audio)


def test_a_limit_on_frames_is_exact(family):
    listener = family.rig().speak(TEXTS[0], **family.voice(0) | {"max_new_tokens": 3})
    assert (listener.turn.outcome, len(listener.audio)) == ("length", 3 * family.loaded[0].info.frame_samples)


@pytest.mark.parametrize("settings", [{"sampling": {"warmth": 1}}, {"language": "elvish"}], ids=str)
def test_an_unknown_setting_is_refused_by_name(family, settings):
    with pytest.raises(TurnError) as refusal:
        family.rig().open(TEXTS[0], **family.voice(0) | settings)
    assert refusal.value.param in settings


def test_a_nan_fails_its_own_turn_and_no_other_then_or_later(family, alone):
    rig = family.rig()
    bad, good = (rig.open(TEXTS[number], **family.voice(number)) for number in (1, 0))
    while not (bad.segments and bad.segments[0].state.frames):
        rig.run(0.005)
    segment, talker = bad.segments[0].state, rig.stages.talker
    if talker.pages:
        net = talker._forward._function.__self__
        stack = getattr(net, "stack", None) or net._base
        stack._attention[0].values[16 * segment.pages[0]] = torch.nan
    else:
        talker._priors[segment.slot][:] = segment.frames[-1][:] = np.nan
    rig.run()
    assert (bad.turn.outcome.code, "NaN" in bad.turn.outcome.message) == ("engine_error", True)
    assert_same(good.audio, alone[0].audio)
    later = [rig.open(text, **family.voice(number)) for number, text in enumerate(TEXTS[:2])]
    rig.run()
    for listener, expected in zip(later, alone, strict=False):
        assert_same(listener.audio, expected.audio)


async def test_every_dialect_speaks_it_in_a_stored_voice(family):
    async with serving(find_model(family.name), **family.flags) as server:
        info = server.service.model.info
        voice = "mine" if info.clones else info.voices[0]
        if info.clones:
            fields = {"name": voice, "consent": "a tone", "ref_text": "A day."}
            upload = await server.http.post("/v1/audio/voices", data=fields, files={"audio_sample": tiny_qwen.clip(1)})
            upload.raise_for_status()
        settings = family.settings | {"voice": voice, "seed": 1, "response_format": "pcm"}
        expected = harness.samples((await server.speech(input=TEXTS[2], **settings)).content)

        async with socket_to(server.url) as socket:
            await socket.send("start", "a", input=TEXTS[2], **settings)
            assert_same(harness.samples(audio_of(await socket.until_ended("a"), "a")), expected)

        async with connect(server.url.replace("http", "ws") + "/v1/audio/speech/stream", max_size=None) as omni:
            for message in ({"type": "session.config", **settings}, {"type": "input.text", "text": TEXTS[2]}):
                await omni.send(json.dumps(message))
            await omni.send(json.dumps({"type": "input.done"}))
            while isinstance(audio := await omni.recv(), str):
                assert json.loads(audio)["type"] == "audio.start"
            assert_same(harness.samples(audio), expected)

        async with connect(server.url.replace("http", "ws") + "/tts/websocket") as cartesia:
            output = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24_000}
            request = {"context_id": "a", "transcript": "Go.", "voice": {"mode": "id", "id": voice}}
            await cartesia.send(json.dumps(request | {"output_format": output}))
            while (message := json.loads(await cartesia.recv()))["type"] == "timestamps":
                pass
            assert base64.b64decode(message["data"]).strip(b"\0")


@pytest.mark.parametrize(("name", "clips"), [("cosyvoice3", 1), ("voxcpm2", 0), ("qwen3_omni", 0), ("fish_speech", 0)])
def test_talkwire_check_speaks_with_it_unaided_and_fails_noise(name, clips, tmp_path, monkeypatch):
    monkeypatch.setattr("talkwire.check.trials.transcribe", lambda pcm, language: "noise")
    monkeypatch.setattr("talkwire.check.trials.SENTENCES", ("Go.",))
    monkeypatch.setattr(trials, "TRIALS", [trial._replace(texts=("Go.",)) for trial in trials.TRIALS[::3]])
    talker = {"stage_id": int(name == "qwen3_omni"), "default_sampling_params": {"min_tokens": 4, "max_tokens": 12}}
    (brief := tmp_path / "brief.yaml").write_text(
        json.dumps({"distributed_executor_backend": "uni", "stages": [talker]})
    )
    arguments = ["check", families.folder_of(name), "-o", tmp_path, "--deploy-config", brief]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert (result.exit_code, "FAILED" in result.output) == (1, True), result.output
    assert len(list(tmp_path.glob("clip.wav"))) == clips
    assert all((tmp_path / f"{mode}-1.wav").stat().st_size > 10_000 for mode in ("whole", "chinese"))
