"""The base of a talker on a paged KV cache. It runs a network's two functions, each of which takes one table."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from talkwire_engine.config.schema import TorchTalker
from talkwire_engine.interface import PAGE_POSITIONS, Segment, Step, Talker
from talkwire_engine.runtime.graphs import DeviceStream, GraphRunner, Table, capture_sizes
from talkwire_engine.runtime.loader import Sizes

PROMPT_ROWS_PER_TURN = 32  # a card with room for few turns has no use for large prompt batches, and no memory

Column = TypeVar("Column")  # an int where one row is written, and a tensor where a batch is read


class Placement(NamedTuple, Generic[Column]):
    """The first columns of the table for `forward`: where a row goes. The model's own input follows them."""

    slot: Column
    position: Column
    page: Column  # of the KV cache, which holds that position
    output_slot: Column  # that keeps the row's output for `sample`; the spare slot if nothing needs it


def split_placement(table: Tensor) -> tuple[Placement[Tensor], Tensor]:
    """Return a table's placement, and the columns of the model's own input."""
    count = len(Placement._fields)
    return Placement(*table[:count]), table[count:]


class TalkerNetwork(Protocol):
    """The tensor code of a talker. A graph replays it, so it must never read a tensor on the host."""

    def allocate(self, slots: int, pages: int, max_positions: int, max_rows: int) -> None:
        """Make the KV cache and the state of each slot."""

    def forward(self, table: Tensor) -> Tensor:
        """Run the transformer over rows of any segments, and keep the outputs that `Placement` asks for."""

    def sample(self, table: Tensor) -> Tensor:
        """Make a frame from the output that each slot has kept. Each row is a slot, and the model's own settings."""


class PagedTalker(Talker):
    """Sizes the batches, and captures the network's two functions as graphs. A model adds the layout of its rows."""

    def __init__(
        self,
        net: TalkerNetwork,
        stream: DeviceStream,
        stage: TorchTalker,
        sizes: Sizes,
        idle_input: Sequence[int],
        sampling_columns: int,
    ) -> None:
        """`idle_input` is the input of a padding row. `sampling_columns` counts those for `sample`, with the slot."""
        self._stream = stream
        self._max_positions = stage.max_model_len
        self.max_batch = min(stage.max_batch_size, sizes.turns)
        self.max_prompt_positions = min(stage.max_num_batched_tokens, max(PROMPT_ROWS_PER_TURN * sizes.turns, 512))
        self.pages = sizes.pages
        self._sampling = np.zeros((sampling_columns, sizes.turns), np.int64)  # by slot, for `_sampling_table`
        self._spare_slot = spare = sizes.turns  # with one more page, it takes what padding rows write
        max_rows = self.max_batch + self.max_prompt_positions
        net.allocate(spare + 1, self.pages + 1, stage.max_model_len, max_rows)
        idle_row = (*Placement(spare, 0, self.pages, spare), *idle_input)
        idle_settings = (spare, *[0] * (sampling_columns - 1))
        self._forward = GraphRunner(net.forward, stream, capture_sizes(max_rows), idle_row)
        self._sample = GraphRunner(net.sample, stream, capture_sizes(self.max_batch), idle_settings)

    def warm_ups(self) -> list[Callable[[], None]]:
        return self._forward.warm_ups() + self._sample.warm_ups()

    def _sampling_table(self, segments: Sequence[Segment], may_end: Sequence[bool]) -> Table:
        """For settings whose columns begin with the slot, the frame's number and whether it may be the end."""
        table = self._sampling[:, [segment.slot for segment in segments]]
        table[1], table[2] = [len(segment.frames) for segment in segments], may_end
        return table

    def _placements(self, step: Step, context: int) -> list[Placement[int]]:
        """Place a step's rows. Only the last row of its `context` keeps its output."""
        return list(map(Placement, *self._placement_columns(step, context)))

    def _placement_columns(self, step: Step, context: int) -> Placement[Sequence[int]]:
        segment = step.segment
        positions = range(segment.filled, segment.filled + step.positions)
        pages = [segment.pages[position // PAGE_POSITIONS] for position in positions]
        output_slots = [segment.slot if position == context - 1 else self._spare_slot for position in positions]
        return Placement([segment.slot] * step.positions, positions, pages, output_slots)


def enter_filled_pages(page_table: Tensor, prompts: Iterable[Segment]) -> None:
    """Enter the pages before each prompt's next row. No row of its own has placed them, if they are a prefix's."""
    for segment in prompts:
        if pages := segment.pages[: segment.filled // PAGE_POSITIONS]:
            page_table[segment.slot, : len(pages)].copy_(torch.from_numpy(np.array(pages)), non_blocking=True)
