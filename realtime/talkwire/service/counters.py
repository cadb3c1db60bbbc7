"""Numbers that all front ends add up, so that limits and metrics hold for the server as a whole."""

import ctypes
import multiprocessing
from typing import Any

import numpy as np

# The columns. The first three say what is held now, and are cleared when a front end dies.
CONNECTIONS, HELD_BYTES, OPEN_TURNS, ADMITTED_TURNS, HEARTBEATS, METRICS = range(6)
METRIC_COLUMNS = 128
# Open turns for callers with no key, and then for each key. These are cleared too.
KEYLESS = METRICS + METRIC_COLUMNS
KEYS = KEYLESS + 1


class Tally:
    """One column: this front end adds to its own cell, and reads the sum of all. No cell has two writers."""

    def __init__(self, cells: "memoryview[float]", own: int) -> None:
        self._cells, self._own = cells, own

    @property
    def total(self) -> float:
        return sum(self._cells)

    def add(self, amount: float) -> None:
        self._cells[self._own] += amount

    def take(self, amount: float, limit: float) -> bool:
        """Add `amount` unless the total would pass `limit`, and return whether it was added.

        It adds first and looks after, so that two front ends can never both take the last place.
        """
        self.add(amount)
        if self.total <= limit:
            return True
        self.add(-amount)
        return False


class Counters:
    """A table in shared memory, with a cell for each column and front end. It can be given to a new process."""

    def __init__(self, front_ends: int = 1, keys: int = 0) -> None:
        self.front_ends = front_ends
        self._memory: Any = multiprocessing.RawArray(ctypes.c_double, (KEYS + max(keys, 1)) * front_ends)
        self.own = 0  # which front end this process is

    def tally(self, column: int) -> Tally:
        cells = memoryview(self._memory).cast("B").cast("d")
        return Tally(cells[column * self.front_ends : (column + 1) * self.front_ends], self.own)

    def cell(self, column: int, front_end: int) -> float:
        return float(self._memory[column * self.front_ends + front_end])

    def clear(self, front_end: int) -> None:
        """Forget what a dead front end held. What it counted for the metrics stays."""
        cells = np.frombuffer(self._memory).reshape(-1, self.front_ends)[:, front_end]
        cells[[CONNECTIONS, HELD_BYTES, OPEN_TURNS]] = 0
        cells[KEYLESS:] = 0
