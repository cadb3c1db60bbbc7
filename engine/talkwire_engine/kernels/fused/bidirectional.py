"""Attention in which rows also see rows after them, for one sequence and one head a program."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from talkwire_engine.kernels.fused.attention import norm_rope, online_softmax
from talkwire_engine.kernels.operands import Blocks


def attend_within(qkv: Tensor, length: int, kv_heads: int, rotations: Tensor) -> Tensor:
    size = rotations.shape[1]
    heads = qkv.shape[1] // size - 2 * kv_heads
    result = qkv.new_empty(len(qkv), heads * size)
    rows = max(triton.next_power_of_2(length), 16)
    _attend_within[len(qkv) // length, heads](qkv, result, rotations, length, heads, kv_heads, size, rows, num_warps=2)
    return result


@triton.jit
def _attend_within(
    qkv: tl.tensor,
    result: tl.tensor,
    rotations: tl.tensor,
    LENGTH: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    head, position, channel = tl.program_id(1), tl.arange(0, ROWS)[:, None], tl.arange(0, SIZE)[None, :]
    row, live = tl.program_id(0) * LENGTH + position, position < LENGTH
    qkv += row * (HEADS + 2 * KV_HEADS) * SIZE
    key = qkv + (HEADS + head // (HEADS // KV_HEADS)) * SIZE
    turn = rotations + tl.minimum(position, LENGTH - 1) * SIZE
    v = tl.load(key + KV_HEADS * SIZE + channel, live, 0.0)
    q = norm_rope(qkv + head * SIZE, live, None, turn, 0.0, SIZE).to(v.dtype)
    k = norm_rope(key, live, None, turn, 0.0, SIZE).to(v.dtype)
    scores = tl.dot(q, tl.trans(k), input_precision="ieee") * SIZE**-0.5
    scores = tl.where(tl.arange(0, ROWS)[None, :] < LENGTH, scores, -float("inf"))
    weights = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
    mixed = tl.dot(weights.to(v.dtype), v, input_precision="ieee") / tl.sum(weights, 1, keep_dims=True)
    tl.store(result + (row * HEADS + head) * SIZE + channel, mixed, live)


def attend_blocks(qkv: Tensor, blocks: Blocks, cache: Tensor, rotations: Tensor) -> Tensor:
    _, block, _, heads, size = cache.shape
    result = qkv.new_empty(len(qkv), heads * size)
    is_narrow = qkv.dtype == torch.bfloat16
    for append in (True, False):  # a block may see another of the same batch
        _attend_blocks[len(blocks.pages), heads](
            qkv,
            result,
            cache,
            rotations,
            *blocks,
            blocks.pages.shape[1],
            BLOCK=block,
            HEADS=heads,
            SIZE=size,
            ROWS=triton.next_power_of_2(block),
            KEYS=128 if is_narrow else 32,
            APPEND=append,
            num_stages=3 if is_narrow else 1,
        )
    return result


@triton.jit(do_not_specialize=["pages", "indices", "lengths", "width"])
def _attend_blocks(
    qkv: tl.tensor,
    result: tl.tensor,
    cache: tl.tensor,
    rotations: tl.tensor,
    pages: tl.tensor,
    indices: tl.tensor,
    lengths: tl.tensor,
    width: int,
    BLOCK: tl.constexpr,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    APPEND: tl.constexpr,
) -> None:
    sequence, head = tl.program_id(0), tl.program_id(1)
    place, channel = tl.arange(0, ROWS)[:, None], tl.arange(0, SIZE)[None, :]
    row, live = sequence * BLOCK + place, place < BLOCK
    index = tl.load(indices + sequence)
    pages += sequence * width
    cache += head * SIZE
    own = qkv + ((3 * row + APPEND) * HEADS + head) * SIZE  # its keys when appending, else its queries
    if head == 0:
        turn = rotations + (index * BLOCK + tl.minimum(place, BLOCK - 1)) * SIZE
        x = norm_rope(own, live, None, turn, 0.0, SIZE).to(qkv.dtype.element_ty)
    else:
        x = tl.load(own + channel, live, 0.0)

    if APPEND:
        target = cache + (tl.load(pages + index) * BLOCK + place) * 2 * HEADS * SIZE + channel
        tl.store(target, x, live)
        tl.store(target + HEADS * SIZE, tl.load(own + HEADS * SIZE + channel, live), live)
    else:
        length = tl.load(lengths + sequence).to(tl.int32)
        peak = tl.full([ROWS], -float("inf"), tl.float32)
        mass = tl.zeros([ROWS], tl.float32)
        mixed = tl.zeros([ROWS, SIZE], tl.float32)
        for start in range(0, length, KEYS):
            seen = start + tl.arange(0, KEYS)
            cells = tl.load(pages + seen // BLOCK, seen < length, 0) * BLOCK + seen % BLOCK
            source = cache + cells[:, None] * 2 * HEADS * SIZE + channel
            k = tl.load(source, seen[:, None] < length, 0.0)
            v = tl.load(source + HEADS * SIZE, seen[:, None] < length, 0.0)
            scores = tl.dot(x, tl.trans(k), input_precision="ieee") * SIZE**-0.5
            peak, mass, mixed = online_softmax(
                tl.where(seen[None, :] < length, scores, -float("inf")), v, peak, mass, mixed
            )
        tl.store(result + (row * HEADS + head) * SIZE + channel, mixed / mass[:, None], live)
