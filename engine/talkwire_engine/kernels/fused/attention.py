"""Head norms, rotation, the cache append and attention, for one row and one KV head a program."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from talkwire_engine.interface import PAGE_POSITIONS
from talkwire_engine.kernels.operands import AttentionLayer, Rows

MANY_ROWS = 64


def attend(qkv: Tensor, rows: Rows, layer: AttentionLayer) -> Tensor:
    _, kv_heads, size = layer.keys.shape
    heads = qkv.shape[1] // size - 2 * kv_heads
    width = layer.page_table.shape[1]
    # A few rows are done soonest with many threads each. Many rows go through fastest with one warp each.
    is_wide = width > 1 and len(qkv) < MANY_ROWS
    block = PAGE_POSITIONS if width == 1 else 64 if is_wide else 32
    result = torch.empty(len(qkv), heads * size, dtype=qkv.dtype, device=qkv.device)
    for append, read in [(True, True)] if rows.one_per_slot else [(True, False), (False, True)]:
        _attend[len(qkv), kv_heads](
            qkv,
            result,
            rows.slots,
            rows.positions,
            layer.keys,
            layer.values,
            layer.page_table,
            layer.rotations,
            layer.head_norms,
            layer.eps,
            layer.window,
            width,
            KV_HEADS=kv_heads,
            GROUP=heads // kv_heads,
            SIZE=size,
            PAGE=PAGE_POSITIONS,
            BLOCK=block,
            APPEND=append,
            READ=read,
            num_warps=4 if is_wide and read else 1,
            num_stages=1,
        )
    return result


@triton.jit
def norm_rope(
    head: tl.tensor, live: tl.tensor, norm: tl.tensor, turn: tl.tensor, eps: float, SIZE: tl.constexpr
) -> tl.tensor:
    """Norm and rotate the heads that begin at `head`, [heads, 1]. Channels half a head apart turn together."""
    channel = tl.arange(0, SIZE)[None, :]
    partner = (channel + SIZE // 2) % SIZE
    own = tl.load(head + channel, live, 0.0).to(tl.float32)
    other = tl.load(head + partner, live, 0.0).to(tl.float32)
    cos = tl.load(turn + channel % (SIZE // 2))
    sin = tl.load(turn + SIZE // 2 + channel % (SIZE // 2))
    if norm is not None:
        scale = tl.rsqrt(tl.sum(own * own, 1, keep_dims=True) / SIZE + eps)
        own *= scale * tl.load(norm + channel).to(tl.float32)
        other *= scale * tl.load(norm + partner).to(tl.float32)
    return own * cos + tl.where(channel < SIZE // 2, -other, other) * sin


@triton.jit
def online_softmax(
    scores: tl.tensor, values: tl.tensor, peak: tl.tensor, mass: tl.tensor, mixed: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A running softmax, after some more keys."""
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    fade, weights = tl.exp(peak - new_peak), tl.exp(scores - new_peak[:, None])
    mixed = mixed * fade[:, None] + tl.dot(weights.to(values.dtype), values, input_precision="ieee")
    return new_peak, mass * fade + tl.sum(weights, 1), mixed


@triton.jit(do_not_specialize=["slots", "positions", "window", "width"])
def _attend(
    qkv: tl.tensor,
    result: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    page_table: tl.tensor,
    rotations: tl.tensor,
    norms: tl.tensor,
    eps: float,
    window: int,
    width: int,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK: tl.constexpr,
    APPEND: tl.constexpr,
    READ: tl.constexpr,
) -> None:
    row, kv_head = tl.program_id(0), tl.program_id(1)
    position = tl.load(positions + row).to(tl.int32)
    pages = page_table + tl.load(slots + row) * width
    turn = rotations + position * SIZE
    qkv += row * (GROUP + 2) * KV_HEADS * SIZE
    channel = tl.arange(0, SIZE)[None, :]

    if READ:
        # The query heads that share this KV head, padded to the 16 rows that a matrix product needs.
        member = tl.arange(0, 16)[:, None]
        head = kv_head * GROUP + member
        q = norm_rope(qkv + head * SIZE, member < GROUP, norms, turn, eps, SIZE).to(keys.dtype.element_ty)

    if APPEND:
        only = tl.zeros([1, 1], tl.int32)
        key = qkv + (GROUP * KV_HEADS + kv_head + only) * SIZE
        value = tl.load(key + KV_HEADS * SIZE + channel)
        cell = tl.load(pages + position // PAGE % width) * PAGE + position % PAGE
        target = (cell * KV_HEADS + kv_head) * SIZE + channel
        if norms is None:
            tl.store(keys + target, norm_rope(key, only == 0, norms, turn, eps, SIZE))
        else:
            tl.store(keys + target, norm_rope(key, only == 0, norms + SIZE, turn, eps, SIZE))
        tl.store(values + target, value)
        tl.debug_barrier()  # other threads of this program read them back below

    if READ:
        peak = tl.full([16], -float("inf"), tl.float32)
        mass = tl.zeros([16], tl.float32)
        mixed = tl.zeros([16, SIZE], tl.float32)
        start = tl.maximum(position - window + 1, 0)
        while start <= position:
            seen = start + tl.arange(0, BLOCK)
            live = seen <= position
            cells = tl.load(pages + seen // PAGE % width) * PAGE + seen % PAGE
            source = (cells[:, None] * KV_HEADS + kv_head) * SIZE + channel
            k = tl.load(keys + source, live[:, None], 0.0)
            v = tl.load(values + source, live[:, None], 0.0)
            scores = tl.dot(q, tl.trans(k), input_precision="ieee") * SIZE**-0.5
            peak, mass, mixed = online_softmax(tl.where(live[None, :], scores, -float("inf")), v, peak, mass, mixed)
            start += BLOCK
        tl.store(result + (row * GROUP * KV_HEADS + head) * SIZE + channel, mixed / mass[:, None], member < GROUP)
