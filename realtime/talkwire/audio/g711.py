"""G.711, the telephone network's two 8-bit formats, as tables from every 16-bit sample to its byte."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

MULAW_BIAS = 33  # makes each of its eight segments begin at a power of two


@cache
def table(name: str) -> NDArray[np.uint8]:
    """Return the table for `mulaw` or `alaw`. Index it with samples read as unsigned."""
    samples = np.arange(1 << 16, dtype=np.uint16).view(np.int16).astype(np.int32)
    is_negative = samples < 0
    # A byte is a sign, a segment of three bits, and the four bits that follow the magnitude's highest.
    if name == "mulaw":
        magnitude = np.minimum(np.abs(samples >> 2) + MULAW_BIAS, (1 << 13) - 1)
        segment = np.log2(magnitude).astype(np.int32) - 5
        code = segment << 4 | magnitude >> (segment + 1) & 0xF
        return np.asarray(code ^ np.where(is_negative, 0x7F, 0xFF), np.uint8)
    magnitude = np.where(is_negative, ~samples, samples) >> 3
    segment = np.log2(np.maximum(magnitude, 16)).astype(np.int32) - 4
    code = segment << 4 | magnitude >> np.maximum(segment, 1) & 0xF
    return np.asarray(code ^ np.where(is_negative, 0x55, 0xD5), np.uint8)
