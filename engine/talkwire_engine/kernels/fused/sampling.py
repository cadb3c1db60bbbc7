"""Temperature, top-k, top-p and the draw, for one row a program."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from talkwire_engine.kernels.operands import SamplingTensors


def sample(scores: Tensor, sampling: SamplingTensors, codebook: int) -> Tensor:
    rows, vocabulary = scores.shape
    ids = torch.empty(rows, dtype=torch.int64, device=scores.device)
    block = triton.next_power_of_2(vocabulary)
    _sample[(rows,)](scores, ids, *sampling, codebook, vocabulary, BLOCK=block, num_warps=max(block // 1024, 4))
    return ids


@triton.jit
def _mix(x: tl.tensor) -> tl.tensor:
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


@triton.jit
def _gap_threshold(gaps: tl.tensor, weights: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """The least gap up to which the weights reach `wanted`, found a bit at a time: no sort is needed."""
    found = tl.full([], 0, tl.int32)
    for bit in range(31):
        tried = found | (0x40000000 >> bit)
        found = tl.where(tl.sum(tl.where(gaps < tried, weights, 0)) < wanted, tried, found)
    return found


@triton.jit
def _top_k_threshold(gaps: tl.tensor, top_k: tl.tensor) -> tl.tensor:
    """As `_gap_threshold` with weights of one. It stops once exactly `top_k` lie below, which is about halfway."""
    found, bit = tl.full([], 0, tl.int32), tl.full([], 0x40000000, tl.int32)
    while bit > 0:
        tried = found | bit
        below = tl.sum((gaps < tried).to(tl.int32))
        found = tl.where(below < top_k, tried, tl.where(below == top_k, tried - 1, found))
        bit = tl.where(below == top_k, 0, bit >> 1)
    return found


@triton.jit(do_not_specialize=["temperatures", "top_ks", "top_ps", "seeds", "frames", "codebook"])
def _sample(
    scores: tl.tensor,
    ids: tl.tensor,
    temperatures: tl.tensor,
    top_ks: tl.tensor,
    top_ps: tl.tensor,
    seeds: tl.tensor,
    frames: tl.tensor,
    P_OF_WHOLE: tl.constexpr,
    codebook: int,
    vocabulary: int,
    BLOCK: tl.constexpr,
) -> None:
    row, candidate = tl.program_id(0), tl.arange(0, BLOCK)
    score = tl.load(scores + row * vocabulary + candidate, candidate < vocabulary, -float("inf"))
    temperature, top_p = tl.load(temperatures + row), tl.load(top_ps + row)
    top_k = tl.load(top_ks + row).to(tl.int32)
    seed, frame = tl.load(seeds + row).to(tl.uint32), tl.load(frames + row).to(tl.uint32)
    if temperature > 0:
        gap = tl.max(score) - score
        order = gap.to(tl.int32, bitcast=True)  # floats that are not negative sort as their bits do
        score = -gap / temperature
        mass = tl.sum(tl.exp(score))
        if top_k > 0:
            score = tl.where(order <= _top_k_threshold(order, top_k), score, -float("inf"))
        if top_p < 1:
            weights = tl.exp(score)
            if not P_OF_WHOLE:
                mass = tl.sum(weights)
            score = tl.where(order <= _gap_threshold(order, weights, top_p * mass), score, -float("inf"))
        key = _mix(_mix(_mix(seed) ^ frame) ^ tl.cast(codebook, tl.uint32))
        bits = _mix(key ^ _mix(candidate.to(tl.uint32)))
        score -= tl.log(-tl.log(((bits >> 9).to(tl.float32) + 0.5) / 8388608.0))
    # With NaN scores any id may win, and one past the table would fault the whole device.
    tl.store(ids + row, tl.minimum(tl.argmax(score, 0), vocabulary - 1))
