"""Whisper listens to the default voice, through the real server, as it reads what chat models write."""

import asyncio
import itertools
import re

import numpy as np
import pytest
from readings import said
from short_hearing import transcribe

import talkwire
from harness import samples
from servers import serve_command
from talkwire.check.hearing import plain_words, word_errors

pytestmark = pytest.mark.slow

SYMBOL_NAMES = set(
    "asterisk asterisks star hash hashtag underscore backtick tilde bracket pipe https emoji popper".split()
)
LONG = " ".join(["The old man walked along the river and the small dog ran beside him"] * 9).split()[:120]

# What is sent, with ¦ between its pieces, and what a person would say. Written for these tests by a model.
PITFALLS = {
    "It weighs approx¦. 4¦.¦75 kilos, i.e¦. too much.": "It weighs approximately four point seven five kilos, that is too much.",
    "This is *¦*urg¦ent*¦* 🎉": "This is urgent",
    "<thi¦nk>plan first</think>Hello.": "Hello.",
    "Set max_wait to 6 * 7.": "Set max wait to six times seven.",
    "It costs $4.20.": "It costs four dollars and twenty cents.",
    "Red <|im_end|> blue": "Red blue",
    "Fine¦.¦.¦.": "Fine...",
    "3.": "three.",
    "Please close the gate¦s": "Please close the gates",
    "When the rain stops,¦ we can leave,¦ if you like.": "When the rain stops, we can leave, if you like.",
    "Mellow moons roll slowly on": "Mellow moons roll slowly on",
    "Good morning. Come in.": "Good morning. Come in.",
}
REPLIES = {
    "## Quick summary\n\nThe **main** problem is _memory_.": "Quick summary.\n\nThe main problem is memory.",
    "You will need:\n- fresh bread\n- butter\n- a sharp knife\n": "You will need: fresh bread. butter. a sharp knife.",
    "1. **Open** the door\n2. **Close** the window\n": "one, Open the door. two, Close the window.",
    "| City | Weather |\n|---|---|\n| Paris | sunny |\n| London | cloudy |\n": "City, Weather. Paris, sunny. London, cloudy.",
    "Here is an example:\n```python\nprint('hi')\n```\nThen run it again.": "Here is an example:\n\nThen run it again.",
    "Read [the full guide](https://example.org/guide?id=7) first.": "Read the full guide first.",
    "Great job! 🎉🚀 You finished early ✅": "Great job! You finished early",
    "<think>The user wants a joke.</think>\n\nHere is a short story.": "Here is a short story.",
    "> **Note:** never share your password.": "Note: never share your password.",
    "The total is **$1,250**, due on March 3.": "The total is one thousand two hundred and fifty dollars, due on March third.",
    "Sales rose 12% in 2024.": "Sales rose twelve percent in twenty twenty four.",
    "Your flight leaves at 3:30 PM today.": "Your flight leaves at three thirty PM today.",
    "It is 20°C, with wind at 15 mph.": "It is twenty degrees Celsius, with wind at fifteen miles per hour.",
    "Please call 555-0142 for help.": "Please call five five five, zero one four two for help.",
    "Write to help@example.com today.": "Write to help at example dot com today.",
    "Use the `print` function, ~~not~~ always.": "Use the print function, not always.",
    "She came 2nd in the race — well done!": "She came second in the race — well done!",
    "### Step one\n---\n* [x] Wash the car\n* [ ] Walk the dog\n": "Step one.\n\nWash the car. Walk the dog.",
    '<emotion value="happy"/>Welcome back! [laughs] We missed you.<|eot_id|>': "Welcome back! We missed you.",
    "Add 1/2 cup of sugar &amp; wait 5-10 minutes.": "Add one half cup of sugar and wait five to ten minutes.",
}


async def speak(url, text, **settings):
    async with talkwire.connect(url) as client:
        speech = client.speak(text, seed=1, **settings)
        return b"".join([chunk.data async for chunk in speech]), speech.words


def words_heard(pcm):
    return plain_words(transcribe(pcm))


def squashed(text):
    return "".join(plain_words(text))


@pytest.mark.parametrize(("text", "plainly"), (PITFALLS | REPLIES).items(), ids=lambda text: squashed(text)[:16])
async def test_it_is_heard_as_a_person_would_say_it(piper_url, text, plainly):
    pcm, _ = await speak(piper_url, text.split("¦") if "¦" in text else re.findall(".{1,4}", text, re.DOTALL))
    transcript = transcribe(pcm)
    assert not SYMBOL_NAMES & set(plain_words(transcript))
    # Whisper writes numbers its own way and splits words differently, so letters are compared, with digits read out.
    in_words = squashed(said(transcript))
    if not re.search(r"\d", transcript):
        assert word_errors(list(squashed(plainly)), list(in_words)) <= 0.2 * len(squashed(plainly)), transcript
    else:
        assert {word for word in plain_words(plainly) if len(word) > 4 and word in text} <= set(plain_words(transcript))
        assert re.findall(r"\d", transcript) == re.findall(r"\d", text) or in_words == squashed(plainly), transcript
    # A symbol read aloud is often misspelt, but it always takes time.
    assert len(pcm) == pytest.approx(len((await speak(piper_url, plainly))[0]), rel=0.12)


@pytest.mark.parametrize("text", ["", "   ", "?!", "🎉 **", "<think>Only this.</think>", "```\ncode\n```"])
async def test_nothing_to_say_gives_no_audio(piper_url, text):
    assert await speak(piper_url, [text, talkwire.FLUSH, talkwire.FLUSH]) == (b"", [])


async def test_a_sentence_is_spoken_when_the_text_goes_quiet(piper_url):
    heard_it, pcm = asyncio.Event(), b""

    async def pieces():
        yield "Let me check."
        await heard_it.wait()

    async with talkwire.connect(piper_url) as client, asyncio.timeout(120):
        async for chunk in client.speak(pieces(), seed=1):
            pcm += chunk.data
            heard_it.set()
    assert words_heard(pcm) == ["let", "me", "check"]


async def test_a_120_word_sentence_loses_nothing(piper_url):
    pcm, words = await speak(piper_url, " ".join(LONG))
    assert [word.text for word in words] == LONG
    cuts = [0, *(2 * round(24_000 * word.start) for word in words[14::14]), None]
    heard = [word for start, end in itertools.pairwise(cuts) for word in words_heard(pcm[start:end])]
    assert word_errors(plain_words(" ".join(LONG)), heard) <= 8


@pytest.mark.parametrize("speed", [0.7, 1, 1.5])
async def test_audio_cut_at_the_word_times_holds_those_words(piper_url, speed):
    text = 'All of the **yellow flowers** cost $25 <break time="1s"/> on Monday morning in the garden.'
    pcm, words = await speak(piper_url, text, speed=speed)
    at = {word.text: word for word in words}
    assert " ".join(word.text for word in words) == re.sub("<.*> ", "", text)
    assert not any(word.estimated for word in words)

    def between(start, end):
        return pcm[2 * round(24_000 * start) : 2 * round(24_000 * end)]

    assert words_heard(between(at["**yellow"].start, at["flowers**"].end)) == ["yellow", "flowers"]
    assert words_heard(between(at["$25"].start, at["$25"].end))[0] in ("25", "twenty")
    assert words_heard(between(at["Monday"].start, at["morning"].end)) == ["monday", "morning"]
    assert 1 <= at["on"].start - at["$25"].end < 1.5
    assert np.abs(samples(between(at["on"].start - 0.9, at["on"].start - 0.1))).max() < 0.01
    assert words[0].start < 0.06 and 0 <= len(pcm) / 48_000 - words[-1].end < 0.4


@pytest.mark.parametrize("seed", range(5))
async def test_speech_starts_at_once_and_from_quiet(piper_url, seed):
    async with talkwire.connect(piper_url) as client:
        audio = samples(b"".join([chunk.data async for chunk in client.speak("Sure.", seed=seed)]))
    assert np.flatnonzero(np.abs(audio) > 0.003)[0] <= 0.035 * 24_000
    assert np.abs(audio[:24]).max() < 0.01


async def test_the_servers_dictionary_and_spelling(tmp_path):
    (tmp_path / "words.yaml").write_text("Xqz: sandwich")
    with serve_command("--pronunciations", tmp_path / "words.yaml") as server:
        pcm, words = await speak(server.url, "I ate a Xqz. The code is <spell>KW7</spell>.")
    assert [word.text for word in words][3:] == ["Xqz.", "The", "code", "is", "KW7"]
    assert re.search("sandwich.*codeiskw(7|seven)", squashed(transcribe(pcm)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Your code is 482913.", "codeis(482913|foureighttwonineonethree)"),
        ("Take 1-1/2 tablets of 250 mg each.", "((one|1)andahalf|15|112)tabletsof250(mg|milligrams)"),
        ("Send it to 1204 N. Main St., Apt. 4B.", "1204northmainstreetapartment4b"),
    ],
)
async def test_a_code_a_dose_and_an_address_are_heard_over_the_phone(piper_url, text, expected):
    async with talkwire.connect(piper_url) as client:
        pcm = b"".join([chunk.data async for chunk in client.speak(text, seed=1, sample_rate=8000)])
    assert re.search(expected, squashed(transcribe(pcm, 8000)))


async def test_piper_says_the_phonemes_that_it_is_given(piper_url):
    pcm, words = await speak(piper_url, 'I ate a <phoneme alphabet="ipa" ph="bənˈænə">xqz</phoneme>, and then left.')
    assert words_heard(pcm) == "i ate a banana and then left".split()
    assert words[3].text == "xqz" and words[3].end - words[3].start > 0.2


async def test_a_paragraph_gets_a_longer_pause_than_a_sentence(piper_url):
    _, words = await speak(piper_url, "# Title\nOne came. Two came.\n\nThree came.")
    after_heading, after_sentence, after_paragraph = (words[at + 1].start - words[at].end for at in (0, 2, 4))
    assert min(after_heading, after_paragraph) > after_sentence + 0.25
