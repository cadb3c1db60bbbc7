"""Hands out the pages of the talker's KV cache, and lets segments that begin alike share them."""

from collections.abc import Hashable
from dataclasses import dataclass

from talkwire_engine.interface import PAGE_POSITIONS, Prefix, Segment

RESERVED_SHARE = 0.1  # of the pages, kept for turns that are already playing
IDLE_SHARE = 0.1  # of the pages, that prefixes may keep while no segment uses them


@dataclass
class _KeptPrefix:
    pages: list[int]
    users: int = 0


class PagePool:
    """The pages that no segment holds. Those of an idle prefix count as spare, and are the last to be given out."""

    def __init__(self, pages: int) -> None:
        self._pages = pages
        # A stack, so that the memory used last is used again and the rest is never touched.
        self.free = list(reversed(range(pages)))
        self._kept: dict[Hashable, _KeptPrefix] = {}
        self._idle: dict[Hashable, _KeptPrefix] = {}  # the one that has been idle longest comes first
        self._idle_pages = 0
        self._sharing: dict[Segment, Hashable] = {}

    @property
    def spare(self) -> int:
        return len(self.free) + self._idle_pages

    @property
    def is_half_free(self) -> bool:
        return 2 * self.spare >= self._pages

    def missing(self, segment: Segment, context: int) -> int:
        """Return how many more pages the segment needs to hold `context` positions."""
        return -(-context // PAGE_POSITIONS) - len(segment.pages)

    def kept_positions(self, prefix: Prefix | None) -> int:
        """Return how many positions a new segment with this prefix could skip."""
        kept = self._kept.get(prefix.key) if prefix else None
        return len(kept.pages) * PAGE_POSITIONS if kept else 0

    def would_use_reserve(self, count: int) -> bool:
        return self.spare - count < RESERVED_SHARE * self._pages

    def give(self, segment: Segment, count: int) -> None:
        while len(self.free) < count:
            self._forget(next(iter(self._idle)))
        segment.pages += [self.free.pop() for _ in range(count)]

    def share(self, segment: Segment, prefix: Prefix) -> int | None:
        """Let a segment that has its prompt's pages skip the whole pages of its prefix, or keep them for others.

        While it must make them itself, return where they end. They get steps of their own, since rounding depends on
        a batch's size, and a seed must sound the same whether or not they were kept.
        """
        count, kept = prefix.positions // PAGE_POSITIONS, self._kept.get(prefix.key)
        end = count * PAGE_POSITIONS
        if not count or (kept and segment.filled >= end):
            return None
        if kept and not segment.filled:
            self.free += segment.pages[:count]
            segment.pages[:count], segment.filled = kept.pages, end
        elif segment.filled < end:
            return end
        else:
            kept = self._kept[prefix.key] = _KeptPrefix(segment.pages[:count])
        if self._idle.pop(prefix.key, None):
            self._idle_pages -= count
        kept.users += 1
        self._sharing[segment] = prefix.key
        return None

    def take_back(self, segment: Segment, has_failed: bool) -> None:
        if segment not in self._sharing:
            self.free += segment.pages
            return
        kept = self._kept[key := self._sharing.pop(segment)]
        self.free += segment.pages[len(kept.pages) :]
        kept.users -= 1
        if not kept.users:
            self._idle[key] = kept
            self._idle_pages += len(kept.pages)
            if has_failed:  # its prefix may be what is spoilt, as by NaN
                self._forget(key)
            while self._idle_pages > IDLE_SHARE * self._pages:
                self._forget(next(iter(self._idle)))

    def _forget(self, key: Hashable) -> None:
        pages = self._idle.pop(key).pages
        del self._kept[key]
        self._idle_pages -= len(pages)
        self.free += pages
