"""What a talker on a paged KV cache has, whatever it makes of its rows."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

from talkwire_engine.config.schema import TorchTalker
from talkwire_engine.interface import PAGE_POSITIONS, Step
from talkwire_engine.runtime.graphs import DeviceStream, GraphRunner, capture_sizes
from talkwire_engine.runtime.loader import Sizes


class TalkerNetwork(Protocol):
    def allocate(self, slots: int, pages: int, max_positions: int, max_rows: int) -> None: ...

    def forward(self, table: Tensor) -> Tensor:
        """Read rows of any streams. Each is a slot, a position, its page, the slot that keeps its output, and input."""

    def sample(self, table: Tensor) -> Tensor:
        """Make a frame from the output that each slot has kept. Each row is a slot, and settings."""


class PagedTalker:
    def __init__(
        self,
        net: TalkerNetwork,
        stream: DeviceStream,
        stage: TorchTalker,
        sizes: Sizes,
        idle_input: Sequence[int],
        settings: int,
    ) -> None:
        self._stream, self._max_positions = stream, stage.max_model_len
        self.max_batch, self.pages = min(stage.max_batch_size, sizes.turns), sizes.pages
        self.max_prompt_positions = min(stage.max_num_batched_tokens, stage.max_model_len)
        self._spare_slot = spare = sizes.turns  # with one more page, it takes what padding rows write
        max_rows = self.max_batch + self.max_prompt_positions
        net.allocate(spare + 1, self.pages + 1, stage.max_model_len, max_rows)
        self._forward = GraphRunner(
            net.forward, stream, capture_sizes(max_rows), idle=(spare, 0, self.pages, spare, *idle_input)
        )
        self._sample = GraphRunner(net.sample, stream, capture_sizes(self.max_batch), idle=(spare, *[0] * settings))

    def warm_ups(self) -> list[Callable[[], None]]:
        return self._forward.warm_ups() + self._sample.warm_ups()

    def _placements(self, step: Step, context: int) -> list[tuple[int, int, int, int]]:
        """The first four fields of a step's rows. The last row of its `context` keeps its output."""
        (segment, count), spare = step, self._spare_slot
        return [
            (segment.slot, at, segment.pages[at // PAGE_POSITIONS], segment.slot if at == context - 1 else spare)
            for at in range(segment.filled, segment.filled + count)
        ]
