"""Speaks fixed sentences with a model, so that anyone who has its weights can see that it works."""

import asyncio
import re
import wave
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from talkwire.hearing import plain_words, transcribe, word_errors
from talkwire.service import Service
from talkwire.settings import DEFAULT_SAMPLE_RATE, Settings

SENTENCES = (
    "The morning train is late again, so please wait near the blue door.",
    "Thank you for calling. I can help you change your order or find a store.",
    "When the rain stops, we can walk down to the river and watch the boats.",
)
CLIP_TEXT = "My garden is small, but in summer it is full of flowers, and the bees come every day."
TOKENS_PER_SECOND = 30
MAX_WORD_ERROR_RATE = 0.25  # Whisper itself mishears up to a sixth of a sound voice
MAX_SAMPLE_DIFFERENCE = 1e-3
COMPARED_SECONDS = 1.0


@dataclass
class Spoken:
    name: str
    text: str
    pcm: bytes
    reason: str
    heard: str = ""

    def save(self, folder: Path) -> Path:
        with wave.open(str(path := folder / f"{self.name}.wav"), "wb") as wav:
            wav.setparams((1, 2, DEFAULT_SAMPLE_RATE, 0, "NONE", ""))
            wav.writeframes(self.pcm)
        return path

    def listen(self) -> None:
        self.heard = transcribe(self.pcm) if self.pcm else ""


async def speak(service: Service, name: str, text: str, trickled: bool = False, **settings: Any) -> Spoken:
    turn = service.open(Settings(word_timestamps=False, seed=1, **settings), None if trickled else text)
    if trickled:
        for token in re.findall(r"\s*\w+|\s*\S", text):
            turn.add_text(token)
            await asyncio.sleep(1 / TOKENS_PER_SECOND)
        turn.add_text("", last=True)
    pcm = (await turn.whole())[0]
    return Spoken(name, text, pcm, turn.reason)


def word_error_rate(results: list[Spoken]) -> float:
    pairs = [(plain_words(result.text), plain_words(result.heard)) for result in results]
    return sum(word_errors(*pair) for pair in pairs) / sum(len(expected) for expected, _ in pairs)


def largest_difference(first: Spoken, second: Spoken) -> float:
    """Of full scale."""
    if len(first.pcm) != len(second.pcm):
        return 1.0
    one, other = (np.frombuffer(each.pcm, "<i2") / 32767 for each in (first, second))
    return float(np.abs(one - other).max(initial=0))
