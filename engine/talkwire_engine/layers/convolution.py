"""Causal convolutions on [time, channel] rows that carry each stream's last inputs, so chunks equal the whole.

With no slots they carry nothing, and every chunk must begin at its stream's start.
"""

from typing import Self

import torch
from torch import Tensor

from talkwire_engine.kernels import Kernels
from talkwire_engine.kernels.operands import Conv, Frames, ResidualUnit, Snake
from talkwire_engine.layers.builder import Builder


def snake(frequency: Tensor, divisor: Tensor | None = None) -> Snake:
    return Snake(frequency, 1 / ((frequency if divisor is None else divisor) + 1e-9))


def from_the_start(streams: int, frames: int, device: torch.device) -> Frames:
    """A batch of whole streams of one length."""
    positions = torch.arange(frames, device=device).repeat(streams)
    zeros = torch.zeros_like(positions)
    return Frames(zeros, positions, zeros, zeros + frames)


def _tail(build: Builder, slots: int, reach: int, channels: int) -> Tensor | None:
    return build.state(slots, 1 << (reach - 1).bit_length(), channels) if slots and reach else None


class CausalConv:
    """A convolution, and the Snake that comes after it, if any: the two are one kernel."""

    def __init__(self, build: Builder, slots: int, weight: Tensor, dilation: int = 1, stride: int = 1) -> None:
        """`weight` is [stride * outputs, taps, channels], the oldest tap first. Each input row makes `stride` rows."""
        _, taps, channels = weight.shape
        self._kernels, self._stride, self._outputs = build.kernels, stride, len(weight) // stride
        bias, tail = build.exact("bias", self._outputs), _tail(build, slots, (taps - 1) * dilation, channels)
        matrix = weight.flatten(1).to(build.dtype).contiguous()
        self.conv = Conv(matrix, bias.repeat(stride), dilation, tail, tf32=build.tf32)
        self.snake: Snake | None = None

    @classmethod
    def load(cls, build: Builder, slots: int, channels: int, outputs: int, taps: int, dilation: int = 1) -> Self:
        return cls(build, slots, build.exact("weight", outputs, channels, taps).transpose(1, 2), dilation)

    @classmethod
    def load_transposed(cls, build: Builder, slots: int, channels: int, outputs: int, stride: int, taps: int) -> Self:
        """A transposed convolution of kernel `taps * stride` is a plain one that makes `stride` rows side by side."""
        weight = build.exact("weight", channels, outputs, taps * stride).view(channels, outputs, taps, stride)
        return cls(build, slots, weight.flip(2).permute(3, 1, 2, 0).flatten(0, 1), stride=stride)

    def then(self, snake: Snake) -> Self:
        self.snake = Snake(*(part.repeat(self._stride) for part in snake))
        return self

    def from_row(self, first_row: int) -> Self:
        """Read zeros in place of a stream's rows before this one."""
        self.conv = self.conv._replace(first_row=first_row)
        return self

    def in_float32(self) -> Self:
        self.conv = self.conv._replace(float32_output=True)
        return self

    def __call__(self, x: Tensor, frames: Frames, skip: Tensor | None = None) -> Tensor:
        return self._run(x, frames, skip, self.snake, keep_sum=False)[1]

    def with_sum(self, x: Tensor, frames: Frames, skip: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`conv(x) + skip`, both before the Snake and after it."""
        return self._run(x, frames, skip, self.snake, keep_sum=True)

    def without_snake(self, x: Tensor, frames: Frames) -> Tensor:
        return self._run(x, frames, None, None, keep_sum=False)[1]

    def _run(
        self, x: Tensor, frames: Frames, skip: Tensor | None, snake: Snake | None, keep_sum: bool
    ) -> tuple[Tensor, Tensor]:
        total, activated = self._kernels.convolve(x, frames, self.conv, skip, snake, keep_sum)
        if self.conv.tail is not None:
            self._kernels.update_conv_state(x, frames, self.conv.tail)
        return total.view(-1, self._outputs), activated.view(-1, self._outputs)


class DepthwiseConv:
    """A causal convolution of each channel alone. Its result is in float32."""

    def __init__(self, build: Builder, slots: int, weight: Tensor, bias: Tensor, dilation: int = 1) -> None:
        """`weight` is [taps, channels]."""
        tail = _tail(build, slots, (len(weight) - 1) * dilation, len(bias))
        self.conv = Conv(weight.contiguous(), bias, dilation, tail, float32_output=True)
        self._kernels = build.kernels
        self.snake: Snake | None = None

    @classmethod
    def load(cls, build: Builder, slots: int, channels: int, taps: int, dilation: int = 1) -> Self:
        weight = build.exact("weight", channels, 1, taps)[:, 0].T
        return cls(build, slots, weight, build.exact("bias", channels), dilation)

    @classmethod
    def of_snake(cls, build: Builder, snake: Snake) -> Self:
        """For a Snake with no convolution before it to be part of."""
        return cls(build, 0, torch.ones_like(snake.scale)[None], torch.zeros_like(snake.scale)).then(snake)

    def then(self, snake: Snake) -> Self:
        self.snake = snake
        return self

    def __call__(self, x: Tensor, frames: Frames) -> Tensor:
        result = self._kernels.depthwise(x, frames, self.conv, self.snake)
        if self.conv.tail is not None:
            self._kernels.update_conv_state(x, frames, self.conv.tail)
        return result


Unit = tuple[Snake, CausalConv | DepthwiseConv, Snake, CausalConv]


class ResidualUnits:
    """A row of `x + second(snake(first(snake(x))))`. The caller computes the very first Snake, `entry`."""

    def __init__(self, kernels: Kernels, units: list[Unit]) -> None:
        self.entry, self.last_conv = units[0][0], units[-1][3]
        self._units = [(first.then(between), second) for _, first, between, second in units]
        for (_, second), following in zip(self._units, units[1:], strict=False):
            second.then(following[0])
        operands = (ResidualUnit(entry, first.conv, between, second.conv) for entry, first, between, second in units)
        self._wholes = [whole for unit in operands if (whole := kernels.whole_unit(unit))]

    def after(self, conv: CausalConv, x: Tensor, frames: Frames) -> Tensor:
        """Run `conv`, which ends in `entry`, and then the units: each as one kernel, where the GPU has that."""
        if len(self._wholes) < len(self._units):
            return self(*conv.with_sum(x, frames), frames)
        x = conv.without_snake(x, frames)
        for whole in self._wholes[:-1]:
            x = whole(x, frames, None)
        return self._wholes[-1](x, frames, self.last_conv.snake)

    def __call__(self, skip: Tensor, x: Tensor, frames: Frames) -> Tensor:
        """`x` is `skip` after `entry`. The result has been through whatever was set to follow `last_conv`."""
        for first, second in self._units[:-1]:
            skip, x = second.with_sum(first(x, frames), frames, skip)
        return self.last_conv(self._units[-1][0](x, frames), frames, skip)
