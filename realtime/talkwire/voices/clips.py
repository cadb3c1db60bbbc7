"""From a clip's bytes, in whatever format, to samples that a model can clone from."""

import io

import av
import numpy as np
import soxr
from numpy.typing import NDArray

from talkwire_engine.errors import TurnError
from talkwire_engine.model import MAX_CLIP_SECONDS

MIN_SECONDS = 1.0
MIN_VERBATIM_SECONDS = 0.06  # the encoders need this much to pad
SILENT_PEAK = 0.003
# Speech that follows a clip goes on from its last sound, so the clip is made to end in quiet.
FADE_SECONDS, CLOSING_SILENCE_SECONDS = 0.02, 0.3
# Left to itself, FFmpeg takes a playlist for a clip, and opens the files and addresses in it.
_ONLY_CLIPS = {"format_whitelist": "wav,mp3,mov,matroska,ogg,flac,aac", "protocol_whitelist": "none"}

Floats = NDArray[np.float32]


def clip_samples(data: bytes, sample_rate: int, verbatim: bool) -> Floats:
    samples, clip_rate = _decode(data)
    seconds, least = len(samples) / clip_rate, MIN_VERBATIM_SECONDS if verbatim else MIN_SECONDS
    if seconds < least:
        raise _bad(f"is too short: {seconds:.2f} s, and at least {least:g} s is needed")
    if not np.isfinite(samples).all():
        raise _bad("is damaged: some of its samples are not numbers")
    if np.abs(samples - samples.mean()).max() < SILENT_PEAK:
        raise _bad("is silent")
    samples = samples / max(np.abs(samples).max(), 1)  # a file of floats can go past full scale
    if clip_rate != sample_rate:
        samples = soxr.resample(samples, clip_rate, sample_rate)
    if not verbatim:
        fade = round(FADE_SECONDS * sample_rate)
        samples[-fade:] *= np.linspace(1, 0, fade, dtype=np.float32)
        samples = np.pad(samples, (0, round(CLOSING_SILENCE_SECONDS * sample_rate)))
    return samples


def _decode(data: bytes) -> tuple[Floats, int]:
    parts, length = [], 0
    try:
        with av.open(io.BytesIO(data), "r", container_options=_ONLY_CLIPS, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise _bad("has no audio track")
            to_floats = av.AudioResampler("fltp")
            for frame in container.decode(audio=0):
                for converted in to_floats.resample(frame):
                    rate, channels = converted.sample_rate, converted.to_ndarray()
                    parts.append(channels.mean(0, dtype=np.float32))
                    # Counted, since a file that was written as a stream states no length. Codecs pad a little.
                    if (length := length + converted.samples) > (MAX_CLIP_SECONDS + 0.2) * rate:
                        raise _bad(f"is too long: at most {MAX_CLIP_SECONDS} s can be used")
    except (av.FFmpegError, ValueError):
        raise _bad("is not audio, or is damaged; wav, mp3, m4a, aac, webm, ogg and flac can be read") from None
    if not parts:
        raise _bad("holds no samples")
    return np.concatenate(parts), rate


def _bad(problem: str) -> TurnError:
    return TurnError(f"the clip {problem}", param="ref_audio")
