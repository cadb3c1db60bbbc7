"""The stages that FFmpeg does, through PyAV. Plain PCM and WAV never come here."""

import io
import weakref
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple, cast

import av
import av.filter
import numpy as np

STRETCH_STEP_SAMPLES = 240


class _Codec(NamedTuple):
    container: str
    name: str
    bit_rate: int | None = None
    # Left alone, these keep back from 0.1 s (FLAC) to 2 s (Ogg) of a stream.
    stream_options: dict[str, str] = {}
    container_stream_options: dict[str, str] = {}


_CODECS = {
    "flac": _Codec("flac", "flac", stream_options={"frame_size": "480"}),
    "mp3": _Codec("mp3", "libmp3lame", 64_000, stream_options={"reservoir": "0"}),
    "opus": _Codec("ogg", "libopus", 48_000, container_stream_options={"page_duration": "20000"}),
    "aac": _Codec("adts", "aac", 64_000),
    "f32": _Codec("f32le", "pcm_f32le"),
    "mulaw": _Codec("mulaw", "pcm_mulaw"),
    "alaw": _Codec("alaw", "pcm_alaw"),
}


def _frame(pcm: bytes, sample_rate: int, start: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
    frame.sample_rate, frame.time_base, frame.pts = sample_rate, Fraction(1, sample_rate), start
    return frame


class Stretcher:
    """Changes the speed and keeps the pitch."""

    def __init__(self, sample_rate: int, speed: float) -> None:
        self._sample_rate, self._speed = sample_rate, speed
        self._waiting = bytearray()
        self._taken = self._pushed = self._given = 0
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        source = graph.add_abuffer(
            sample_rate=sample_rate, format="s16", layout="mono", time_base=Fraction(1, sample_rate)
        )
        # One filter goes no lower than 0.5, and above 2 it skips samples.
        factors = [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2
        graph.link_nodes(source, *(graph.add("atempo", str(each)) for each in factors), graph.add("abuffersink"))
        graph.configure()

    def push(self, pcm: bytes, last: bool) -> bytes:
        self._taken += len(pcm) // 2
        # The filter's own ending comes out short, so silence pushes the rest out.
        self._waiting += pcm + bytes(self._sample_rate if last else 0)
        parts = []
        # It keeps back as much as it is given at a time, so it is given little, and always the same.
        while len(self._waiting) >= 2 * STRETCH_STEP_SAMPLES:
            self._graph.push(_frame(bytes(self._waiting[: 2 * STRETCH_STEP_SAMPLES]), self._sample_rate, self._pushed))
            del self._waiting[: 2 * STRETCH_STEP_SAMPLES]
            self._pushed += STRETCH_STEP_SAMPLES
            with suppress(av.BlockingIOError):
                while True:
                    parts.append(cast(av.AudioFrame, self._graph.pull()).to_ndarray().tobytes())
        stretched = b"".join(parts)
        if last:
            return stretched[: 2 * max(round(self._taken / self._speed) - self._given, 0)]
        self._given += len(stretched) // 2
        return stretched


class _Pipe(io.BytesIO):
    """With nowhere to seek, a muxer never goes back to what has been sent."""

    def seekable(self) -> bool:
        return False


class Encoder:
    """One file or stream in a compressed format."""

    def __init__(self, audio_format: str, sample_rate: int, whole: bool) -> None:
        codec = _CODECS[audio_format]
        self._sample_rate, self._whole, self._samples = sample_rate, whole, 0
        self._sink = io.BytesIO() if whole else _Pipe()
        # bitexact leaves out the encoder's name and Ogg's random serial number, so that a seed repeats the bytes.
        options = {"fflags": "+bitexact"} | ({} if whole else {"flush_packets": "1", **codec.container_stream_options})
        self._container = av.open(self._sink, "w", codec.container, container_options=options)
        # For a cancelled turn: PyAV's cycles would keep the codec, up to 7 MB, until a full collection.
        weakref.finalize(self, self._container.close)
        stream = self._container.add_stream(
            codec.name, sample_rate, {} if whole else codec.stream_options, layout="mono"
        )
        self._stream = cast(av.AudioStream, stream)
        if codec.bit_rate:
            self._stream.bit_rate = min(codec.bit_rate, 4 * sample_rate)
        self._container.start_encoding()

    def push(self, pcm: bytes, last: bool) -> bytes:
        if pcm:
            self._container.mux(self._stream.encode(_frame(pcm, self._sample_rate, self._samples)))
            self._samples += len(pcm) // 2
        if last:
            self._container.mux(self._stream.encode(None))
            self._container.close()
        elif self._whole:
            return b""
        data = self._sink.getvalue()
        self._sink.seek(0)
        self._sink.truncate()
        return data
