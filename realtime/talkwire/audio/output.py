"""One turn's stream of audio bytes. The resampler's state carries over chunks."""

import struct

import numpy as np
import soxr

MEDIA_TYPES = {"pcm": "audio/pcm", "wav": "audio/wav"}
WAV_HEADER_BYTES = 44
UNKNOWN_SIZE = 0xFFFFFFFF


class Output:
    def __init__(self, model_rate: int, sample_rate: int, audio_format: str) -> None:
        self.sample_rate, self.media_type = sample_rate, MEDIA_TYPES[audio_format]
        self._is_wav = audio_format == "wav"
        self._resampler = soxr.ResampleStream(model_rate, sample_rate, 1) if model_rate != sample_rate else None
        self._samples = 0

    @property
    def seconds(self) -> float:
        return self._samples / self.sample_rate

    def push(self, pcm: bytes) -> bytes:
        return self._frame(self._resample(pcm, last=False))

    def drain(self) -> bytes:
        return self._frame(self._resample(b"", last=True))

    def whole(self, streamed: bytes) -> bytes:
        """All that was streamed, as a file that states its true length."""
        if not self._is_wav:
            return streamed
        return wav_header(self.sample_rate, 2 * self._samples) + streamed[WAV_HEADER_BYTES:]

    def _resample(self, pcm: bytes, last: bool) -> bytes:
        if not self._resampler:
            return pcm
        # In floats, because soxr adds random dither to integers.
        samples = self._resampler.resample_chunk(np.frombuffer(pcm, "<i2").astype(np.float32), last)
        return bytes(np.rint(samples).clip(-32768, 32767).astype("<i2"))

    def _frame(self, pcm: bytes) -> bytes:
        header = wav_header(self.sample_rate) if self._is_wav and pcm and not self._samples else b""
        self._samples += len(pcm) // 2
        return header + pcm


def wav_header(sample_rate: int, data_bytes: int = UNKNOWN_SIZE) -> bytes:
    riff_bytes = min(data_bytes + WAV_HEADER_BYTES - 8, UNKNOWN_SIZE)
    mono_16_bit = struct.pack("<IHHIIHH", 16, 1, 1, sample_rate, 2 * sample_rate, 2, 16)
    return b"RIFF%bWAVEfmt %bdata%b" % (struct.pack("<I", riff_bytes), mono_16_bit, struct.pack("<I", data_bytes))
