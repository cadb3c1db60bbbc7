"""A convolution over one whole clip, [time, channels], in float32.

It is a matrix product rather than `conv1d`, because cuDNN plans afresh for each new length, and every clip has one.
"""

from typing import Self

from torch import Tensor
from torch.nn import functional

from talkwire_engine.layers.builder import Builder


class ClipConv:
    """A convolution over a whole clip, which needs no state."""

    def __init__(
        self,
        build: Builder,
        inputs: int,
        outputs: int,
        taps: int = 1,
        stride: int = 1,
        dilation: int = 1,
        bias: bool = True,
    ) -> None:
        self._weight = build.exact("weight", outputs, inputs, taps).flatten(1)
        self._bias = build.exact("bias", outputs) if bias else None
        self._stride, self._dilation, self._span = stride, dilation, (taps - 1) * dilation + 1

    def centred(self, x: Tensor) -> Tensor:
        """Keeps the length, by mirroring the ends."""
        return self._run(x, self._span // 2, self._span // 2, "reflect")

    def causal(self, x: Tensor, padding: str = "constant") -> Tensor:
        return self._run(x, self._span - self._stride, -len(x) % self._stride, padding)

    def unpadded(self, x: Tensor) -> Tensor:
        """This one also takes a batch."""
        windows = x.unfold(-2, self._span, self._stride)[..., :: self._dilation]
        return functional.linear(windows.flatten(-2), self._weight, self._bias)

    def in_float64(self) -> Self:
        self._weight, self._bias = self._weight.double(), None if self._bias is None else self._bias.double()
        return self

    def _run(self, x: Tensor, left: int, right: int, padding: str) -> Tensor:
        if left or right:
            x = functional.pad(x.T[None], (left, right), padding)[0].T
        return self.unpadded(x)
