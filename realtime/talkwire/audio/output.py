"""One turn's audio, through speed, sample rate, volume and format. Each filter keeps its state over chunks."""

import io
import struct
from typing import NamedTuple, Protocol

import numpy as np

from talkwire.audio import g711

WAV_HEADER_BYTES = 44
UNKNOWN_SIZE = 0xFFFFFFFF
SILENCE_SECONDS = 0.02  # for text with nothing to say
KNEE = 0.8  # of full scale; louder samples are bent under it, since clipping crackles
# The most input that a filter keeps back.
RESAMPLER_SAMPLES = 72  # at the lower of its two rates
STRETCH_SECONDS, STRETCH_SECONDS_PER_SPEED = 0.05, 0.02
# Seconds of CPU for a second of audio at 24 kHz, on a server's core.
RESAMPLER_COST, STRETCH_COST = 1 / 5000, 1 / 1200


class Format(NamedTuple):
    """What a `response_format` is sent as, and what it allows."""

    media_type: str
    sample_rates: tuple[int, ...] = ()  # empty: any
    cost: float = 0.0  # of a codec, as above
    held_samples: int = 0  # the most that a codec keeps back is these...
    held_seconds: float = 0.0  # ...and these


_MPEG_RATES = (8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
FORMATS = {
    "pcm": Format("audio/pcm"),
    "f32": Format("application/octet-stream"),
    "wav": Format("audio/wav"),
    "flac": Format("audio/flac", cost=1 / 1000, held_samples=480),
    "mp3": Format("audio/mpeg", _MPEG_RATES, cost=1 / 460, held_samples=1152),
    "opus": Format("audio/ogg", (8000, 12_000, 16_000, 24_000, 48_000), cost=1 / 310, held_seconds=0.04),
    "aac": Format("audio/aac", _MPEG_RATES, cost=1 / 270, held_samples=2048),
    "mulaw": Format("audio/PCMU"),
    "alaw": Format("audio/PCMA"),
}
_WAV_SAMPLES = {"pcm": (1, 2), "f32": (3, 4), "alaw": (6, 1), "mulaw": (7, 1)}  # WAV's tag for each, and its bytes


class Filter(Protocol):
    """One step of the conversion. It may keep samples back until the `last` push."""

    def push(self, pcm: bytes, last: bool) -> bytes: ...


class FileWriter(Filter, Protocol):
    """The last step. For a whole file it keeps all that it writes, and gives that uncopied with the last push."""

    @property
    def size(self) -> int:
        """The bytes that it keeps."""


class Output:
    """Converts one turn's samples to what its client asked for."""

    def __init__(
        self, model_rate: int, sample_rate: int, audio_format: str, speed: float, whole: bool, volume: float = 1.0
    ) -> None:
        """A `whole` output is a file that states its true length, and comes all at once with the last push."""
        described = FORMATS[audio_format]
        self.sample_rate, self.media_type = sample_rate, described.media_type
        self._model_rate, self._format, self.is_whole = model_rate, audio_format, whole
        self._speed, self._volume = speed, volume
        self._filters: list[Filter] = []
        self._writer: FileWriter | None = None
        self._samples = 0
        self.file_bytes = 0  # of a whole file, so far

        resamples, stretches = model_rate != sample_rate, speed != 1
        self._retimer_seconds = _stretch_seconds(speed) if stretches else 0.0
        if resamples:
            self._retimer_seconds += speed * RESAMPLER_SAMPLES / min(model_rate, sample_rate)
        # An mp3 frame is twice as long above 24 kHz.
        codec_samples = described.held_samples * (2 if audio_format == "mp3" and sample_rate > 24_000 else 1)
        self._is_finished = False
        self.held_seconds = self._retimer_seconds + speed * (described.held_seconds + codec_samples / sample_rate)
        """The most of the model's audio that may be inside."""
        self.cost = described.cost * sample_rate / 24_000 + RESAMPLER_COST * resamples + STRETCH_COST * stretches
        """About how much of a core it takes to convert as fast as the audio plays."""

    @property
    def seconds(self) -> float:
        return self._samples / self.sample_rate

    def restart(self) -> None:
        """Begin a new file, after the last push of the one before."""
        if self._is_finished:
            self._filters, self._writer, self._is_finished = [], None, False
            self._samples = self.file_bytes = 0

    def moment_of_silence(self) -> bytes:
        return bytes(2 * round(SILENCE_SECONDS * self._model_rate))

    def prepare(self) -> FileWriter:
        """Set up the filters, which for a codec takes a millisecond that is better spent before there is audio."""
        if self._writer:
            return self._writer
        if self._retimer_seconds:
            from talkwire.audio.ffmpeg import Retimer

            self._filters.append(Retimer(self._model_rate, self.sample_rate, self._speed, self._retimer_seconds))
        if self._volume != 1:
            self._filters.append(_Volume(self._volume))
        if FORMATS[self._format].cost:
            from talkwire.audio.ffmpeg import Encoder

            self._writer = Encoder(self._format, self.sample_rate, self.is_whole)
        else:
            self._writer = _Samples(self._format, self.sample_rate, self.is_whole)
        return self._writer

    def convert(self, pcm: bytes, last: bool) -> bytes:
        writer = self.prepare()
        for each in self._filters:
            pcm = each.push(pcm, last)
        self._samples += len(pcm) // 2
        self._is_finished = last
        data = writer.push(pcm, last) if pcm or last else b""
        if self.is_whole:
            self.file_bytes = len(data) if last else writer.size
        return data


def _stretch_seconds(speed: float) -> float:
    if 0.5 <= speed <= 2:
        return STRETCH_SECONDS + STRETCH_SECONDS_PER_SPEED * speed
    factor: float = speed**0.5  # of each of two filters in a row
    return (1 + factor) * _stretch_seconds(factor)


class _Volume:
    def __init__(self, volume: float) -> None:
        self._gain = volume / 32768

    def push(self, pcm: bytes, last: bool) -> bytes:
        samples = np.frombuffer(pcm, "<i2") * self._gain
        below = samples.clip(-KNEE, KNEE)
        bent = below + (1 - KNEE) * np.tanh((samples - below) / (1 - KNEE))
        return bytes(np.rint(bent * 32767).astype("<i2"))


class _Samples:
    """The formats with no codec, in which each sample is written alone: by a cast or a table."""

    def __init__(self, audio_format: str, sample_rate: int, whole: bool) -> None:
        self._format, self._sample_rate, self.is_whole = audio_format, sample_rate, whole
        self._needs_header = audio_format == "wav"
        self._file = io.BytesIO()
        if whole and self._needs_header:
            self._file.write(bytes(WAV_HEADER_BYTES))

    @property
    def size(self) -> int:
        return self._file.tell()

    def push(self, pcm: bytes, last: bool) -> bytes:
        if self._format == "f32":
            pcm = (np.frombuffer(pcm, "<i2").astype("<f4") / 32768).tobytes()
        elif self._format in ("mulaw", "alaw"):
            pcm = g711.table(self._format).take(np.frombuffer(pcm, "<u2")).tobytes()
        if self.is_whole:
            self._file.write(pcm)
            return self._take_file() if last else b""
        if self._needs_header:
            self._needs_header = False
            return wav_header(self._sample_rate, len(pcm) if last else UNKNOWN_SIZE) + pcm
        return pcm

    def _take_file(self) -> bytes:
        file, self._file = self._file, io.BytesIO()
        if self._needs_header:
            header = wav_header(self._sample_rate, file.tell() - WAV_HEADER_BYTES)
            file.seek(0)
            file.write(header)
        return file.getvalue()


def wav_header(sample_rate: int, data_bytes: int, samples: str = "pcm") -> bytes:
    riff_bytes = min(data_bytes + WAV_HEADER_BYTES - 8, UNKNOWN_SIZE)
    tag, width = _WAV_SAMPLES[samples]
    mono = struct.pack("<IHHIIHH", 16, tag, 1, sample_rate, width * sample_rate, width, 8 * width)
    return b"RIFF%bWAVEfmt %bdata%b" % (struct.pack("<I", riff_bytes), mono, struct.pack("<I", data_bytes))
