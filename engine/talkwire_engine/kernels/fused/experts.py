"""A sparse mixture of experts in fixed shapes. Rows are grouped by expert, so only the chosen weights are read.

A *pair* is a row and one of its experts. Each pair's output has a place of its own, and a row's are summed in a fixed
order, so the result does not depend on the order in which rows joined their groups.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from talkwire_engine.kernels.fused.products import logits
from talkwire_engine.kernels.operands import Experts

FEW_ROWS, MANY_ROWS = 8, 512
SUM_BLOCK = 256


class Tile(NamedTuple):
    """The part of one expert's product that a program computes."""

    pairs: int
    outputs: int
    depth: int


def choose_tile(rows: int, dtype: torch.dtype) -> Tile:
    """A few rows need narrow tiles to occupy the whole GPU. With many, a tile should hold all of an expert's pairs."""
    if dtype == torch.float32:
        return Tile(16, 64, 32)
    return Tile(16, 32, 128) if rows <= FEW_ROWS else Tile(32 if rows <= MANY_ROWS else 64, 128, 64)


def add_experts(x: Tensor, normed: Tensor, experts: Experts) -> None:
    (rows, width), count = x.shape, len(experts.down)
    per_row = experts.chosen + experts.shared
    block = max(triton.next_power_of_2(count), 32)
    scores = logits(normed, experts.router)
    sizes = x.new_zeros(count, dtype=torch.int32)
    groups = x.new_empty(count, rows, dtype=torch.int32)
    shares = x.new_empty(rows * per_row, dtype=torch.float32)
    _route[(rows,)](
        scores,
        sizes,
        groups,
        shares,
        rows,
        SCORES=scores.shape[1],
        ROUTED=count - experts.shared,
        CHOSEN=experts.chosen,
        SHARED=experts.shared,
        BLOCK=block,
        num_warps=1,
    )
    tile = choose_tile(rows, x.dtype)
    most_tiles = min(len(shares), count + len(shares) // tile.pairs)

    def multiply(inputs: Tensor, weights: Tensor, is_first: bool) -> Tensor:
        _, outputs, channels = weights.shape
        result = x.new_empty(len(shares), outputs // 2 if is_first else outputs)
        _multiply_groups[triton.cdiv(outputs, tile.outputs), most_tiles](
            inputs,
            weights,
            result,
            sizes,
            groups,
            shares,
            rows,
            EXPERTS=count,
            PER_ROW=per_row,
            CHANNELS=channels,
            OUTPUTS=outputs,
            IS_FIRST=is_first,
            BLOCK=block,
            TILE_PAIRS=tile.pairs,
            TILE_OUTPUTS=tile.outputs,
            DEPTH=tile.depth,
            num_stages=4,
        )
        return result

    outputs = multiply(multiply(normed, experts.gate_and_up, is_first=True), experts.down, is_first=False)
    _add_pairs[rows, triton.cdiv(width, SUM_BLOCK)](x, outputs, width, PER_ROW=per_row, BLOCK=SUM_BLOCK, num_warps=1)


@triton.jit(do_not_specialize=["rows"])
def _route(
    scores: tl.tensor,
    sizes: tl.tensor,
    groups: tl.tensor,
    shares: tl.tensor,
    rows: int,
    SCORES: tl.constexpr,
    ROUTED: tl.constexpr,
    CHOSEN: tl.constexpr,
    SHARED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, expert = tl.program_id(0), tl.arange(0, BLOCK)
    score = tl.load(scores + row * SCORES + expert, expert < ROUTED, 0.0)
    # A row that is not finite must still choose real experts, each once, or the products would leave their memory.
    score = tl.where(expert < ROUTED, tl.where(tl.abs(score) < 1e30, score, 0.0), -float("inf"))
    rank = tl.full([BLOCK], -1, tl.int32)
    for place in tl.static_range(CHOSEN):
        rank = tl.where(expert == tl.argmax(tl.where(rank < 0, score, -float("inf")), 0), place, rank)
    weight = tl.where(rank >= 0, tl.exp(score - tl.max(score)), 0.0)
    is_shared = (expert >= ROUTED) & (expert < ROUTED + SHARED)
    share = tl.where(is_shared, tl.sigmoid(tl.load(scores + row * SCORES + ROUTED)), weight / tl.sum(weight))
    rank = tl.where(is_shared, CHOSEN + expert - ROUTED, rank)
    pair = row * (CHOSEN + SHARED) + rank
    seat = tl.atomic_add(sizes + expert, 1, rank >= 0, sem="relaxed")
    tl.store(groups + expert * rows + seat, pair, rank >= 0)
    tl.store(shares + pair, share, rank >= 0)


@triton.jit(do_not_specialize=["rows"])
def _multiply_groups(
    inputs: tl.tensor,
    weights: tl.tensor,
    result: tl.tensor,
    sizes: tl.tensor,
    groups: tl.tensor,
    shares: tl.tensor,
    rows: int,
    EXPERTS: tl.constexpr,
    PER_ROW: tl.constexpr,
    CHANNELS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    IS_FIRST: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE_PAIRS: tl.constexpr,
    TILE_OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """The first product reads a pair's row, and ends in SwiGLU and the pair's share. The second reads that result."""
    # The groups' tiles are numbered end to end. The grid has room for the worst case, so the last may have no work.
    tile, each = tl.program_id(1), tl.arange(0, BLOCK)
    size = tl.load(sizes + each, each < EXPERTS, 0)
    tiles = (size + TILE_PAIRS - 1) // TILE_PAIRS
    is_before = tl.cumsum(tiles, 0) <= tile
    expert = tl.sum(is_before.to(tl.int32))
    if expert < EXPERTS:
        seat = (tile - tl.sum(tl.where(is_before, tiles, 0))) * TILE_PAIRS + tl.arange(0, TILE_PAIRS)
        live = seat < tl.load(sizes + expert)
        pair = tl.load(groups + expert * rows + seat, live, 0)
        source = pair // PER_ROW if IS_FIRST else pair
        output = tl.program_id(0) * TILE_OUTPUTS + tl.arange(0, TILE_OUTPUTS)
        matrix = weights + expert.to(tl.int64) * (OUTPUTS * CHANNELS) + output[None, :] * CHANNELS

        total = tl.zeros([TILE_PAIRS, TILE_OUTPUTS], tl.float32)
        for start in range(0, CHANNELS, DEPTH):
            channel = start + tl.arange(0, DEPTH)
            inside = channel < CHANNELS
            left = tl.load(inputs + source[:, None] * CHANNELS + channel[None, :], live[:, None] & inside[None, :], 0.0)
            right = tl.load(matrix + channel[:, None], (output < OUTPUTS)[None, :] & inside[:, None], 0.0)
            total = tl.dot(left, right, total, input_precision="ieee")

        if IS_FIRST:
            gate, up = tl.split(tl.reshape(total, [TILE_PAIRS, TILE_OUTPUTS // 2, 2]))
            inner = tl.program_id(0) * (TILE_OUTPUTS // 2) + tl.arange(0, TILE_OUTPUTS // 2)[None, :]
            activated = gate * tl.sigmoid(gate) * up * tl.load(shares + pair)[:, None]
            tl.store(result + pair[:, None] * (OUTPUTS // 2) + inner, activated, live[:, None] & (inner < OUTPUTS // 2))
        else:
            place = pair[:, None] * OUTPUTS + output[None, :]
            tl.store(result + place, total, live[:, None] & (output < OUTPUTS)[None, :])


@triton.jit
def _add_pairs(x: tl.tensor, outputs: tl.tensor, width: int, PER_ROW: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row, column = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = column < width
    total = tl.load(x + row * width + column, live).to(tl.float32)
    for rank in tl.static_range(PER_ROW):
        total += tl.load(outputs + (row * PER_ROW + rank) * width + column, live).to(tl.float32)
    tl.store(x + row * width + column, total, live)
