"""From a clip's bytes, in whatever format, to samples that a model can clone from."""

import io
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import av
import numpy as np
import soxr
from numpy.typing import NDArray

from talkwire.audio.ffmpeg import Pipe
from talkwire.voices.channels import Channels
from talkwire.voices.wav import is_wav, wav_files, whole_aiff
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import MAX_CLIP_SECONDS, ModelInfo

MIN_SECONDS = 1.0
MIN_VERBATIM_SECONDS = 0.06  # the encoders need this much to pad
SILENT_PEAK = 0.003
FADE_SECONDS = 0.02  # into the closing silence, for a model that wants one
MAX_SAMPLE_RATE = 96_000  # of a clip that goes to the engine at its own rate
# Left to itself, FFmpeg takes a playlist for a clip, and opens the files and addresses in it.
_CONTAINERS = "wav,mp3,mov,matroska,ogg,flac,aac,aiff,caf,amr,au,asf,w64,wv"
_ONLY_CLIPS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
MAX_BAD_PACKETS = 10
_NOT_AUDIO = "is not audio in a format that can be read, such as wav, mp3, m4a, webm, ogg or flac, or is damaged"
# Each of FFmpeg's, with its NumPy type, its zero and its full scale.
_SAMPLE_FORMATS = {
    "u8": ("u1", 128, 2**7),
    "s16": ("i2", 0, 2**15),
    "s32": ("i4", 0, 2**31),
    "s64": ("i8", 0, 2**63),
    "flt": ("f4", 0, 1),
    "dbl": ("f8", 0, 1),
}

Floats = NDArray[np.float32]


def clip_samples(data: bytes, info: ModelInfo, verbatim: bool) -> tuple[Floats, int]:
    """Decode a clip to mono samples as the model wants them, and return them with their sample rate."""
    samples, clip_rate = _decode(data)
    seconds, least = len(samples) / clip_rate, MIN_VERBATIM_SECONDS if verbatim else MIN_SECONDS
    if seconds < least:
        raise _bad(f"is too short: {seconds:.2f} s, and at least {least:g} s is needed")
    if not np.isfinite(samples).all():
        raise _bad("is damaged: some of its samples are not numbers")
    if np.abs(samples - samples.mean()).max() < SILENT_PEAK:
        raise _bad("is silent")
    samples = samples / max(np.abs(samples).max(), 1)  # a file of floats can go past full scale
    sample_rate = info.clip_rate or min(clip_rate, MAX_SAMPLE_RATE)
    if clip_rate != sample_rate:
        samples = soxr.resample(samples, clip_rate, sample_rate)
    if info.clip_silence_seconds and not verbatim:
        fade = round(FADE_SECONDS * sample_rate)
        samples[-fade:] *= np.linspace(1, 0, fade, dtype=np.float32)
        samples = np.pad(samples, (0, round(info.clip_silence_seconds * sample_rate)))
    return samples, sample_rate


def _decode(data: bytes) -> tuple[Floats, int]:
    """Return mono samples and their rate. Files that were joined change rate or channels on the way."""
    channels: dict[int, Channels] = {}  # by their count
    parts: list[tuple[int, Floats]] = []
    for rate, by_channel in _pieces(data):
        if len(by_channel) not in channels:
            channels[len(by_channel)] = Channels(len(by_channel))
        channels[len(by_channel)].measure(by_channel)
        parts.append((rate, by_channel.mean(0)))
    if not parts:
        raise _bad(_NOT_AUDIO)
    weights = {count: each.weights() for count, each in channels.items()}
    # Rarely needed, so it is decoded again. To keep every channel could take gigabytes.
    if any(np.ptp(each) for each in weights.values()):
        parts = [(rate, weights[len(by_channel)] @ by_channel) for rate, by_channel in _pieces(data)]
    rate = parts[0][0]
    runs = [(own, np.concatenate([part for _, part in run])) for own, run in groupby(parts, itemgetter(0))]
    return np.concatenate([run if own == rate else soxr.resample(run, own, rate) for own, run in runs]), rate


def _pieces(data: bytes) -> Iterator[tuple[int, Floats]]:
    """Yield each frame's sample rate, and its samples with a row for each channel."""
    seconds = 0.0
    for file in wav_files(data) if is_wav(data) else [whole_aiff(data)]:
        for frame in _frames(file):
            # Counted, since a file that was written as a stream states no length. Codecs pad a little.
            if (seconds := seconds + frame.samples / frame.sample_rate) > MAX_CLIP_SECONDS + 0.2:
                raise _bad(f"is too long: at most {MAX_CLIP_SECONDS} s can be used")
            yield frame.sample_rate, _by_channel(frame)


def _by_channel(frame: av.AudioFrame) -> Floats:
    """Not with FFmpeg's resampler, which keeps threads until it is collected."""
    kind, zero, full_scale = _SAMPLE_FORMATS[frame.format.packed.name]
    channels, is_planar = frame.layout.nb_channels, frame.format.is_planar
    count = frame.samples * (1 if is_planar else channels)
    planes = np.stack([np.frombuffer(bytes(plane), kind, count) for plane in frame.planes])
    by_channel = planes if is_planar else planes.reshape(-1, channels).T
    samples: Floats = (by_channel.astype(np.float32, order="C") - zero) / np.float32(full_scale)
    return samples


def _frames(data: bytes) -> Iterator[av.AudioFrame]:
    """As a player would, it skips the odd bad packet: tags at the end, or a last one cut short."""
    packets = bad_packets = 0
    # Given the chance, FFmpeg walks all that follows a WAV's samples, 8 bytes at a time if that is padding.
    file = Pipe(data) if is_wav(data) and data[12:16] == b"fmt " else io.BytesIO(data)
    try:
        with av.open(file, "r", container_options=_ONLY_CLIPS, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise _bad("has no audio track")
            for packet in container.demux(container.streams.audio[0]):
                packets += 1
                try:
                    yield from packet.decode()
                except av.FFmpegError:
                    bad_packets += 1
                if bad_packets > MAX_BAD_PACKETS:
                    raise _bad(_NOT_AUDIO)
    except (av.FFmpegError, ValueError):
        if packets < 2:
            raise _bad(_NOT_AUDIO) from None


def _bad(problem: str) -> TurnError:
    return TurnError(f"the clip {problem}", param="ref_audio")
