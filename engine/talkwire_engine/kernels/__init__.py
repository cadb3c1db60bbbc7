"""The operations that are worth a kernel of their own. `plain` has each in torch, and `fused` its Triton twin."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from talkwire_engine.kernels import plain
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
    WholeStack,
    WholeUnit,
)


class Kernels(NamedTuple):
    """One implementation of every kernel: all in plain torch, or all fused."""

    attend: Callable[[Tensor, Rows, AttentionLayer], Tensor]
    attend_within: Callable[[Tensor, int, int, Tensor], Tensor]
    attend_blocks: Callable[[Tensor, Blocks, Tensor, Tensor], Tensor]
    gated_norm: Callable[[Tensor, Tensor, Tensor, float], Tensor]
    rms_norm: Callable[[Tensor, Tensor, float], Tensor]
    swiglu: Callable[[Tensor], Tensor]
    add_experts: Callable[[Tensor, Tensor, Experts], None]
    logits: Callable[[Tensor, Tensor], Tensor]
    sample: Callable[[Tensor, SamplingTensors, int], Tensor]
    convolve: Callable[[Tensor, Frames, Conv, Tensor | None, Snake | None, bool], tuple[Tensor, Tensor]]
    depthwise: Callable[[Tensor, Frames, Conv, Snake | None], Tensor]
    update_conv_state: Callable[[Tensor, Frames, Tensor], None]
    whole_stack: Callable[[Sequence[Block], Sequence[AttentionLayer]], WholeStack | None]
    whole_unit: Callable[[ResidualUnit], WholeUnit | None]


PLAIN = Kernels(*(getattr(plain, name) for name in Kernels._fields))


def load_fused() -> Kernels:
    from talkwire_engine.kernels.fused import bidirectional, convolution, experts, products, sampling
    from talkwire_engine.kernels.hopper import attention, residual_unit, stack

    return Kernels(
        attention.attend,
        bidirectional.attend_within,
        bidirectional.attend_blocks,
        products.gated_norm,
        products.rms_norm,
        products.swiglu,
        experts.add_experts,
        products.logits,
        sampling.sample,
        convolution.convolve,
        convolution.depthwise,
        convolution.update_conv_state,
        stack.whole_stack,
        residual_unit.whole_unit,
    )
