"""What every layer is made from."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from talkwire_engine.kernels import Kernels
from talkwire_engine.layers.weights import WeightNormed, Weights


@dataclass(frozen=True)
class Builder:
    """Gives a layer its weights, dtype and kernels. `build / "name"` steps into a part of the checkpoint."""

    weights: Weights
    device: torch.device
    dtype: torch.dtype
    kernels: Kernels
    tf32: bool = False  # whether products in float32 may round their operands
    prefix: str = ""
    states: list[Tensor] = field(default_factory=list)  # all that `state` has made, under any prefix

    def __truediv__(self, name: str | int) -> "Builder":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def in_float32(self) -> "Builder":
        """Return a builder for a part that bfloat16 would harm. Unless float32 was asked for, TF32 will do."""
        return replace(self, dtype=torch.float32, tf32=self.dtype != torch.float32)

    def weight_normed(self, gain: str, direction: str) -> "Builder":
        return replace(self, weights=WeightNormed(self.weights, gain, direction))

    def exact(self, name: str, *shape: int) -> Tensor:
        """Take a tensor in float32."""
        return self.weights.take(self.prefix + name, *shape)

    def take(self, name: str, *shape: int) -> Tensor:
        return self.exact(name, *shape).to(self.dtype)

    def linear(self, name: str, inputs: int, outputs: int) -> tuple[Tensor, Tensor]:
        """Take a weight and a bias, for `functional.linear`."""
        return self.take(f"{name}.weight", outputs, inputs), self.take(f"{name}.bias", outputs)

    def exact_linear(self, name: str, inputs: int, outputs: int) -> tuple[Tensor, Tensor]:
        return self.exact(f"{name}.weight", outputs, inputs), self.exact(f"{name}.bias", outputs)

    def state(self, *shape: int) -> Tensor:
        """Make state, left unwritten: nothing reads it before writing it, and on a CPU unused memory is free."""
        self.states.append(torch.empty(shape, dtype=self.dtype, device=self.device))
        return self.states[-1]
