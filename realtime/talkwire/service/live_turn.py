"""A turn on the event loop: its timer, and its events as a dialect reads them."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

from talkwire.audio.converter import Converter
from talkwire.event_loop import with_rests
from talkwire.limits import IDLE_TURN_SECONDS
from talkwire.logs import as_turn_error
from talkwire.service.caller import Caller
from talkwire.text.skipping import MAX_REPORTED
from talkwire.text.timing import TimedWord
from talkwire.text.words import Break
from talkwire.turn.events import AudioChunk, PartEnd, PartStart, TurnEvent, Words
from talkwire.turn.outbox import TimedAudio
from talkwire.turn.playback import Playback
from talkwire.turn.turn import Reason, Turn, Usage
from talkwire_engine.errors import TurnError
from talkwire_engine.messages import Audio, Event

PACED_CHUNK_SECONDS = 0.5  # so that paced audio comes steadily, and a client never waits long for a message
ITEMS_AT_A_STRETCH = 8  # silence is never waited for, and sending to a quick reader is not either
PIECE_CHARACTERS = 2000  # looked through at a time; pieces overlap, since a cut may fall inside a mark
RESTING_SECONDS = 3.0  # with no text and no reading; a client that reads as it plays does so more often
RAN_ON = "the model missed the end of its text and ran on, so its speech was cut"


@dataclass(frozen=True)
class ReplyShape:
    """How a dialect wants a turn delivered."""

    whole: bool = False  # as one file at the end, and not as a stream
    may_wait: bool = False  # no stream was asked for, so a full server queues it as a whole reply, and does not refuse
    parts: Break | None = None  # as a file or stream for each clause or sentence, or with `END` for all the text
    max_ahead_seconds: float = math.inf  # of audio sent ahead of its playing
    silence_if_empty: bool = False  # nothing to say gives a moment of silence, for clients that take none for a failure
    abandoned_after: float = math.inf  # seconds of quiet, after which any new turn may take its place

    @property
    def has_listener(self) -> bool:
        """Whether anyone can play the reply before all of it has been made."""
        return not self.whole or self.parts in (Break.CLAUSE, Break.SENTENCE)


class LiveTurn:
    """What a dialect holds. It must read `events` to the end, or `cancel`: until then the turn keeps its place."""

    def __init__(
        self,
        turn: Turn,
        converter: Converter,
        caller: Caller,
        shape: ReplyShape,
        clip: AbstractAsyncContextManager[tuple[str, int]] | None,
        on_end: Callable[[], object],
    ) -> None:
        self._turn, self._converter = turn, converter
        self._on_end: Callable[[], object] | None = on_end
        self._changed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._active_at = time.monotonic()  # since when it is the client that has been waited for
        self._mid_segment = False
        self._part_began = 0.0  # in seconds of audio
        self._held_bytes = 0  # counted for the whole file that is being made or sent
        self._claim: Callable[[], None] | None = None
        self._has_begun: asyncio.Event | None = None  # for a turn that is queued
        self._encoding: asyncio.Task[None] | None = None
        self._clip_holder = asyncio.create_task(self._hold(clip)) if clip else None
        self.output, self.caller, self.shape = converter.output, caller, shape
        self.playback = Playback()
        self.characters = 0
        self.audio_seconds = 0.0
        self.text_was_cut = False  # by whoever wrote it
        self.was_refused = False  # at its first text
        # These hold once `events` has ended.
        self.reason: Reason = "complete"
        self.error: TurnError | None = None
        self._after_change()

    @property
    def text_ended(self) -> bool:
        return self._turn.text_ended

    @property
    def runaways(self) -> int:
        return self._turn.runaways

    @property
    def skipped(self) -> list[str]:
        """The first words that were left out, since the voice cannot pronounce them."""
        return self._turn.skipped

    @property
    def usage(self) -> Usage:
        return self._turn.usage

    @property
    def cancelled(self) -> bool:
        return self._turn.outcome == "cancelled"

    def quiet_seconds(self, now: float) -> float:
        """Return how long it has waited for its client, who has had nothing left to play."""
        if self.text_ended and not self._turn.has_output:
            return 0.0
        return max(now - max(self._active_at, self.playback.underrun_at), 0.0)

    def needs_engine(self, now: float) -> bool:
        """Return whether it is being spoken, rather than finished or waiting for its client."""
        return not self._turn.outcome and (now < self._active_at + RESTING_SECONDS or self._turn.awaits_engine)

    def before_speaking(self, claim: Callable[[], None]) -> None:
        """Have `claim` called once there is something to speak. It may refuse the turn by raising `TurnError`.

        A turn with no listener calls it when its text has ended, and then waits for `begin`.
        """
        self._claim = claim
        if not self.shape.has_listener:
            self._turn.is_queued, self._has_begun = True, asyncio.Event()

    def begin(self) -> None:
        """Let a queued turn speak."""
        assert self._has_begun
        self._has_begun.set()
        self._active_at = time.monotonic()
        self._apply(lambda: self._turn.begin(self._active_at))

    def add_text(self, text: str, *, last: bool = False, flush_after: float = math.inf) -> None:
        """Add text that may be cut anywhere. It is flushed if no more has come in `flush_after` seconds.

        It never raises: a fault, such as too much text, ends the turn with an error.
        """
        now = time.monotonic()
        self.characters += len(text)
        if last or text.strip():  # blank text would keep a hoard of turns from being quiet
            self._active_at = now
            self.playback.on_text(now, last)
            if self._claim and (last or self.shape.has_listener):
                self._claim_room(self._claim)

        def add() -> None:
            self._turn.add_text(text, now, last=last, flush_after=flush_after)
            if not (self.shape.whole or self._turn.outcome):
                self.output.prepare()  # while the engine is making the first audio

        self._apply(add)

    def flush(self, acknowledged: bool = False) -> None:
        """Speak all the text so far. If it is `acknowledged`, `Flushed` follows that audio."""
        self._apply(lambda: self._turn.flush(time.monotonic(), acknowledged))

    def cancel(self) -> None:
        """End the turn now, and free its place. Unread audio is dropped. Calling it again is harmless."""
        self._turn.cancel()
        self._after_change()

    def fail(self, error: TurnError) -> None:
        """End the turn with an error, after the audio that has been made."""
        self._turn.fail(error)
        self._after_change()

    def drop(self, error: TurnError) -> None:
        """End the turn with an error now, whether or not its client is reading."""
        self.error = error.detached()
        self.cancel()

    def receive_event(self, event: Event) -> None:
        now, is_audio = time.monotonic(), type(event) is Audio
        if is_audio and not self._turn.has_output:  # the client has been waiting for the engine
            self._active_at = now
            self.playback.on_audio(now, self._mid_segment)
        self._mid_segment = is_audio
        self._apply(lambda: self._turn.receive_event(event, now))

    async def events(self) -> AsyncIterator[TurnEvent]:
        """Yield all that is to be sent, each chunk after its words. Raises `TurnError` if the turn ends with one."""
        turn = self._turn
        is_paced = self.shape.max_ahead_seconds < math.inf and not self.shape.whole
        max_seconds = min(PACED_CHUNK_SECONDS if is_paced else math.inf, self._converter.slice_seconds or math.inf)
        try:
            stretch = 0
            while True:
                if (stretch := stretch + 1) % ITEMS_AT_A_STRETCH == 0:
                    await asyncio.sleep(0)
                if is_paced:
                    await self._keep_pace()
                item = turn.read(time.monotonic(), max_seconds if max_seconds < math.inf else None)
                if item is None and turn.outcome:
                    break
                if item is None:
                    self._changed.clear()
                    await self._changed.wait()
                    stretch = 0
                    continue
                self._after_change()
                if isinstance(item, TimedAudio):
                    if item.words:
                        yield Words(self._from_part_start(item.words))
                    if chunk := await self._convert(item.pcm):
                        yield chunk
                    continue
                if isinstance(item, PartStart):
                    self._part_began = self.audio_seconds
                    self.output.restart()
                elif isinstance(item, PartEnd) and (chunk := await self._convert(b"", last=True)):
                    yield chunk
                yield item
                if isinstance(item, PartEnd):  # what follows a file is sent only once that file has been taken
                    self._release_file()
            if not (isinstance(turn.outcome, TurnError) or self.shape.parts) and (chunk := await self._finish_file()):
                yield chunk
        except Exception as error:
            self.drop(as_turn_error(error))
        self._end()
        if self.error:
            raise self.error.detached()

    async def audio(self) -> AsyncIterator[bytes]:
        """Yield the audio alone."""
        async for event in self.events():
            if isinstance(event, AudioChunk):
                yield event.data

    async def whole(self) -> tuple[bytes, list[TimedWord]]:
        """Return all the audio and its words at once. Cancelling this cancels the turn."""
        try:
            events = [event async for event in self.events()]
        finally:
            self.cancel()
        words = [word for event in events if isinstance(event, Words) for word in event.words]
        return b"".join(event.data for event in events if isinstance(event, AudioChunk)), words

    async def skipped_ahead(self, text: str) -> list[str]:
        """Return what will be skipped of the turn's complete `text`, for headers that go before it has been spoken."""
        if self._turn.outcome or (text.isascii() and "<<" not in text):
            return []
        pieces = (text[start : start + PIECE_CHARACTERS + 2] for start in range(0, len(text), PIECE_CHARACTERS))
        if not [piece async for piece in with_rests(pieces) if self._turn.may_skip(piece)]:
            return []
        reader = self._turn.second_reader()
        reader.add(text)
        reader.add(Break.END)
        async for _ in with_rests(iter(reader.pop, None)):
            if len(reader.skipped) == MAX_REPORTED:
                break
        return reader.skipped

    def raise_for_runaways(self) -> None:
        """Raise `TurnError` if speech was cut, for a wire format that has no other way to say so."""
        if self.runaways:
            raise TurnError(RAN_ON, "engine_error")

    def _claim_room(self, claim: Callable[[], None]) -> None:
        self._claim = None
        try:
            if not self._turn.outcome:
                claim()
        except TurnError as error:
            self.was_refused = True
            self.fail(error)

    def _from_part_start(self, words: list[TimedWord]) -> list[TimedWord]:
        if not (began := self._part_began):
            return words
        return [word._replace(start=max(word.start - began, 0), end=max(word.end - began, 0)) for word in words]

    async def _finish_file(self) -> AudioChunk | None:
        needs_silence = self.shape.silence_if_empty and not self.audio_seconds
        return await self._convert(self.output.moment_of_silence() if needs_silence else b"", last=True)

    async def _convert(self, pcm: bytes, last: bool = False) -> AudioChunk | None:
        if self.cancelled:
            return None
        before = self.output.seconds
        buffered_seconds = math.inf if self.shape.whole else self.playback.underrun_at - time.monotonic()
        data = await self._converter.convert(pcm, last, buffered_seconds)
        seconds = self.output.seconds - before
        self._active_at = time.monotonic()
        self.audio_seconds = self._part_began + self.output.seconds
        if self.shape.whole:
            self._hold_file()
            seconds = self.output.seconds
        elif seconds:
            self.playback.deliver(seconds, self._active_at)
        return AudioChunk(data, seconds) if data and not self.cancelled else None

    def _hold_file(self) -> None:
        """Count a whole file's memory: until its request ends, or for a part until it is sent."""
        if not self.cancelled:
            more = self.output.file_bytes - self._held_bytes
            self.caller.hold(more)
            self._held_bytes += more

    def _release_file(self) -> None:
        self.caller.release(self._held_bytes)
        self._held_bytes = 0

    async def _keep_pace(self) -> None:
        """Where sending never waits for the client, the clock must: deliver no faster than the audio plays."""
        while not self.cancelled and self._turn.unread_seconds:
            early = self.playback.underrun_at - self.shape.max_ahead_seconds - time.monotonic()
            if early <= 0:
                return
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(early):
                    await self._changed.wait()

    async def _hold(self, clip: AbstractAsyncContextManager[tuple[str, int]]) -> None:
        """Let the turn begin once its clip has been encoded, and keep that clip in the engine until it ends."""
        if self._has_begun:
            await self._has_begun.wait()
        try:
            async with clip as (key, frames):
                self._apply(lambda: self._turn.use_clip(key, frames, time.monotonic()))
                await asyncio.Future()
        except Exception as error:
            self.fail(as_turn_error(error))

    async def _encode(self, work: Callable[[], list[int]]) -> None:
        try:
            tokens = await asyncio.to_thread(work)
        except Exception as error:
            self.fail(as_turn_error(error))
        else:
            self._apply(lambda: self._turn.encoded(tokens, time.monotonic()))

    def _apply(self, change: Callable[[], None]) -> None:
        try:
            change()
        except Exception as error:  # it would end the socket that called, which may be the engine's
            self.drop(as_turn_error(error))
        self._after_change()

    def _after_change(self) -> None:
        """After any change: wake the reader, and keep the timer no later than the turn needs it."""
        turn = self._turn
        if turn.has_output:
            self._changed.set()
        if work := turn.slow_encoding:
            turn.slow_encoding = None
            self._encoding = asyncio.create_task(self._encode(work))
        if turn.outcome and self._clip_holder:
            self._clip_holder.cancel()
            self._clip_holder = None
        if self.cancelled:
            self._end()
        wake_at = self._active_at + IDLE_TURN_SECONDS if turn.outcome else turn.wake_at
        if self._on_end and wake_at < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = wake_at
            self._timer = asyncio.get_running_loop().call_later(wake_at - time.monotonic(), self._wake)

    def _wake(self) -> None:
        self._timer, self._timer_at = None, math.inf
        now = time.monotonic()
        if self._turn.outcome and now >= self._active_at + IDLE_TURN_SECONDS:
            self.drop(TurnError(f"no audio was read for {IDLE_TURN_SECONDS:.0f} s", "timeout"))
        else:
            self._apply(lambda: self._turn.tick(now))

    def _end(self) -> None:
        on_end, outcome = self._on_end, self._turn.outcome
        self._on_end = None
        if not on_end or not outcome:
            return
        if isinstance(outcome, TurnError):
            self.error = outcome
        else:
            self.reason = "length" if outcome == "complete" and self.text_was_cut else outcome
        if self._timer:
            self._timer.cancel()
        if self.shape.parts or self.error:
            self._release_file()
        on_end()
