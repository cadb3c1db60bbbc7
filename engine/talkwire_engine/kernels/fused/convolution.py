"""A causal convolution on [time, channel] rows as one matrix product, with the skip and the next Snake folded in."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from talkwire_engine.kernels.operands import Conv, Frames, Snake

BUSY_PROGRAMS = 64  # with fewer of the large tiles than this, smaller tiles are faster


class Tile(NamedTuple):
    rows: int
    outputs: int
    depth: int
    stages: int


def choose_tile(rows: int, channels: int, outputs: int, taps: int, dtype: torch.dtype) -> Tile:
    """The best of a sweep over Qwen3-TTS's layers on an H100."""
    if dtype == torch.float32:
        return Tile(64, 32, 32, stages=2)
    depth = 32 if channels % 64 else 64
    if outputs <= 16:
        return Tile(128, 16, depth, stages=3)
    if triton.cdiv(rows, 128) * triton.cdiv(outputs, 128) < BUSY_PROGRAMS:
        return Tile(64, 32, depth if channels % 128 else 128, stages=4)
    if taps > 1 and depth == 32:
        return Tile(128, 128, 32, stages=4)
    return Tile(128, 64 if taps == 1 or outputs % 128 else 128, 64, stages=3)


def convolve(
    x: Tensor, frames: Frames, conv: Conv, skip: Tensor | None, snake: Snake | None, keep_sum: bool
) -> tuple[Tensor, Tensor]:
    (rows, channels), outputs = x.shape, len(conv.weight)
    activated = x.new_empty(rows, outputs, dtype=torch.float32 if conv.float32_output else x.dtype)
    total = torch.empty_like(activated) if keep_sum else activated
    taps = conv.weight.shape[1] // channels
    tile = choose_tile(rows, channels, outputs, taps, x.dtype)
    # What is absent is switched off at run time and stood in for, so that it costs no variant of the kernel.
    _convolve[(triton.cdiv(rows, tile.rows) * triton.cdiv(outputs, tile.outputs),)](
        x,
        x if conv.tail is None else conv.tail,
        conv.weight,
        conv.bias,
        x if skip is None else skip,
        *(snake or (conv.bias, conv.bias)),
        total,
        activated,
        frames.slots,
        frames.positions,
        frames.starts,
        rows,
        rows // len(frames.slots),
        taps,
        conv.dilation,
        1 if conv.tail is None else conv.tail.shape[1],
        int(skip is not None),
        int(snake is not None),
        int(keep_sum),
        channels,
        outputs,
        ROWS=tile.rows,
        OUTPUTS=tile.outputs,
        DEPTH=tile.depth,
        num_stages=tile.stages,
    )
    return total, activated


def remember(x: Tensor, frames: Frames, tail: Tensor) -> None:
    count, (_, ring, channels) = len(frames.slots), tail.shape
    per_frame = len(x) // count
    _remember[count, min(per_frame, ring), triton.cdiv(channels, 512)](
        x, tail, frames.slots, frames.positions, frames.ends, per_frame, ring, channels, BLOCK=512
    )


@triton.jit
def _sine_squared(x: tl.tensor) -> tl.tensor:
    """Good to float32's precision in a dozen operations: fold by the period, then Taylor's series."""
    x -= tl.floor(x * 0.3183098861837907 + 0.5) * 3.141592653589793
    square = x * x
    sine = 1 / 362880 - square * (1 / 39916800)
    sine = x * (1 + square * (-1 / 6 + square * (1 / 120 + square * (-1 / 5040 + square * sine))))
    return sine * sine


@triton.jit(
    do_not_specialize=("slots positions starts rows per_frame taps dilation ring has_skip has_snake keep_sum".split())
)
def _convolve(
    x: tl.tensor,
    tail: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    skip: tl.tensor,
    frequencies: tl.tensor,
    scales: tl.tensor,
    sums: tl.tensor,
    activated: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    starts: tl.tensor,
    rows: int,
    per_frame: int,
    taps: int,
    dilation: int,
    ring: int,
    has_skip: int,
    has_snake: int,
    keep_sum: int,
    channels: int,
    outputs: int,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    across = tl.cdiv(outputs, OUTPUTS)
    row = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    output = tl.program_id(0) % across * OUTPUTS + tl.arange(0, OUTPUTS)
    live_row, live_output = row < rows, output < outputs
    frame = row // per_frame
    # A row past the end gets a time before the stream's start, where all is zero.
    time = tl.load(positions + frame, live_row, -1).to(tl.int32) * per_frame + row % per_frame
    chunk_start = tl.load(starts + frame, live_row, 0).to(tl.int32) * per_frame
    ring_start = tl.load(slots + frame, live_row, 0).to(tl.int32) * ring

    total = tl.zeros([ROWS, OUTPUTS], tl.float32)
    blocks = tl.cdiv(channels, DEPTH)
    for step in range(taps * blocks):  # one loop, so that loads are pipelined across taps
        tap = step // blocks
        channel = step % blocks * DEPTH + tl.arange(0, DEPTH)
        back = (taps - 1 - tap) * dilation
        then = (time - back)[:, None]
        source = tl.where(
            then >= chunk_start[:, None],
            x + (row[:, None] - back) * channels,
            tail + (ring_start[:, None] + (then & (ring - 1))) * channels,
        )
        inputs = tl.load(source + channel[None, :], (then >= 0) & (channel < channels)[None, :], 0.0)
        column = weight + (output[None, :] * taps + tap) * channels + channel[:, None]
        weights = tl.load(column, live_output[None, :] & (channel < channels)[:, None], 0.0)
        total = tl.dot(inputs, weights, total, input_precision="ieee")

    place, live = row[:, None] * outputs + output[None, :], live_row[:, None] & live_output[None, :]
    total += tl.load(bias + output, live_output)[None, :]
    if has_skip:
        total += tl.load(skip + place, live).to(tl.float32)
    if keep_sum:
        tl.store(sums + place, total, live)
    if has_snake:
        frequency, scale = tl.load(frequencies + output, live_output), tl.load(scales + output, live_output)
        total += scale[None, :] * _sine_squared(frequency[None, :] * total)
    tl.store(activated + place, total, live)


@triton.jit(do_not_specialize=["slots", "positions", "ends", "per_frame", "ring"])
def _remember(
    x: tl.tensor,
    tail: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    ends: tl.tensor,
    per_frame: int,
    ring: int,
    channels: int,
    BLOCK: tl.constexpr,
) -> None:
    frame, row = tl.program_id(0), per_frame - 1 - tl.program_id(1)
    time = tl.load(positions + frame) * per_frame + row
    if time >= tl.load(ends + frame) * per_frame - ring:
        channel = tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)
        value = tl.load(x + (frame * per_frame + row) * channels + channel, channel < channels)
        tl.store(tail + (tl.load(slots + frame) * ring + time % ring) * channels + channel, value, channel < channels)
