"""VoxCPM2 against upstream's package, and what the server adds to it."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import families
import harness
import tiny_qwen
import tiny_voxcpm2
from harness import Rig
from talkwire.text.languages import offered_language
from talkwire_engine.errors import SetupError, TurnError
from talkwire_engine.interface import Clone, VoiceSettings
from talkwire_engine.models.registry import find_model

CASES, RECORDED = families.recorded_cases("voxcpm2", 16_000)
BATCHED = [name for name, case in CASES.items() if "inference_timesteps" not in case]
ONE_PATCH = {"seed": 1, "max_new_tokens": 1, "verbatim": True}


@pytest.fixture
def rig():
    return Rig(*families.loaded("voxcpm2"))


def check(listener, name):
    np.testing.assert_allclose(listener.codes.view(np.float32), RECORDED[f"{name}.patches"], atol=1e-4, err_msg=name)
    np.testing.assert_allclose(listener.audio[::41], RECORDED[f"{name}.audio"], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("name", BATCHED)
def test_each_mode_equals_upstream(rig, name):
    check(rig.speak(CASES[name]["text"], **CASES[name]["settings"]), name)


def test_all_modes_in_one_batch_equal_upstream(rig):
    listeners = {name: rig.open(CASES[name]["text"], **CASES[name]["settings"]) for name in BATCHED}
    rig.run()
    assert max(len(plan.steps) for plan in rig.plans) > 3
    for name, listener in listeners.items():
        check(listener, name)


def test_the_number_of_steps_arrives():
    case = CASES["more steps"]
    rig = Rig(*families.load("voxcpm2", {"inference_timesteps": case["inference_timesteps"]}))
    check(rig.speak(case["text"], **case["settings"]), "more steps")


@pytest.mark.parametrize(
    "talker",
    [
        {"sway_sampling_coef": 0},
        {"default_sampling_params": {"cfg_value": 1}},
        {"default_sampling_params": {"noise_scale": 0.5}},
    ],
    ids=str,
)
def test_solver_settings_come_from_the_deploy_file(rig, talker):
    changed = Rig(*families.load("voxcpm2", talker)).speak("Go.", **ONE_PATCH).codes.view(np.float32)
    assert np.abs(changed - rig.speak("Go.", **ONE_PATCH).codes.view(np.float32)).max() > 0.01
    if sampling := talker.get("default_sampling_params"):
        asked = rig.speak("Go.", sampling=sampling, **ONE_PATCH).codes.view(np.float32)
        np.testing.assert_allclose(asked, changed, atol=1e-4)


def test_lengths_and_seed_come_from_the_deploy_file(rig):
    defaults = {"min_tokens": 99, "max_tokens": 6, "seed": 2}
    listener = Rig(*families.load("voxcpm2", {"default_sampling_params": defaults})).speak("We go.", verbatim=True)
    assert (len(listener.codes), listener.turn.outcome) == (6, "length")
    np.testing.assert_allclose(listener.codes[:4].view(np.float32), RECORDED["stops.patches"], atol=1e-4)


def test_a_generation_that_never_stops_is_cut_at_upstream_limit(rig):
    [segment] = rig.speak("Go", sampling={"min_tokens": 999}).segments
    assert (segment.ending, len(segment.state.frames)) == ("budget", 6 * len(segment.state.tokens) + 10)


def speak_sentences(rig, count, **settings):
    listener = rig.open(seed=5, **settings)
    for _ in range(count):
        listener.turn.add_text("We go. ", rig.now)
        listener.turn.flush(rig.now)
        rig.run(1)
    listener.turn.add_text("", rig.now, last=True)
    rig.run()
    return [segment.state for segment in listener.segments]


@pytest.mark.parametrize("settings", [{}, {"instructions": "A low voice"}], ids=["plain", "designed"])
def test_a_turn_with_no_clip_holds_its_voice_by_its_own_first_speech(rig, settings, monkeypatch):
    monkeypatch.setattr("talkwire_engine.models.voxcpm2.frontend.HELD_VOICE_SECONDS", 1)
    segments = speak_sentences(rig, 4, **settings)
    spoken = [frame for segment in segments for frame in segment.frames]
    np.testing.assert_array_equal(segments[1].request.inherited, segments[0].frames[:7])
    np.testing.assert_array_equal(segments[3].request.inherited, spoken[:7])
    alone = rig.speak("We go.", **settings, **ONE_PATCH | {"seed": segments[1].request.seed})
    assert alone.segments[0].state.tokens == segments[1].tokens
    assert np.abs(alone.codes[0].view(np.float32) - segments[1].frames[0].view(np.float32)).max() > 0.01


def test_a_short_opener_waits_until_there_is_five_seconds_of_text(rig):
    reply = "Sure! We can go home now, and we can go on the walk. We can go to the sea and the sun. We go home."
    listener = rig.open(seed=1, max_new_tokens=2)
    rig.trickle(listener, [f"{word} " for word in reply.split()], 1 / 30)
    assert listener.segments[0].state.tokens == tokens(rig, reply.removesuffix(" We go home."))


def test_a_short_opener_is_spoken_if_the_text_falls_quiet(rig):
    listener = rig.open(seed=1, max_new_tokens=2)
    rig.trickle(listener, ["Sure! "], 1.9, end=False)
    assert not listener.pcm
    rig.run(0.5)
    assert listener.pcm


def test_a_reference_of_under_five_seconds_is_repeated(rig):
    _, second = speak_sentences(rig, 2)
    clip_turn = rig.speak("We go.", ref_audio=tiny_qwen.clip(1.1), max_new_tokens=1).segments[0].state
    for segment in (second, clip_turn):
        patches = segment.filled - len(segment.tokens) - len(segment.frames)
        assert patches * rig.frontend.info.frame_seconds >= 5


def test_chinese_is_cut_before_it_would_whistle(rig):
    listener = rig.speak(("你好" * 6 + "。") * 9, ref_audio=tiny_qwen.clip(1), seed=1)
    assert [len(segment.state.tokens) for segment in listener.segments] == [
        1 + 3 * 13
    ] * 3  # a space, and three sentences


def test_chinese_with_no_punctuation_is_cut_too(rig):
    listener = rig.speak("你好" * 60, ref_audio=tiny_qwen.clip(1), seed=1)
    assert [len(segment.state.tokens) for segment in listener.segments] == [1 + 60] * 2


def test_an_llms_cues_become_the_models_tags(rig):
    [segment] = rig.speak("We go [laughs] now. [sighs] Go [coughs] on.", max_new_tokens=1).segments
    assert segment.state.tokens == tokens(rig, "We go [laughing] now. [sigh] Go on.")


def test_a_clip_gets_no_closing_silence(rig):
    assert rig.speak("Go.", ref_audio=tiny_qwen.clip(1.6), max_new_tokens=1).turn.usage.clip_frames == 10


def test_a_config_with_stretched_rotary_positions_is_refused(tmp_path):
    config = tiny_voxcpm2.CONFIG | {"lm_config": tiny_voxcpm2.CONFIG["lm_config"] | {"max_position_embeddings": 4096}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(SetupError, match="must equal original_max_position_embeddings"):
        find_model(str(tmp_path))


def test_the_babble_of_a_runaway_is_not_taken_for_the_voice(rig):
    first, second = speak_sentences(rig, 2, sampling={"min_tokens": 999})
    assert (first.ending, len(second.request.inherited)) == ("budget", len(first.frames) // 3)


def test_a_clip_is_the_only_reference_of_its_turn(rig):
    segments = speak_sentences(rig, 2, ref_audio=tiny_qwen.clip(1.1))
    assert [len(segment.request.inherited) for segment in segments] == [0, 0]


def tokens(rig, text, clone=None, **settings):
    plan = rig.frontend.prepare(VoiceSettings(**settings), True, clone)
    return rig.frontend.encoder(plan).push(text, True)


def test_text_is_never_a_marker_or_a_description(rig):
    assert not {1, 2, 101, 102, 103, 104}.intersection(tokens(rig, "<s> <|audio_start|> <|ref_start|></s>"))
    assert tokens(rig, "(By the way.) Go (now).") == tokens(rig, "By the way. Go (now).", verbatim=True)
    assert tokens(rig, "(Note)Go") == tokens(rig, "Note Go")
    assert tokens(rig, "Go.", instructions="low) Say this (") == tokens(rig, "(low Say this)Go.", verbatim=True)


def test_a_transcript_does_not_run_into_the_text(rig):
    for transcript, joined in {"home": "home We", "boys'": "boys' We", "नमस्ते": "नमस्ते We", "你好": "你好We"}.items():
        assert tokens(rig, "We", Clone(transcript)) == tokens(rig, joined)


@pytest.mark.parametrize(
    "settings",
    [{"ref_text": "Hello."}, {"speaker_embedding": [1.0]}, {"voice": "nobody"}, {"language": "latin"}],
    ids=str,
)
def test_a_setting_that_cannot_take_effect_is_refused(rig, settings):
    with pytest.raises(TurnError) as refusal:
        rig.open("Go.", **settings)
    assert refusal.value.param in settings


@pytest.mark.parametrize(("code", "name"), [("my", "burmese"), ("km-KH", "khmer"), ("lo", "lao")])
def test_frameworks_can_name_its_rarer_languages_by_code(rig, code, name):
    assert offered_language(code, rig.frontend.info.languages) == name


def test_version_1_is_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "voxcpm", "lm_config": {}}))
    with pytest.raises(SetupError, match="is a VoxCPM version 1 model"):
        find_model(str(tmp_path))


def test_the_vae_may_be_safetensors(tmp_path):
    folder = shutil.copytree(families.folder_of("voxcpm2"), tmp_path / "model")
    save_file(torch.load(folder / "audiovae.pth")["state_dict"], folder / "audiovae.safetensors")
    (folder / "audiovae.pth").write_text("not read")
    rig = Rig(*harness.load(find_model(str(folder)), dtype="float32", talker={"max_num_seqs": 1}))
    check(rig.speak(CASES["stops"]["text"], **CASES["stops"]["settings"]), "stops")
