"""Whisper as a listener: what it hears in speech, and how far that is from the text."""

import re
from functools import cache
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

WHISPER = "openai/whisper-base"
WHISPER_RATE = 16_000
WINDOW_SECONDS = 29  # Whisper hears 30 at a time, and half a second of silence goes in front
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
    """Return what Whisper hears in 16-bit mono samples. Long audio is cut at its quietest moments."""
    audio = soxr.resample(np.frombuffer(pcm, "<i2").astype(np.float32) / 32768, sample_rate, WHISPER_RATE)
    heard, tenth = [], WHISPER_RATE // 10
    while len(audio) > WINDOW_SECONDS * WHISPER_RATE:
        loudness = np.abs(audio[: WINDOW_SECONDS * WHISPER_RATE]).reshape(-1, tenth).sum(1)
        middle = len(loudness) // 2
        cut = (middle + int(loudness[middle:].argmin())) * tenth
        heard.append(_transcribe_window(audio[:cut], language))
        audio = audio[cut:]
    return " ".join([*heard, _transcribe_window(audio, language)])


def _transcribe_window(audio: NDArray[np.float32], language: str) -> str:
    processor, model = load_whisper()
    audio = np.pad(audio, (WHISPER_RATE // 2, 0))  # it skips words that begin at the very first sample
    features = processor(audio, sampling_rate=WHISPER_RATE, return_tensors="pt").input_features
    most = min(round(TOKENS_PER_SECOND * len(audio) / WHISPER_RATE), 200)  # in noise it hears words without end
    tokens = model.generate(features, language=language, max_new_tokens=most)
    return str(processor.batch_decode(tokens, skip_special_tokens=True)[0]).strip()


def plain_words(text: str) -> list[str]:
    return re.findall(r"[\u4e00-\u9fff]|[^\W_\u4e00-\u9fff]+(?:'[a-z]+)?", text.lower())


def word_errors(expected: list[str], heard: list[str]) -> int:
    """Return the fewest words to add, drop or change."""
    return Levenshtein.distance(expected, heard)
