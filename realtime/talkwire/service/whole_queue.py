"""The queue in which whole replies wait. It is first come, first served within a key, and even between keys."""

from collections import Counter
from collections.abc import Callable
from typing import Generic, TypeVar

Reply = TypeVar("Reply")
Key = int | None


class WholeQueue(Generic[Reply]):
    """Lets a few replies run at a time, since each holds its audio in memory until all of it has been made."""

    def __init__(self) -> None:
        self._waiting: dict[Key, dict[Reply, None]] = {}  # in order
        self._running: dict[Reply, Key] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting or self._running)

    @property
    def running(self) -> list[Reply]:
        return list(self._running)

    def add(self, reply: Reply, key: Key) -> None:
        self._waiting.setdefault(key, {})[reply] = None

    def discard(self, reply: Reply, key: Key) -> None:
        """Forget a reply, whether it waits or runs."""
        self._running.pop(reply, None)
        if reply in (of_key := self._waiting.get(key, {})):
            del of_key[reply]
            if not of_key:
                del self._waiting[key]

    def take_next(self, places: int, take_slot: Callable[[Reply], bool]) -> Reply | None:
        """Return the next reply to run, if `take_slot` agrees. A key with none running need not wait for a place."""
        if not self._waiting:
            return None
        running = Counter(self._running.values())
        key = min(self._waiting, key=running.__getitem__)
        reply = next(iter(self._waiting[key]))
        if (running[key] and len(self._running) >= places) or not take_slot(reply):
            return None
        self.discard(reply, key)
        if key in self._waiting:  # it goes behind the keys that are level with it
            self._waiting[key] = self._waiting.pop(key)
        self._running[reply] = key
        return reply
