"""Finds the mix of a clip's channels that keeps its speech. Their plain mean may not."""

import numpy as np
from numpy.typing import NDArray

UNUSED_POWER = 0.01  # of the loudest channel's; a channel under this had no microphone


class Channels:
    """Measures how loud a clip's channels are, and how alike, without keeping their samples."""

    def __init__(self, count: int) -> None:
        self._products = np.zeros((count, count))

    def measure(self, by_channel: NDArray[np.float32]) -> None:
        centred = by_channel - by_channel.mean(1, keepdims=True)
        self._products += centred @ centred.T

    def weights(self) -> NDArray[np.float32]:
        """Leave out the unused channels, and turn over those that are out of phase, since they would cancel."""
        powers = self._products.diagonal()
        is_used = ~(powers < UNUSED_POWER * powers.max())  # true for NaN, which the caller must come to see
        signs = np.where(self._products[powers.argmax()] < 0, -1, 1)
        weights: NDArray[np.float32] = (signs * is_used / is_used.sum()).astype(np.float32)
        return weights
