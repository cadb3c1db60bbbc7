"""Numbers that all front ends add up, so that limits and metrics hold for the server as a whole."""

import ctypes
import multiprocessing
from functools import cache, partial
from typing import Any

import numpy as np

# The columns. The first five say what is held now, and are cleared when a front end dies.
CONNECTIONS, HELD_BYTES, OPEN_TURNS, WAITING_TURNS, LISTENERS, ADMITTED_TURNS, HEARTBEATS, DRAINING, METRICS = range(9)
METRIC_COLUMNS = 128
# The first four columns again, for callers with no key and then for each key. These are cleared too.
KEYLESS, KEY_COLUMNS = METRICS + METRIC_COLUMNS, 4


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
        self.front_ends, self.keys = front_ends, keys
        columns = KEYLESS + KEY_COLUMNS * (1 + max(keys, 1))
        self._memory: Any = multiprocessing.RawArray(ctypes.c_double, columns * front_ends)
        self.own = 0  # which front end this process is

    def tally(self, column: int) -> Tally:
        cells = memoryview(self._memory).cast("B").cast("d")
        return Tally(cells[column * self.front_ends : (column + 1) * self.front_ends], self.own)

    def of_key(self, column: int, key: int | None) -> Tally:
        """Return one key's part of a column."""
        return self.tally(KEYLESS + KEY_COLUMNS * (0 if key is None else 1 + key) + column)

    def cell(self, column: int, front_end: int) -> float:
        return float(self._memory[column * self.front_ends + front_end])

    def clear(self, front_end: int) -> None:
        """Forget what a dead front end held. What it counted for the metrics stays."""
        cells = np.frombuffer(self._memory).reshape(-1, self.front_ends)[:, front_end]
        cells[:ADMITTED_TURNS] = 0
        cells[KEYLESS:] = 0


class Quota:
    """A limit of which each key is sure of a share: half is divided evenly, and half goes to whoever asks first."""

    def __init__(self, counters: Counters, column: int) -> None:
        self._all, self._keys = counters.tally(column), max(counters.keys, 1)
        self._of_key = cache(partial(counters.of_key, column))

    @property
    def total(self) -> float:
        return self._all.total

    def take(self, key: int | None, amount: float, limit: float) -> bool:
        """Add `amount` for this key unless that could leave another less than its share. Says whether it did."""
        share, own = limit / 2 / self._keys, self._of_key(key)
        own.add(amount)
        if self._all.take(amount, limit if own.total <= share else limit / 2 + share):
            return True
        own.add(-amount)
        return False

    def give_back(self, key: int | None, amount: float) -> None:
        self._of_key(key).add(-amount)
        self._all.add(-amount)
