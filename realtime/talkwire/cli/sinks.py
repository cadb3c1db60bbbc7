"""Where `talkwire say` puts its samples: the speakers, a file or a pipe."""

import sys
import time
import wave
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from talkwire.cli.console import stop

Sink = Callable[[bytes], object]

DEVICE_BUFFER_SECONDS = 0.04
FILE_FORMATS = {".wav": "pcm", ".ogg": "opus"} | {f".{name}": name for name in ("pcm", "mp3", "flac", "opus", "aac")}


def file_format(output: Path | None) -> str:
    """What to ask the server for. WAV is written here, so that its header can state the true length."""
    ending = output.suffix.lower() if output and str(output) != "-" else ".pcm"
    if ending not in FILE_FORMATS:
        stop(f"cannot save {output}: its name must end in one of {' '.join(FILE_FORMATS)}")
    return FILE_FORMATS[ending]


def open_sink(output: Path | None, sample_rate: int) -> AbstractContextManager[Sink]:
    return speakers(sample_rate) if output is None else _file(output, sample_rate)


@contextmanager
def _file(path: Path, sample_rate: int) -> Iterator[Sink]:
    with ExitStack() as stack:
        write: Sink | None = None

        def open_file() -> Sink:
            if str(path) == "-":
                return lambda pcm: (sys.stdout.buffer.write(pcm), sys.stdout.buffer.flush())
            file = stack.enter_context(path.open("wb"))
            if path.suffix.lower() != ".wav":
                return file.write
            wav = stack.enter_context(wave.Wave_write(file))
            wav.setparams((1, 2, sample_rate, 0, "NONE", ""))
            return wav.writeframes

        def add(pcm: bytes) -> None:
            nonlocal write
            write = write or open_file()  # only now, so that a refused turn leaves an older file alone
            write(pcm)

        yield add
        add(b"")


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
