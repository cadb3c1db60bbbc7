"""What goes around cuBLAS's matrix products, which kernels of our own do not beat."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024


def logits(hidden: Tensor, weight: Tensor) -> Tensor:
    if hidden.dtype == torch.float32:
        return hidden @ weight.T
    return torch.mm(hidden, weight.T, torch.float32)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    result = torch.empty_like(x)
    _rms_norm[(len(x),)](x, weight, result, eps, len(weight), BLOCK=triton.next_power_of_2(len(weight)))
    return result


@triton.jit
def _rms_norm(x: tl.tensor, weight: tl.tensor, result: tl.tensor, eps: float, width: int, BLOCK: tl.constexpr) -> None:
    column = tl.arange(0, BLOCK)
    place, live = tl.program_id(0) * width + column, column < width
    row, gain = tl.load(x + place, live, 0.0).to(tl.float32), tl.load(weight + column, live).to(tl.float32)
    tl.store(result + place, row * tl.rsqrt(tl.sum(row * row) / width + eps) * gain, live)


def gated_norm(x: Tensor, branch: Tensor, modulation: Tensor, eps: float) -> Tensor:
    result, (rows, width) = torch.empty_like(branch), x.shape
    _gated_norm[(rows,)](x, branch, modulation, result, eps, width, BLOCK=triton.next_power_of_2(width))
    return result


@triton.jit
def _gated_norm(
    x: tl.tensor,
    branch: tl.tensor,
    modulation: tl.tensor,
    result: tl.tensor,
    eps: float,
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    column = tl.arange(0, BLOCK)
    place, live = tl.program_id(0) * width + column, column < width
    gate = tl.load(modulation + column, live, 0.0)
    gain, shift = tl.load(modulation + width + column, live), tl.load(modulation + 2 * width + column, live)
    row = tl.load(x + place, live, 0.0) + gate * tl.load(branch + place, live, 0.0).to(tl.float32)
    tl.store(x + place, row, live)
    row = tl.where(live, row - tl.sum(row) / width, 0.0)
    tl.store(result + place, row * tl.rsqrt(tl.sum(row * row) / width + eps) * gain + shift, live)


def swiglu(gate_and_up: Tensor) -> Tensor:
    rows, width = len(gate_and_up), gate_and_up.shape[1] // 2
    result = gate_and_up.new_empty(rows, width)
    _swiglu[rows, triton.cdiv(width, BLOCK)](gate_and_up, result, width, BLOCK=BLOCK)
    return result


@triton.jit
def _swiglu(source: tl.tensor, result: tl.tensor, width: int, BLOCK: tl.constexpr) -> None:
    row, column = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = column < width
    gate = tl.load(source + 2 * row * width + column, live).to(tl.float32)
    up = tl.load(source + (2 * row + 1) * width + column, live).to(tl.float32)
    tl.store(result + row * width + column, gate / (1 + tl.exp(-gate)) * up, live)
