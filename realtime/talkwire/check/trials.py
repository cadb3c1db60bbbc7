"""Speaks fixed texts with a model, so that anyone who has its weights can see that it works."""

import asyncio
import re
import wave
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from talkwire.check.hearing import plain_words, transcribe, word_errors
from talkwire.service.caller import Caller
from talkwire.service.service import Service
from talkwire.settings import DEFAULT_SAMPLE_RATE, Settings

SENTENCES = (
    "The morning train is late again, so please wait near the blue door.",
    "Thank you for calling. I can help you change your order or find a store.",
    "When the rain stops, we can walk down to the river and watch the boats.",
)
PAUSE = "\n"  # where the writer of a trickled text stops for a while
# It has what a short sentence never reaches: a short opener, a pause in mid-sentence, and several segments.
LONG_REPLY = (
    "Sure! I have looked at your order, and the good news is that it left our store this morning. "
    f"It should reach you by the end of the week, unless {PAUSE}the weather closes the roads again. "
    "If you are not at home, the driver will leave it with a friend or take it to the post office. "
    "You can also ask us to hold it for a few days. Would you like me to send you a message when it is close?"
)
# Its characters are the same in simplified and traditional writing, since Whisper may answer in either.
CHINESE_REPLY = "好的，我知道了。你明天早上可以和朋友一起去北京，下午再回家吃水果。"
CLIP_TEXT = "My garden is small, but in summer it is full of flowers, and the bees come every day."
TOKENS_PER_SECOND = 30
PAUSE_SECONDS = 1.5
MAX_ERROR_RATE = 0.25  # Whisper itself mishears up to a sixth of a sound voice
MAX_SAMPLE_DIFFERENCE = 1e-3
COMPARED_SECONDS = 1.0


class Trial(NamedTuple):
    """Texts that are spoken in one way, and judged together."""

    name: str
    texts: tuple[str, ...]
    trickled: bool
    language: str = "english"


TRIALS = (
    Trial("whole", SENTENCES, trickled=False),
    Trial("trickled", SENTENCES, trickled=True),
    Trial("long", (LONG_REPLY,), trickled=True),
    Trial("chinese", (CHINESE_REPLY,), trickled=True, language="chinese"),
)


@dataclass
class Spoken:
    """One text and its audio."""

    name: str
    text: str
    pcm: bytes
    reason: str
    heard: str = ""

    @property
    def seconds(self) -> float:
        return len(self.pcm) / 2 / DEFAULT_SAMPLE_RATE

    def save(self, folder: Path) -> Path:
        with wave.open(str(path := folder / f"{self.name}.wav"), "wb") as wav:
            wav.setparams((1, 2, DEFAULT_SAMPLE_RATE, 0, "NONE", ""))
            wav.writeframes(self.pcm)
        return path

    def listen(self, language: str) -> None:
        self.heard = transcribe(self.pcm, language=language) if self.pcm else ""


async def speak(service: Service, name: str, text: str, trickled: bool = False, **settings: Any) -> Spoken:
    """Speak `text` as one turn: all at once, or at an LLM's pace."""
    turn = service.open(Caller(), Settings(word_timestamps=False, seed=1, **settings), None if trickled else text)
    speaking = asyncio.create_task(turn.whole())
    if trickled:
        for number, part in enumerate(text.split(PAUSE)):
            await asyncio.sleep(PAUSE_SECONDS if number else 0)
            for token in re.findall(r" ?[A-Za-z]+|.", part):
                turn.add_text(token)
                await asyncio.sleep(1 / TOKENS_PER_SECOND)
        turn.add_text("", last=True)
    pcm, _ = await speaking
    return Spoken(name, text, pcm, turn.reason)


async def run_trial(service: Service, trial: Trial, settings: dict[str, Any]) -> list[Spoken]:
    return [
        await speak(service, f"{trial.name}-{number}", text, trial.trickled, language=trial.language, **settings)
        for number, text in enumerate(trial.texts, 1)
    ]


async def speak_openings(service: Service, name: str, settings: dict[str, Any]) -> list[Spoken]:
    """Speak the start of each sentence in a way that no timing can change, so that two engines can be compared."""
    frames = round(COMPARED_SECONDS / service.model.info.frame_seconds)
    exact = {"max_new_tokens": frames, "initial_codec_chunk_frames": frames, "verbatim": True}
    return await run_trial(service, Trial(name, SENTENCES, trickled=False), settings | exact)


def error_rate(results: list[Spoken]) -> float:
    """Return the share of words that Whisper heard wrongly. In Chinese each character counts as a word."""
    pairs = [(plain_words(result.text), plain_words(result.heard)) for result in results]
    return sum(word_errors(*pair) for pair in pairs) / sum(len(expected) for expected, _ in pairs)


def largest_difference(first: Spoken, second: Spoken) -> float:
    """Return the largest difference between two runs' samples, as a share of full scale."""
    if len(first.pcm) != len(second.pcm):
        return 1.0
    one, other = (np.frombuffer(each.pcm, "<i2") / 32767 for each in (first, second))
    return float(np.abs(one - other).max(initial=0))
