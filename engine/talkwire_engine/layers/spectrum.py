"""Spectrograms as matrix products, since cuFFT would plan afresh for each clip's length."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def fourier_basis(window: Tensor, size: int | None = None) -> Tensor:
    """[samples, 2 * bins]: real parts, then imaginary. With a `size`, the window is padded to it."""
    size = size or len(window)
    angles = torch.outer(torch.arange(len(window)), torch.arange(size // 2 + 1)).double() * (2 * math.pi / size)
    return (window[:, None] * torch.cat([angles.cos(), -angles.sin()], 1)).float()


def hann(size: int) -> Tensor:
    return torch.hann_window(size, dtype=torch.float64)


def power(frames: Tensor, basis: Tensor) -> Tensor:
    real, imaginary = (frames @ basis).chunk(2, 1)
    return real.square() + imaginary.square()


def mirrored_frames(samples: Tensor, size: int, hop: int, margin: int) -> Tensor:
    return functional.pad(samples[None], [margin, margin], "reflect")[0].unfold(0, size, hop)


def triangles(corners: Tensor, bins: Tensor) -> Tensor:
    """[bins, filters]: each rises from a corner to the next and falls to the one after."""
    low, middle, high, at = corners[:-2], corners[1:-1], corners[2:], bins[:, None]
    return torch.minimum((at - low) / (middle - low), (high - at) / (high - middle)).clamp(min=0)


def mel_filters(count: int, size: int, sample_rate: int) -> Tensor:
    """Slaney's: even in hertz up to 1 kHz, which is mel 15, and in ratio above. [bins, count]"""
    top = 15 + 27 * math.log(sample_rate / 2 / 1000, 6.4)
    mels = torch.linspace(0, top, count + 2, dtype=torch.float64)
    corners = torch.where(mels < 15, 200 * mels / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = torch.linspace(0, sample_rate / 2, size // 2 + 1, dtype=torch.float64)
    return (triangles(corners, hertz) * 2 / (corners[2:] - corners[:-2])).float()


class LogMel:
    """Of magnitudes, with one frame for each hop, as vocoders are trained on."""

    def __init__(self, count: int, size: int, hop: int, sample_rate: int, device: torch.device) -> None:
        self._size, self._hop = size, hop
        self._basis = fourier_basis(hann(size)).to(device)
        self._filters = mel_filters(count, size, sample_rate).to(device)

    def __call__(self, samples: Tensor) -> Tensor:
        frames = mirrored_frames(samples, self._size, self._hop, (self._size - self._hop) // 2)
        return ((power(frames, self._basis) + 1e-9).sqrt() @ self._filters).clamp(min=1e-5).log()
