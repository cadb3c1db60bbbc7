"""Resamples a clip with the filter that upstream's torchaudio uses, since the clip models notice the difference."""

import math

import torch
from torch import Tensor
from torch.nn import functional

ZERO_CROSSINGS = 6  # of the sinc, on each side
ROLL_OFF = 0.99
BLOCK_SAMPLES = 1 << 15  # made at a time, which bounds the memory


def resample(samples: Tensor, from_rate: int, to_rate: int) -> Tensor:
    """Interpolate with a sinc under a Hann window."""
    if from_rate == to_rate:
        return samples
    cutoff = ROLL_OFF * min(from_rate, to_rate) / from_rate
    reach = math.ceil(ZERO_CROSSINGS / cutoff)
    windows = functional.pad(samples, (reach, reach)).unfold(0, 2 * reach + 1, 1)
    # An output sample lies between two input samples, at one of so many offsets.
    phases = to_rate // math.gcd(from_rate, to_rate)
    offsets = torch.arange(phases, dtype=torch.float64) * from_rate % to_rate / to_rate
    distances = (cutoff * (torch.arange(-reach, reach + 1) - offsets[:, None])).clamp(-ZERO_CROSSINGS, ZERO_CROSSINGS)
    filters = (cutoff * distances.sinc() * torch.cos(distances * math.pi / 2 / ZERO_CROSSINGS) ** 2).float()
    outputs = torch.arange(math.ceil(len(samples) * to_rate / from_rate))
    blocks = outputs.split(BLOCK_SAMPLES)
    return torch.cat([(windows[block * from_rate // to_rate] * filters[block % phases]).sum(1) for block in blocks])
