"""Measures how fast the engine has lately been, for the scheduler and for the server's admission."""

import math

# The working time over which speed is averaged. A CPU's rounds are long and uneven, so it needs more of them.
GPU_MEMORY_SECONDS, CPU_MEMORY_SECONDS = 0.3, 2.0
CROWDED_SHARE = 0.7  # of its time
SPARE_FACTOR = 0.25  # whole replies ride in listeners' batches only while those stay this fast


class Meter:
    """Is told of each step and round, and keeps fading sums of their time and their audio."""

    def __init__(self, max_batch: int, on_gpu: bool) -> None:
        self._max_batch, self.on_gpu = max_batch, on_gpu
        self._memory_seconds = GPU_MEMORY_SECONDS if on_gpu else CPU_MEMORY_SECONDS
        self._busy_seconds = 0.0
        self._made_seconds = 0.0  # of audio in that time, for one segment of each batch
        self._made_in_all = 0.0  # the same for all of each batch
        self._spare_rows = 0
        self.step_seconds = 0.0  # about the longest of late
        self.round_seconds = 0.0  # the same for a whole round

    @property
    def real_time_factor(self) -> float:
        """The seconds spent on a second of audio, for a segment that is in every batch. It is 0 until it is known."""
        return self._busy_seconds / self._made_seconds if self._made_seconds else 0.0

    @property
    def batch(self) -> float:
        """How many segments can share a step at that speed. On a CPU, more than have been tried may cost in full."""
        if self.on_gpu:
            return self._max_batch
        return self._made_in_all / self._made_seconds if self._made_seconds else 1

    def is_crowded_by(self, listeners: int) -> bool:
        return self.real_time_factor * listeners / self.batch > CROWDED_SHARE

    def stepped(self, batch: int, audio_seconds: float, seconds: float) -> None:
        self.step_seconds = max(seconds, 0.9 * self.step_seconds)
        self._made_seconds += audio_seconds
        self._made_in_all += batch * audio_seconds

    def worked(self, seconds: float) -> None:
        self.round_seconds = max(seconds, 0.9 * self.round_seconds)
        fade = math.exp(-seconds / self._memory_seconds)
        self._busy_seconds = fade * (self._busy_seconds + seconds)
        self._made_seconds *= fade
        self._made_in_all *= fade

    def spare_rows(self, wanted: int) -> int:
        """Return how many whole replies may join the next step: one more than last time, or half if it is too slow."""
        is_fast = 0 < self.real_time_factor < SPARE_FACTOR
        self._spare_rows = min(self._spare_rows + 1 if is_fast else self._spare_rows // 2, wanted)
        return self._spare_rows
