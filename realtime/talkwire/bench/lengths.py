"""How much audio a stream's bytes hold, read from their headers: decoding them would make the client the bottleneck."""

from collections.abc import Callable

Meter = Callable[[bytes], float]  # from a stream's next bytes to the seconds of audio that they complete

SAMPLE_BYTES = {"pcm": 2, "f32": 4, "mulaw": 1, "alaw": 1}
MEASURED_FORMATS = (*SAMPLE_BYTES, "mp3", "opus")
# Layer III's bit rates in kbit/s, by a header's index: for MPEG-1, and for the lower sample rates.
_MPEG1_RATES = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_RATES = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
OGG_HEADER_BYTES = 27
OPUS_RATE = 48_000


def meter_for(audio_format: str, sample_rate: int) -> Meter:
    if audio_format == "mp3":
        return _Mp3(sample_rate)
    if audio_format == "opus":
        return _Opus()
    return lambda data: len(data) / SAMPLE_BYTES[audio_format] / sample_rate


class _Mp3:
    """Counts whole frames."""

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._frame_samples, self._bit_rates = (1152, _MPEG1_RATES) if sample_rate > 24_000 else (576, _MPEG2_RATES)
        self._rest = b""

    def __call__(self, data: bytes) -> float:
        data, at, frames = self._rest + data, 0, 0
        while len(data) >= at + 10:
            is_tag = data.startswith(b"ID3", at)
            if is_tag:
                size = 10 + sum(
                    byte << shift for byte, shift in zip(data[at + 6 : at + 10], (21, 14, 7, 0), strict=True)
                )
            else:
                bits, padding = 1000 * self._bit_rates[data[at + 2] >> 4], data[at + 2] >> 1 & 1
                size = self._frame_samples * bits // 8 // self._sample_rate + padding
            if len(data) < at + size:
                break
            at += size
            frames += 0 if is_tag else 1
        self._rest = data[at:]
        return frames * self._frame_samples / self._sample_rate


class _Opus:
    """Reads each whole Ogg page's position in the audio."""

    def __init__(self) -> None:
        self._rest = b""
        self._skipped = 0  # samples that a decoder drops from the start
        self._samples = 0

    def __call__(self, data: bytes) -> float:
        data, at, before = self._rest + data, 0, self._samples
        while len(data) >= at + OGG_HEADER_BYTES:
            body = at + OGG_HEADER_BYTES + data[at + OGG_HEADER_BYTES - 1]
            end = body + sum(data[at + OGG_HEADER_BYTES : body])
            if len(data) < end:
                break
            if data.startswith(b"OpusHead", body):
                self._skipped = int.from_bytes(data[body + 10 : body + 12], "little")
            position = int.from_bytes(data[at + 6 : at + 14], "little", signed=True)
            self._samples = max(self._samples, position - self._skipped)
            at = end
        self._rest = data[at:]
        return (self._samples - before) / OPUS_RATE
