"""One turn's audio, through speed, sample rate and format. Each stage keeps its state over chunks."""

import asyncio
import struct
from typing import NamedTuple, Protocol

import numpy as np
import soxr

WAV_HEADER_BYTES = 44
UNKNOWN_SIZE = 0xFFFFFFFF
# The most input that a stage keeps back.
RESAMPLER_SECONDS = 0.05
CODEC_SECONDS = 0.1
SILENCE_SECONDS = 0.02  # for text with nothing to say
KNEE = 0.8  # of full scale; louder samples are bent under it, since clipping crackles


class Format(NamedTuple):
    """What a `response_format` is sent as, and what it allows."""

    media_type: str
    sample_rates: tuple[int, ...] = ()  # empty: any
    has_delay: bool = False


_MPEG_RATES = (8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
FORMATS = {
    "pcm": Format("audio/pcm"),
    "f32": Format("application/octet-stream"),
    "wav": Format("audio/wav"),
    "flac": Format("audio/flac", has_delay=True),
    "mp3": Format("audio/mpeg", _MPEG_RATES, has_delay=True),
    "opus": Format("audio/ogg", (8000, 12_000, 16_000, 24_000, 48_000), has_delay=True),
    "aac": Format("audio/aac", _MPEG_RATES, has_delay=True),
    "mulaw": Format("audio/PCMU"),
    "alaw": Format("audio/PCMA"),
}
_WAV_SAMPLES = {"pcm": (1, 2), "f32": (3, 4), "alaw": (6, 1), "mulaw": (7, 1)}  # WAV's tag for each, and its bytes


class Filter(Protocol):
    """One step of the conversion. It may keep samples back until the `last` push."""

    def push(self, pcm: bytes, last: bool) -> bytes: ...


class Output:
    """Converts one turn's samples to what its client asked for."""

    def __init__(
        self, model_rate: int, sample_rate: int, audio_format: str, speed: float, whole: bool, volume: float = 1.0
    ) -> None:
        """A `whole` output is a file that states its true length, and comes all at once with the last push."""
        self.sample_rate, self.media_type = sample_rate, FORMATS[audio_format].media_type
        self._model_rate, self._format, self._speed, self._whole = model_rate, audio_format, speed, whole
        self._volume = volume
        self._uses_ffmpeg = speed != 1 or audio_format not in ("pcm", "wav")
        self._stages: list[Filter] = []
        self._samples = 0
        slower = max(24_000 / sample_rate, 1)  # these work in blocks of so many samples
        resampler_seconds = RESAMPLER_SECONDS * slower * (model_rate != sample_rate)
        codec_seconds = CODEC_SECONDS * slower * FORMATS[audio_format].has_delay
        stretch_seconds = (0.1 + 0.03 * speed) * (speed != 1)
        self.held_seconds = stretch_seconds + speed * (resampler_seconds + codec_seconds)
        """About how much of the model's audio may be inside, at most."""

    @property
    def seconds(self) -> float:
        return self._samples / self.sample_rate

    def restart(self) -> None:
        """Begin a new file, after the last push of the one before."""
        self._stages, self._samples = [], 0

    def moment_of_silence(self) -> bytes:
        return bytes(2 * round(SILENCE_SECONDS * self._model_rate))

    async def push(self, pcm: bytes, last: bool = False) -> bytes:
        if self._uses_ffmpeg or (last and self._whole):
            return await asyncio.to_thread(self.convert, pcm, last)
        return self.convert(pcm, last)

    def convert(self, pcm: bytes, last: bool) -> bytes:
        self._stages = self._stages or self._build()
        *filters, encoder = self._stages
        for stage in filters:
            pcm = stage.push(pcm, last)
        self._samples += len(pcm) // 2
        return encoder.push(pcm, last) if pcm or last else b""

    def _build(self) -> list[Filter]:
        stages: list[Filter] = []
        if self._uses_ffmpeg:
            from talkwire.audio import ffmpeg
        if self._speed != 1:
            stages.append(ffmpeg.Stretcher(self._model_rate, self._speed))
        if self._model_rate != self.sample_rate:
            stages.append(_Resampler(self._model_rate, self.sample_rate))
        if self._volume != 1:
            stages.append(_Volume(self._volume))
        if self._format in ("pcm", "wav"):
            return [*stages, _Samples(self.sample_rate, self._format == "wav", self._whole)]
        return [*stages, ffmpeg.Encoder(self._format, self.sample_rate, self._whole)]


class _Resampler:
    def __init__(self, from_rate: int, to_rate: int) -> None:
        self._stream = soxr.ResampleStream(from_rate, to_rate, 1)

    def push(self, pcm: bytes, last: bool) -> bytes:
        # In floats, because soxr adds random dither to integers.
        samples = self._stream.resample_chunk(np.frombuffer(pcm, "<i2").astype(np.float32), last)
        return bytes(np.rint(samples).clip(-32768, 32767).astype("<i2"))


class _Volume:
    def __init__(self, volume: float) -> None:
        self._gain = volume / 32768

    def push(self, pcm: bytes, last: bool) -> bytes:
        samples = np.frombuffer(pcm, "<i2") * self._gain
        below = samples.clip(-KNEE, KNEE)
        bent = below + (1 - KNEE) * np.tanh((samples - below) / (1 - KNEE))
        return bytes(np.rint(bent * 32767).astype("<i2"))


class _Samples:
    """The samples as they are, bare or in a WAV file."""

    def __init__(self, sample_rate: int, is_wav: bool, whole: bool) -> None:
        self._sample_rate, self._needs_header, self._whole = sample_rate, is_wav, whole
        self._parts: list[bytes] = []

    def push(self, pcm: bytes, last: bool) -> bytes:
        self._parts.append(pcm)
        if self._whole and not last:
            return b""
        parts, self._parts = self._parts, []
        if self._needs_header:
            self._needs_header = False
            parts.insert(0, wav_header(self._sample_rate, sum(map(len, parts)) if last else UNKNOWN_SIZE))
        return b"".join(parts)


def wav_header(sample_rate: int, data_bytes: int, samples: str = "pcm") -> bytes:
    riff_bytes = min(data_bytes + WAV_HEADER_BYTES - 8, UNKNOWN_SIZE)
    tag, width = _WAV_SAMPLES[samples]
    mono = struct.pack("<IHHIIHH", 16, tag, 1, sample_rate, width * sample_rate, width, 8 * width)
    return b"RIFF%bWAVEfmt %bdata%b" % (struct.pack("<I", riff_bytes), mono, struct.pack("<I", data_bytes))
