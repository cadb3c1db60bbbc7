"""Dictionaries as people save them, text as it really comes, and what a dictionary may cost."""

import json
import re
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from talkwire.settings import Settings
from talkwire.text.dictionary import Dictionary, read_dictionary
from talkwire.text.reader import Reader, preload
from talkwire.text.segmenter import Rules, Segmenter
from talkwire.text.words import Break
from talkwire_engine.errors import SetupError

ENTRIES = {"O'Neil": "oh neel", "café au lait": "coffee", "SQL": "sequel"}
YAML = "".join(f"{written}: {spoken}\n" for written, spoken in ENTRIES.items())
TEXT, SPOKEN = "O'Neil has café au lait and SQL.", "oh neel has coffee and sequel."


def said(text, dictionary, clean=True):
    reader = Reader(clean, None, dictionary)
    reader.add(text)
    reader.add(Break.END)
    return "".join(word.text for word in iter(reader.pop, None))


def calls_of(work):
    """How many functions it calls, Python's and C's."""
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        work()
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(json.dumps(ENTRIES, indent="\t"), id="JSON with tabs"),
        pytest.param(json.dumps(ENTRIES, indent=2).replace(" ", "\u00a0"), id="JSON from a web page"),
        pytest.param(re.sub('"(.*?)"', r"“\1”", json.dumps(ENTRIES, ensure_ascii=False)), id="curled quotes"),
        pytest.param(YAML.replace(": ", ":\t").replace("\n", "\t\r\n"), id="aligned with tabs"),
        pytest.param(YAML.replace(" ", "\u00a0"), id="no-break spaces"),
        pytest.param(YAML.replace(": ", "\u202f: "), id="French spacing"),
        pytest.param(unicodedata.normalize("NFD", YAML).replace("'", "’"), id="decomposed and curly"),
        pytest.param(YAML.replace("Neil", "Ne\u00adil").replace("SQL", "\ufeffSQL\u200e"), id="unseen characters"),
    ],
)
def test_a_file_as_it_was_saved_gives_the_same_words(tmp_path, content):
    (tmp_path / "words").write_bytes(content.encode())
    assert said(TEXT, read_dictionary(tmp_path / "words")) == SPOKEN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (YAML.encode("cp1252"), "line 2: this is not UTF-8"),
        (f"{YAML}O’Neil: oh nile".encode(), "line 4: .* already has"),
    ],
)
def test_or_a_message_with_the_line_and_the_cause(tmp_path, content, message):
    (tmp_path / "words").write_bytes(content)
    with pytest.raises(SetupError, match=message):
        read_dictionary(tmp_path / "words")


@pytest.mark.parametrize("clean", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        *(TEXT.replace("'", mark) for mark in "’ʼ´′"),
        unicodedata.normalize("NFD", TEXT),
        TEXT.replace(" au ", "\u00a0au  "),
        TEXT.replace("café", "CA\u00adFÉ").replace("SQL", "ＳＱＬ"),
    ],
    ids=ascii,
)
def test_untidy_text_finds_its_entries(text, clean):
    assert said(text, Dictionary(ENTRIES), clean) == SPOKEN


def test_a_phrase_may_begin_after_any_mark_and_other_text_is_left_alone():
    entries = Dictionary({"new york": "N Y", "istanbul": "I", "οδος": "O"})
    assert said("«New York», Boston/New York, İstanbul, ΟΔΟΣ", entries, False) == "«N Y», Boston/N Y, I, O"
    assert said(text := "renew york, new  yorker, cafe\u0301 ’", entries, False) == text


PHRASES = st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1, max_size=4).map(" ".join)


@given(st.lists(PHRASES, max_size=6, unique=True), st.lists(PHRASES, max_size=5).map(" ".join))
def test_entries_match_from_the_left_and_the_longest_first(phrases, text):
    entries = {phrase: f"x{number}" for number, phrase in enumerate(phrases)}
    pattern = "|".join(rf"\b{phrase}\b" for phrase in sorted(phrases, key=len, reverse=True)) or "none"
    layered = Dictionary(dict(list(entries.items())[::2]), Dictionary(dict(list(entries.items())[1::2])))
    assert said(text, layered, False) == re.sub(pattern, lambda found: entries[found[0]], text)


@pytest.mark.parametrize(
    ("entries", "text"),
    [
        ({"a " * 31 + "b": "x"}, "a " * 200),
        ({"a " * count + "b": "x" for count in range(32)}, "a " * 200),
        ({"a " * 31 + "b": "x"}, ("a " * 30 + "c ") * 7),
        ({"a b": "x"}, "a" + "\u00a0" * 2000),
    ],
    ids=["one long phrase", "one of each length", "it fails at its end", "blank words"],
)
def test_text_that_nearly_matches_costs_a_bounded_amount_a_word(entries, text):
    dictionary = Dictionary(entries)
    assert calls_of(lambda: said(text, dictionary, False)) < 300 * len(re.findall(r"\s", text))


async def test_entries_cannot_make_one_word_into_a_page(server):
    body = {"pronunciations": {"北": "12 ab " * 33}}
    for path in ("/v1/audio/speech", "/v1/audio/speech/preview"):
        refusal = await server.http.post(path, json=body | {"input": "北" * 200})
        assert (refusal.status_code, refusal.json()["error"]["param"]) == (413, "pronunciations")
    assert (await server.http.post(path, json=body | {"input": "北" * 2})).is_success


@pytest.mark.parametrize(
    ("entries", "text"),
    [({"a": "- " * 99}, "a " * 300), ({"a": "1/2 " * 49}, "a " * 20), ({}, ("1/2," * 49 + "1/2 ") * 20)],
    ids=["nothing to say", "fractions", "fractions in the text"],
)
def test_dense_words_are_read_a_few_at_a_time(entries, text):
    def longest_take(entries, text):
        segmenter = Segmenter(Rules(False, True, 0, 300), Reader(True, "english", Dictionary(entries)))
        segmenter.add(text, 0.0)
        segmenter.add(Break.END, 0.0)
        return max(calls_of(lambda: segmenter.take(0.0, is_due=False)) for _ in range(15))

    preload(["english"])
    assert longest_take(entries, text) < 3 * longest_take({}, "- " * 300)


def test_long_phrases_cost_no_more_to_load_than_words():
    def loading(tail):
        entries = {f"{number}{tail}": "x" for number in range(100)}
        return calls_of(lambda: Dictionary(entries))

    assert loading(" a" * 30) < 1.5 * loading("a")


def test_too_many_entries_are_counted_before_any_is_checked():
    with pytest.raises(ValidationError, match="at most 1000 entries") as raised:
        Settings.model_validate({"pronunciations": dict.fromkeys(map(str, range(99_000)), 0)})
    assert raised.value.error_count() == 1
