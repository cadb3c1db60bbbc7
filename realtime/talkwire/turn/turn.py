"""One reply: text in, audio out, exactly one ending. It does no I/O and reads no clock."""

import logging
import math
import secrets
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

from talkwire.limits import IDLE_TURN_SECONDS, MAX_TURN_CHARACTERS, MAX_UNREAD_SECONDS, MAX_WHOLE_SECONDS
from talkwire.settings import Settings
from talkwire.text.dictionary import Dictionary
from talkwire.text.reader import Reader
from talkwire.text.segmenter import Rules, Segmenter, SegmentText
from talkwire.text.timing import Timeline
from talkwire.text.words import Break, has_speech
from talkwire.turn.outbox import Outbox, TimedAudio
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import Frontend, TextEncoder, TurnPlan
from talkwire_engine.messages import Aligned, Allow, Audio, Cancel, Command, Event, Failed, Feed, Finished, Open

logger = logging.getLogger("talkwire")

Reason = Literal["complete", "cancelled", "length"]

BEGIN_LEAD_SECONDS = 0.5  # how long before the audio runs out the next segment should begin
SILENT_START_SECONDS = 0.25  # how long a segment that has made no sound yet waits for more text
UNHURRIED_SECONDS = 0.3
MAX_TRIMMED_SECONDS = 0.5
ALLOW_STEP_SECONDS = 2.0  # the engine hears of the reader's progress in steps of this
SEGMENT_SEED_STEP = 0x9E3779B97F4A7C15  # odd and large, so that nearby seeds share no segment


@dataclass(frozen=True)
class TurnOptions:
    """What a turn must know of the server around it."""

    async_chunk: bool = True
    streamed: bool = True
    held_seconds: float = 0.0  # of audio, inside the output's stages
    dictionary: Dictionary | None = None
    waits_for_clip: bool = False


class Usage(NamedTuple):
    text_tokens: int = 0
    clip_frames: int = 0
    frames: int = 0


@dataclass
class _Segment:
    encoder: TextEncoder
    timeline: Timeline
    opened_at: float
    tokens: list[int] = field(default_factory=list)
    request: Open | None = None  # the engine knows of the segment from its first token on
    closed: bool = False
    pause: float = 0.0  # after it
    gap: float = 0.0  # the same, but only if another segment follows
    frames: int = 0
    allowed_frames: int = 0
    is_retry: bool = False


class Turn:
    def __init__(
        self,
        number: int,
        settings: Settings,
        plan: TurnPlan,
        frontend: Frontend,
        options: TurnOptions,
        send: Callable[[Command], None],
        now: float,
    ) -> None:
        self._number, self._settings, self._frontend, self._send = number, settings, frontend, send
        self._options, self._frame_seconds = options, frontend.info.frame_seconds
        self._plan = plan
        rules = Rules(
            grows=plan.grows and options.async_chunk,  # with no audio until it ends, an early start gains nothing
            cuts_freely=plan.keeps_voice and not settings.as_is,
            target_bytes=math.inf if settings.as_is else plan.target_bytes,
            max_bytes=math.inf if settings.as_is else plan.max_bytes,
            short_start=plan.short_start,
            speed=settings.speed,
            min_bytes=0 if settings.as_is else plan.min_bytes,
        )
        dictionary = None if settings.verbatim else Dictionary(settings.pronunciations or {}, options.dictionary)
        reader = Reader(settings.clean_text and not settings.verbatim, plan.language, dictionary, frontend.info.sounds)
        self._segmenter = Segmenter(rules, reader)
        self._outbox = Outbox(frontend.info.sample_rate, settings.speed)
        # Where a segment's audio would not be sent before its end anyway, a runaway can be made again.
        self._holds_segments = not (options.streamed and options.async_chunk)
        self._seed = next(seed for seed in (settings.seed, plan.seed, secrets.randbits(64)) if seed is not None)
        self._segment: _Segment | None = None
        self._characters = 0
        self._clip: str | None = None
        self._inherited: list[Any] = []
        self.usage = Usage(plan.prompt_tokens)
        self._underrun_at = 0.0  # when a player that began at the first chunk runs out
        self._latency: float | None = None  # of the first chunk
        self._duration_scale = 1.0  # how long speech has taken, against its estimate
        self._gap = 0.0
        self._active_at = now
        self._unencoded: SegmentText | None = None
        # Work that is too slow for the event loop. The owner takes it, runs it elsewhere, and calls `encoded`.
        self.slow_encoding: Callable[[], list[int]] | None = None
        self.runaways = 0  # segments that were cut because they ran on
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
        # While the listener has audio to spare, pieces are left to gather: handled together they cost far less.
        patience = min((self._underrun_at - now - UNHURRIED_SECONDS) / 2, UNHURRIED_SECONDS)
        if patience > 0 and not last:
            self.wake_at = min(self.wake_at, now + patience)
        else:
            self.tick(now)

    def flush(self, now: float) -> None:
        self._segmenter.flush()
        self.tick(now)

    def use_clip(self, name: str, frames: int, now: float) -> None:
        self._clip, self.usage = name, self.usage._replace(clip_frames=frames)
        self._segmenter.lead_bytes = self._plan.lead_bytes(frames)
        self.tick(now)

    def encoded(self, tokens: list[int], now: float) -> None:
        """Go on with the result of `slow_encoding`."""
        if self._segment and self._unencoded:
            self._feed(self._segment, self._unencoded, tokens, now)
            self.tick(now)

    def cancel(self) -> None:
        self._stop("cancelled")
        self._outbox.clear()

    def fail(self, error: TurnError) -> None:
        if not self.outcome:
            self._stop(error.detached())

    @property
    def has_news(self) -> bool:
        return bool(self.outcome) or self._outbox.is_readable

    def read(self, now: float) -> TimedAudio | None:
        """The next chunk, if there is one. `outcome` counts only once all have been read."""
        if speech := self._outbox.read():
            self._active_at = now
            if self._segment:
                self._allow_more(self._segment)
            else:
                self.tick(now)  # there may now be room for the next
        return speech

    def receive_event(self, event: Event, now: float) -> None:
        if not (segment := self._segment):
            return
        self._active_at = now
        match event:
            case Aligned() if self._settings.word_timestamps:
                spans = segment.encoder.locate([word.text for word in segment.timeline.words])
                segment.timeline.align([(event.times[first], event.times[end]) for first, end in spans])
            case Audio():
                self._receive_audio(segment, event, now)
            case Finished():
                self._receive_ending(segment, event, now)
            case Failed():
                self._segment = None
                self.fail(event.error)
        self.tick(now)

    def tick(self, now: float) -> None:
        """Do whatever is due, and set `wake_at`."""
        if now >= self._active_at + IDLE_TURN_SECONDS:
            self.fail(TurnError(f"no text came and no audio was read for {IDLE_TURN_SECONDS:.0f} s", "timeout"))
        if not self._options.streamed and self._outbox.seconds > MAX_WHOLE_SECONDS * self._settings.speed:
            self.fail(TurnError(f"speech of over {MAX_WHOLE_SECONDS // 3600} hours must be streamed", "too_large"))
        try:
            while self._takes_text() and (piece := self._segmenter.take(now, now >= self._text_deadline(now))):
                self._speak(piece, now)
        except TurnError as error:
            self.fail(error)
        if self.outcome:
            return
        if self._segment:
            self._allow_more(self._segment)
        elif self._segmenter.exhausted:
            self._stop("length" if self.runaways else "complete")
        self.wake_at = self._active_at + IDLE_TURN_SECONDS
        if self._takes_text():
            times = (
                self._text_deadline(now),
                self._segmenter.settle_at,
                self._segmenter.short_segment_at,
                self.wake_at,
            )
            self.wake_at = now if self._segmenter.is_busy else min(time for time in times if time > now)

    def _takes_text(self) -> bool:
        if self.outcome or (self._options.waits_for_clip and not self._clip):
            return False
        return not self._segment.closed if self._segment else self._room_frames() > 0

    def _text_deadline(self, now: float) -> float:
        """The last moment at which the model can be given more without the listener running dry."""
        segment = self._segment
        if not segment or not segment.tokens:
            return self._underrun_at - BEGIN_LEAD_SECONDS
        frame_plays = self._frame_seconds / self._settings.speed
        frames_covered = self._plan.frames_for(len(segment.tokens), self.usage.clip_frames)
        queued_seconds = (frames_covered - segment.frames) * frame_plays
        if self._latency is None or not self._underrun_at:
            # Nobody is listening yet, so only a segment that is stuck before its first sound needs anything.
            stuck_at = self._segmenter.last_text_at + SILENT_START_SECONDS
            return math.inf if queued_seconds > 0 else now if self._segmenter.is_holding else stuck_at
        # One token leaves no time to spare. Later ones buy a margin against jitter.
        margin = min(0.2 * max(frames_covered - 1, 0) * frame_plays, 0.25)
        lead = 1.25 * self._latency + 0.005 + margin
        deadline = self._underrun_at + queued_seconds - lead
        # With text in hand, a listener who is short is waiting for the engine, and ending the segment would not help.
        return deadline if deadline > now or queued_seconds <= lead else math.inf

    def _speak(self, piece: SegmentText, now: float) -> None:
        segment = self._segment or _Segment(self._frontend.encoder(self._plan), Timeline(self._duration_scale), now)
        self._segment, segment.closed = segment, piece.closes
        if self._plan.prompt_for and has_speech(piece.text):
            self._plan = replace(self._plan, prompt=self._plan.prompt_for(piece.text), prompt_for=None)
        final = piece.closes or _is_flushed(piece)
        if segment.encoder.is_slow:
            self._unencoded = piece
            self.slow_encoding = partial(segment.encoder.push, piece.text, final)
        else:
            self._feed(segment, piece, segment.encoder.push(piece.text, final), now)

    def _feed(self, segment: _Segment, piece: SegmentText, tokens: list[int], now: float) -> None:
        segment.tokens += tokens
        self._check_size(segment)
        if self._settings.word_timestamps:
            segment.timeline.add(piece.words)
        if piece.closes and _is_flushed(piece):
            # Silence also pushes the last word out of the output's stages.
            pause = piece.words[-1].pause * self._settings.speed
            segment.pause = pause or self._options.held_seconds * bool(segment.tokens)
        if piece.closes and piece.words and piece.words[-1].after >= Break.SENTENCE and not piece.words[-1].pause:
            segment.gap = self._plan.sentence_gap
        if segment.request:
            self._send(Feed(self._number, tokens, piece.closes))
        elif tokens:
            self._add_silence(self._gap, now)
            self._open(segment)
        elif piece.closes:  # nothing that this model can pronounce
            self._close(segment, now)

    def _check_size(self, segment: _Segment) -> None:
        room = self._plan.max_tokens - len(segment.tokens)
        if room < 0:
            raise TurnError("the text is too long to be spoken as one segment", "too_large")
        room = min(room, self._plan.max_frames)
        if self._settings.ignore_eos and (self._settings.max_new_tokens or 0) > room:
            raise TurnError(f"max_new_tokens: one segment holds at most {room} frames here", param="max_new_tokens")

    def _open(self, segment: _Segment) -> None:
        settings = self._settings
        self._outbox.begin_segment(self._holds_segments)
        segment.allowed_frames = sys.maxsize if self._holds_segments else self._room_frames()
        segment.request = Open(
            self._number,
            self._plan.prompt,
            self._seed % 2**64,
            list(segment.tokens),
            segment.closed,
            segment.allowed_frames,
            self._underrun_at,
            max_frames=settings.max_new_tokens and settings.max_new_tokens - self.usage.frames,
            first_chunk_frames=settings.initial_codec_chunk_frames,
            guarded=not settings.as_is,
            ignore_eos=settings.ignore_eos,
            clip=self._clip,
            speed=settings.speed,
            held_seconds=self._options.held_seconds,
            trim_seconds=0 if settings.as_is else MAX_TRIMMED_SECONDS,
            inherited=tuple(self._inherited),
            wanted_frames=self._plan.inherited_frames - len(self._inherited),
        )
        self._send(segment.request)
        self._seed += SEGMENT_SEED_STEP

    def _receive_audio(self, segment: _Segment, audio: Audio, now: float) -> None:
        if self._latency is None:
            self._latency = now - segment.opened_at
        segment.frames += audio.frames
        self._underrun_at = audio.underrun_at
        if audio.pcm:
            start = self._outbox.segment_seconds
            end = start + len(audio.pcm) / 2 / self._frontend.info.sample_rate
            self._outbox.put(audio.pcm, segment.timeline.due(start, end, audio.dropped_seconds, audio.is_last))

    def _receive_ending(self, segment: _Segment, event: Finished, now: float) -> None:
        assert segment.request
        if event.ending == "budget" and not self._settings.as_is:
            if not segment.is_retry and segment.closed and self._outbox.take_back_segment():
                self._underrun_at, words = segment.request.underrun_at, segment.timeline.words
                self._segment = replace(segment, timeline=Timeline(self._duration_scale), frames=0, is_retry=True)
                self._segment.timeline.add(words)
                self._open(self._segment)
                return
            self.runaways += 1
            logger.warning("a segment of %d tokens ran on and was cut", len(segment.tokens))
        elif event.ending == "complete":
            seconds = self._outbox.segment_seconds
            self._duration_scale = segment.timeline.measured_scale(seconds)
            if left_over := segment.timeline.due(seconds, seconds, 0, is_last=True):
                self._outbox.put(b"", left_over)
        # A budget is about three times what the text needs, and the rest of a runaway is babble.
        self._inherited += event.frames[: segment.frames // 3] if event.ending == "budget" else event.frames
        self._close(segment, now)
        if event.ending == "limit" or self._settings.as_is:
            self._stop("complete" if event.ending == "complete" else "length")
        elif not segment.closed:
            self._segmenter.restart()

    def _close(self, segment: _Segment, now: float) -> None:
        self._segment = None
        text_tokens, clip_frames, frames = self.usage
        self.usage = Usage(text_tokens + len(segment.tokens), clip_frames, frames + segment.frames)
        self._outbox.release()
        self._add_silence(segment.pause, now)
        self._gap = max(segment.gap - segment.pause, 0) if segment.tokens else 0.0
        if self.usage.frames == self._settings.max_new_tokens and not self._segmenter.exhausted:
            self._stop("length")

    def _add_silence(self, seconds: float, now: float) -> None:
        if seconds:
            self._outbox.put_silence(seconds)
            self._underrun_at = max(self._underrun_at, now) + seconds / self._settings.speed

    def _room_frames(self) -> int:
        return int((MAX_UNREAD_SECONDS * self._settings.speed - self._outbox.unread_seconds) / self._frame_seconds)

    def _allow_more(self, segment: _Segment) -> None:
        allowed = segment.frames + self._room_frames()
        step = ALLOW_STEP_SECONDS * self._settings.speed / self._frame_seconds
        if segment.request and allowed - segment.allowed_frames >= step:
            segment.allowed_frames = allowed
            self._send(Allow(self._number, allowed))

    def _stop(self, outcome: Reason | TurnError) -> None:
        if self._segment:
            self._send(Cancel(self._number))
        self._segment = None
        self.outcome = outcome


def _is_flushed(piece: SegmentText) -> bool:
    return any(word.after == Break.FLUSH for word in piece.words)
