"""What is done to the two ends of a segment's audio."""

import numpy as np
from numpy.typing import NDArray

from talkwire_engine.interface import Samples

SILENCE_LEVEL = 100  # of 32767: -50 dBFS
KEPT_BEFORE_SOUND_SECONDS = 0.03  # a soft "h" or "f" starts below that level
FADE_SECONDS = 0.06


def is_sound(samples: Samples) -> NDArray[np.bool]:
    return (samples >= SILENCE_LEVEL) | (samples <= -SILENCE_LEVEL)


class Onset:
    """Drops leading silence, then holds the first sound until there is enough of it to play until more comes."""

    def __init__(self, sample_rate: int, max_dropped_seconds: float, min_seconds: float) -> None:
        self._kept_before = round(KEPT_BEFORE_SOUND_SECONDS * sample_rate)
        self._droppable = round(max_dropped_seconds * sample_rate)
        self._enough = round(min_seconds * sample_rate)
        self._held: Samples = np.empty(0, np.int16)
        self.dropped = 0

    def push(self, samples: Samples, is_last: bool) -> Samples:
        """Nothing, until it is time to start. After that the object is spent."""
        audio = np.concatenate([self._held, samples])
        if self._droppable:
            sound = np.flatnonzero(is_sound(audio))
            drop = min(max(int(sound[0] if sound.size else len(audio)) - self._kept_before, 0), self._droppable)
            audio = audio[drop:]
            self.dropped += drop
            self._droppable = 0 if sound.size else self._droppable - drop
        if is_last or (not self._droppable and len(audio) >= self._enough):
            return audio
        self._held = audio
        return audio[:0]


def faded_out(samples: Samples, sample_rate: int) -> Samples:
    """For speech that is cut off, which would otherwise click."""
    length = min(round(FADE_SECONDS * sample_rate), len(samples))
    gain = np.minimum(np.arange(len(samples))[::-1] / max(length, 1), 1)
    return np.asarray(samples * gain, np.int16)
