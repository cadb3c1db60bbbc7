"""Where `talkwire say` puts its samples: the speakers, a file or a pipe.

Files are encoded here and not by the server, so that one file can hold several turns and state its true length.
"""

import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, cast

from talkwire.cli.console import stop

Sink = Callable[[bytes], object]
FileFormat = Literal["pcm", "f32", "wav", "flac", "mp3", "opus", "aac", "mulaw", "alaw"]

DEVICE_BUFFER_SECONDS = 0.04


class _Codec(NamedTuple):
    container: str
    name: str
    bit_rate: int | None = None


_CODECS = {
    "wav": _Codec("wav", "pcm_s16le"),
    "flac": _Codec("flac", "flac"),
    "mp3": _Codec("mp3", "libmp3lame", 64_000),
    "opus": _Codec("ogg", "libopus", 48_000),
    "aac": _Codec("adts", "aac", 64_000),
    "f32": _Codec("f32le", "pcm_f32le"),
    "mulaw": _Codec("mulaw", "pcm_mulaw"),
    "alaw": _Codec("alaw", "pcm_alaw"),
}
_BY_ENDING = {f".{name}": name for name in ("pcm", *_CODECS)} | {".ogg": "opus", ".ulaw": "mulaw"}


def file_format(output: Path | None) -> str:
    """Return how a file of this name codes its samples. For WAV that is `pcm`."""
    name = _format_by_name(output) if output else "pcm"
    return "pcm" if name == "wav" else name


def usual_rate(output: Path | None, audio_format: FileFormat | None = None) -> int:
    """Return the sample rate that the server would choose for this file's format."""
    from talkwire.settings import default_sample_rate

    return default_sample_rate(audio_format or file_format(output))


def open_sink(
    output: Path | None, sample_rate: int, audio_format: FileFormat | None = None
) -> AbstractContextManager[Sink]:
    """Return what takes 16-bit samples. With no `audio_format`, a file's name decides it."""
    if output is None:
        return speakers(sample_rate)
    return _file(output, sample_rate, audio_format or _format_by_name(output))


def _format_by_name(output: Path) -> str:
    ending = ".pcm" if str(output) == "-" else output.suffix.lower()
    if ending not in _BY_ENDING:
        stop(f"cannot save {output}: its name must end in one of {' '.join(_BY_ENDING)}")
    return _BY_ENDING[ending]


@contextmanager
def _file(path: Path, sample_rate: int, audio_format: str) -> Iterator[Sink]:
    from talkwire.audio.output import FORMATS

    if (rates := FORMATS[audio_format].sample_rates) and sample_rate not in rates:
        stop(f"{audio_format} takes only these sample rates: {', '.join(map(str, rates))}")
    with ExitStack() as stack:
        write: Sink | None = None

        def open_file() -> Sink:
            file = sys.stdout.buffer if str(path) == "-" else stack.enter_context(path.open("wb"))
            codec = _CODECS.get(audio_format)
            put = stack.enter_context(_encoder(file, codec, sample_rate)) if codec else file.write
            return lambda pcm: (put(pcm), file.flush())

        def add(pcm: bytes) -> None:
            nonlocal write
            write = write or open_file()  # only now, so that a refused turn leaves an older file alone
            write(pcm)

        yield add
        add(b"")


@contextmanager
def _encoder(file: BinaryIO, codec: _Codec, sample_rate: int) -> Iterator[Sink]:
    import av
    import numpy as np

    # bitexact leaves out the encoder's name and Ogg's random serial number, so that a seed repeats the bytes.
    with av.open(file, "w", codec.container, container_options={"fflags": "+bitexact"}) as container:
        stream = cast(av.AudioStream, container.add_stream(codec.name, sample_rate, layout="mono"))
        if codec.bit_rate:
            stream.bit_rate = min(codec.bit_rate, 4 * sample_rate)
        container.start_encoding()
        samples = 0

        def encode(pcm: bytes) -> None:
            nonlocal samples
            if pcm:
                frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
                frame.sample_rate, frame.time_base, frame.pts = sample_rate, Fraction(1, sample_rate), samples
                container.mux(stream.encode(frame))
                samples += frame.samples

        try:
            yield encode
        finally:  # also after a failure, so that what was spoken can be played
            container.mux(stream.encode(None))


@contextmanager
def speakers(sample_rate: int) -> Iterator[Sink]:
    import miniaudio

    queued = bytearray()

    def feed() -> Generator[bytes, int, None]:
        frames = yield b""
        while True:
            block = bytes(queued[: 2 * frames])
            del queued[: len(block)]
            frames = yield block.ljust(2 * frames, b"\0")

    # Left to choose, miniaudio falls back on a device that plays nothing.
    backends = [backend for backend in miniaudio.Backend if backend.name not in ("NULL", "CUSTOM")]
    try:
        device = miniaudio.PlaybackDevice(
            nchannels=1, sample_rate=sample_rate, buffersize_msec=int(DEVICE_BUFFER_SECONDS * 1000), backends=backends
        )
    except miniaudio.MiniaudioError:
        stop("there is no sound device to play on; save the speech with -o FILE.wav")
    with device:
        feeder = feed()
        next(feeder)
        device.start(feeder)
        yield queued.extend
        while queued and device.running:
            time.sleep(DEVICE_BUFFER_SECONDS)
        time.sleep(4 * DEVICE_BUFFER_SECONDS)  # what the device itself still holds
