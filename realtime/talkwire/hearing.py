"""Whisper as a listener: what it hears in speech, and how far that is from the text."""

import re
from functools import cache
from typing import Any

import numpy as np
import soxr

WHISPER = "openai/whisper-base"
WHISPER_RATE = 16_000
TOKENS_PER_SECOND = 14  # about three times those of ordinary speech


@cache
def load_whisper() -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    return (
        transformers.WhisperProcessor.from_pretrained(WHISPER),
        transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER),
    )


def transcribe(pcm: bytes, sample_rate: int = 24_000, language: str = "english") -> str:
    """Of the first 30 seconds."""
    processor, model = load_whisper()
    audio = soxr.resample(np.frombuffer(pcm, "<i2").astype(np.float32) / 32768, sample_rate, WHISPER_RATE)
    audio = np.pad(audio, (WHISPER_RATE // 2, 0))  # it skips words that begin at the very first sample
    features = processor(audio, sampling_rate=WHISPER_RATE, return_tensors="pt").input_features
    most = min(round(TOKENS_PER_SECOND * len(audio) / WHISPER_RATE), 200)  # in noise it hears words without end
    tokens = model.generate(features, language=language, max_new_tokens=most)
    return str(processor.batch_decode(tokens, skip_special_tokens=True)[0]).strip()


def plain_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+(?:'[a-z]+)?", text.lower())


def word_errors(expected: list[str], heard: list[str]) -> int:
    """The fewest words to add, drop or change."""
    costs = list(range(len(heard) + 1))
    for done, word in enumerate(expected, 1):
        above, costs = costs, [done]
        for index, other in enumerate(heard):
            costs.append(min(above[index] + (word != other), above[index + 1] + 1, costs[-1] + 1))
    return costs[-1]
