"""Hands out the pages of the talker's KV cache."""

from talkwire_engine.interface import PAGE_POSITIONS, Segment

RESERVED_SHARE = 0.1  # of the pages, kept for turns that are already playing


class PagePool:
    """The pages that no segment holds."""

    def __init__(self, pages: int) -> None:
        self._pages = pages
        # A stack, so that the memory used last is used again and the rest is never touched.
        self.free = list(reversed(range(pages)))

    @property
    def is_half_free(self) -> bool:
        return 2 * len(self.free) >= self._pages

    def missing(self, segment: Segment, context: int) -> int:
        """Return how many more pages the segment needs to hold `context` positions."""
        return -(-context // PAGE_POSITIONS) - len(segment.pages)

    def would_use_reserve(self, count: int) -> bool:
        return len(self.free) - count < RESERVED_SHARE * self._pages

    def give(self, segment: Segment, count: int) -> None:
        segment.pages += [self.free.pop() for _ in range(count)]

    def take_back(self, segment: Segment) -> None:
        self.free += segment.pages
