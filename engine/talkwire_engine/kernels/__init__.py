"""The operations that are worth a kernel of their own. `plain` has each in torch, and `fused` its Triton twin."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from talkwire_engine.kernels import plain
from talkwire_engine.kernels.operands import AttentionLayer, Conv, Draws, Frames, Rows, Snake


class Kernels(NamedTuple):
    attend: Callable[[Tensor, Rows, AttentionLayer], Tensor]
    rms_norm: Callable[[Tensor, Tensor, float], Tensor]
    swiglu: Callable[[Tensor], Tensor]
    logits: Callable[[Tensor, Tensor], Tensor]
    sample: Callable[[Tensor, Draws, int], Tensor]
    convolve: Callable[[Tensor, Frames, Conv, Tensor | None, Snake | None, bool], tuple[Tensor, Tensor]]
    remember: Callable[[Tensor, Frames, Tensor], None]


PLAIN = Kernels(plain.attend, plain.rms_norm, plain.swiglu, plain.logits, plain.sample, plain.convolve, plain.remember)


def load_fused() -> Kernels:
    from talkwire_engine.kernels.fused import attention, convolution, products, sampling

    return Kernels(
        attention.attend,
        products.rms_norm,
        products.swiglu,
        products.logits,
        sampling.sample,
        convolution.convolve,
        convolution.remember,
    )
