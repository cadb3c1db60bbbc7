"""The kernels in plain torch. They run on any device, and define what their Triton twins must compute."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.interface import PAGE_POSITIONS
from talkwire_engine.kernels.operands import (
    AttentionLayer,
    Block,
    Blocks,
    Conv,
    Experts,
    Frames,
    ResidualUnit,
    Rows,
    SamplingTensors,
    Snake,
)


def attend(qkv: Tensor, rows: Rows, layer: AttentionLayer) -> Tensor:
    """Norm and rotate queries and keys, append to the cache, and attend: [rows, query heads * head size]."""
    _, kv_heads, size = layer.keys.shape
    heads = qkv.view(len(qkv), -1, size)
    q, k, v = heads[:, : -2 * kv_heads].float(), heads[:, -2 * kv_heads : -kv_heads].float(), heads[:, -kv_heads:]
    if layer.head_norms is not None:
        q, k = (functional.rms_norm(x, [size], layer.head_norms[i].float(), layer.eps) for i, x in enumerate((q, k)))
    q, k = (rotate(x, layer.rotations[rows.positions]).to(qkv.dtype) for x in (q, k))
    cells = _cells(layer, rows.slots, rows.positions)
    layer.keys[cells], layer.values[cells] = k, v

    members: dict[int, list[int]] = {}
    for row, slot in enumerate(rows.slots.tolist()):
        members.setdefault(slot, []).append(row)
    positions = rows.positions.tolist()
    result = torch.empty_like(q)
    for slot, own in members.items():
        seen = torch.arange(max(positions[own[0]] - layer.window + 1, 0), positions[own[-1]] + 1, device=q.device)
        cells = _cells(layer, slot, seen)
        age = rows.positions[own, None] - seen
        queries, keys, values = (x.transpose(0, 1)[None] for x in (q[own], layer.keys[cells], layer.values[cells]))
        visible = (age >= 0) & (age < layer.window)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, visible, enable_gqa=True)
        result[own] = mixed[0].transpose(0, 1)
    return result.flatten(1)


def whole_stack(blocks: Sequence[Block], layers: Sequence[AttentionLayer]) -> None:
    """In plain torch, `Transformer` always runs its layers one by one."""


def attend_within(qkv: Tensor, length: int, kv_heads: int, rotations: Tensor) -> Tensor:
    """Over short sequences of one length, laid end to end. A row sees all of its own."""
    heads = qkv.view(len(qkv) // length, length, -1, rotations.shape[1])
    q, k = rotate(heads[:, :, :-kv_heads].float(), rotations[:length]).to(qkv.dtype).tensor_split([-kv_heads], 2)
    queries, keys, values = (x.transpose(1, 2) for x in (q, k, heads[:, :, -kv_heads:]))
    mixed = functional.scaled_dot_product_attention(queries, keys, values, enable_gqa=True)
    return mixed.transpose(1, 2).reshape(len(qkv), -1)


def attend_blocks(qkv: Tensor, blocks: Blocks, cache: Tensor, rotations: Tensor) -> Tensor:
    """Rotate the first head alone, keep keys and values in `cache`, [pages, block, 2, heads, size], and attend."""
    _, block, _, heads, size = cache.shape
    parts = qkv.view(-1, 3, heads, size).clone()
    positions = blocks.indices[:, None] * block + torch.arange(block, device=qkv.device)
    parts[:, :2, 0] = rotate(parts[:, :2, 0].float(), rotations[positions.flatten()])
    parts = parts.unflatten(0, (-1, block))
    cache[blocks.pages.gather(1, blocks.indices[:, None])[:, 0]] = parts[:, :, 1:]
    results = []
    for own, pages, length in zip(parts, blocks.pages, blocks.lengths.tolist(), strict=True):
        keys, values = cache[pages[: -(-length // block)]].flatten(0, 1)[:length].permute(1, 2, 0, 3)
        mixed = functional.scaled_dot_product_attention(own[:, 0].transpose(0, 1), keys, values)
        results.append(mixed.transpose(0, 1).flatten(1))
    return torch.cat(results)


def rotate(x: Tensor, rotations: Tensor) -> Tensor:
    (u, v), (cos, sin) = x.chunk(2, -1), rotations[:, None].chunk(2, -1)
    return torch.cat([u * cos - v * sin, v * cos + u * sin], -1)


def _cells(layer: AttentionLayer, slots: Tensor | int, positions: Tensor) -> Tensor:
    pages = layer.page_table[slots, positions // PAGE_POSITIONS % layer.page_table.shape[1]]
    return pages * PAGE_POSITIONS + positions % PAGE_POSITIONS


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, eps)


def gated_norm(x: Tensor, branch: Tensor, modulation: Tensor, eps: float) -> Tensor:
    """Add a branch to `x`, which is float32, and return its layer norm. `modulation` is a gate, a gain and a shift."""
    gate, gain, shift = modulation
    return functional.layer_norm(x.add_(gate * branch), gain.shape, gain, shift, eps).to(branch.dtype)


def swiglu(gate_and_up: Tensor) -> Tensor:
    gate, up = gate_and_up.chunk(2, -1)
    return functional.silu(gate) * up


def add_experts(x: Tensor, normed: Tensor, experts: Experts) -> None:
    """Add the experts' outputs for `normed` to `x`, weighted by a softmax of the chosen scores, or the shared gate."""
    scores, routed = logits(normed, experts.router), len(experts.down) - experts.shared
    best, chosen = scores[:, :routed].topk(experts.chosen)
    shared = torch.arange(routed, len(experts.down), device=x.device).expand(len(x), -1)
    chosen = torch.cat([chosen, shared], 1)
    shares = torch.cat([best.softmax(1), scores[:, routed, None].sigmoid().expand_as(shared)], 1)
    total = torch.zeros_like(x, dtype=torch.float32)
    for expert in chosen.unique().tolist():
        rows, ranks = torch.nonzero(chosen == expert, as_tuple=True)
        gate, up = functional.linear(normed[rows], experts.gate_and_up[expert]).unflatten(1, (-1, 2)).unbind(2)
        total[rows] += functional.linear(functional.silu(gate) * up, experts.down[expert]) * shares[rows, ranks, None]
    x += total


def logits(hidden: Tensor, weight: Tensor) -> Tensor:
    return functional.linear(hidden.float(), weight.float())


def sample(scores: Tensor, sampling: SamplingTensors, codebook: int) -> Tensor:
    """Draw one id a row. The noise is a hash of (seed, frame, codebook, id), so no row depends on another."""
    vocabulary = scores.shape[1]
    temperature, top_p = sampling.temperature[:, None], sampling.top_p[:, None]
    gaps = scores.amax(1, keepdim=True) - scores
    ranked = gaps.sort().values
    top_k = torch.where(sampling.top_k > 0, sampling.top_k, vocabulary).clamp(max=vocabulary)
    widest = ranked.gather(1, top_k[:, None] - 1)
    weights = torch.where(ranked <= widest, torch.exp(-ranked / temperature), 0).cumsum(1)
    mass = torch.exp(-ranked / temperature).sum(1, keepdim=True) if sampling.p_of_whole else weights[:, -1:]
    reaches_p = (weights < top_p * mass).sum(1, keepdim=True).clamp(max=vocabulary - 1)
    widest = torch.where(top_p < 1, ranked.gather(1, reaches_p).minimum(widest), widest)

    key = _mix(_mix(_mix(sampling.seed) ^ sampling.frame) ^ codebook)
    bits = _mix(key[:, None] ^ _mix(torch.arange(vocabulary, device=scores.device)))
    gumbel = -torch.log(-torch.log(((bits >> 9) + 0.5) / 2**23))
    noisy = torch.where(gaps <= widest, gumbel - gaps / temperature, -torch.inf)
    return torch.where(temperature > 0, noisy, scores).argmax(1)


def _mix(x: Tensor) -> Tensor:
    """MurmurHash3's 32-bit finaliser."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B & 0xFFFFFFFF
    x = (x ^ (x >> 13)) * 0xC2B2AE35 & 0xFFFFFFFF
    return x ^ (x >> 16)


def convolve(
    x: Tensor, frames: Frames, conv: Conv, skip: Tensor | None, snake: Snake | None, keep_sum: bool
) -> tuple[Tensor, Tensor]:
    """The sum `conv(x) + skip`, and that through `snake`. Without `keep_sum` the first is undefined."""
    taps = conv.weight.shape[1] // x.shape[1]
    columns = x if taps == 1 else _taps_of(x, frames, conv, taps).flatten(1)
    dtype = torch.float32 if conv.float32_output else x.dtype
    total = functional.linear(columns.to(dtype), conv.weight.to(dtype)) + conv.bias
    if skip is not None:
        total += skip
    return total.to(dtype), _activated(total, snake).to(dtype)


def whole_unit(unit: ResidualUnit) -> None:
    """In plain torch, `ResidualUnits` always runs its convolutions one by one."""


def depthwise(x: Tensor, frames: Frames, conv: Conv, snake: Snake | None) -> Tensor:
    """Each channel convolved alone, and then through `snake`."""
    total = torch.sum(_taps_of(x, frames, conv, len(conv.weight)) * conv.weight, 1) + conv.bias
    return _activated(total, snake).to(torch.float32 if conv.float32_output else x.dtype)


def _activated(x: Tensor, snake: Snake | None) -> Tensor:
    return x if snake is None else x + snake.scale * torch.sin(snake.frequency * x) ** 2


def _taps_of(x: Tensor, frames: Frames, conv: Conv, taps: int) -> Tensor:
    """For each row, the rows that a causal convolution reads: [rows, taps, channels]."""
    per_frame, tail, dilation = len(x) // len(frames.slots), conv.tail, conv.dilation
    back = torch.arange((taps - 1) * dilation, -1, -dilation, device=x.device)
    # [frames, rows a frame, taps], as places in this batch and as times in each stream
    places = torch.arange(len(x), device=x.device).view(-1, per_frame, 1) - back
    times = frames.positions[:, None, None] * per_frame + places[0]
    rows = x[places.clamp(min=0)]
    if tail is not None:
        in_chunk = times >= frames.starts[:, None, None] * per_frame
        rows = torch.where(in_chunk[..., None], rows, tail[frames.slots[:, None, None], times % tail.shape[1]])
    return torch.where(times[..., None] >= conv.first_row, rows, 0).flatten(0, 1)


def update_conv_state(x: Tensor, frames: Frames, tail: Tensor) -> None:
    """Write each chunk's last rows to its stream's tail."""
    per_frame, ring = len(x) // len(frames.slots), tail.shape[1]
    times = frames.positions[:, None] * per_frame + torch.arange(per_frame, device=x.device)
    frame, row = torch.nonzero(times >= frames.ends[:, None] * per_frame - ring, as_tuple=True)
    tail[frames.slots[frame], times[frame, row] % ring] = x[frame * per_frame + row]
