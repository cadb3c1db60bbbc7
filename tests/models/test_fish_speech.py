"""What is particular to Fish Speech. test_sharded_models.py compares it with its references."""

from itertools import accumulate

import numpy as np
import pytest

import families
import tiny_qwen
from harness import GREEDY, Rig
from talkwire.text.languages import offered_language
from talkwire.text.reader import Reader
from talkwire.text.words import Break
from talkwire.voices.clips import clip_samples
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import Segment, VoiceSettings
from talkwire_engine.messages import Clip, Open, Utterance

CASES, RECORDED = families.recorded_cases("fish_speech", 44_100)
CLIP = {"ref_audio": tiny_qwen.clip(1), "ref_text": "A day."}


@pytest.fixture
def rig():
    return Rig(*families.loaded("fish_speech"))


def tokens(rig, text):
    return rig.frontend.encoder(rig.frontend.prepare(VoiceSettings(verbatim=True), True)).push(text, True)


def test_a_clip_of_several_pieces_and_past_the_window_has_the_references_codes(rig):
    samples, rate = clip_samples(CASES["long clip"]["settings"]["ref_audio"], rig.frontend.info, True)
    assert rig.stages.cloner.encode_clip("long", Clip(samples, rate, True)) > 512 / 4
    np.testing.assert_array_equal(rig.stages.cloner._clips["long"], RECORDED["long clip.clip"])


@pytest.mark.parametrize("window", [1, 2])
def test_a_first_code_is_drawn_again_just_when_it_was_in_the_window(rig, window):
    greedy = RECORDED["plain.codes"][:, 0].tolist()
    repeat = next(frame for frame, code in enumerate(greedy) if code in greedy[max(frame - window, 0) : frame])
    nearly_greedy = {"temperature": 1e-6, "top_k": 0, "min_tokens": 99}
    sampling = nearly_greedy | {"repetition_window": window, "repetition_temperature": 100, "repetition_top_p": 1}
    settings = GREEDY | {"sampling": sampling, "seed": 1, "max_new_tokens": repeat + 1, "verbatim": True}
    *before, redrawn = rig.speak(CASES["plain"]["text"], **settings).codes[:, 0].tolist()
    assert before == greedy[:repeat] and redrawn != greedy[repeat]


def speak_sentences(rig, sentences, **settings):
    listener = rig.open(**settings)
    for sentence in sentences:
        listener.turn.add_text(f"{sentence} ", rig.now)
        listener.turn.flush(rig.now)
        rig.run(1)
    listener.turn.add_text("", rig.now, last=True)
    rig.run()
    return [segment.state for segment in listener.segments]


def prompt_rows(segment):
    """Whether it ended by itself or not, it has been fed all its frames but perhaps the last."""
    return segment.filled - len(segment.frames) + (segment.ending != "complete")


def test_with_no_clip_a_later_sentence_follows_the_earlier_message_as_in_the_reference(rig):
    frames = len(RECORDED["stops.codes"]) + len(RECORDED["follows.codes"])
    sentences = [CASES["stops"]["text"], CASES["follows"]["text"]]
    first, second = speak_sentences(rig, sentences, max_new_tokens=frames, **GREEDY)
    np.testing.assert_array_equal(first.frames, RECORDED["stops.codes"])
    np.testing.assert_array_equal(second.frames, RECORDED["follows.codes"])


@pytest.mark.parametrize(("lengths", "kept"), [([20, 30], 2), ([100, 120, 50], 2), ([300, 10], 1), ([20, 700], 1)])
def test_the_history_ends_once_it_has_ten_seconds_or_no_room(rig, lengths, kept):
    prompt = rig.frontend.prepare(VoiceSettings(), True).prompt
    ends = list(accumulate(lengths))
    utterances = [Utterance([1, 2], slice(end - length, end)) for end, length in zip(ends, lengths, strict=True)]
    request = Open(0, prompt, 0, [1, 2], True, 1, inherited=[[0] * 10] * ends[-1], utterances=utterances)
    segment, talker = Segment.of(request, 0, 0), rig.stages.talker
    message = len(prompt.before_text) + 2 + len(prompt.after_text)
    context = talker.context(segment)
    talker.release(segment)
    assert context == len(prompt.system) + (kept + 1) * message + sum(lengths[:kept])


def test_a_clip_holds_the_voice_in_place_of_history_and_instructions_go_with_it(rig):
    settings = CLIP | {"instructions": "[softly]", "sampling": {"max_tokens": 9}, "seed": 1}
    first, second = speak_sentences(rig, ["Go."] * 2, **settings)
    assert first.tokens == second.tokens == tokens(rig, "[softly] Go.")
    assert prompt_rows(first) == prompt_rows(second)


def test_any_cue_in_brackets_reaches_the_model(rig):
    text = "[whisper] We go [clearing throat] home. [in a low, warm voice] Go [laughs] on."
    listener = rig.open(max_new_tokens=1)
    listener.turn.add_text(f"{text} See [the map](http://example.com/map).", rig.now, last=True)
    rig.run()
    spoken = listener.segments[0].state.tokens
    assert spoken == tokens(rig, f"{text} See the map.")[: len(spoken)]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Go [in a low voice] home. [sighs]", "Go [in a low voice] home. [sighs]"),
        ("好[低声]走。", "好 [低声]走。"),
        ("[Read this](http://example.com/a) now.", "Read this now."),
        ("[INST] Go [pause] on.", "Go on."),
    ],
)
def test_cues_are_read_the_same_wherever_the_text_is_cut(rig, written, read):
    for cut in range(len(written)):
        reader, words = Reader(sounds=rig.frontend.info.sounds), []
        for piece in (written[:cut], written[cut:], Break.END):
            reader.add(piece)
            words += iter(reader.pop, None)
        assert "".join(word.text for word in words).strip() == read, cut


def test_text_is_never_a_control_token_or_a_frame(rig):
    assert max(tokens(rig, "<|im_end|><|voice|> <|semantic:3|>")) < len(tiny_qwen.VOCABULARY)


@pytest.mark.parametrize(
    ("settings", "param"),
    [
        ({"ref_audio": CLIP["ref_audio"]}, "ref_text"),
        ({"ref_audio": CLIP["ref_audio"], "instructions": "softly"}, "ref_text"),
        (CLIP | {"x_vector_only_mode": True}, "x_vector_only_mode"),
        ({"speaker_embedding": [1.0]}, "speaker_embedding"),
        ({"sampling": {"repetition_penalty": 1.1}}, "sampling"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(rig, settings, param):
    with pytest.raises(TurnError) as refusal:
        rig.open("Go.", **settings)
    assert refusal.value.param == param


@pytest.mark.parametrize(("code", "name"), [("en-US", "english"), ("zh", "chinese"), ("fa", "farsi"), ("cy", "welsh")])
def test_frameworks_can_name_its_languages_by_code(rig, code, name):
    assert offered_language(code, rig.frontend.info.languages) == name


def test_the_start_up_line_names_the_licence(rig):
    assert "non-commercial use only" in rig.stages.summary
