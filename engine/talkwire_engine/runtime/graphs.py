"""Runs a stage's model code, either by calling it or by replaying it as CUDA graphs.

The code takes all that varies in one int64 table, [columns, batch], so a call costs one copy each way.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Table = NDArray[np.int64]
URGENT, BULK, USUAL = -2, -1, 0  # priorities of CUDA streams: the lower number goes first


def capture_sizes(largest: int) -> list[int]:
    """Return the batch sizes to capture. Padding to the next wastes at most a third, and less in a busy server."""
    sizes = {size for power in range(8) for size in (2**power, 3 * 2**power)}
    sizes |= {*range(256, 1024, 64), *range(1024, 2048, 128), *range(2048, 4096, 512), *range(4096, largest, 1024)}
    return [*sorted(size for size in sizes if size < largest), largest]


def table_of(rows: Sequence[Sequence[int]]) -> Table:
    """Turn rows of one length into a table, in half the time that `np.array` takes."""
    return np.fromiter(chain.from_iterable(rows), np.int64).reshape(len(rows), -1).T


def as_integers(floats: NDArray[Any]) -> Table:
    """Pack pairs of float32 along the last axis as int64, so that they can travel in a table."""
    return np.ascontiguousarray(floats, np.float32).view(np.int64)


def float_bits(value: float) -> int:
    """Write one float32 as an integer, for a column that `read_floats` reads."""
    return int(np.float32(value).view(np.int32))


def read_floats(column: Tensor) -> Tensor:
    return column.int().view(torch.float32)


def as_floats(columns: Tensor) -> Tensor:
    """Undoes `as_integers` for some of a table's columns: [batch, 2 * columns]."""
    return columns.T.flatten().view(torch.float32).view(columns.shape[1], -1)


class DeviceStream:
    """A stage's own CUDA stream and graph memory, with which it can run beside the other stage."""

    def __init__(self, device: torch.device, graphs: bool, priority: int = USUAL, pads: bool = False) -> None:
        """With `pads`, eager batches get the sizes that graphs have, so that both give the very same numbers."""
        self.device, self.graphs, self.pads = device, graphs, pads
        self.cuda_stream = torch.cuda.Stream(device, priority) if device.type == "cuda" else None
        self.pool = torch.cuda.graph_pool_handle() if graphs else None

    def wait_for(self, other: "DeviceStream") -> None:
        """Hold back what is submitted from now on, until all that `other` has been given so far is done."""
        if self.cuda_stream and other.cuda_stream:
            self.cuda_stream.wait_stream(other.cuda_stream)

    @contextmanager
    def active(self) -> Iterator[None]:
        with torch.inference_mode():
            if self.cuda_stream:
                with self.cuda_stream:
                    yield
            else:
                yield

    def is_busy(self) -> bool:
        return bool(self.cuda_stream and not self.cuda_stream.query())

    def submit(self, work: Callable[[], Tensor]) -> Callable[[], NDArray[Any]]:
        """Start `work`, and return the function that waits for its result."""

        def run_eagerly() -> NDArray[Any]:
            with self.active():
                return work().cpu().numpy()

        if not (self.graphs and (cuda_stream := self.cuda_stream)):
            return (
                run_eagerly  # it keeps the host busy, so it is put off: the other stream's result may be wanted first
            )
        with self.active():
            result = work()

        def wait() -> NDArray[Any]:
            cuda_stream.synchronize()
            return result.numpy().copy()  # the next replay overwrites it

        return wait


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    table: Table  # pinned; the graph begins by copying it in
    result: Tensor  # pinned; the graph ends by copying to it


class GraphRunner:
    """Runs `function` on any batch up to the last of `sizes`. Call it inside `DeviceStream.submit`, once in each."""

    def __init__(
        self, function: Callable[[Tensor], Tensor], stream: DeviceStream, sizes: list[int], idle: Sequence[int]
    ) -> None:
        """`idle` is a table row that harms no stream. Batches are padded with it."""
        self._function, self.stream = function, stream
        self._sizes = sizes
        self._idle = np.array(idle, np.int64)[:, None]
        self._captured: dict[int, _Captured] = {}
        self._pinned: tuple[Tensor, Tensor]  # a table and a result, which all sizes share

    def __call__(self, table: Table) -> Tensor:
        count = table.shape[1]
        size = self._sizes[bisect_left(self._sizes, count)]
        if not self.stream.graphs:
            if self.stream.pads:
                table = np.hstack([table, self._idle.repeat(size - count, 1)])
            return self._function(torch.from_numpy(np.ascontiguousarray(table)).to(self.stream.device))[:count]
        captured = self._captured[size]
        captured.table[:, :count] = table
        captured.table[:, count:] = self._idle
        captured.graph.replay()
        return captured.result[:count]

    def warm_ups(self) -> list[Callable[[], None]]:
        """Return what must be done before the first call. The largest comes first, so the others fit in its memory."""
        if not self.stream.graphs:
            return [partial(self._run_idle, self._sizes[0])]
        return [self._pin_memory, *(partial(self._capture, size) for size in reversed(self._sizes))]

    def _run_idle(self, size: int) -> None:
        self.stream.submit(lambda: self(self._idle.repeat(size, 1)))()

    def _pin_memory(self) -> None:
        """Run the function once, which shows the shape of its result, and lets cuBLAS set itself up outside a graph."""
        with self.stream.active():
            table = torch.from_numpy(self._idle.repeat(self._sizes[-1], 1))
            example = self._function(table.to(self.stream.device))
            self._pinned = table.flatten().pin_memory(), torch.empty_like(example, device="cpu", pin_memory=True)
        del example
        torch.cuda.synchronize(self.stream.device)
        torch.cuda.empty_cache()

    def _capture(self, size: int) -> None:
        stream, graph = self.stream, torch.cuda.CUDAGraph()
        with stream.active():
            table, result = self._pinned[0][: len(self._idle) * size].view(-1, size), self._pinned[1][:size]
            table.numpy()[:] = self._idle
            # A kernel that only this size uses is compiled and loaded on the way, which the strict mode may forbid.
            graph.capture_begin(stream.pool, capture_error_mode="relaxed")
            try:
                result.copy_(self._function(table.to(stream.device, non_blocking=True)), non_blocking=True)
            finally:
                graph.capture_end()
            graph.replay()  # the first replay uploads the graph
        torch.cuda.synchronize(stream.device)
        self._captured[size] = _Captured(graph, table.numpy(), result)
