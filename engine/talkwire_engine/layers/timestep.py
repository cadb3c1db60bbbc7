"""How a diffusion net is told the time."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.layers.builder import Builder


def embed_times(build: Builder, names: tuple[str, str], times: Tensor, size: int, width: int) -> Tensor:
    """Sines and cosines through two linears, in float32. A solver's times are fixed, so this is done at loading."""
    rates = torch.exp(torch.arange(size // 2) * (-math.log(10_000) / (size // 2 - 1)))
    angles = (1000 * times[:, None] * rates).to(build.device)
    x = functional.linear(torch.cat([angles.sin(), angles.cos()], 1), *build.exact_linear(names[0], size, width))
    return functional.linear(functional.silu(x), *build.exact_linear(names[1], width, width))
