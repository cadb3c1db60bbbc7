"""Says which residual units `residual_unit.cu` can run, and launches it."""

from functools import cache

import torch
from torch import Tensor

from talkwire_engine.kernels.fused.convolution import update_conv_state
from talkwire_engine.kernels.hopper.nvrtc import Kernel, compile_cubin, is_hopper
from talkwire_engine.kernels.operands import Frames, ResidualUnit, Snake, WholeUnit

# These repeat the kernel's own constants.
THREADS, ROWS, TAPS, MAX_DILATION = 256, 128, 7, 9
SHARED_BYTES = {96: 72 << 10, 192: 108 << 10}  # by channels; wider units are as fast in Triton


def whole_unit(unit: ResidualUnit) -> WholeUnit | None:
    """Return this unit as one kernel, or None if it is not made for the unit or for this GPU."""
    first, second, channels = unit.first, unit.second, len(unit.first.bias)
    has_shape = first.weight.shape == (channels, TAPS * channels) and second.weight.shape == (channels, channels)
    fits = channels in SHARED_BYTES and first.dilation <= MAX_DILATION and first.weight.dtype == torch.bfloat16
    if not (has_shape and fits and first.tail is not None and is_hopper(first.weight.device)):
        return None
    kernel, tail = _load_kernel(channels), first.tail
    # As [groups of 8 inputs, outputs, 8], which is how the tensor cores read them.
    weights = torch.cat([first.weight, second.weight], 1).view(channels, -1, 8).transpose(0, 1).contiguous()
    parameters = torch.stack([*unit.entry, first.bias, *unit.between, second.bias])

    def run(x: Tensor, frames: Frames, following: Snake | None) -> Tensor:
        result, count = torch.empty_like(x), len(frames.slots)
        per_frame = len(x) // count
        tensors = x, tail, result, weights, parameters, *(following or (None, None)), *frames
        sizes = per_frame, first.dilation, tail.shape[1], first.first_row
        kernel.launch((-(-per_frame // ROWS), count), *tensors, *sizes)
        update_conv_state(x, frames, tail)
        return result

    return run


def compile_unit(channels: int) -> bytes:
    return compile_cubin("residual_unit.cu", CHANNELS=channels, SHARED_BYTES=SHARED_BYTES[channels])


@cache
def _load_kernel(channels: int) -> Kernel:
    return Kernel(compile_unit(channels), "run_unit", THREADS, SHARED_BYTES[channels])
