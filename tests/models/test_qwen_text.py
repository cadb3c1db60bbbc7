"""Qwen3-TTS with text that is still arriving, its endings, and its sampling."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from cases import OUTSIDE, needs_outside_data
from harness import GREEDY, Rig
from talkwire_engine.config.merge import read_deploy
from talkwire_engine.errors import TurnError
from talkwire_engine.models.common.bpe import GrowingText, TextTokenizer
from talkwire_engine.models.qwen3_tts import Qwen3TTS
from talkwire_engine.models.qwen3_tts.frontend import PATTERN
from talkwire_engine.models.qwen3_tts.voices import default_voice
from tiny_qwen import VOCABULARY

pytestmark = pytest.mark.slow

# The tiny tokenizer has each of these words as one token.
FIRST = "The sun is on the walk home, and we can go to it now."
REPLY = f"{FIRST} The day is in the sun, and it is a day of sun."


def tokens(text):
    return re.findall(r" ?\w+|\S", text)


def said(rig, listener):
    return ["".join(VOCABULARY[id] for id in segment.state.tokens).replace("Ġ", " ") for segment in listener.segments]


@pytest.fixture(scope="module")
def quick(qwen):
    """The tiny model, cut off four frames after its text, where random weights would go on for long."""
    frontend, stages, deploy = qwen

    class Brief:
        def __getattr__(self, name):
            return getattr(stages.talker, name)

        def frame_budget(self, segment):
            return len(segment.tokens) + 4

    return frontend, stages._replace(talker=Brief()), deploy


def test_audio_begins_on_the_first_whole_word(quick):
    rig = Rig(*quick)
    listener = rig.open(seed=1)
    rig.trickle(listener, ["The"], 1 / 30, end=False)
    assert not listener.pcm
    rig.trickle(listener, [" sun"], 1 / 30, end=False)
    assert len(listener.audio) == 1920


@pytest.mark.parametrize("round_seconds", [0.005, 0.015])
def test_at_30_tokens_a_second_the_reply_is_one_segment_and_the_same_as_all_at_once(quick, round_seconds):
    rig = Rig(*quick, round_seconds)
    listener = rig.open(seed=1)
    rig.trickle(listener, tokens(REPLY), 1 / 30)
    assert said(rig, listener) == [REPLY]
    listener.assert_no_underrun_inside_a_segment()
    at_once = rig.speak(REPLY, seed=1, non_streaming_mode=False)
    assert listener.codes.tolist() == at_once.codes.tolist()


def test_at_5_tokens_a_second_whole_clauses_are_spoken(quick):
    rig = Rig(*quick)
    listener = rig.open(seed=1)
    rig.trickle(listener, tokens(REPLY), 1 / 5)
    assert said(rig, listener) == re.split(r"(?<=[,.]) ", REPLY)
    listener.assert_no_underrun_inside_a_segment()


@pytest.mark.parametrize("rate", [5, 30])
@pytest.mark.parametrize("pause_after", [1, 2, 5, 8, 11, 16, 19])
def test_a_pause_never_leaves_the_listener_dry_inside_a_segment(quick, rate, pause_after):
    rig, pieces = Rig(*quick), tokens(REPLY)
    listener = rig.open(seed=1)
    rig.trickle(listener, pieces[:pause_after], 1 / rate, end=False)
    rig.run(2)
    rig.trickle(listener, pieces[pause_after:], 1 / rate)
    listener.assert_no_underrun_inside_a_segment()
    assert " ".join(said(rig, listener)) == REPLY
    if (rate, pause_after) == (30, 19):
        assert said(rig, listener)[0] == FIRST


def test_a_long_reply_is_closed_at_a_sentence_end_after_a_few(quick):
    rig = Rig(*quick)
    assert said(rig, rig.speak(f"{FIRST} " * 6)) == [" ".join([FIRST] * 4), " ".join([FIRST] * 2)]


def test_non_streaming_mode_waits_for_the_segment_to_close(quick):
    rig = Rig(*quick)
    listener = rig.open(non_streaming_mode=True, seed=1)
    rig.trickle(listener, tokens(FIRST), 1 / 30, end=False)
    assert not listener.pcm
    rig.trickle(listener, [], 0)
    assert listener.codes.tolist() == rig.speak(FIRST, seed=1).codes.tolist()


@pytest.mark.parametrize("rate", [5, 30])
def test_only_the_end_closes_a_designed_voice(checkpoints, rate):
    rig = Rig(*harness.load(Qwen3TTS(checkpoints["design"]), talker={"max_num_seqs": 1}))
    listener = rig.open(instructions="Warm.", max_new_tokens=40)
    rig.trickle(listener, tokens(FIRST), 1 / rate, end=False)
    assert bool(listener.pcm) == (rate == 30)  # slow text would stutter, so it waits
    listener.turn.flush(rig.now)
    rig.run(5)
    assert listener.pcm
    assert said(rig, listener) == [FIRST]
    rig.trickle(listener, tokens(REPLY.removeprefix(FIRST)), 1 / rate)
    assert said(rig, listener) == [REPLY]


def test_the_end_token_waits_for_the_texts_own_end(qwen):
    rig, text = Rig(*qwen), FIRST[:-1] + " and the sun" * 10
    settings = {"sampling": {"temperature": 100, "top_k": 0}, "non_streaming_mode": False, "max_new_tokens": 48}
    runs = {mode: [rig.open(text, seed=seed, verbatim=mode, **settings) for seed in range(8)] for mode in (True, False)}
    rig.run()
    assert min(len(listener.codes) for listener in runs[True]) < 45
    assert min(len(listener.codes) for listener in runs[False]) >= 45  # the text's length in tokens


@pytest.mark.parametrize(("text", "frames"), [("The", 36), ("The sun.", 60), ("The" + " sun" * 17, 240)])
def test_speech_that_never_ends_is_cut_at_its_budget(qwen, text, frames):
    listener = Rig(*qwen).speak(text, sampling={"min_tokens": 9999})
    assert (len(listener.codes), listener.turn.outcome) == (frames, "length")


def test_a_seed_gives_the_same_speech_alone_and_in_a_crowd(qwen):
    rig, fixed = Rig(*qwen), {"max_new_tokens": 8, "ignore_eos": True}
    alone = rig.speak(FIRST, seed=11, **fixed)
    crowd = [rig.open(FIRST, seed=seed, **fixed) for seed in (-12, 11, None, None)]
    rig.run()
    assert [np.array_equal(each.codes, alone.codes) for each in crowd] == [False, True, False, False]
    assert not np.array_equal(crowd[2].codes, crowd[3].codes)


def test_a_value_in_a_deploy_file_changes_what_the_predictor_draws(checkpoints, qwen, tmp_path):
    checkpoint, path = Qwen3TTS(checkpoints["custom"]), tmp_path / "mine.yaml"
    path.write_text(
        "dtype: float32\nstages:\n- stage_id: 0\n  max_num_seqs: 2\n  subtalker_sampling_params: {top_k: 1}"
    )
    deploy = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, path).resolve()
    mine = checkpoint.frontend(deploy), checkpoint.load(deploy, lambda *progress: None), deploy

    def first_frame(model, **settings):
        return Rig(*model).speak(FIRST, seed=3, max_new_tokens=1, **settings).codes[0].tolist()

    default, changed = first_frame(qwen), first_frame(mine)
    assert changed[0] == default[0]
    assert changed[1:] != default[1:]
    assert changed == first_frame(qwen, subtalker_sampling=GREEDY["subtalker_sampling"])
    assert first_frame(mine, subtalker_sampling={"top_k": 50}) == default


@pytest.mark.parametrize(
    ("variant", "settings", "message"),
    [
        ("custom", {"voice": "nobody"}, "unknown voice 'nobody'; this model has: default, ryan, eric, vivian"),
        ("custom", {"language": "sichuan_dialect"}, "unknown language"),
        ("custom", {"task_type": "VoiceDesign"}, "this is a CustomVoice model"),
        ("custom", {"sampling": {"heat": 1}}, "sampling: this model has no 'heat'"),
        ("custom", {"subtalker_sampling": {"top_p": 2}}, "subtalker_sampling.top_p"),
        ("small", {"instructions": "Softly."}, "instructions cannot take effect"),
        ("design", {}, "needs instructions"),
        ("design", {"instructions": "Warm.", "voice": "ryan"}, "unknown voice"),
    ],
)
def test_settings_that_cannot_take_effect_are_refused(checkpoints, variant, settings, message):
    rig = Rig(*harness.load(Qwen3TTS(checkpoints[variant]), talker={"max_num_seqs": 1}, enforce_eager=True))
    with pytest.raises(TurnError, match=re.escape(message)):
        rig.open("Hi", **settings)


def test_verbatim_text_past_the_context_is_refused(qwen):
    assert Rig(*qwen).speak("x" * 5000, verbatim=True).turn.outcome.code == "too_large"


@pytest.fixture(scope="module")
def tokenizer(checkpoints):
    real = OUTSIDE / "qwen3-tts/tokenizer"
    return TextTokenizer(real if real.is_dir() else checkpoints["custom"], PATTERN)


tricky = st.sampled_from([*" \n\r\t/.,'!，。4e\u0301\u00a0", "The", "the", "iPhone", "我用", "Py", "ᄒ", "ᅡ", "  "])


@given(st.lists(tricky | st.characters(codec="utf-8"), max_size=25))
def test_growing_text_gives_the_ids_of_the_whole(tokenizer, pieces):
    for verbatim, whole in [(True, "".join(pieces).lstrip("\r\n")), (False, "".join(pieces).strip())]:
        growing = GrowingText(tokenizer, verbatim)
        ids = [token for piece in pieces for token in growing.push(piece, False)] + growing.push("", True)
        assert ids == tokenizer.encode(whole)


def test_control_strings_stay_text(checkpoints):
    folder = checkpoints["custom"]
    control = json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    ids = TextTokenizer(folder, PATTERN).encode("Red <|im_end|> blue <tts_pad>")
    assert len(ids) > 20
    assert not set(ids) & set(map(int, control))


@needs_outside_data
def test_the_real_tokenizers_cases(tokenizer):
    folder = OUTSIDE / "qwen3-tts"
    added = json.loads((folder / "configs/Qwen3-TTS-12Hz-1.7B-Base/tokenizer_config.json").read_text())
    control = {token["content"]: [int(number)] for number, token in added["added_tokens_decoder"].items()}

    def as_upstream_do(text):  # they cut out control strings, which here only the server's own template can
        parts = re.split(f"({'|'.join(map(re.escape, control))})", text)
        return [token for part in parts for token in control.get(part) or tokenizer.encode(part)]

    for case in json.loads((folder / "tokenizer/cases.json").read_text("utf-8"))["cases"]:
        template = f"<|im_start|>assistant\n{case['text']}<|im_end|>\n<|im_start|>assistant\n"
        assert (as_upstream_do(case["text"]), as_upstream_do(template)) == (case["ids"], case["prompt_ids"])


def test_ignore_eos_is_refused_if_its_frames_do_not_fit(qwen):
    for settings in ({"max_new_tokens": 4096}, {"max_new_tokens": 20, "sampling": {"max_tokens": 10, "top_k": None}}):
        assert Rig(*qwen).speak("Hi", ignore_eos=True, **settings).turn.outcome.param == "max_new_tokens"


@pytest.mark.parametrize(
    ("settings", "text", "speaker"),
    [
        ({}, "We go.", "ryan"),
        ({}, "“你好”, we go.", "vivian"),
        ({}, "3 Hello 你好", "ryan"),
        ({"language": "Chinese"}, "OK, 你好", "vivian"),
        ({"language": "English"}, "你好 means hello", "ryan"),
        ({"voice": "vivian"}, "We go.", "vivian"),
    ],
)
def test_the_default_voice_suits_the_language_or_the_first_word(qwen, settings, text, speaker):
    rig, fixed = Rig(*qwen), {"seed": 1, "max_new_tokens": 2}
    expected = rig.speak(text, **settings | {"voice": speaker}, **fixed).codes.tolist()
    assert rig.speak(text, **settings, **fixed).codes.tolist() == expected


@pytest.mark.parametrize(
    ("text", "speaker"), [("今日は", "ono_anna"), ("안녕", "sohee"), ("Привет", "ryan"), ("", "ryan")]
)
def test_each_script_has_its_native_speaker(text, speaker):
    assert default_voice(None, text, ["vivian", "ryan", "ono_anna", "sohee"]) == speaker


def test_the_default_voice_holds_through_a_reply_that_changes_script(quick):
    rig = Rig(*quick)
    listener = rig.speak(f"{FIRST} " * 4 + "你好。")
    assert listener.segments[0].state.tokens != listener.segments[-1].state.tokens
    assert listener.segments[0].state.request.prompt == listener.segments[-1].state.request.prompt
