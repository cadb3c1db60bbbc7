"""A causal convolution on [time, channel] rows as one matrix product, with the skip and the next Snake folded in."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from talkwire_engine.kernels.operands import Conv, Frames, Snake

BUSY_PROGRAMS = 64  # with fewer of the large tiles than this, smaller tiles are faster
CROWDED_PROGRAMS = 700  # and with fewer than this, it pays to halve them, since more then share a multiprocessor


class Tile(NamedTuple):
    """The part of a convolution that one program computes, and the depth of its pipeline."""

    rows: int
    outputs: int
    depth: int
    stages: int


def choose_tile(rows: int, channels: int, outputs: int, taps: int, dtype: torch.dtype, tf32: bool) -> Tile:
    """The best of a sweep over the models' layers on an H100."""
    if dtype == torch.float32:
        is_large = tf32 and outputs >= 64 and triton.cdiv(rows, 128) * triton.cdiv(outputs, 64) >= 2 * BUSY_PROGRAMS
        return Tile(128, 64, 32, stages=3) if is_large else Tile(64, 32, 32, stages=4 if tf32 else 2)
    depth = 32 if channels % 64 else 64
    if outputs <= 16:
        return Tile(128, 16, depth, stages=3)
    programs = triton.cdiv(rows, 128) * triton.cdiv(outputs, 128)
    if programs < BUSY_PROGRAMS:
        return Tile(64, 32, depth if channels % 128 else 128, stages=4)
    if taps > 1 and depth == 32:
        return Tile(128, 128, 32, stages=4)
    is_halved = taps == 1 or outputs % 128 or programs < CROWDED_PROGRAMS
    return Tile(128, 64 if is_halved else 128, 64, stages=3)


def convolve(
    x: Tensor, frames: Frames, conv: Conv, skip: Tensor | None, snake: Snake | None, keep_sum: bool
) -> tuple[Tensor, Tensor]:
    (rows, channels), outputs = x.shape, len(conv.weight)
    activated = x.new_empty(rows, outputs, dtype=torch.float32 if conv.float32_output else x.dtype)
    total = torch.empty_like(activated) if keep_sum else activated
    taps = conv.weight.shape[1] // channels
    tile = choose_tile(rows, channels, outputs, taps, x.dtype, conv.tf32)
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
        frames.ends,
        rows,
        rows // len(frames.slots),
        taps,
        conv.dilation,
        1 if conv.tail is None else conv.tail.shape[1],
        conv.first_row,
        int(skip is not None),
        int(snake is not None),
        int(keep_sum),
        channels,
        outputs,
        ROWS=tile.rows,
        OUTPUTS=tile.outputs,
        DEPTH=tile.depth,
        PRECISION="tf32" if conv.tf32 else "ieee",
        num_stages=tile.stages,
    )
    return total, activated


def depthwise(x: Tensor, frames: Frames, conv: Conv, snake: Snake | None) -> Tensor:
    rows, channels = x.shape
    result = torch.empty_like(x, dtype=torch.float32 if conv.float32_output else x.dtype)
    _depthwise[triton.cdiv(rows, 32), triton.cdiv(channels, 32)](
        x,
        x if conv.tail is None else conv.tail,
        conv.weight,
        conv.bias,
        *(snake or (None, None)),
        result,
        frames.slots,
        frames.positions,
        frames.starts,
        rows,
        rows // len(frames.slots),
        conv.dilation,
        1 if conv.tail is None else conv.tail.shape[1],
        channels,
        TAPS=len(conv.weight),
        BLOCK=32,
    )
    return result


def update_conv_state(x: Tensor, frames: Frames, tail: Tensor) -> None:
    count, (_, ring, channels) = len(frames.slots), tail.shape
    per_frame = len(x) // count
    _update_conv_state[count, triton.cdiv(min(per_frame, ring) * channels, 2048)](
        x, tail, frames.slots, frames.positions, frames.ends, per_frame, ring, channels, BLOCK=2048
    )


@triton.jit
def _sine_squared(x: tl.tensor) -> tl.tensor:
    """Good to float32's precision in a dozen operations: fold by the period, then Taylor's series."""
    x -= tl.floor(x * 0.3183098861837907 + 0.5) * 3.141592653589793
    square = x * x
    sine = 1 / 362880 - square * (1 / 39916800)
    sine = x * (1 + square * (-1 / 6 + square * (1 / 120 + square * (-1 / 5040 + square * sine))))
    return sine * sine


@triton.jit
def _locate_rows(
    row: tl.tensor,
    live: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    starts: tl.tensor,
    per_frame: int,
    ring: int,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each row's time in its stream, that of its chunk's start, and where its stream's tail is."""
    frame = row // per_frame
    # A row past the end gets a time before the stream's start, where all is zero.
    time = tl.load(positions + frame, live, -1).to(tl.int32) * per_frame + row % per_frame
    chunk_start = tl.load(starts + frame, live, 0).to(tl.int32) * per_frame
    return time, chunk_start, tl.load(slots + frame, live, 0).to(tl.int32) * ring


@triton.jit
def _load_history(
    x: tl.tensor,
    tail: tl.tensor,
    row: tl.tensor,
    time: tl.tensor,
    chunk_start: tl.tensor,
    ring_start: tl.tensor,
    ring: int,
    channel: tl.tensor,
    channels: int,
    first_row: int = 0,
) -> tl.tensor:
    """The inputs at these times: from the batch if they are in the chunk, and else from the tail."""
    source = tl.where(
        time[:, None] >= chunk_start[:, None],
        x + row[:, None] * channels,
        tail + (ring_start[:, None] + (time[:, None] & (ring - 1))) * channels,
    )
    return tl.load(source + channel[None, :], (time[:, None] >= first_row) & (channel < channels)[None, :], 0.0)


@triton.jit(
    do_not_specialize=(
        "slots positions starts ends rows per_frame taps dilation ring first_row has_skip has_snake keep_sum".split()
    )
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
    ends: tl.tensor,
    rows: int,
    per_frame: int,
    taps: int,
    dilation: int,
    ring: int,
    first_row: int,
    has_skip: int,
    has_snake: int,
    keep_sum: int,
    channels: int,
    outputs: int,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    across = tl.cdiv(outputs, OUTPUTS)
    row = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    output = tl.program_id(0) % across * OUTPUTS + tl.arange(0, OUTPUTS)
    live_row, live_output = row < rows, output < outputs
    time, chunk_start, ring_start = _locate_rows(row, live_row, slots, positions, starts, per_frame, ring)
    if tl.load(ends + tl.program_id(0) // across * ROWS // per_frame) == 0:  # padding, which comes last in a batch
        return

    total = tl.zeros([ROWS, OUTPUTS], tl.float32)
    blocks = tl.cdiv(channels, DEPTH)
    for step in range(taps * blocks):  # one loop, so that loads are pipelined across taps
        tap = step // blocks
        channel = step % blocks * DEPTH + tl.arange(0, DEPTH)
        back = (taps - 1 - tap) * dilation
        inputs = _load_history(
            x, tail, row - back, time - back, chunk_start, ring_start, ring, channel, channels, first_row
        )
        column = weight + (output[None, :] * taps + tap) * channels + channel[:, None]
        weights = tl.load(column, live_output[None, :] & (channel < channels)[:, None], 0.0)
        total = tl.dot(inputs, weights, total, input_precision=PRECISION)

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


@triton.jit(do_not_specialize=["slots", "positions", "starts", "rows", "per_frame", "dilation", "ring"])
def _depthwise(
    x: tl.tensor,
    tail: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    frequencies: tl.tensor,
    scales: tl.tensor,
    result: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    starts: tl.tensor,
    rows: int,
    per_frame: int,
    dilation: int,
    ring: int,
    channels: int,
    TAPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, channel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = channel < channels
    time, chunk_start, ring_start = _locate_rows(row, row < rows, slots, positions, starts, per_frame, ring)
    total = tl.zeros([BLOCK, BLOCK], tl.float32) + tl.load(bias + channel, live)[None, :]
    for tap in tl.static_range(TAPS):
        back = (TAPS - 1 - tap) * dilation
        inputs = _load_history(x, tail, row - back, time - back, chunk_start, ring_start, ring, channel, channels)
        total += inputs.to(tl.float32) * tl.load(weight + tap * channels + channel, live)[None, :]
    if frequencies is not None:
        frequency, scale = tl.load(frequencies + channel, live), tl.load(scales + channel, live)
        total += scale[None, :] * _sine_squared(frequency[None, :] * total)
    tl.store(result + row[:, None] * channels + channel[None, :], total, (row < rows)[:, None] & live[None, :])


@triton.jit(do_not_specialize=["slots", "positions", "ends", "per_frame", "ring"])
def _update_conv_state(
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
    frame, number = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row, channel = per_frame - 1 - number // channels, number % channels
    time = tl.load(positions + frame).to(tl.int32) * per_frame + row
    end = tl.load(ends + frame).to(tl.int32) * per_frame
    is_kept = (row >= 0) & (time >= end - ring)
    value = tl.load(x + (frame * per_frame + row) * channels + channel, is_kept)
    tl.store(tail + (tl.load(slots + frame) * ring + (time & (ring - 1))) * channels + channel, value, is_kept)
