"""The flow's velocity net: a transformer whose norms are modulated by the solver's time.

A block of mel frames depends only on itself and those before, so each step's keys, values and convolution inputs are
kept in pages, and a finished block is never solved again.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.kernels.operands import Blocks
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.timestep import embed_times
from talkwire_engine.layers.transformer import rotation_table
from talkwire_engine.models.cosyvoice3.config import MEL_BINS, MELS_PER_TOKEN, FlowShape
from talkwire_engine.models.cosyvoice3.layout import BLOCK_TOKENS

BLOCK_MELS = BLOCK_TOKENS * MELS_PER_TOKEN
TIME_SIZE = 256
CONV_TAPS, CONV_GROUPS = 31, 16
EPS = 1e-6

Linear = tuple[Tensor, Tensor]


class _Layer(NamedTuple):
    qkv: Linear
    out: Linear
    widen: Linear
    narrow: Linear


class FlowNet:
    """The transformer that estimates the flow's velocity."""

    def __init__(self, build: Builder, shape: FlowShape, times: Tensor) -> None:
        self._build, self._shape, width = build, shape, shape.dim
        weight, self._in_bias = build.linear("input_embed.proj", 4 * MEL_BINS, width)
        self._noisy_in, self._conditions_in = (part.contiguous() for part in weight.tensor_split([MEL_BINS], 1))
        self._convs = [_grouped_conv(build / "input_embed.conv_pos_embed" / f"conv{n}.0", width) for n in (1, 2)]
        self._rates = build.exact("rotary_embed.inv_freq", shape.dim_head // 2)
        layers = [build / "transformer_blocks" / index for index in range(shape.depth)]
        self._layers = [_layer(layer, shape) for layer in layers]
        self._out = build.linear("proj_out", width, MEL_BINS)

        # For each step and norm: the gate of the branch before it, its gain and its shift.
        time = functional.silu(embed_times(build / "time_embed.time_mlp", ("0", "2"), times, TIME_SIZE, width))
        gate, modulations = torch.ones_like(time), []
        for layer in layers:
            parts = functional.linear(time, *layer.exact_linear("attn_norm.linear", width, 6 * width)).chunk(6, 1)
            for shift, scale, next_gate in (parts[:3], parts[3:]):
                modulations.append(torch.stack([gate, 1 + scale, shift], 1))
                gate = next_gate
        scale, shift = functional.linear(time, *build.exact_linear("norm_out.linear", width, 2 * width)).chunk(2, 1)
        self._modulations = torch.stack([*modulations, torch.stack([gate, 1 + scale, shift], 1)], 1)

    @property
    def page_bytes(self) -> int:
        shape = self._shape
        numbers = shape.depth * BLOCK_MELS * 2 * shape.heads * shape.dim_head + 2 * (CONV_TAPS - 1) * shape.dim
        return len(self._modulations) * numbers * self._build.dtype.itemsize

    def allocate(self, pages: int, max_blocks: int) -> None:
        build, shape, steps = self._build, self._shape, len(self._modulations)
        self._rotations = rotation_table(self._rates, max_blocks * BLOCK_MELS)
        self._caches = build.state(steps, shape.depth, pages, BLOCK_MELS, 2, shape.heads, shape.dim_head)
        self._conv_tails = build.state(steps, len(self._convs), pages, CONV_TAPS - 1, shape.dim)

    def condition(self, conditions: Tensor) -> Tensor:
        """The part of the input that no step changes: [blocks, 2, frames, width], with `conditions` and without."""
        guided = functional.linear(conditions, self._conditions_in, self._in_bias)
        return torch.stack([guided, self._in_bias.expand_as(guided)], 1)

    def __call__(self, step: int, noisy: Tensor, condition: Tensor, blocks: Blocks) -> Tensor:
        """The velocities, in the shape of `condition`, whose two halves are sequences of their own in `blocks`."""
        kernels, modulations = self._build.kernels, iter(self._modulations[step])
        x = (condition + functional.linear(noisy.to(condition.dtype), self._noisy_in)[:, None]).flatten(0, 1)
        branch = self._positions(x, self._conv_tails[step], blocks).flatten(0, 1)
        x = x.flatten(0, 1).float()
        for layer, cache in zip(self._layers, self._caches[step], strict=True):
            qkv = functional.linear(kernels.gated_norm(x, branch, next(modulations), EPS), *layer.qkv)
            branch = functional.linear(kernels.attend_blocks(qkv, blocks, cache, self._rotations), *layer.out)
            wide = functional.linear(kernels.gated_norm(x, branch, next(modulations), EPS), *layer.widen)
            branch = functional.linear(functional.gelu(wide, approximate="tanh"), *layer.narrow)
        velocities = functional.linear(kernels.gated_norm(x, branch, next(modulations), EPS), *self._out)
        return velocities.view(*condition.shape[:3], MEL_BINS).float()

    def _positions(self, x: Tensor, tails: Tensor, blocks: Blocks) -> Tensor:
        indices = blocks.indices[:, None]
        own, before = (blocks.pages.gather(1, each)[:, 0] for each in (indices, (indices - 1).clamp(min=0)))
        has_before = indices[..., None] > 0
        for (weight, bias), tail in zip(self._convs, tails, strict=True):
            tail[own] = x[:, 1 - CONV_TAPS :]
            rows = torch.cat([torch.where(has_before, tail[before], 0), x], 1)
            # Copied as wider numbers, which is several times faster.
            windows = rows.view(torch.int64).unflatten(2, (CONV_GROUPS, -1)).unfold(1, CONV_TAPS, 1)
            windows = windows.permute(2, 0, 1, 4, 3).contiguous().view(x.dtype).view(CONV_GROUPS, -1, weight.shape[1])
            x = functional.mish(torch.baddbmm(bias, windows, weight)).transpose(0, 1).reshape(x.shape)
        return x


def _grouped_conv(build: Builder, width: int) -> Linear:
    """As a product for each group: [groups, taps * channels, outputs]."""
    size = width // CONV_GROUPS
    weight = build.take("weight", width, size, CONV_TAPS).view(CONV_GROUPS, size, size, CONV_TAPS)
    return weight.permute(0, 3, 2, 1).flatten(1, 2).contiguous(), build.take("bias", width).view(CONV_GROUPS, 1, size)


def _layer(build: Builder, shape: FlowShape) -> _Layer:
    width, inner, size = shape.dim, shape.heads * shape.dim_head, shape.dim_head
    # Only the first head turns, and by adjacent pairs. In this order, its pairs are half a head apart.
    order = [*range(0, size, 2), *range(1, size, 2), *range(size, inner)]
    q, k, v = (build.linear(f"attn.to_{name}", width, inner) for name in "qkv")
    weight, bias = (torch.cat([q[part][order], k[part][order], v[part]]) for part in (0, 1))
    return _Layer(
        (weight, bias),
        build.linear("attn.to_out.0", inner, width),
        build.linear("ff.ff.0.0", width, shape.ff_mult * width),
        build.linear("ff.ff.2", shape.ff_mult * width, width),
    )
