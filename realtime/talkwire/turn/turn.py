"""One reply: text in, audio out, exactly one ending. It does no I/O and reads no clock."""

import logging
import math
import secrets
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

from talkwire.limits import IDLE_TURN_SECONDS, MAX_UNREAD_SECONDS, MAX_WHOLE_SECONDS
from talkwire.settings import Settings
from talkwire.text.dictionary import Dictionary
from talkwire.text.reader import Reader
from talkwire.text.segmenter import Rules, Segmenter, SegmentText
from talkwire.text.timing import Timeline
from talkwire.text.words import Break, has_speech
from talkwire.turn.events import Flushed, Marker, PartEnd, PartStart
from talkwire.turn.inbox import Inbox
from talkwire.turn.outbox import SAMPLE_BYTES, Outbox, TimedAudio
from talkwire.turn.pacing import SILENT_START_SECONDS, Pacing
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import Frontend, ModelInfo, TextEncoder, TurnPlan
from talkwire_engine.messages import Aligned, Allow, Audio, Cancel, Command, Event, Failed, Feed, Finished, Open

logger = logging.getLogger("talkwire")

Reason = Literal["complete", "cancelled", "length"]

MAX_TRIMMED_SECONDS = 0.5
PARAGRAPH_SECONDS = 0.4  # of silence, on top of that between sentences
ALLOW_STEP_SECONDS = 2.0  # the engine hears of the reader's progress in steps of this
SEGMENT_SEED_STEP = 0x9E3779B97F4A7C15  # odd and large, so that nearby seeds share no segment


@dataclass(frozen=True)
class TurnOptions:
    """What a turn must know of the server and the dialect around it."""

    async_chunk: bool = True
    streamed: bool = True
    held_seconds: float = 0.0  # of audio, inside the output's filters
    dictionary: Dictionary | None = None
    waits_for_clip: bool = False
    parts: Break | None = None  # if given, the audio comes in parts that end at such breaks; `END` makes one part


class Usage(NamedTuple):
    """What a turn's ended segments took and made."""

    text_tokens: int = 0
    clip_frames: int = 0
    frames: int = 0


@dataclass
class _Segment:
    """The one generation that a turn has in progress."""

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
        self._number, self._send, self._began_at = number, send, now
        self._settings, self._plan, self._options = settings, plan, options
        self._frontend, self._info = frontend, frontend.info
        self._rules = segment_rules(settings, plan, options)
        self._segmenter = Segmenter(self._rules, make_reader(settings, plan, self._info, options))
        self._inbox = Inbox(self._segmenter)
        self._outbox = Outbox(self._info.sample_rate, settings.speed)
        self._pacing = Pacing(self._info.frame_seconds / settings.speed)
        self._seed = next(seed for seed in (settings.seed, plan.seed, secrets.randbits(64)) if seed is not None)
        self._segment: _Segment | None = None
        self._clip: str | None = None
        self._inherited: list[Any] = []  # frames that hold the voice
        self._duration_scale = 1.0  # how long speech has taken, against its estimate
        self._gap = 0.0  # of silence, owed before the next segment
        self._paragraph_gap = 0.0  # owed as well, if that segment opens a paragraph
        self._active_at = now
        self._unencoded: SegmentText | None = None
        self._whole_text: list[str] = []  # for a turn of one part
        self._runaways_before_part: int | None = None  # None between parts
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
        if self._options.parts == Break.END:
            self._whole_text.append(text)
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

    def use_clip(self, key: str, frames: int, now: float) -> None:
        """Begin to speak, now that the engine has encoded the voice's clip."""
        self._clip = key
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
            self.fail(TurnError(f"no text came and no audio was read for {IDLE_TURN_SECONDS:.0f} s", "timeout"))
        if not self._options.streamed and self._outbox.seconds > MAX_WHOLE_SECONDS * self._settings.speed:
            self.fail(TurnError(f"speech of over {MAX_WHOLE_SECONDS // 3600} hours must be streamed", "too_large"))
        if now >= self._inbox.flush_at:
            self._inbox.flush(now)
        try:
            while self._takes_text() and (piece := self._segmenter.take(now, now >= self._text_deadline(now))):
                self._speak(piece, now)
        except TurnError as error:
            self.fail(error)
        if self.outcome:
            return
        has_more_to_do = self._takes_text() and (self._segmenter.is_busy or self._acknowledge_flush())
        if self._segment:
            self._allow_more(self._segment)
        elif self._segmenter.exhausted:
            self._stop("length" if self.runaways else "complete")
        self.wake_at = now if has_more_to_do else self._next_timer(now)

    # Text, on its way to the engine

    def _takes_text(self) -> bool:
        if self.outcome or (self._options.waits_for_clip and not self._clip):
            return False
        if self._options.parts == Break.END and not self.text_ended:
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
            self._segment = _Segment(self._frontend.encoder(self._plan), Timeline(self._duration_scale), now)
        segment = self._segment
        segment.closed = piece.closes
        if self._plan.prompt_for and has_speech(piece.text):
            self._plan = replace(self._plan, prompt=self._plan.prompt_for(piece.text), prompt_for=None)
        final = piece.closes or piece.is_flushed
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
        if piece.closes and piece.words:
            self._plan_silence_after(segment, piece)
        if segment.request:
            self._send(Feed(self._number, tokens, piece.closes))
        elif tokens:
            self._begin_part(piece)
            self._add_silence(self._gap + (self._paragraph_gap if piece.opens_paragraph else 0.0), now)
            self._open(segment)
        elif piece.closes:  # nothing that this model can pronounce
            self._close(segment, now)

    def _plan_silence_after(self, segment: _Segment, piece: SegmentText) -> None:
        last = piece.words[-1]
        if last.pause:
            segment.pause = last.pause * self._settings.speed
            return
        if piece.is_flushed and segment.tokens:
            segment.pause = self._options.held_seconds  # which pushes the last word out of the output's filters
        if last.after >= Break.SENTENCE:
            segment.gap = self._plan.sentence_gap

    def _check_size(self, segment: _Segment) -> None:
        room = self._plan.max_tokens - len(segment.tokens)
        if room < 0:
            raise TurnError("the text is too long to be spoken as one segment", "too_large")
        room = min(room, self._plan.max_frames)
        if self._settings.ignore_eos and (self._settings.max_new_tokens or 0) > room:
            raise TurnError(f"max_new_tokens: one segment holds at most {room} frames here", param="max_new_tokens")

    def _open(self, segment: _Segment) -> None:
        settings = self._settings
        # Where a segment's audio would not be sent before its end anyway, a runaway can be made again.
        is_held = not (self._options.streamed and self._options.async_chunk)
        self._outbox.begin_segment(is_held)
        segment.allowed_frames = sys.maxsize if is_held else self._room_frames()
        segment.request = Open(
            self._number,
            self._plan.prompt,
            self._seed % 2**64,
            list(segment.tokens),
            segment.closed,
            segment.allowed_frames,
            self._pacing.underrun_at,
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
            began_at=self._began_at,
        )
        self._send(segment.request)
        self._seed += SEGMENT_SEED_STEP

    # Audio, on its way from the engine

    def _receive_audio(self, segment: _Segment, audio: Audio, now: float) -> None:
        if self._pacing.latency is None:
            self._pacing.latency = now - segment.opened_at
        self._pacing.underrun_at = audio.underrun_at
        segment.frames += audio.frames
        if audio.pcm:
            start = self._outbox.segment_seconds
            end = start + len(audio.pcm) / SAMPLE_BYTES / self._info.sample_rate
            self._outbox.put(audio.pcm, segment.timeline.due(start, end, audio.dropped_seconds, audio.is_last))

    def _receive_ending(self, segment: _Segment, event: Finished, now: float) -> None:
        as_is = self._settings.as_is
        if event.ending == "budget" and not as_is:
            if self._retry(segment):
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
        if event.ending == "limit" or (as_is and event.ending == "budget"):
            self._stop("length")
        elif as_is and not self._rules.split_at:
            self._stop("complete")
        elif not segment.closed:
            self._segmenter.restart()

    def _retry(self, segment: _Segment) -> bool:
        """Make a runaway once more with another seed, if none of it has been read. Returns whether that was so."""
        assert segment.request
        if segment.is_retry or not segment.closed or not self._outbox.take_back_segment():
            return False
        self._pacing.underrun_at = segment.request.underrun_at
        self._segment = replace(segment, timeline=Timeline(self._duration_scale), frames=0, is_retry=True)
        self._segment.timeline.add(segment.timeline.words)
        self._open(self._segment)
        return True

    def _close(self, segment: _Segment, now: float) -> None:
        self._segment = None
        text_tokens, clip_frames, frames = self.usage
        self.usage = Usage(text_tokens + len(segment.tokens), clip_frames, frames + segment.frames)
        self._outbox.release()
        self._paragraph_gap = max(PARAGRAPH_SECONDS - segment.pause, 0.0) if segment.tokens else 0.0
        if self._options.parts and self._runaways_before_part is None:
            self._gap += segment.pause  # between parts there is no file to put it in
        else:
            self._add_silence(segment.pause, now)
            self._gap = max(segment.gap - segment.pause, 0) if segment.tokens else 0.0
        if self._options.parts != Break.END:
            self._end_part()
        if self.usage.frames == self._settings.max_new_tokens and not self._segmenter.exhausted:
            self._stop("length")

    def _begin_part(self, piece: SegmentText) -> None:
        if self._options.parts and self._runaways_before_part is None:
            self._runaways_before_part = self.runaways
            text = "".join(self._whole_text).strip() if self._options.parts == Break.END else piece.written
            self._outbox.put_marker(PartStart(text))

    def _end_part(self) -> None:
        if self._runaways_before_part is not None:
            self._outbox.put_marker(PartEnd(ran_on=self.runaways > self._runaways_before_part))
            self._runaways_before_part = None

    def _add_silence(self, seconds: float, now: float) -> None:
        if seconds:
            self._outbox.put_silence(seconds)
            self._pacing.add_silence(seconds / self._settings.speed, now)

    def _room_frames(self) -> int:
        """Return how many more frames may be made before the client has read some."""
        unread_limit = MAX_UNREAD_SECONDS * self._settings.speed
        return int((unread_limit - self._outbox.unread_seconds) / self._info.frame_seconds)

    def _allow_more(self, segment: _Segment) -> None:
        allowed = segment.frames + self._room_frames()
        if segment.request and allowed - segment.allowed_frames >= ALLOW_STEP_SECONDS / self._pacing.frame_plays:
            segment.allowed_frames = allowed
            self._send(Allow(self._number, allowed))

    def _stop(self, outcome: Reason | TurnError) -> None:
        if self._segment:
            self._send(Cancel(self._number))
        self._segment = None
        if not isinstance(outcome, TurnError):
            self._end_part()
        self.outcome = outcome


def make_reader(settings: Settings, plan: TurnPlan, info: ModelInfo, options: TurnOptions) -> Reader:
    """Return the reader of a turn's text."""
    dictionary = None if settings.verbatim else Dictionary(settings.pronunciations or {}, options.dictionary)
    cleans = settings.clean_text and not settings.verbatim
    return Reader(cleans, plan.language, dictionary, info.sounds, info.languages)


def segment_rules(settings: Settings, plan: TurnPlan, options: TurnOptions) -> Rules:
    """Return how a turn's text may be cut."""
    # A model that invents a voice for each generation keeps its text in one, whatever parts were asked for.
    splits = options.parts in (Break.CLAUSE, Break.SENTENCE)
    return Rules(
        # With no audio until a segment ends, an early start gains nothing. A part must know its text at its start.
        grows=plan.grows and options.async_chunk and not splits,
        cuts_freely=plan.keeps_voice and not settings.as_is,
        target_bytes=math.inf if settings.as_is else plan.target_bytes,
        max_bytes=math.inf if settings.as_is else plan.max_bytes,
        short_start=plan.short_start and not splits,
        split_at=options.parts if splits and plan.keeps_voice else None,
        speed=settings.speed,
        min_bytes=0 if settings.as_is else plan.min_bytes,
    )
