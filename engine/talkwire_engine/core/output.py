"""Turns a segment's decoded samples into the audio that is sent: trimmed at the start, and guarded at the end."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from talkwire_engine.interface import NOT_A_NUMBER, Code2Wav, Samples, Segment

SILENCE_LEVEL = 100  # of 32767: -50 dBFS
KEPT_BEFORE_SOUND_SECONDS = 0.03  # a soft "h" or "f" starts below that level
FADE_SECONDS = 0.04  # within a large model's one frame, so that it is the same however long the last chunk is
MAX_SILENCE_SECONDS = 3.0  # after which a segment that has seen all its text is ended
# A listener starts on enough audio to last until the next chunk, which takes up to so many of the engine's rounds.
FIRST_AUDIO_ROUNDS = 3
MIN_FIRST_AUDIO_SECONDS, MAX_FIRST_AUDIO_SECONDS = 0.03, 0.07
FIRST_SHARE_OF_CHUNK = 0.2  # more, where the next chunk is long and so takes a while to make
NO_SAMPLES: Samples = np.empty(0, np.int16)


def has_nan(samples: Samples) -> bool:
    return bool(samples.min() == NOT_A_NUMBER)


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
        """Return nothing until it is time to start, and then all that is held. It must not be called after that."""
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
    """Fade the end of speech that is cut off, which would otherwise click."""
    length = min(round(FADE_SECONDS * sample_rate), len(samples))
    kept, fading = np.split(samples, [len(samples) - length])
    return np.concatenate([kept, np.asarray(fading * (np.arange(length)[::-1] / max(length, 1)), np.int16)])


class Sent(NamedTuple):
    """Audio that is ready to leave the engine."""

    pcm: bytes
    seconds: float  # that it gives the listener to play
    dropped_seconds: float  # of silence, from the segment's start


class SegmentOutput:
    """All that is done to one segment's samples."""

    def __init__(self, segment: Segment, code2wav: Code2Wav, round_seconds: float) -> None:
        self._segment = segment
        self._sample_rate, self._frame_seconds = code2wav.timing(segment)
        self._silent_frames = 0
        self._onset: Onset | None = None
        request = segment.request
        if not request.underrun_at:  # the segment begins its turn
            next_chunk = code2wav.chunk_multiple * self._frame_seconds
            playable = min(max(FIRST_AUDIO_ROUNDS * round_seconds, MIN_FIRST_AUDIO_SECONDS), MAX_FIRST_AUDIO_SECONDS)
            enough = max(playable, FIRST_SHARE_OF_CHUNK * next_chunk) * request.speed + request.held_seconds
            self._onset = Onset(self._sample_rate, request.trim_seconds, enough)

    def end_of_long_silence(self, samples: Samples, frames: int) -> int | None:
        """If the segment has seen all its text and now makes only silence, return how many of these frames to keep."""
        segment = self._segment
        if not segment.request.guarded or segment.text_fed_at is None:
            return None
        by_frame = samples.reshape(frames, -1)
        is_loud = (by_frame.max(1) >= SILENCE_LEVEL) | (by_frame.min(1) <= -SILENCE_LEVEL)
        for index, has_sound in enumerate(is_loud.tolist()):
            if has_sound or segment.decoded + index < segment.text_fed_at:
                self._silent_frames = 0
            else:
                self._silent_frames += 1
            if self._silent_frames * self._frame_seconds >= MAX_SILENCE_SECONDS:
                return index + 1
        return None

    def prepare(self, samples: Samples, frames: int) -> Sent:
        """Return the audio of the first `frames` frames of `samples`, which the segment already counts as decoded."""
        segment, request = self._segment, self._segment.request
        samples = samples[: round(frames * self._frame_seconds * self._sample_rate)]
        if segment.is_complete and segment.ending != "complete" and request.guarded:
            samples = faded_out(samples, self._sample_rate)
        held_seconds = 0.0
        if self._onset and not segment.underrun_at:
            samples = self._onset.push(samples, is_last=segment.is_complete)
            held_seconds = request.held_seconds
        seconds = (len(samples) / self._sample_rate - held_seconds) / request.speed
        return Sent(samples.tobytes(), seconds, self._onset.dropped / self._sample_rate if self._onset else 0.0)
