"""What every layer is made from."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from talkwire_engine.kernels import Kernels
from talkwire_engine.weights import Weights


@dataclass(frozen=True)
class Builder:
    weights: Weights
    device: torch.device
    dtype: torch.dtype
    kernels: Kernels
    prefix: str = ""
    states: list[Tensor] = field(default_factory=list)  # all that `state` has made, under any prefix

    def __truediv__(self, name: str | int) -> "Builder":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def exact(self, name: str, *shape: int) -> Tensor:
        """In float32."""
        return self.weights.take(self.prefix + name, *shape)

    def take(self, name: str, *shape: int) -> Tensor:
        return self.exact(name, *shape).to(self.dtype)

    def linear(self, name: str, inputs: int, outputs: int) -> tuple[Tensor, Tensor]:
        """A weight and a bias, for `functional.linear`."""
        return self.take(f"{name}.weight", outputs, inputs), self.take(f"{name}.bias", outputs)

    def state(self, *shape: int) -> Tensor:
        """Left unwritten: nothing reads a stream's state before writing it, and on a CPU unused memory is free."""
        self.states.append(torch.empty(shape, dtype=self.dtype, device=self.device))
        return self.states[-1]
