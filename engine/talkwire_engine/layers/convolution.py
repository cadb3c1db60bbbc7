"""Causal convolutions on [time, channel] rows that carry each stream's last inputs, so chunks equal the whole."""

import torch
from torch import Tensor

from talkwire_engine.kernels.operands import Conv, Frames, Snake
from talkwire_engine.kernels.plain import taps_of
from talkwire_engine.layers.builder import Builder


def load_snake(build: Builder, channels: int) -> Snake:
    return Snake(build.exact("alpha", channels).exp(), 1 / (build.exact("beta", channels).exp() + 1e-9))


def _tail(build: Builder, slots: int, reach: int, channels: int) -> Tensor:
    return build.state(slots, 1 << (reach - 1).bit_length(), channels)


class CausalConv:
    """A convolution, and the Snake that comes after it, if any: the two are one kernel."""

    def __init__(self, build: Builder, slots: int, weight: Tensor, bias: Tensor, dilation: int, stride: int) -> None:
        """`weight` is [stride * outputs, taps, channels], the oldest tap first. Each input row makes `stride` rows."""
        _, taps, channels = weight.shape
        tail = _tail(build, slots, (taps - 1) * dilation, channels) if taps > 1 else None
        self._conv = Conv(weight.flatten(1).to(build.dtype).contiguous(), bias.repeat(stride), dilation, tail)
        self._kernels, self._stride, self._outputs = build.kernels, stride, len(bias)
        self._snake: Snake | None = None

    @classmethod
    def load(
        cls, build: Builder, slots: int, channels: int, outputs: int, taps: int, dilation: int = 1
    ) -> "CausalConv":
        weight = build.exact("conv.weight", outputs, channels, taps).transpose(1, 2)
        return cls(build, slots, weight, build.exact("conv.bias", outputs), dilation, stride=1)

    @classmethod
    def load_transposed(
        cls, build: Builder, slots: int, channels: int, outputs: int, stride: int, taps: int
    ) -> "CausalConv":
        """A transposed convolution of kernel `taps * stride` is a plain one that makes `stride` rows side by side."""
        weight = build.exact("conv.weight", channels, outputs, taps * stride).view(channels, outputs, taps, stride)
        weight = weight.flip(2).permute(3, 1, 2, 0).flatten(0, 1)
        return cls(build, slots, weight, build.exact("conv.bias", outputs), dilation=1, stride=stride)

    def then(self, snake: Snake) -> "CausalConv":
        self._snake = Snake(*(part.repeat(self._stride) for part in snake))
        return self

    def in_float32(self) -> "CausalConv":
        self._conv = self._conv._replace(float32_output=True)
        return self

    def __call__(self, x: Tensor, frames: Frames) -> Tensor:
        return self._run(x, frames, None, keep_sum=False)[1]

    def with_sum(self, x: Tensor, frames: Frames, skip: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`conv(x) + skip`, both before the Snake and after it."""
        return self._run(x, frames, skip, keep_sum=True)

    def _run(self, x: Tensor, frames: Frames, skip: Tensor | None, keep_sum: bool) -> tuple[Tensor, Tensor]:
        total, activated = self._kernels.convolve(x, frames, self._conv, skip, self._snake, keep_sum)
        if self._conv.tail is not None:
            self._kernels.remember(x, frames, self._conv.tail)
        return total.view(-1, self._outputs), activated.view(-1, self._outputs)


class DepthwiseConv:
    def __init__(self, build: Builder, slots: int, channels: int, taps: int) -> None:
        self._weight = build.exact("conv.weight", channels, 1, taps)[:, 0].T.contiguous()
        self._bias = build.exact("conv.bias", channels)
        self._tail = _tail(build, slots, taps - 1, channels)
        self._kernels = build.kernels

    def __call__(self, x: Tensor, frames: Frames) -> Tensor:
        """The result is in float32."""
        taps = taps_of(x, frames, self._tail, len(self._weight), dilation=1)
        self._kernels.remember(x, frames, self._tail)
        return torch.sum(taps * self._weight, 1) + self._bias
