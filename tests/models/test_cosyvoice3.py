"""CosyVoice3 against other implementations of each stage, and its layouts, hops and memory."""

import json
import shutil
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import families
import harness
import tiny_qwen
from cases import OUTSIDE, needs_outside_data
from harness import Rig
from servers import serving
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import Clone, VoiceSettings
from talkwire_engine.layers.spectrum import LogMel
from talkwire_engine.models.cosyvoice3 import layout
from talkwire_engine.models.cosyvoice3.cloning import features
from talkwire_engine.models.cosyvoice3.config import FILL, FIRST_TEXT_ID, START, TASK, Prompt
from talkwire_engine.models.cosyvoice3.frontend import TAGS, CosyFrontend
from talkwire_engine.models.cosyvoice3.layout import Layout
from talkwire_engine.models.registry import find_model

CASES, RECORDED = families.recorded_cases("cosyvoice3", 24_000)
VOICE = {"ref_audio": tiny_qwen.clip(1.0), "ref_text": "The sun."}
SHORT = VOICE | {"seed": 1, "max_new_tokens": 14, "verbatim": True}


@pytest.fixture
def rig():
    return Rig(*families.loaded("cosyvoice3"))


def open_case(rig, name, **changes):
    settings = CASES[name]["settings"]
    greedy = settings.get("sampling", {}) | {"temperature": 0}
    return rig.open(CASES[name]["text"], **settings | {"sampling": greedy} | changes)


def check(listener, name):
    assert listener.codes.tolist() == RECORDED[f"{name}.tokens"].tolist(), name
    np.testing.assert_allclose(listener.audio[::13], RECORDED[f"{name}.audio"], atol=3e-4, err_msg=name)


def test_a_clips_features_equal_those_of_whisper_kaldi_and_librosa():
    def signal(rate):
        noise = np.random.RandomState(0).standard_normal(round(0.31 * rate))
        return torch.tensor(tiny_qwen.clip_samples(0.31, rate=rate) + 0.01 * noise, dtype=torch.float32)

    np.testing.assert_allclose(features.whisper_mel(signal(16_000)), RECORDED["whisper"], atol=1e-3)
    np.testing.assert_allclose(features.kaldi_fbank(signal(16_000)), RECORDED["kaldi"], atol=2e-3)
    np.testing.assert_allclose(LogMel(80, 1920, 480, 24_000, "cpu")(signal(24_000)), RECORDED["mel"], atol=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_tokens_mel_and_audio_equal_the_references(rig, name):
    listener = open_case(rig, name)
    rig.run()
    check(listener, name)
    mel = rig.stages.code2wav._flow._mels[listener.segments[0].state.slot, : 2 * len(listener.codes), ::8]
    np.testing.assert_allclose(mel.cpu(), RECORDED[f"{name}.mel"], atol=1e-4)


def test_all_modes_in_one_batch_equal_the_references(rig):
    listeners = {name: open_case(rig, name) for name in CASES}
    rig.run()
    for name, listener in listeners.items():
        check(listener, name)


def hops(listener):
    return [frames for _, frames in listener.segments[0].chunks]


def test_the_size_of_hops_belongs_to_the_request(rig):
    for first, expected in [(None, [15, 25, 25, 5]), (45, [40, 25, 5]), (None, [15, 25, 25, 5])]:
        listener = open_case(rig, "clone", initial_codec_chunk_frames=first)
        rig.run()
        assert hops(listener) == expected
        check(listener, "clone")


def count_blocks(rig, monkeypatch):
    solved, row = [], rig.stages.code2wav._flow.row
    monkeypatch.setattr(rig.stages.code2wav._flow, "row", lambda *parts: solved.append(parts[3]) or row(*parts))
    return solved


def reuse_first_voice(rig, monkeypatch):
    voices = rig.stages.cloner._clips
    first = voices[rig.listeners[0].turn._openings.clip]

    def encode_clip(key, clip):
        voices[key] = first
        return len(voices[key].tokens)

    monkeypatch.setattr(rig.stages.cloner, "encode_clip", encode_clip)


def test_a_block_is_solved_once_and_a_voices_own_once_for_all_its_turns(rig, monkeypatch):
    solved = count_blocks(rig, monkeypatch)
    listeners = [open_case(rig, "clone")]
    reuse_first_voice(rig, monkeypatch)
    rig.run()
    listeners.append(open_case(rig, "clone"))
    rig.run()
    assert solved == [0, 1, 2, 3, 4, 5, 2, 3, 4, 5]
    check(listeners[1], "clone")


def test_short_of_memory_blocks_are_solved_again_and_nothing_changes(monkeypatch):
    rig = Rig(*families.load("cosyvoice3", code2wav={"decode_batch_frames": 50}))
    del rig.stages.code2wav._cache._free[:-7]
    solved, listeners = count_blocks(rig, monkeypatch), [open_case(rig, "clone") for _ in range(2)]
    rig.run()
    assert len(solved) > 12
    for listener in listeners:
        check(listener, "clone")


def test_blocks_of_a_pass_that_failed_are_not_trusted(rig, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rig.stages.code2wav, "_run", None)
        failed = open_case(rig, "clone")
        rig.run()
    reuse_first_voice(rig, monkeypatch)
    rig.stages.code2wav._flow._net._caches.fill_(torch.nan)
    listener = open_case(rig, "clone")
    rig.run()
    assert failed.turn.outcome.code == "engine_error"
    check(listener, "clone")


@pytest.mark.parametrize("setting", [{"inference_timesteps": 3}, {"inference_cfg_rate": 0}, {"noise_seed": 1}], ids=str)
def test_solver_settings_come_from_the_deploy_file(rig, setting):
    usual, changed = (each.speak("Go.", **SHORT) for each in (rig, Rig(*families.load("cosyvoice3", code2wav=setting))))
    assert changed.codes.tolist() == usual.codes.tolist()
    assert np.abs(changed.audio - usual.audio).max() > 0.002


@pytest.mark.parametrize(
    ("base", "sampling"),
    [
        ({}, {"temperature": 5}),
        ({}, {"top_k": 2}),
        ({"top_k": 0}, {"top_p": 0.1}),
        ({"temperature": 0}, {"repetition_window": 0}),
        ({"temperature": 0}, {"repetition_limit": 3}),
        ({}, {"max_tokens": 5}),
        ({}, {"seed": 2}),
    ],
    ids=str,
)
def test_sampling_comes_from_the_deploy_file_and_the_request(rig, base, sampling):
    def codes(rig, sampling):
        settings = VOICE | {"verbatim": True, "sampling": sampling}
        return rig.speak("Go.", **settings).codes.tolist()

    base = {"seed": 1, "min_tokens": 999, "max_tokens": 16} | base
    from_file = codes(Rig(*families.load("cosyvoice3", {"default_sampling_params": base | sampling})), {})
    assert from_file == codes(rig, base | sampling) != codes(rig, base)


@pytest.mark.parametrize("least", [{"min_tokens": 200}, {"min_tokens_per_text_token": 20}], ids=str)
def test_the_least_length_comes_from_the_deploy_file(least):
    rig = Rig(*families.load("cosyvoice3", {"default_sampling_params": least}))
    listener = open_case(rig, "stops", max_new_tokens=len(RECORDED["stops.tokens"]) + 1)
    rig.run()
    assert listener.codes.tolist()[:-1] == RECORDED["stops.tokens"].tolist()


def prompt(transcript, interleaves=True):
    return Prompt([0], transcript, interleaves, families.loaded("cosyvoice3")[2].talker.default_sampling_params)


def runs(ids):
    """Such as "5t 15s", for five text tokens and then fifteen of speech."""
    kinds = "".join({START: "^", TASK: "!"}.get(each, "t" if each >= FIRST_TEXT_ID else "s") for each in ids)
    edges = [at for at in range(len(kinds) + 1) if at in (0, len(kinds)) or kinds[at] != kinds[at - 1]]
    return " ".join(f"{end - start}{kinds[start]}" for start, end in pairwise(edges))


def test_the_interleaved_layout():
    laid = Layout(prompt([1, 2, 3]), [100] * 20)
    assert not laid.is_ready([7] * 6, closed=False)
    while laid.is_ready([7] * 14, closed=False):
        laid.add(100)
    assert (laid.drawn, laid._history.count(FILL)) == (25, 2)
    assert laid.is_ready([7] * 14, closed=True)
    assert runs(laid.ids) == "1^ 6t 15s 5t 15s 5t 15s 2t 1!"


def test_text_that_ends_before_the_clip_is_laid_out_loses_none_of_the_clip():
    laid = Layout(prompt([1, 2, 3]), [100] * 20)
    assert laid.is_ready([7] * 6, closed=True)
    assert runs(laid.ids) == "1^ 10t 1! 20s"


def test_long_silence_goes_to_the_lm_but_not_to_the_flow():
    laid = Layout(prompt([], interleaves=False), [])
    laid.is_ready([7], closed=True)
    assert [laid.add(token) for token in (1, 2, 28, 1, 1, 2, 2323, 9, 1)] == [True] * 5 + [False] * 2 + [True] * 2
    assert runs(laid.ids) == "1^ 2t 1! 9s"


@given(st.integers(0, 30), st.integers(1, 200), st.lists(st.integers(1, 9), min_size=1, max_size=12))
def test_the_layout_is_the_same_however_text_arrives_and_the_server_knows_what_it_buys(transcript, clip, pieces):
    trickled, at_once = (Layout(prompt([1] * transcript), [100] * clip) for _ in range(2))
    tokens = []
    for count in pieces:
        tokens += range(len(tokens), len(tokens) + count)
        while trickled.is_ready(tokens, closed=False):
            trickled.add(100)
        heard = 0
        while heard + layout.shortest_chunk(clip, heard) + 6 <= trickled.drawn:
            heard += layout.shortest_chunk(clip, heard)
        assert layout.frames_for(transcript, len(tokens), clip) == heard
    for laid in (trickled, at_once):
        while laid.is_ready(tokens, closed=True) and not laid.text_fed:
            laid.add(100)
    assert trickled.ids == at_once.ids


def words(text):
    return [f"{word} " for word in text.split()]


def test_growing_text_is_interleaved_if_that_is_sooner_than_its_first_clause(rig):
    listener = rig.open(**VOICE, seed=1, max_new_tokens=50)
    rig.trickle(listener, words("we can go home now and walk in the sun on a day " * 4), 0.03)
    [segment] = listener.segments
    assert segment.chunks[0][0] < (segment.closed_at or np.inf)
    listener.assert_no_underrun_inside_a_segment()


def test_a_first_clause_that_comes_sooner_is_spoken_whole(rig):
    listener = rig.open(**VOICE | {"ref_audio": tiny_qwen.clip(3)}, seed=1, max_new_tokens=20)
    rig.trickle(listener, words("we can go, and walk home in the sun"), 0.03)
    first = listener.segments[0]
    assert first.state.tokens == tokens(rig, "we can go.")
    assert first.closed_at <= first.chunks[0][0]


@pytest.mark.parametrize("interval", [0.025, 0.05, 0.1])
@pytest.mark.parametrize("clip_seconds", [1, 6])
def test_steady_text_is_cut_only_at_clauses(rig, monkeypatch, clip_seconds, interval):
    def hum(chunks):
        return lambda: [np.full(960 * chunk.frames, 999, np.int16) for chunk in chunks]

    monkeypatch.setattr(rig.stages.code2wav, "decode", hum)
    rig = Rig(rig.frontend, rig.stages, rig.deploy)
    voice = VOICE | {"ref_audio": tiny_qwen.clip(clip_seconds)}
    listener = rig.open(**voice, seed=1, sampling={"min_tokens_per_text_token": 4})
    rig.trickle(listener, words(f"now, {'we can go home and walk in the sun ' * 4}now, and we go home."), interval)
    assert {segment.state.tokens[-1] for segment in listener.segments} == set(tokens(rig, "."))
    assert all(segment.state.tokens[-2] in tokens(rig, "w now") for segment in listener.segments[:-1])


def test_a_clip_that_memory_cannot_hold_is_refused(rig, monkeypatch):
    monkeypatch.setattr(rig.stages.cloner, "_max_seconds", 2)
    with pytest.raises(TurnError, match="must be under 2 s"):
        rig.open("Go.", **VOICE | {"ref_audio": tiny_qwen.clip(2.1)})


def test_text_that_dries_up_closes_the_segment_before_the_listener_runs_dry(rig):
    listener = rig.open(**VOICE, seed=1, sampling={"min_tokens": 999}, max_new_tokens=200)
    rig.trickle(listener, words("we can go home now and walk in the sun on a day " * 3), 0.03, end=False)
    rig.run(6)
    listener.turn.cancel()
    rig.run(1)
    [segment] = listener.segments
    assert segment.chunks[0][0] < segment.closed_at and len(segment.chunks) > 2
    listener.assert_no_underrun_inside_a_segment()


def tokens(rig, text):
    return rig.frontend.encoder(rig.frontend.prepare(VoiceSettings(verbatim=True), True)).push(text, True)


def test_the_server_adds_the_prefix_unless_the_client_has(rig):
    def opening(transcript, **settings):
        return rig.frontend.prepare(VoiceSettings(**settings), True, Clone(transcript)).prompt[:2]

    head, transcript = opening("The sun.")
    assert (head[:-1], transcript) == (tokens(rig, "You are a helpful assistant."), tokens(rig, "The sun."))
    assert opening("You are a helpful assistant.<|endofprompt|>The sun.") == (head, transcript)
    assert opening(None, instructions="You are a helpful assistant. 请用广东话表达。<|endofprompt|>") == opening(
        None, instructions="请用广东话表达。"
    )
    assert not set(range(head[-1] - 3, head[-1] + 1)).intersection(tokens(rig, "<|endofprompt|><|im_end|>"))


@pytest.mark.parametrize("language", ["english", "chinese", None])
def test_an_llms_cues_become_the_models_sounds(rig, language):
    listener = rig.speak("We go [laughs] now.[Sighs] Go [whispers] on.", language=language, **VOICE, max_new_tokens=1)
    assert listener.segments[0].state.tokens == tokens(rig, "We go [laughter] now. [sigh] Go on.")


def test_a_tag_that_arrives_in_pieces_is_one_token(rig):
    encoder = rig.frontend.encoder(rig.frontend.prepare(VoiceSettings(), False))
    pieces = [encoder.push(character, False) for character in "go [quick_breath] now"] + [encoder.push("", True)]
    assert [token for piece in pieces for token in piece] == tokens(rig, "go [quick_breath] now.")


@needs_outside_data
def test_ids_are_upstream_with_qwens_vocabulary(rig, tmp_path):
    shutil.copytree(OUTSIDE / "qwen3-tts/tokenizer", tmp_path / "CosyVoice-BlankEN")
    frontend = CosyFrontend(tmp_path, rig.deploy)
    plan = frontend.prepare(VoiceSettings(verbatim=True), True)
    added = json.loads((OUTSIDE / "cosyvoice3/special_tokens.json").read_text())["additional_special_tokens"]
    assert plan.prompt.head[-1] == 151_646
    assert frontend.encoder(plan).push("".join(TAGS), True) == [151_644 + added.index(tag) for tag in TAGS]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "only clones: give ref_audio and ref_text, or a stored voice"),
        ({"ref_audio": VOICE["ref_audio"]}, "needs its transcript in ref_text"),
        ({"ref_audio": VOICE["ref_audio"], "instructions": " "}, "needs its transcript in ref_text"),
        ({"speaker_embedding": [0.0] * 192}, "speaker_embedding cannot take effect"),
        (VOICE | {"sampling": {"max_tokens": 2049}}, "at most 2048"),
        (VOICE | {"instructions": "Speak like a pirate."}, "would read these instructions aloud.*loud, soft"),
        (VOICE | {"instructions": "Do not sound angry."}, "would read these instructions aloud"),
        (VOICE | {"ref_text": "Be a pirate.<|endofprompt|>The sun."}, "would read these instructions aloud"),
    ],
)
def test_what_is_missing_or_cannot_take_effect_is_said(rig, settings, message):
    with pytest.raises(TurnError, match=message):
        rig.open("Go.", **settings)


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ("Speak slowly.", "请用尽可能慢地语速说一句话。"),
        ("Sound happy.", "请非常开心地说一句话。"),
        ("In a Sichuan accent, please", "请用四川话表达。"),
        ("shout", "Please say a sentence as loudly as possible."),
    ],
)
def test_a_named_style_becomes_the_instruction_that_the_model_was_trained_on(rig, asked, given):
    head = rig.frontend.prepare(VoiceSettings(instructions=asked), True, Clone(None)).prompt.head
    assert head[:-1] == tokens(rig, f"You are a helpful assistant. {given}")


async def test_other_vendors_instructions_are_dropped_and_reported():
    async with serving(find_model(str(families.folder_of("cosyvoice3"))), talker={"max_num_seqs": 2}) as server:
        upload = {"name": "mine", "consent": "yes", "ref_text": "The sun."}
        await server.http.post("/v1/audio/voices", data=upload, files={"audio_sample": VOICE["ref_audio"]})
        openai = await server.speech(
            model="tts-1", input="Go.", voice="mine", instructions="Be a pirate.", max_new_tokens=1
        )
        request = {"transcript": "🙂", "voice": "mine", "generation_config": {"emotion": "curious"}}
        cartesia = await server.http.post("/tts/bytes", json=request)
    assert (openai.status_code, openai.headers["x-ignored-fields"]) == (200, "instructions")
    assert (cartesia.status_code, cartesia.headers["x-ignored-fields"]) == (200, "emotion")


@pytest.mark.parametrize(
    ("reply", "first"),
    [
        ("Sure, we can go home now, and walk in the sun.", "Sure, we can go home now."),
        ("好的，我们现在回家，再去散步。", "好的，我们现在回家。"),
        ("Sure", "Sure."),
        ("“Sure!”", "“Sure!”"),
    ],
)
def test_a_first_segment_has_half_the_transcripts_length_and_a_closing_stop(rig, reply, first):
    voice = {"ref_audio": tiny_qwen.clip(3), "ref_text": "The sun is on the day, and we go home."}
    listener = rig.open(**voice, seed=1, max_new_tokens=1)
    rig.trickle(listener, reply, 0.01)
    assert listener.segments[0].state.tokens == tokens(rig, first)


@pytest.mark.parametrize(
    ("text", "language", "is_refused"),
    [
        ("今日はいい天気です。", None, True),
        ("天気", "japanese", True),
        ("キョー ワ イイ テンキ デス。", "japanese", False),
        ("鲜の每日很好喝。", None, False),
        ("The word for thanks is ありがとう.", None, False),
    ],
)
def test_japanese_is_refused_unless_it_is_in_katakana(rig, text, language, is_refused):
    outcome = rig.speak(text, language=language, **VOICE, max_new_tokens=1).turn.outcome
    assert ("only in katakana" in str(outcome)) == is_refused


def test_a_clip_gets_no_closing_silence(rig):
    assert rig.speak("Go.", **VOICE, max_new_tokens=1).turn.usage.clip_frames == 25


def test_the_lm_tuned_by_reinforcement_learning_can_be_chosen(tmp_path):
    folder = shutil.copytree(families.folder_of("cosyvoice3"), tmp_path / "model")
    (folder / "llm.pt").rename(folder / "llm.rl.pt")
    talker = {"weights_file": "llm.rl.pt", "max_num_seqs": 1}
    rig = Rig(*harness.load(find_model(str(folder)), dtype="float32", talker=talker))
    listener = open_case(rig, "sound alone")
    rig.run()
    check(listener, "sound alone")


def test_the_vocoder_clamps_magnitudes_at_100(rig):
    vocoder = rig.stages.code2wav._vocode._function.__self__
    x = 4 * torch.randn(1, 40, 18, generator=torch.Generator().manual_seed(0))
    spectrum = torch.polar(x[..., :9].exp().clip(max=1e2), x[..., 9:].sin()).transpose(1, 2)
    expected = torch.istft(spectrum, 16, 4, 16, torch.hann_window(16))
    device = vocoder._synthesis.device
    samples = vocoder._inverse_transform(x.to(device), torch.tensor([[39]], device=device)).cpu()
    assert x.max() > np.log(100)
    torch.testing.assert_close(samples, expected[:, : samples.shape[1]], atol=1e-3, rtol=0)
