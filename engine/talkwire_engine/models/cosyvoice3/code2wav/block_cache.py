"""Decides which solved blocks stay in memory. Any can be solved again, so running out costs only time."""

from collections import OrderedDict
from collections.abc import Container, Hashable


class BlockCache:
    """Pages of solved blocks, owned by voices and by slots. The least recently used owner is evicted."""

    def __init__(self, pages: int) -> None:
        self._free = list(reversed(range(pages)))  # a stack, so that memory that is not needed is never touched
        self._held: OrderedDict[Hashable, list[int]] = OrderedDict()  # the least recently used first

    @property
    def is_full(self) -> bool:
        return not self._free

    def pages_of(self, owner: Hashable) -> list[int]:
        self._held[owner] = self._held.pop(owner, [])
        return self._held[owner]

    def grow(self, owner: Hashable, keep: Container[Hashable]) -> None:
        """Give `owner` one more page, if need be by dropping all of another's who is not in `keep`."""
        while self.is_full:
            self.release(next(other for other in self._held if other not in keep))
        self._held[owner].append(self._free.pop())

    def release(self, owner: Hashable) -> None:
        self._free += self._held.pop(owner, [])
