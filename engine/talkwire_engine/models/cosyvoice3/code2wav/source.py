"""The vocoder's excitation: harmonics of a predicted pitch, and noise."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.clip_conv import ClipConv
from talkwire_engine.models.cosyvoice3.config import MEL_BINS, MEL_HOP, SAMPLE_RATE

HARMONICS = 9
VOICED_HERTZ = 10
SINE_LEVEL, VOICED_NOISE, UNVOICED_NOISE = 0.1, 0.003, 0.1 / 3
NOISE_SAMPLES = 30 * SAMPLE_RATE  # after which it repeats
PITCH_LOOKAHEAD = 3


def uniform_noise() -> Tensor:
    """Upstream draws its own anew at each start, so it is not in the checkpoint."""
    return torch.from_numpy(np.random.default_rng(0).random((NOISE_SAMPLES, HARMONICS), np.float32))


class Pitch:
    """In float64, as upstream has it: the phase adds up its errors."""

    def __init__(self, plain: Builder, normed: Builder, channels: int) -> None:
        self._first = ClipConv(normed / "condnet.0", MEL_BINS, channels, PITCH_LOOKAHEAD + 1).in_float64()
        self._rest = [
            ClipConv(normed / "condnet" / index, channels, channels, 3).in_float64() for index in (2, 4, 6, 8)
        ]
        self._last = [part.double() for part in plain.exact_linear("classifier", channels, 1)]

    def __call__(self, mel: Tensor) -> Tensor:
        """[streams, frames, bins] to hertz, for all but the last `PITCH_LOOKAHEAD` frames."""
        x = functional.elu(self._first.unpadded(mel.double()))
        for conv in self._rest:
            x = functional.elu(conv.unpadded(functional.pad(x, (0, 0, 2, 0))))
        return functional.linear(x, *self._last)[..., 0].abs().float()


class Source:
    """Makes the harmonics and noise that excite the vocoder."""

    def __init__(self, build: Builder) -> None:
        weight, self._bias = build.exact_linear("l_linear", HARMONICS, 1)
        self._weight = weight[0]
        self._noise = uniform_noise().to(build.device) @ self._weight
        self._multiples = torch.arange(1, HARMONICS + 1, device=build.device)

    def __call__(self, pitches: Tensor, frames: Tensor, samples: Tensor) -> Tensor:
        """The source at these `samples`, which lie within the consecutive `frames`. `pitches` begin at frame 0."""
        cycles = pitches.double().cumsum(1).gather(1, frames) * (MEL_HOP / SAMPLE_RATE)
        # The phase is held through each frame.
        sines = torch.sin(2 * math.pi * (cycles[..., None] * self._multiples).frac().float()) @ self._weight
        is_voiced = pitches.gather(1, frames) > VOICED_HERTZ
        tones = torch.where(is_voiced, SINE_LEVEL * sines, 0) + self._bias
        levels = torch.where(is_voiced, VOICED_NOISE, UNVOICED_NOISE)
        own = (samples // MEL_HOP - frames[:, :1]).clamp(0, frames.shape[1] - 1)
        return torch.tanh(tones.gather(1, own) + levels.gather(1, own) * self._noise[samples % NOISE_SAMPLES])
