import math
from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from talkwire.text.reader import Reader
from talkwire.text.segmenter import Rules, Segmenter
from talkwire.text.words import Break

SENTENCES = Rules(grows=False, cuts_freely=True, target_bytes=0, max_bytes=150)
GROWING = Rules(grows=True, cuts_freely=True, target_bytes=60, max_bytes=150)


def drain(segmenter, now=0.0, is_due=False):
    """What it gives, with | where a segment closes."""
    given_out = ""
    while (piece := segmenter.take(now, is_due)) or segmenter.is_busy:
        given_out += piece.text + "|" * piece.closes if piece else ""
    return given_out


def segments(pieces, rules=SENTENCES):
    segmenter, given_out = Segmenter(rules, Reader()), ""
    for piece in pieces:
        segmenter.add(piece, 0.0)
        given_out += drain(segmenter)
    segmenter.add(Break.END, 0)
    given_out += drain(segmenter)
    assert segmenter.exhausted
    return [segment.strip() for segment in given_out.split("|")[:-1]]


@pytest.mark.parametrize(
    "expected",
    [
        ["Hello there.", "How are you?", "Fine!"],
        ["It weighs approx. 4.75 kilos, i.e. too much."],
        ["Ask Dr. J. Smith of the U.S. office.", "He knows."],
        ['She said "stop."', "Then she left."],
        ["Wait... what?!", "Really."],
        ["We met at 5 p.m.", "Then we left the U.S.", "It was late."],
        ['"Really?" she asked.', '"Yes!"', "He left."],
    ],
)
def test_sentences(expected):
    assert segments([" ".join(expected)]) == expected


def test_marks_that_need_no_space():
    assert segments(["雨停了。", "我们出发吧！好，走"]) == ["雨停了。", "我们出发吧！", "好，走"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_blank_line_ends_a_sentence_and_a_wrapped_line_does_not(newline):
    assert segments([newline.join(["Title", "", "one", "two."])]) == ["Title", "one two."]


@pytest.mark.parametrize("text", ["", "   ", "?!", "...\n\n", "— *"])
def test_nothing_to_say(text):
    assert segments([text]) == segments([text], GROWING) == []


def test_a_long_sentence_is_cut_at_a_clause_then_at_words():
    text = "one two three, " + "word " * 50
    assert [len(segment.split()) for segment in segments([text])] == [3, 30, 20]


fragments = st.sampled_from([*' \n\r\t.,?!。，"…', "a", "Dr", "word", "4", "雨", "x" * 70, "雨" * 40, ". ", " " * 90])


@given(st.lists(fragments, max_size=80), st.sampled_from([SENTENCES, GROWING]))
@example([". ", ". ", "。", "x" * 70, " ", "x" * 70, "。"], GROWING)
def test_the_cuts_in_the_input_do_not_matter_and_no_word_is_lost(pieces, rules):
    text = "".join(pieces)
    whole = segments([text], rules)
    assert segments(pieces, rules) == segments(list(text), rules) == whole
    assert list(filter(str.isalnum, "".join(whole))) == list(filter(str.isalnum, text))
    assert all(len(segment.encode()) <= rules.max_bytes for segment in whole)


@pytest.mark.parametrize(
    ("text", "wait"),
    [
        ("Let me check.", 0.3),
        ("It is 4.", 1.0),
        ("Plan B.\n", 1.0),
        ("So do I. ", 1.0),
        ("The steps:", 1.0),
        ("One moment ", 2.0),
        ("Let me check", math.inf),
    ],
)
def test_a_finished_sentence_is_spoken_when_the_text_goes_quiet(text, wait):
    segmenter = Segmenter(SENTENCES, Reader())
    segmenter.add(text, 0.0)
    assert drain(segmenter, min(wait - 0.01, 99), is_due=True) == ""
    assert segmenter.settle_at == wait
    assert drain(segmenter, min(wait, 99)) == (f"{text}|".replace("\n", " ") if wait < 99 else "")


def test_flush_speaks_what_has_come():
    segmenter = Segmenter(SENTENCES, Reader())
    segmenter.add("One mom", 0.0)
    segmenter.add(Break.FLUSH, 0)
    segmenter.add(Break.FLUSH, 0)
    assert drain(segmenter) == "One mom|"
    assert not segmenter.exhausted


@pytest.mark.parametrize(
    ("text", "closed_after"),
    [
        ("Yes, it is. And then, we go to the", "Yes, it is. "),
        ("Well, if it is, we go to the", "Well, if it is, "),
        ("We go to the", "We go to "),
        ("We go to the,", "We go to the,"),
    ],
)
def test_a_starved_segment_closes_at_the_best_place(text, closed_after):
    segmenter = Segmenter(GROWING, Reader())
    segmenter.add(text, 0.0)
    given_out = drain(segmenter)
    while not (piece := segmenter.take(0.25, is_due=True)).closes:
        given_out += piece.text
    assert given_out + piece.text == closed_after


def test_text_that_keeps_coming_goes_on_past_a_sentence_end():
    segmenter, given_out = Segmenter(GROWING, Reader()), ""
    for step, piece in enumerate(["Yes.", " And", " then", " we"]):
        segmenter.add(piece, step / 30)
        given_out += drain(segmenter, step / 30)
    assert given_out == "Yes. "
    assert drain(segmenter, 0.11) == ""
    piece = segmenter.take(0.11, is_due=True)
    assert (piece.text, piece.closes) == ("And then ", False)


def test_a_sentence_that_settled_while_it_waited_is_not_forgotten():
    segmenter = Segmenter(SENTENCES, Reader())
    segmenter.add("It is done.", 0.0)
    assert drain(segmenter, 5.0) == "It is done.|"


@pytest.mark.parametrize(
    "expected",
    [
        ["Well,", "it is late, and dark.", "Go, now."],
        ["The train was late.", "It rained, and snowed."],
        ["Salt and pepper,", "please."],
    ],
)
def test_a_short_start_is_the_first_clause(expected):
    text = " ".join(expected)
    assert segments([text], replace(SENTENCES, short_start=True)) == expected


def test_long_text_with_nothing_to_say_is_read_a_part_at_a_time():
    segmenter = Segmenter(SENTENCES, Reader())
    segmenter.add("<think>" + "plan " * 500 + "</think>" + "\n" * 500 + "Hi. ", 0.0)
    assert (segmenter.take(0.0, is_due=True), segmenter.is_busy) == (None, True)
    assert drain(segmenter).strip() == "Hi. |"


def test_a_paragraph_ends_a_segment_that_could_have_grown():
    assert segments(["One. Two.\n\nThree.\nFour.\n# Five\nSix."], GROWING) == [
        "One. Two.",
        "Three. Four.",
        "Five.",
        "Six.",
    ]


def test_words_that_are_held_after_a_sentence_end_are_spoken_when_the_text_goes_quiet():
    segmenter = Segmenter(SENTENCES, Reader(language="english"))
    segmenter.add("We left the U.S. I ", 0.0)
    segmenter.add("paid 5 ", 0.0)
    assert drain(segmenter, 0.0) + drain(segmenter, 9.0) == "We left the U.S. |I paid five |"
