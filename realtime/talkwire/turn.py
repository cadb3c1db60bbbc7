"""One reply: text in, audio out, exactly one ending. It does no I/O and reads no clock."""

import math
import secrets
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from talkwire.limits import IDLE_TURN_SECONDS, MAX_TURN_CHARACTERS, MAX_UNREAD_SECONDS
from talkwire.settings import Settings
from talkwire.text.segmenter import Piece, Rules, Segmenter
from talkwire_engine.errors import TurnError
from talkwire_engine.messages import Allow, Audio, Cancel, Command, Event, Failed, Feed, Finished, Open
from talkwire_engine.model import Frontend, TextEncoder

Reason = Literal["complete", "cancelled", "length"]

BEGIN_LEAD_SECONDS = 0.5  # how long before the audio runs out the next segment should begin
ALLOW_STEP_SECONDS = 2.0  # the engine hears of the reader's progress in steps of this
SEGMENT_SEED_STEP = 0x9E3779B97F4A7C15  # odd and large, so that nearby seeds share no segment


@dataclass
class _Segment:
    encoder: TextEncoder
    opened_at: float
    tokens: int = 0  # the engine knows of the segment from its first token on
    closed: bool = False
    frames: int = 0
    allowed_frames: int = 0


class Turn:
    def __init__(
        self,
        number: int,
        settings: Settings,
        frontend: Frontend,
        send: Callable[[Command], None],
        now: float,
        *,
        text_is_complete: bool = False,
        async_chunk: bool = True,
    ) -> None:
        self._number, self._settings, self._frontend, self._send = number, settings, frontend, send
        self._script = script = frontend.prepare(settings, text_is_complete)
        self._frame_seconds = frontend.card.frame_seconds
        self._segmenter = Segmenter(
            Rules(
                # With no audio until a segment ends, an early start gains nothing.
                grows=script.grows and async_chunk,
                cuts_freely=script.keeps_voice and not settings.as_is,
                target_bytes=math.inf if settings.as_is else script.target_bytes,
                max_bytes=math.inf if settings.as_is else script.max_bytes,
            )
        )
        self._seed = next(seed for seed in (settings.seed, script.seed, secrets.randbits(64)) if seed is not None)
        self._segment: _Segment | None = None
        self._characters = 0
        self._unread: deque[Audio] = deque()
        self._frames_made = self._frames_read = 0
        self._dry_at = 0.0  # when a player that began at the first chunk runs out
        self._latency: float | None = None  # of the first chunk
        self._active_at = now
        self._was_cut = False
        self.text_ended = False
        self.wake_at = now + IDLE_TURN_SECONDS  # when to call `tick`
        self.outcome: Reason | TurnError | None = None

    def add_text(self, text: str, now: float, *, last: bool = False) -> None:
        self._characters += len(text)
        if self._characters > MAX_TURN_CHARACTERS:
            self.fail(TurnError(f"a turn takes at most {MAX_TURN_CHARACTERS:,} characters", "too_large"))
        if self.outcome:
            return
        if text:
            self._segmenter.add(text, now)
        if last:
            self._segmenter.end()
            self.text_ended = True
        self._active_at = now
        self.tick(now)

    def flush(self, now: float) -> None:
        self._segmenter.flush()
        self.tick(now)

    def cancel(self) -> None:
        self._stop("cancelled")
        self._unread.clear()

    def fail(self, error: TurnError) -> None:
        if not self.outcome:
            self._stop(error)

    def read(self, now: float) -> bytes | None:
        """The next chunk of samples, if there is one. `outcome` counts only once all have been read."""
        if not self._unread:
            return None
        audio = self._unread.popleft()
        self._frames_read += audio.frames
        self._active_at = now
        self.tick(now)
        return audio.pcm

    def hear(self, event: Event, now: float) -> None:
        if not (segment := self._segment):
            return
        match event:
            case Audio():
                if self._latency is None:
                    self._latency = now - segment.opened_at
                segment.frames += event.frames
                self._frames_made += event.frames
                self._dry_at = max(self._dry_at, now) + event.frames * self._frame_seconds
                self._unread.append(event)
                self._active_at = now
            case Finished():
                self._segment = None
                self._was_cut |= event.ending != "complete"
                if event.ending == "limit" or self._settings.as_is:
                    self._finish()
                elif not segment.closed:
                    self._segmenter.restart()
            case Failed():
                self._segment = None
                self.fail(event.error)
        self.tick(now)

    def tick(self, now: float) -> None:
        """Do whatever is due, and set `wake_at`."""
        if now >= self._active_at + IDLE_TURN_SECONDS:
            self.fail(TurnError(f"no text came and no audio was read for {IDLE_TURN_SECONDS:.0f} s", "timeout"))
        try:
            while self._takes_text() and (piece := self._segmenter.take(now, now >= self._hungry_at(now))):
                self._speak(piece, now)
        except TurnError as error:
            self.fail(error)
        if self.outcome:
            return
        if self._segment:
            self._allow_more(self._segment)
        elif self._segmenter.exhausted:
            self._finish()
        self.wake_at = self._active_at + IDLE_TURN_SECONDS
        if self._takes_text():
            times = (self._hungry_at(now), self._segmenter.settle_at, self.wake_at)
            self.wake_at = min(time for time in times if time > now)

    def _takes_text(self) -> bool:
        if self.outcome:
            return False
        return not self._segment.closed if self._segment else self._room_frames() > 0

    def _hungry_at(self, now: float) -> float:
        """The last moment at which the model can be given more without the listener running dry."""
        segment = self._segment
        if not segment or not segment.tokens:
            return self._dry_at - BEGIN_LEAD_SECONDS
        if self._latency is None:
            return math.inf
        in_hand = (segment.tokens - segment.frames) * self._frame_seconds
        # One token leaves no time to spare. Later ones buy a margin against jitter.
        margin = min(0.2 * (segment.tokens - 1) * self._frame_seconds, 0.25)
        lead = 1.25 * self._latency + 0.005 + margin
        hungry_at = self._dry_at + in_hand - lead
        # With text in hand, a listener who is short is waiting for the engine, and ending the segment would not help.
        return hungry_at if hungry_at > now or in_hand <= lead else math.inf

    def _speak(self, piece: Piece, now: float) -> None:
        settings = self._settings
        segment = self._segment = self._segment or _Segment(self._frontend.encoder(settings.verbatim), now)
        tokens = segment.encoder.push(piece.text, piece.closes)
        if segment.tokens + len(tokens) > self._script.max_tokens:
            raise TurnError("the text is too long to be spoken as one segment", "too_large")
        segment.closed = piece.closes
        if segment.tokens:
            self._send(Feed(self._number, tokens, piece.closes))
        elif tokens:
            segment.allowed_frames = self._room_frames()
            request = Open(
                self._number,
                self._script.prompt,
                self._seed % 2**64,
                tokens,
                piece.closes,
                segment.allowed_frames,
                self._dry_at,
                max_frames=settings.max_new_tokens and settings.max_new_tokens - self._frames_made,
                first_chunk_frames=settings.initial_codec_chunk_frames,
                guarded=not settings.as_is,
                ignore_eos=settings.ignore_eos,
            )
            self._send(request)
            self._seed += SEGMENT_SEED_STEP
        elif piece.closes:
            self._segment = None  # nothing that this model can pronounce
        segment.tokens += len(tokens)

    def _room_frames(self) -> int:
        return int(MAX_UNREAD_SECONDS / self._frame_seconds) - (self._frames_made - self._frames_read)

    def _allow_more(self, segment: _Segment) -> None:
        allowed = segment.frames + self._room_frames()
        if segment.tokens and (allowed - segment.allowed_frames) * self._frame_seconds >= ALLOW_STEP_SECONDS:
            segment.allowed_frames = allowed
            self._send(Allow(self._number, allowed))

    def _finish(self) -> None:
        self._stop("length" if self._was_cut else "complete")

    def _stop(self, outcome: Reason | TurnError) -> None:
        if self._segment:
            self._send(Cancel(self._number))
        self._segment = None
        self.outcome = outcome
