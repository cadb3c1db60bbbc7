"""Compares encoder settings on a recording of speech: the CPU that each takes, and how far it moves the spectrum.

    talkwire say "Some sentences." -o speech.wav && python benchmarks/codec_settings.py speech.wav

docs/audio.md holds the figures for the settings that were chosen.
"""

import io
import sys
import time
import wave
from unittest import mock

import av
import numpy as np

from talkwire.audio.ffmpeg import CODECS, Encoder

CANDIDATES = {
    "mp3": ("compression_level", ["3", "5", "7", "9"]),
    "opus": ("compression_level", ["10", "5", "3", "0"]),
    "aac": ("aac_coder", ["twoloop", "fast"]),
}
WINDOW = 512
FLOOR_DB = 60  # below the loudest bin; quieter ones are not compared


def decode(data: bytes, rate: int) -> np.ndarray:
    resampler = av.AudioResampler("s16", "mono", rate)
    with av.open(io.BytesIO(data), "r") as file:
        frames = [each for frame in file.decode(audio=0) for each in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(float)


def spectral_distance(original: np.ndarray, decoded: np.ndarray) -> float:
    """Return the RMS difference of the two spectrograms in dB, once the codec's delay is taken off."""
    delay = np.correlate(decoded[:24_000], original[:20_000]).argmax()
    length = min(len(original), len(decoded) - delay) // WINDOW * WINDOW
    windows = np.stack([original[:length], decoded[delay : delay + length]]).reshape(2, -1, WINDOW)
    levels = 20 * np.log10(np.abs(np.fft.rfft(windows * np.hanning(WINDOW))) + 1e-9)
    audible = levels[0] > levels[0].max() - FLOOR_DB
    return float(np.sqrt(np.mean((levels[0] - levels[1])[audible] ** 2)))


def encode(audio_format: str, rate: int, pcm: bytes) -> tuple[bytes, float]:
    began = time.process_time()
    return Encoder(audio_format, rate, whole=False).push(pcm, last=True), time.process_time() - began


def main() -> None:
    with wave.open(sys.argv[1]) as file:
        rate, pcm = file.getframerate(), file.readframes(file.getnframes())
    original = np.frombuffer(pcm, "<i2").astype(float)
    for name, (option, values) in CANDIDATES.items():
        for value in values:
            with mock.patch.dict(CODECS, {name: CODECS[name]._replace(options={option: value})}):
                data, seconds = min((encode(name, rate, pcm) for _ in range(5)), key=lambda result: result[1])
            cost, distance = 1000 * seconds * rate / len(original), spectral_distance(original, decode(data, rate))
            print(f"{name:5}{option}={value:8}{cost:6.1f} ms of CPU a second {distance:6.2f} dB")


if __name__ == "__main__":
    main()
