"""Has the engine encode each clip once, and decides how long it keeps the result."""

import asyncio
import hashlib
import itertools
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from talkwire.voices.library import Library
from talkwire.voices.references import Reference
from talkwire.voices.sources import Sources
from talkwire.voices.voice_file import Voice
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import ModelInfo
from talkwire_engine.messages import Clip, ClipEncoded, EncodeClip, EvictClip

FETCHES_AT_ONCE = 32
CLIPS_AT_ONCE = 4  # being decoded or encoded; it bounds the memory that they take


@dataclass
class _Entry:
    key: str
    number: int  # of its `EncodeClip`
    frames: asyncio.Task[int]
    users: int = 0

    @property
    def has_failed(self) -> bool:
        return self.frames.done() and (self.frames.cancelled() or self.frames.exception() is not None)


class HeldClip(NamedTuple):
    """An encoded clip, which the engine keeps until `release` is called."""

    key: str
    frames: int
    release: Callable[[], None]


class ClipCache:
    """The clips that this front end holds in the engine: those in use, and `capacity` more that were used lately."""

    def __init__(
        self,
        send: Callable[[EncodeClip | EvictClip], None],
        sources: Sources,
        library: Library,
        info: ModelInfo,
        capacity: int,
    ) -> None:
        self._send, self._sources, self._library = send, sources, library
        self._card, self._capacity = info, capacity
        self._entries: OrderedDict[str, _Entry] = OrderedDict()  # the least recently used first
        self._answers: dict[int, asyncio.Future[int | None]] = {}
        self._failure: TurnError | None = None
        self._numbers = itertools.count()
        self._fetching = asyncio.Semaphore(FETCHES_AT_ONCE)
        self._room = asyncio.Semaphore(CLIPS_AT_ONCE)

    @asynccontextmanager
    async def use(self, reference: Reference) -> AsyncIterator[tuple[str, int]]:
        """Yield the clip's key and its length in frames. The engine keeps it for as long as this lasts."""
        async with AsyncExitStack() as using:
            # A clip's bytes are in memory from its fetch to the end of its encoding.
            async with self._fetching if isinstance(reference.source, str) else nullcontext():
                entry = await self._entry(reference)
                entry.users += 1
                using.callback(self._release, entry)
                frames = await asyncio.shield(entry.frames)  # others may be waiting for it too
            yield entry.key, frames

    def hold_if_encoded(self, reference: Reference) -> HeldClip | None:
        """Hold a stored voice's clip if that needs no waiting, so that its turn can begin in this pass of the loop."""
        if not isinstance(reference.source, Voice):
            return None
        entry = self._entries.get(_key(str(reference.source.clip_sha256), reference))
        if not entry or not entry.frames.done() or entry.has_failed:
            return None
        entry.users += 1
        self._entries.move_to_end(entry.key)
        return HeldClip(entry.key, entry.frames.result(), partial(self._release, entry))

    async def _entry(self, reference: Reference) -> _Entry:
        source = reference.source
        content = await self._sources.read(source) if isinstance(source, str | bytes) else source
        key = _key(await _digest(content), reference)
        if key not in self._entries:
            encoding = asyncio.create_task(self._encode(key, content, reference.in_context, reference.verbatim))
            self._entries[key] = _Entry(key, next(self._numbers), encoding)
            self._entries[key].frames.add_done_callback(lambda _: self._evict())
        self._entries.move_to_end(key)
        return self._entries[key]

    def _release(self, entry: _Entry) -> None:
        entry.users -= 1
        self._evict()

    def receive_event(self, event: ClipEncoded) -> None:
        answer = self._answers.pop(event.number)
        if answer.cancelled():
            return
        if isinstance(event.frames, TurnError):
            answer.set_exception(event.frames)
        else:
            answer.set_result(event.frames)

    def fail(self, error: TurnError) -> None:
        self._failure = error
        for number in list(self._answers):
            self.receive_event(ClipEncoded(number, error))

    async def _encode(self, key: str, content: bytes | Voice | list[float], in_context: bool, verbatim: bool) -> int:
        from talkwire.voices.clips import clip_samples

        number = self._entries[key].number  # not the entry itself, which an exception would put in a cycle
        if (frames := await self._ask(EncodeClip(number, key, None))) is not None:
            return frames  # another front end has sent it
        async with self._room:
            if not self._entries[key].users:
                raise TurnError("nobody wants this clip any more", "unavailable")
            if isinstance(content, list):
                clip = Clip(np.array(content, np.float32), is_embedding=True)
            else:
                data = await asyncio.to_thread(self._library.clip, content) if isinstance(content, Voice) else content
                clip = Clip(*await asyncio.to_thread(clip_samples, data, self._card, verbatim), in_context)
            frames = await self._ask(EncodeClip(number, key, clip))
            assert frames is not None
            return frames

    async def _ask(self, request: EncodeClip) -> int | None:
        if self._failure:
            raise self._failure
        answer = self._answers[request.number] = asyncio.Future[int | None]()
        self._send(request)
        return await answer

    def _evict(self) -> None:
        excess = len(self._entries) - self._capacity
        for key, entry in list(self._entries.items()):
            if entry.has_failed or (excess > 0 and entry.frames.done() and not entry.users):
                excess -= 1
                del self._entries[key]
                self._send(EvictClip(entry.number))


def _key(digest: str, reference: Reference) -> str:
    return f"{digest} in_context={reference.in_context} verbatim={reference.verbatim}"


async def _digest(content: bytes | Voice | list[float]) -> str:
    if isinstance(content, Voice):
        return str(content.clip_sha256)
    if isinstance(content, list):
        return "embedding " + hashlib.sha256(np.array(content, np.float32).tobytes()).hexdigest()
    return (await asyncio.to_thread(hashlib.sha256, content)).hexdigest()
