"""A run of text that is longer than a segment is cut, and loses neither its sounds nor its word times."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talkwire.text.reader import Reader
from talkwire.text.segmenter import Rules, Segmenter
from talkwire.text.timing import Timeline
from talkwire.text.words import Break


def pieces(text, max_bytes=150, **reading):
    segmenter = Segmenter(Rules(grows=False, cuts_freely=True, target_bytes=0, max_bytes=max_bytes), Reader(**reading))
    segmenter.add(text, 0)
    segmenter.add(Break.END, 0)
    given_out = []
    while (piece := segmenter.take(0, False)) or segmenter.is_busy:
        given_out += [piece] if piece else []
    return given_out


def texts(text, **options):
    return [piece.text.strip() for piece in pieces(text, **options)]


def timed(piece):
    timeline = Timeline(1.0)
    timeline.add(piece.words)
    return [(word.text, word.text_end) for word in timeline.due(0, 1e9, 0, is_last=True)]


def test_a_word_that_is_longer_than_a_segment_is_cut():
    assert texts("x" * 210) == ["x" * 100, "x" * 110]


def test_each_character_is_timed_in_the_segment_that_says_it():
    first, second = pieces("雨" * 30 + "雪" * 30)
    assert timed(first) == [("雨", end) for end in range(1, 31)]
    assert timed(second) == [("雪", end) for end in range(31, 61)]


def test_a_character_keeps_its_marks():
    assert texts("ที่" * 21) == ["ที่" * 10, "ที่" * 11]


def test_a_latin_word_among_chinese_stays_whole():
    assert texts("雨" * 30 + "iPhone" + "雪" * 31) == ["雨" * 30 + "iPhone", "雪" * 31]


@pytest.mark.parametrize("whole", ["3.14", "12:30", "don't", "一万二千三百四十五", "ちょっ", "เชียง", "จะ"])
def test_what_is_said_as_one_stays_whole_wherever_the_middle_falls(whole):
    for before in range(20, 36):
        cut = texts("雨" * before + whole + "雪" * (55 - before), language="japanese")
        assert len(cut) == 2
        assert any(whole in piece for piece in cut), cut


def test_a_long_code_is_cut_between_its_digits_and_timed_once():
    code = "37" * 20
    first, second = pieces(code, language="english")
    assert set(first.text.replace(",", "").split()) == set(second.text.replace(",", "").split()) == {"three", "seven"}
    assert len(first.text.split()) + len(second.text.split()) == 40
    assert (timed(first), timed(second)) == ([(code, 40)], [])


def test_both_halves_of_long_phonemes_are_phonemes():
    tag = f'<phoneme ph="{"ðə" * 50}">the</phoneme>'
    assert texts(tag, sounds={"phonemes": "⟦{}⟧"}) == [f"⟦{'ðə' * 25}⟧"] * 2


def test_ordinary_words_stay_whole_where_a_segment_has_almost_no_room():
    assert texts("достопримечательность здесь", max_bytes=4) == ["достопримечательность", "здесь"]


runs = st.sampled_from(["雨" * 25, "ที่" * 9, "x" * 70, "37" * 12, "-" * 40, "“", "”", "5 kg", "%", " ", "，", "\n"])


@given(st.lists(runs, max_size=12).map("".join), st.sampled_from([None, "english", "chinese"]))
def test_cutting_changes_neither_the_speech_nor_the_timed_words(text, language):
    whole, cut = (pieces(text, max_bytes, language=language) for max_bytes in (1e9, 150))
    assert all(len(piece.text.encode()) <= 150 for piece in cut)
    spoken_whole, spoken_cut = ([c for piece in each for c in piece.text if c.isalnum()] for each in (whole, cut))
    assert spoken_cut == spoken_whole
    assert [word for piece in cut for word in timed(piece)] == [word for piece in whole for word in timed(piece)]
