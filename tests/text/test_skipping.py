"""Text that a voice cannot pronounce is skipped and reported, and a phoneme block is spoken where it can be."""

import pytest
import regex
from babel import Locale
from hypothesis import given
from hypothesis import strategies as st
from piper.phonemize_espeak import EspeakPhonemizer
from readings import pop_all, said

from talkwire.text.dictionary import Dictionary
from talkwire.text.reader import Reader
from talkwire.text.segmenter import Rules, Segmenter
from talkwire.text.words import Break
from talkwire_engine.models.piper.letters import Letters

PHONEMES = {"phonemes": "⟦{}⟧"}
ENGLISH = Letters("en-us").pronounceable


def skipped(text, **more):
    reader = Reader(**more)
    reader.add(text)
    reader.add(Break.END)
    pop_all(reader)
    return reader.skipped


@pytest.mark.parametrize(
    ("voice", "text", "spoken", "left_out"),
    [
        ("en-us", "Welcome to 北京, my friend.", "Welcome to , my friend.", ["北京"]),
        ("en-us", "你好！ Say สวัสดี or Привет?", "Say or ?", ["你好", "สวัสดี", "Привет"]),
        (
            "en-us",
            "Next, שלום: an iPhone手机 (コーヒー/Ελλάδα)",
            "Next, an iPhone",
            ["שלום", "手机", "コーヒー", "Ελλάδα"],
        ),
        ("en-us", "Nguyễn of Hawaiʻi saw ﬁve Ⓐ, Ⅳ and ٣", "Nguyen of Hawai'i saw five A, IV and 3", []),
        ("en-us", "Łódź, café, π, ΔΣ, नमस्ते, 안녕", "Łódź, café, π, ΔΣ, नमस्ते, 안녕", []),
        ("en-us", "Say təmeɪtoʊ now", "Say now", ["təmeɪtoʊ"]),
        ("de", "Ελλάδα und Москва", "Ελλάδα und", ["Москва"]),
        ("ru", "Привет, iPhone и 北京", "Привет, iPhone и", ["北京"]),
        ("cmn", "你好，Москва", "你好，", ["Москва"]),
        ("vi", "Nguyễn ở Việt Nam", "Nguyễn ở Việt Nam", []),
        ("ro", "Țara și București", "Țara și București", []),
        ("en-us", "Waſſer, 🄷🄸, 5 Ω, 3 ㎏, x̅ ⠋ 🂡 ৳ ੴ", "Wasser, HI, 5 Ω, 3 kg, x", ["⠋", "🂡", "৳", "ੴ"]),
        ("ru", "Қазақстан, Київ и Ѳома", "Казакстан, Київ и", ["Ѳома"]),
        ("uk", "Крым і Ґанна", "Крим і Ґанна", []),
        ("ar", "ﻣﺮﺣﺒﺎ ﺃﻧﺖ پاکستان", "مرحبا أنت پاكستان", []),
        ("en-us", "Yıldız", "Yildiz", []),
        ("tr", "Yıldız", "Yıldız", []),
        ("mr", "ॲप", "ऍप", []),
        ("cmn", "吉𠮷吉", "吉 吉", ["𠮷"]),
        ("ne", "१२३", "१२३", []),
        ("a-new-language", "北京", "北京", []),
    ],
)
def test_what_a_voice_would_spell_out_is_respelt_or_skipped(voice, text, spoken, left_out):
    pronounceable = Letters(voice).pronounceable
    assert said(text, None, pronounceable=pronounceable) == spoken
    assert skipped(text, pronounceable=pronounceable) == skipped(text, clean=False, pronounceable=pronounceable)
    assert skipped(text, pronounceable=pronounceable) == left_out


def test_espeak_reads_no_character_that_is_left_by_its_number():
    espeak = EspeakPhonemizer()
    for code in [*range(0x80, 0x3400), *range(0xA000, 0xAC00), *range(0xD7B0, 0xD800), *range(0xF900, 0x1FC00)]:
        if (
            chr(code).isprintable()
            and (kept := ENGLISH(chr(code))[0].strip())
            and not regex.match(r"[\p{M}\p{Emoji}]", kept)
        ):
            sounds = "".join(map("".join, espeak.phonemize("en-us", kept))).replace("ˈ", "").replace("ˌ", "")
            assert not regex.search("lɛɾɚ|lɛtə|luːtə|sɪmbəl|sẽmb", sounds), hex(code)


@pytest.mark.parametrize(
    "language", "ar bg bn el fa gu hi hy ka kk kn ko ml mr ne ru si sr ta te tr uk ur vi zh".split()
)
def test_no_word_of_a_voices_own_language_is_skipped(language):
    names = Locale(language)
    assert Letters(language).pronounceable(" ".join([*names.territories.values(), *names.languages.values()]))[1] == []


def test_the_dictionary_comes_first_and_the_report_is_bounded():
    assert said("To 北京.", entries={"北京": "Beijing"}, pronounceable=ENGLISH) == "To Beijing."
    assert skipped("北京 " * 1000, pronounceable=ENGLISH) == ["北京"] * 100


@given(st.lists(st.sampled_from(["cat", "Zoé", "北京", "Привет", "สวัสดี"])), st.sampled_from([" ", ", ", "! ", "\n"]))
def test_each_word_is_either_spoken_or_reported(words, between):
    text = between.join(words)
    spoken = [word.strip(",.!") for word in said(text, pronounceable=ENGLISH).split()]
    assert list(filter(None, spoken)) == [word for word in words if word in ("cat", "Zoé")]
    assert skipped(text, pronounceable=ENGLISH) == [word for word in words if word not in ("cat", "Zoé")]


@pytest.mark.parametrize(
    ("text", "spoken", "blocks"),
    [
        ("Hello <<w|ˈ|ɪ|n>>, welcome.", "Hello ⟦wˈɪn⟧, welcome.", ["<<w|ˈ|ɪ|n>>"]),
        ("<<n|u>> <<j|ɔ|ɹ|k>> and <<aɪ>>", "⟦nu⟧ ⟦jɔɹk⟧ and ⟦aɪ⟧", ["<<n|u>>", "<<j|ɔ|ɹ|k>>", "<<aɪ>>"]),
        ("<<ʧ|ɝ|ʧ>> <<r|ɛ|d>>", "⟦tʃɜːtʃ⟧ ⟦ɹɛd⟧", ["<<ʧ|ɝ|ʧ>>", "<<r|ɛ|d>>"]),
        ("<<SYS>>Hi<</SYS>> <think><<h|m>></think>", "Hi", []),
    ],
)
def test_a_phoneme_block_is_spoken_or_else_reported(text, spoken, blocks):
    piper = {"sounds": PHONEMES, "pronounceable": ENGLISH}
    assert (said(text, **piper), skipped(text, **piper)) == (spoken, [])
    assert skipped(text) == blocks and "|" not in said(text)


def test_long_words_with_nothing_to_say_are_read_a_few_at_a_time():
    words = []
    reader = Reader(dictionary=Dictionary({"a": "b"}), pronounceable=lambda text: words.append(text) or (" ", [text]))
    segmenter = Segmenter(Rules(grows=False, cuts_freely=True, target_bytes=0, max_bytes=300), reader)
    segmenter.add("北" * 100_000, 0.0)
    assert segmenter.take(0.0, is_due=False) is None and segmenter.is_busy
    assert 0 < len("".join(words)) < 4000
