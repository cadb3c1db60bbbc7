"""The last step of every code2wav."""

import torch
from torch import Tensor

from talkwire_engine.interface import NOT_A_NUMBER


def to_pcm(samples: Tensor) -> Tensor:
    """Convert floats to 16 bits, with NaN as `NOT_A_NUMBER`. It overwrites `samples`."""
    return samples.clamp_(-1, 1).mul_(32767).round_().nan_to_num_(NOT_A_NUMBER).to(torch.int16)
