"""One reply: text in, audio out, exactly one ending. It does no I/O and reads no clock."""

import logging
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from talkwire.limits import IDLE_TURN_SECONDS, MAX_UNREAD_SECONDS, MAX_WHOLE_SECONDS
from talkwire.settings import Settings
from talkwire.text.reader import Reader
from talkwire.text.segmenter import Segmenter, SegmentText
from talkwire.text.timing import Timeline
from talkwire.text.words import has_speech
from talkwire.turn.events import Flushed, Marker
from talkwire.turn.inbox import Inbox
from talkwire.turn.openings import Openings
from talkwire.turn.options import TurnOptions, make_reader, segment_rules
from talkwire.turn.outbox import SAMPLE_BYTES, Outbox, TimedAudio
from talkwire.turn.pacing import SILENT_START_SECONDS, Pacing
from talkwire.turn.parts import Parts
from talkwire.turn.segment import OpenSegment, check_text, check_tokens, in_two
from talkwire.turn.silences import Silences
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import Frontend, TurnPlan
from talkwire_engine.messages import (
    Aligned,
    Allow,
    Audio,
    Cancel,
    Command,
    Event,
    Failed,
    Feed,
    Finished,
)

logger = logging.getLogger("talkwire")

Reason = Literal["complete", "cancelled", "length"]

PIECES_AT_A_TIME = 20  # in one tick, since text may have nothing that takes time to say
ALLOW_STEP_SECONDS = 2.0  # the engine hears of the reader's progress in steps of this


class Usage(NamedTuple):
    """What a turn's ended segments took and made."""

    text_tokens: int = 0
    clip_frames: int = 0
    frames: int = 0


class Turn:
    """Cuts a reply's text into segments, has the engine speak them one after another, and keeps their audio.

    Its owner gives it text, the engine's events and the time. It calls `tick` at `wake_at`, and `read` for what is to
    be sent. Commands for the engine go to `send`.
    """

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
        self._number, self._send = number, send
        self._settings, self._plan, self._options = settings, plan, options
        self._frontend, self._info = frontend, frontend.info
        self._rules = segment_rules(settings, plan, options)
        self._reader = make_reader(settings, plan, self._info, options)
        self._segmenter = Segmenter(self._rules, self._reader)
        self._inbox = Inbox(self._segmenter)
        self._outbox = Outbox(self._info.sample_rate, settings.speed)
        self._pacing = Pacing(self._info.frame_seconds / settings.speed)
        self._silences = Silences(plan.sentence_gap, settings.speed, options.held_seconds)
        self._parts = Parts(options.parts, self._outbox)
        self._openings = Openings(number, settings, plan, options, now)
        self._segment: OpenSegment | None = None
        self._duration_scale = 1.0  # how long speech has taken, against its estimate
        self._active_at = now
        self._unencoded: SegmentText | None = None
        self._cut_off: list[SegmentText] = []  # from a segment that was too long for one pass; the last is next
        self.is_queued = False  # if so, it speaks nothing until `begin`
        # Work that is too slow for the event loop. The owner takes it, runs it elsewhere, and calls `encoded`.
        self.slow_encoding: Callable[[], list[int]] | None = None
        self.usage = Usage(plan.prompt_tokens)
        self.runaways = 0  # segments that were cut because they ran on
        self.wake_at = now + IDLE_TURN_SECONDS  # when to call `tick`
        self.outcome: Reason | TurnError | None = None

    # From the client

    @property
    def text_ended(self) -> bool:
        return self._inbox.has_ended

    def add_text(self, text: str, now: float, *, last: bool = False, flush_after: float = math.inf) -> None:
        """Add text that may be cut anywhere. It is flushed if no more has come in `flush_after` seconds."""
        if self.outcome:
            return
        try:
            self._inbox.add(text, now, last, flush_after)
        except TurnError as error:
            self.fail(error)
            return
        self._parts.add_text(text)
        self._active_at = now
        patience = min(self._pacing.patience(now), flush_after)
        if patience > 0 and not last:
            self.wake_at = min(self.wake_at, now + patience)
        else:
            self.tick(now)

    def flush(self, now: float, acknowledged: bool = False) -> None:
        """Speak all the text so far. If it is `acknowledged`, `Flushed` follows that audio."""
        try:
            self._inbox.flush(now, acknowledged)
        except TurnError as error:
            self.fail(error)
        self.tick(now)

    def cancel(self) -> None:
        """End the turn now, and drop its unread audio."""
        self._stop("cancelled")
        self._outbox.clear()

    def fail(self, error: TurnError) -> None:
        """End the turn with an error, unless it has ended. The audio made so far can still be read."""
        if not self.outcome:
            self._stop(error.detached())

    # To the client

    @property
    def skipped(self) -> list[str]:
        return self._reader.skipped

    def may_skip(self, text: str) -> bool:
        """Say quickly whether any of this text might be skipped."""
        pronounceable = self._info.pronounceable
        return "<<" in text or bool(pronounceable and pronounceable(text)[1])

    def second_reader(self) -> Reader:
        """Return another reader like the turn's own."""
        return make_reader(self._settings, self._plan, self._info, self._options)

    @property
    def has_output(self) -> bool:
        return bool(self.outcome) or self._outbox.is_readable

    @property
    def unread_seconds(self) -> float:
        return self._outbox.unread_seconds

    def read(self, now: float, max_seconds: float | None = None) -> TimedAudio | Marker | None:
        """Return the next thing to send, if there is one. `outcome` counts only once all have been read."""
        item = self._outbox.read(max_seconds)
        if item is not None:
            self._active_at = now
            if self._segment:
                self._allow_more(self._segment)
            else:
                self.tick(now)  # there may now be room for the next
        return item

    # From the server and the engine

    @property
    def awaits_engine(self) -> bool:
        """Whether its client has taken all that there is, and more is on its way."""
        if segment := self._segment:
            return segment.closed and not self._outbox.is_readable
        return not self.outcome and self._options.waits_for_clip and not self._openings.clip

    def begin(self, now: float) -> None:
        """Leave the queue."""
        self.is_queued, self._active_at = False, now
        self.tick(now)

    def use_clip(self, key: str, frames: int, now: float) -> None:
        """Begin to speak, now that the engine has encoded the voice's clip."""
        self._openings.clip = key
        self.usage = self.usage._replace(clip_frames=frames)
        self._segmenter.lead_bytes = self._plan.lead_bytes(frames)
        self.tick(now)

    def encoded(self, tokens: list[int], now: float) -> None:
        """Go on with the result of `slow_encoding`."""
        if self._segment and self._unencoded:
            self._feed(self._segment, self._unencoded, tokens, now)
            self.tick(now)

    def receive_event(self, event: Event, now: float) -> None:
        if not (segment := self._segment):
            return
        self._active_at = now
        match event:
            case Audio():
                self._receive_audio(segment, event, now)
            case Aligned() if self._settings.word_timestamps:
                spans = segment.encoder.locate([word.text for word in segment.timeline.words])
                segment.timeline.align([(event.times[first], event.times[end]) for first, end in spans])
            case Finished():
                self._receive_ending(segment, event, now)
            case Failed():
                self._segment = None
                self.fail(event.error)
        self.tick(now)

    def tick(self, now: float) -> None:
        """Do whatever is due, and set `wake_at`."""
        if now >= self._active_at + IDLE_TURN_SECONDS:
            self._time_out(now)
        if not self._options.streamed and self._outbox.seconds > MAX_WHOLE_SECONDS * self._settings.speed:
            self.fail(TurnError(f"speech of over {MAX_WHOLE_SECONDS // 3600} hours must be streamed", "too_large"))
        if now >= self._inbox.flush_at:
            self._inbox.flush(now)
        pieces_left = PIECES_AT_A_TIME
        try:
            while pieces_left and self._takes_text() and (piece := self._next_piece(now)):
                self._speak(piece, now)
                pieces_left -= 1
        except TurnError as error:
            self.fail(error)
        if self.outcome:
            return
        has_more_to_do = self._takes_text() and (
            not pieces_left or self._segmenter.is_busy or self._acknowledge_flush()
        )
        if self._segment:
            self._allow_more(self._segment)
        elif self._is_exhausted:
            self._stop("length" if self.runaways else "complete")
        self.wake_at = now if has_more_to_do else self._next_timer(now)

    def _time_out(self, now: float) -> None:
        if self.is_queued and self.text_ended:  # the replies ahead of it have their own limit
            self._active_at = now
        elif self.awaits_engine and not self._options.has_listener:
            self.fail(TurnError(f"the server had no spare capacity for {IDLE_TURN_SECONDS:.0f} s", "overloaded"))
        else:
            self.fail(TurnError(f"no text came and no audio was read for {IDLE_TURN_SECONDS:.0f} s", "timeout"))

    # Text, on its way to the engine

    @property
    def _is_exhausted(self) -> bool:
        return self._segmenter.exhausted and not self._cut_off

    def _next_piece(self, now: float) -> SegmentText | None:
        return self._cut_off.pop() if self._cut_off else self._segmenter.take(now, now >= self._text_deadline(now))

    def _takes_text(self) -> bool:
        if self.outcome or self.is_queued or (self._options.waits_for_clip and not self._openings.clip):
            return False
        if self._parts.is_one and not self.text_ended:
            return False
        return not self._segment.closed if self._segment else self._room_frames() > 0

    def _acknowledge_flush(self) -> bool:
        """Call it when the segmenter has nothing more to give. Returns whether there was a flush to acknowledge."""
        if not self._inbox.at_barrier:
            return False
        self._outbox.put_marker(Flushed())
        self._inbox.pass_barrier()
        return True

    def _next_timer(self, now: float) -> float:
        times = [self._active_at + IDLE_TURN_SECONDS, self._inbox.flush_at]
        if self._takes_text():
            times += [self._text_deadline(now), self._segmenter.settle_at, self._segmenter.short_segment_at]
        return min(time for time in times if time > now)

    def _text_deadline(self, now: float) -> float:
        """Return the last moment at which the model can be given more without the listener running out."""
        segment = self._segment
        if not segment or not segment.tokens:
            return self._pacing.next_segment_deadline()
        frames_covered = self._plan.frames_for(len(segment.tokens), self.usage.clip_frames)
        stuck_at = now if self._segmenter.is_holding else self._segmenter.last_text_at + SILENT_START_SECONDS
        return self._pacing.open_segment_deadline(frames_covered, segment.frames, stuck_at, now)

    def _speak(self, piece: SegmentText, now: float) -> None:
        if not self._segment:
            self._segment = OpenSegment(self._frontend.encoder(self._plan), Timeline(self._duration_scale), now)
        segment = self._segment
        segment.closed = piece.closes
        check_text(text := piece.text, self._plan)
        if self._plan.prompt_for and has_speech(text):
            self._plan = replace(self._plan, prompt=self._plan.prompt_for(text), prompt_for=None)
        final = piece.closes or piece.is_flushed
        if segment.encoder.is_slow:
            self._unencoded = piece
            self.slow_encoding = partial(segment.encoder.push, text, final)
        else:
            self._feed(segment, piece, segment.encoder.push(text, final), now)

    def _feed(self, segment: OpenSegment, piece: SegmentText, tokens: list[int], now: float) -> None:
        segment.tokens += tokens
        is_cut = len(tokens) > self._plan.pass_tokens
        if self._settings.as_is or not is_cut:
            check_tokens(len(segment.tokens), self._plan, self._settings)
        if is_cut:
            self._parts.begin(piece)
            self._cut_off += reversed(in_two(piece))
            self._segment = None
            return
        if self._settings.word_timestamps:
            segment.timeline.add(piece.words)
        if piece.closes and piece.words:
            self._silences.plan(piece, bool(segment.tokens))
        if segment.request:
            self._send(Feed(self._number, tokens, piece.closes))
        elif tokens:
            self._parts.begin(piece)
            self._add_silence(self._silences.before(piece), now)
            self._open(segment)
        elif piece.closes:  # nothing that this model can pronounce
            self._close(segment, now)

    def _open(self, segment: OpenSegment) -> None:
        # Where a segment's audio would not be sent before its end anyway, a runaway can be made again.
        is_held = not (self._options.streamed and self._options.async_chunk)
        self._outbox.begin_segment(is_held)
        segment.allowed_frames = sys.maxsize if is_held else self._room_frames()
        segment.request = self._openings.command(segment, self._plan, self.usage.frames, self._pacing.underrun_at)
        self._send(segment.request)

    # Audio, on its way from the engine

    def _receive_audio(self, segment: OpenSegment, audio: Audio, now: float) -> None:
        if self._pacing.latency is None:
            self._pacing.latency = now - segment.opened_at
        self._pacing.underrun_at = audio.underrun_at
        segment.frames += audio.frames
        if audio.pcm:
            start = self._outbox.segment_seconds
            end = start + len(audio.pcm) / SAMPLE_BYTES / self._info.sample_rate
            self._outbox.put(audio.pcm, segment.timeline.due(start, end, audio.dropped_seconds, audio.is_last))

    def _receive_ending(self, segment: OpenSegment, event: Finished, now: float) -> None:
        as_is = self._settings.as_is
        if event.ending == "budget" and not as_is:
            if self._retry(segment):
                return
            self.runaways += 1
            self._parts.ran_on = True
            logger.warning("a segment of %d tokens ran on and was cut", len(segment.tokens))
        elif event.ending == "complete":
            seconds = self._outbox.segment_seconds
            self._duration_scale = segment.timeline.measured_scale(seconds)
            if left_over := segment.timeline.due(seconds, seconds, 0, is_last=True):
                self._outbox.put(b"", left_over)
        self._openings.inherit(segment, event)
        self._close(segment, now)
        if event.ending == "limit" or (as_is and event.ending == "budget"):
            self._stop("length")
        elif as_is and not (self._rules.split_at or self._cut_off):
            self._stop("complete")
        elif not segment.closed:
            self._segmenter.restart()

    def _retry(self, segment: OpenSegment) -> bool:
        """Make a runaway once more with another seed, if none of it has been read. Returns whether that was so."""
        assert segment.request
        if segment.is_retry or not segment.closed or not self._outbox.take_back_segment():
            return False
        self._pacing.underrun_at = segment.request.underrun_at
        self._segment = replace(segment, timeline=Timeline(self._duration_scale), frames=0, is_retry=True)
        self._segment.timeline.add(segment.timeline.words)
        self._open(self._segment)
        return True

    def _close(self, segment: OpenSegment, now: float) -> None:
        self._segment = None
        text_tokens, clip_frames, frames = self.usage
        self.usage = Usage(text_tokens + len(segment.tokens), clip_frames, frames + segment.frames)
        self._outbox.release()
        self._add_silence(self._silences.after_segment(bool(segment.tokens), self._parts.is_between), now)
        if not (self._parts.is_one or self._cut_off):
            self._parts.end()
        if self.usage.frames == self._settings.max_new_tokens and not self._is_exhausted:
            self._stop("length")

    def _add_silence(self, seconds: float, now: float) -> None:
        if seconds:
            self._outbox.put_silence(seconds)
            self._pacing.add_silence(seconds / self._settings.speed, now)

    def _room_frames(self) -> int:
        """Return how many more frames may be made before the client has read some."""
        unread_limit = MAX_UNREAD_SECONDS * self._settings.speed
        return int((unread_limit - self._outbox.unread_seconds) / self._info.frame_seconds)

    def _allow_more(self, segment: OpenSegment) -> None:
        allowed = segment.frames + self._room_frames()
        if segment.request and allowed - segment.allowed_frames >= ALLOW_STEP_SECONDS / self._pacing.frame_plays:
            segment.allowed_frames = allowed
            self._send(Allow(self._number, allowed))

    def _stop(self, outcome: Reason | TurnError) -> None:
        if self._segment:
            self._send(Cancel(self._number))
        self._segment = None
        if not isinstance(outcome, TurnError):
            self._parts.end()
        if self.skipped and not self.outcome:  # few of other vendors' clients show it
            logger.warning("text that the voice cannot pronounce was skipped; `pronunciations` can respell a word")
        self.outcome = outcome
