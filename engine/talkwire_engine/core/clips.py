"""Encodes voice clips beside the engine's loop, and keeps each for as long as a front end or a segment uses it."""

import socket
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from talkwire_engine.core.scheduler import model_failure
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import Cloner, Segment
from talkwire_engine.messages import Clip, ClipEncoded, EncodeClip

Hold = tuple[int, int]  # a connection, and its number for the request that it made


@dataclass
class _Entry:
    encoding: Future[int | TurnError]
    holds: set[Hold] = field(default_factory=set)


class ClipStore:
    """Clips by their content's key, so that front ends share them. `wakeup` is readable when one has been encoded."""

    def __init__(self, cloner: Cloner | None) -> None:
        self._cloner = cloner
        self._thread = ThreadPoolExecutor(1, "clips")
        self._entries: dict[str, _Entry] = {}
        self._keys: dict[Hold, str] = {}
        self._unanswered: dict[Hold, _Entry] = {}
        self._unheld: set[str] = set()
        self.wakeup, self._waker = socket.socketpair()

    def hold(self, connection: int, request: EncodeClip) -> bool:
        """Keep a clip until `release`, and encode it if it is new. Returns false if it is new and was not given."""
        if request.key not in self._entries:
            if request.clip is None:
                return False
            self._entries[request.key] = _Entry(self._thread.submit(self._encode, request.key, request.clip))
        entry, hold = self._entries[request.key], (connection, request.number)
        entry.holds.add(hold)
        self._keys[hold], self._unanswered[hold] = request.key, entry
        self._unheld.discard(request.key)
        entry.encoding.add_done_callback(lambda _: self._waker.send(b"!"))
        return True

    def release(self, connection: int, number: int) -> None:
        hold = (connection, number)
        self._unanswered.pop(hold, None)
        if key := self._keys.pop(hold, None):
            self._entries[key].holds.remove(hold)
            if not self._entries[key].holds:
                self._unheld.add(key)

    def drop_connection(self, connection: int) -> None:
        for holder, number in list(self._keys):
            if holder == connection:
                self.release(holder, number)

    def take_answers(self) -> Iterator[tuple[int, ClipEncoded]]:
        """Yield each answer that is ready, with its connection. Call it when `wakeup` is readable."""
        self.wakeup.recv(4096)
        for (connection, number), entry in list(self._unanswered.items()):
            if entry.encoding.done():
                del self._unanswered[connection, number]
                yield connection, ClipEncoded(number, entry.encoding.result())

    def evict_unused(self, segments: Iterable[Segment]) -> None:
        """Free the clips that no front end holds and none of `segments` speaks with."""
        if self._unheld and self._cloner:
            for key in self._unheld - {segment.request.clip for segment in segments}:
                self._unheld.remove(key)
                del self._entries[key]
                self._thread.submit(self._cloner.evict_clip, key)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self.wakeup.close()
        self._waker.close()

    def _encode(self, key: str, clip: Clip) -> int | TurnError:
        if not self._cloner:
            return TurnError("this model does not clone voices")
        try:
            return self._cloner.encode_clip(key, clip)
        except TurnError as error:
            return error.detached()
        except Exception as error:
            return model_failure(error)
