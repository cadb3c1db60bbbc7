"""The conversions that FFmpeg does, through PyAV: speed, sample rate and the compressed formats."""

import gc
import io
import weakref
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple, cast

import av
import av.filter

# atempo keeps back as much as it is given at a time, so it is given little, and always the same.
STRETCH_STEP_SAMPLES = 240
# A windowed sinc with 64 zero crossings: flat to 0.84 of the lower Nyquist frequency, and 90 dB down from there on.
RESAMPLER = "filter_size=64:cutoff=0.92:internal_sample_fmt=fltp:out_sample_fmt=s16"


class _Codec(NamedTuple):
    container: str
    name: str
    bit_rate: int | None = None
    options: dict[str, str] = {}  # the cheapest that leave speech as good; benchmarks/codec_settings.py compares them
    # Left alone, these keep back from 0.1 s (FLAC) to 2 s (Ogg) of a stream.
    stream_options: dict[str, str] = {}
    container_stream_options: dict[str, str] = {}


CODECS = {
    "flac": _Codec("flac", "flac", stream_options={"frame_size": "480"}),
    "mp3": _Codec("mp3", "libmp3lame", 64_000, {"compression_level": "7"}, {"reservoir": "0"}),
    "opus": _Codec("ogg", "libopus", 48_000, {"compression_level": "3"}, {}, {"page_duration": "20000"}),
    "aac": _Codec("adts", "aac", 64_000, {"aac_coder": "fast"}),
}


class _Frames:
    """Wraps one stream's samples in FFmpeg's frames."""

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self.time_base = Fraction(1, sample_rate)
        self.samples = 0

    def wrap(self, pcm: bytes) -> av.AudioFrame:
        frame = av.AudioFrame("s16", "mono", len(pcm) // 2, align=1)
        frame.planes[0].update(pcm)
        frame.sample_rate = self._sample_rate
        frame.time_base = self.time_base
        frame.pts = self.samples
        self.samples += frame.samples
        return frame


class Retimer:
    """Changes the speed, with the pitch kept, and the sample rate. A chunk goes through both in one call."""

    def __init__(self, from_rate: int, to_rate: int, speed: float, held_seconds: float) -> None:
        """`held_seconds` is the most input that the filters keep back."""
        self._frames = _Frames(from_rate)
        self._ratio = to_rate / from_rate / speed
        self._held_samples = round(held_seconds * from_rate) + 1
        self._stretches = speed != 1
        self._given = 0
        self._graph = graph = av.filter.Graph()
        weakref.finalize(self, _unlink, graph)
        graph.threads = 1
        nodes = [
            graph.add_abuffer(sample_rate=from_rate, format="s16", layout="mono", time_base=self._frames.time_base)
        ]
        if self._stretches:
            nodes.append(graph.add("asetnsamples", f"n={STRETCH_STEP_SAMPLES}:p=0"))
            nodes += [graph.add("atempo", str(factor)) for factor in tempo_factors(speed)]
        if from_rate != to_rate:
            nodes.append(graph.add("aresample", f"{to_rate}:{RESAMPLER}"))
        graph.link_nodes(*nodes, graph.add("abuffersink"))
        graph.configure()

    def push(self, pcm: bytes, last: bool) -> bytes:
        if last:
            # The filters' own ending comes out short, so silence pushes the rest out.
            missing = round((self._frames.samples + len(pcm) // 2) * self._ratio) - self._given
            return self._filter(pcm + bytes(4 * self._held_samples))[: 2 * max(missing, 0)]
        return self._filter(pcm) if pcm else b""

    def _filter(self, pcm: bytes) -> bytes:
        self._graph.push(self._frames.wrap(pcm))
        parts = []
        if self._stretches:  # its many small frames are taken as one, as far as they are sure to be there
            sure = int((self._frames.samples - self._held_samples) * self._ratio) - self._given
            if sure > 0:
                self._graph.set_audio_frame_size(sure)
                with suppress(av.BlockingIOError):
                    parts.append(self._pull())
                self._graph.set_audio_frame_size(0)
        with suppress(av.BlockingIOError):
            while True:
                parts.append(self._pull())
        return b"".join(parts)

    def _pull(self) -> bytes:
        frame = cast(av.AudioFrame, self._graph.pull())
        self._given += frame.samples
        return bytes(frame.planes[0])[: 2 * frame.samples]


def _unlink(holder: object) -> None:
    """PyAV's graphs and their filters name each other, which would keep their tables until a full collection.

    `holder` is a graph, or a codec, which has one inside its resampler.
    """
    for held in gc.get_referents(holder):
        if isinstance(held, av.AudioResampler | av.filter.Graph):
            _unlink(held)
        elif isinstance(holder, av.filter.Graph) and isinstance(held, dict | list):
            held.clear()


def tempo_factors(speed: float) -> list[float]:
    """One atempo filter goes no lower than 0.5, and above 2 it skips samples."""
    return [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2


class Pipe(io.BytesIO):
    """With nowhere to seek, FFmpeg never goes back to what has been sent, nor looks ahead in what it reads."""

    def seekable(self) -> bool:
        return False


class Encoder:
    """One file or stream in a compressed format."""

    def __init__(self, audio_format: str, sample_rate: int, whole: bool) -> None:
        codec = CODECS[audio_format]
        self._frames, self._whole = _Frames(sample_rate), whole
        self._sink = io.BytesIO() if whole else Pipe()
        # bitexact leaves out the encoder's name and Ogg's random serial number, so that a seed repeats the bytes.
        container_options, options = {"fflags": "+bitexact"}, dict(codec.options)
        if not whole:
            container_options |= {"flush_packets": "1", **codec.container_stream_options}
            options |= codec.stream_options
        self._container = av.open(self._sink, "w", codec.container, container_options=container_options)
        # For a cancelled turn: PyAV's cycles would keep the codec, up to 7 MB, until a full collection.
        weakref.finalize(self, self._container.close)
        self._stream = cast(av.AudioStream, self._container.add_stream(codec.name, sample_rate, options, layout="mono"))
        weakref.finalize(self, _unlink, self._stream.codec_context)
        if codec.bit_rate:
            self._stream.codec_context.bit_rate = min(codec.bit_rate, 4 * sample_rate)
        self._container.start_encoding()

    @property
    def size(self) -> int:
        return self._sink.tell()

    def push(self, pcm: bytes, last: bool) -> bytes:
        if pcm:
            self._container.mux(self._stream.encode(self._frames.wrap(pcm)))
        if last:
            self._container.mux(self._stream.encode(None))
            self._container.close()
        elif self._whole:
            return b""
        data = self._sink.getvalue()
        self._sink.seek(0)
        self._sink.truncate()
        return data
