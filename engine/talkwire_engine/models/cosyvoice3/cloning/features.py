"""What the two clip models are given, from samples at 16 kHz: [frames, bins] each."""

from functools import cache

import torch
from torch import Tensor

from talkwire_engine.layers.spectrum import fourier_basis, hann, mel_filters, mirrored_frames, power, triangles

FEATURE_RATE = 16_000
WINDOW, HOP = 400, 160
KALDI_SIZE, KALDI_LOWEST_HERTZ = 512, 20
PRE_EMPHASIS = 0.97


def whisper_mel(samples: Tensor) -> Tensor:
    basis, filters = _whisper_tables()
    frames = mirrored_frames(samples, WINDOW, HOP, WINDOW // 2)[:-1]
    levels = (power(frames, basis) @ filters).clamp(min=1e-10).log10()
    return (levels.maximum(levels.max() - 8) + 4) / 4


def kaldi_fbank(samples: Tensor) -> Tensor:
    """With no dither, and less its mean over time."""
    basis, filters = _kaldi_tables()
    frames = samples.unfold(0, WINDOW, HOP)
    frames = frames - frames.mean(1, keepdim=True)
    frames = frames - PRE_EMPHASIS * torch.cat([frames[:, :1], frames[:, :-1]], 1)
    levels = (power(frames, basis) @ filters).clamp(min=torch.finfo(torch.float32).eps).log()
    return levels - levels.mean(0)


@cache
def _whisper_tables() -> tuple[Tensor, Tensor]:
    return fourier_basis(hann(WINDOW)), mel_filters(128, WINDOW, FEATURE_RATE)


@cache
def _kaldi_tables() -> tuple[Tensor, Tensor]:
    window = torch.hann_window(WINDOW, periodic=False, dtype=torch.float64).pow(0.85)
    hertz = torch.linspace(0, FEATURE_RATE / 2, KALDI_SIZE // 2 + 1, dtype=torch.float64)
    low, high = (torch.tensor([KALDI_LOWEST_HERTZ, FEATURE_RATE / 2], dtype=torch.float64) / 700).log1p()
    corners = torch.linspace(low, high, 80 + 2, dtype=torch.float64)
    return fourier_basis(window, KALDI_SIZE), triangles(corners, (hertz / 700).log1p()).float()
