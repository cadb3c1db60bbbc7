"""The causal layers with which a DAC-like codec turns its transformer's rows into samples."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.kernels.operands import Frames, Snake
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.convolution import CausalConv, DepthwiseConv, ResidualUnits, snake

TAPS = 7
DILATIONS = (1, 3, 9)


class Naming(NamedTuple):
    """How a checkpoint stores these layers."""

    load_snake: Callable[[Builder, int], Snake]
    unit_parts: tuple[str, str, str, str]  # a Snake, a convolution, a Snake and a convolution


def _snake_of_logarithms(build: Builder, channels: int) -> Snake:
    return snake(build.exact("alpha", channels).exp(), build.exact("beta", channels).exp())


def _plain_snake(build: Builder, channels: int) -> Snake:
    return snake(build.exact("alpha", 1, channels, 1).flatten())


QWEN_NAMING = Naming(_snake_of_logarithms, ("act1", "conv1.conv", "act2", "conv2.conv"))
DAC_NAMING = Naming(_plain_snake, ("block.0", "block.1.conv", "block.2", "block.3.conv"))


class ConvNeXt:
    """A causal ConvNeXt block."""

    def __init__(self, build: Builder, slots: int, channels: int) -> None:
        self._depthwise = DepthwiseConv.load(build / "dwconv.conv", slots, channels, TAPS)
        self._norm = build.exact("norm.weight", channels), build.exact("norm.bias", channels)
        self._widen = build.linear("pwconv1", channels, 4 * channels)
        self._narrow = build.linear("pwconv2", 4 * channels, channels)
        self._gamma = build.take("gamma", channels)

    def __call__(self, x: Tensor, frames: Frames) -> Tensor:
        y = functional.layer_norm(self._depthwise(x, frames), x.shape[1:], *self._norm, eps=1e-6).to(x.dtype)
        y = functional.linear(functional.gelu(functional.linear(y, *self._widen)), *self._narrow)
        return torch.addcmul(x, self._gamma, y)


class Doublings:
    """A row of transposed convolutions that keep the channels, each with a ConvNeXt block after it."""

    def __init__(self, build: Builder, slots: int, channels: int, strides: Sequence[int]) -> None:
        self._layers = [
            (
                CausalConv.load_transposed(build / index / "0.conv", slots, channels, channels, stride, taps=1),
                ConvNeXt(build / index / 1, slots, channels),
            )
            for index, stride in enumerate(strides)
        ]

    def __call__(self, x: Tensor, frames: Frames) -> Tensor:
        for up, block in self._layers:
            x = block(up(x, frames), frames)
        return x


class UpStage:
    """A transposed convolution that halves the channels, and three residual units."""

    def __init__(self, build: Builder, naming: Naming, slots: int, inputs: int, stride: int, first_row: int) -> None:
        self._units = load_units(build, naming, 2, slots, inputs // 2, first_row)
        self._up = CausalConv.load_transposed(build / "1.conv", slots, inputs, inputs // 2, stride, taps=2)
        self._up.then(self._units.entry)
        self.last_conv = self._units.last_conv

    def __call__(self, x: Tensor, frames: Frames) -> Tensor:
        return self._units.after(self._up, x, frames)


class WaveDecoder:
    """Stages that upsample, between a convolution that widens and one that narrows to the waveform."""

    def __init__(
        self,
        build: Builder,
        naming: Naming,
        slots: int,
        inputs: int,
        channels: int,
        strides: Sequence[int],
        trims_starts: bool = False,
    ) -> None:
        """With `trims_starts`, the model drops the rows that each stage makes from its first input.

        Here they are kept, so that all frames have one length, and the convolutions read zeros in their place.
        """
        # Each Snake is computed by the convolution before it, so a stage's first Snake goes to the stage before.
        self._first_conv = previous = CausalConv.load(build / "0.conv", slots, inputs, channels, TAPS)
        self._stages: list[UpStage] = []
        self._first_row = 0
        for index, stride in enumerate(strides, 1):
            block = build / index / "block"
            previous.then(naming.load_snake(block / 0, channels))
            self._first_row = (self._first_row + 1) * stride if trims_starts else 0
            self._stages.append(UpStage(block, naming, slots, channels, stride, self._first_row))
            previous, channels = self._stages[-1].last_conv, channels // 2
        previous.then(naming.load_snake(build / (len(strides) + 1), channels))
        last_conv = CausalConv.load(build / (len(strides) + 2) / "conv", slots, channels, 1, TAPS)
        self._last_conv = last_conv.from_row(self._first_row).in_float32()

    def __call__(self, x: Tensor, frames: Frames) -> Tensor:
        """Return [frames, samples a frame] in float32."""
        x = self._first_conv(x, frames)
        for stage in self._stages:
            x = stage(x, frames)
        samples = self._last_conv(x, frames).view(len(frames.slots), -1)
        if self._first_row:
            samples[:, : self._first_row].masked_fill_(frames.positions[:, None] == 0, 0)
        return samples


def load_units(
    build: Builder, naming: Naming, first_index: int, slots: int, channels: int, first_row: int = 0
) -> ResidualUnits:
    entry, wide, between, narrow = naming.unit_parts
    return ResidualUnits(
        build.kernels,
        [
            (
                naming.load_snake(build / index / entry, channels),
                CausalConv.load(build / index / wide, slots, channels, channels, TAPS, dilation).from_row(first_row),
                naming.load_snake(build / index / between, channels),
                CausalConv.load(build / index / narrow, slots, channels, channels, taps=1),
            )
            for index, dilation in enumerate(DILATIONS, first_index)
        ],
    )
