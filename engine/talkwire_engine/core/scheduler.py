"""Decides what the two stages do next: earliest deadline first. It touches no device and reads no clock."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from talkwire_engine.config.schema import Deploy
from talkwire_engine.core.chunking import Chunking
from talkwire_engine.core.deadlines import LAPSED_SECONDS, RELAXED_SECONDS, Deadlines
from talkwire_engine.core.meter import Meter
from talkwire_engine.core.output import NO_SAMPLES, SegmentOutput, has_nan
from talkwire_engine.core.pages import PagePool
from talkwire_engine.core.suspects import Suspects
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import PAGE_POSITIONS, Chunk, Samples, Segment, Stages, Step, StepOutput
from talkwire_engine.messages import Aligned, Allow, Audio, Cancel, Command, Event, Failed, Feed, Finished, Load, Open

logger = logging.getLogger("talkwire.engine")

RECOUNT_SECONDS = 0.025  # segments that wait for their client are counted at most so often
OUT_OF_SLOTS = TurnError("the server is full (max_num_seqs); try again shortly", "overloaded")
OUT_OF_PAGES = TurnError("the KV cache is full; try again shortly", "overloaded")
NOT_FINITE = TurnError("the model produced NaN in this turn", "engine_error")


def model_failure(error: Exception) -> TurnError:
    """Log an exception from the model, and return what its turn is told."""
    logger.error("the model failed", exc_info=error)
    return TurnError(f"the model failed with {type(error).__name__}; see the server's log", "engine_error")


def _eviction_order(segment: Segment) -> tuple[bool, float, int]:
    request = segment.request
    return not request.has_listener, request.began_at, request.turn


class Plan(NamedTuple):
    """The work of one round."""

    chunks: list[Chunk]
    steps: list[Step]
    wake_at: float | None  # with nothing to do now: when that changes even if no command comes


class Scheduler:
    """Holds the open segments with their slots and pages, picks their work, and turns its results into events.

    Whole replies have no listener, and get only the time that listeners can spare.
    An exception from the model about one segment fails that segment alone.
    """

    def __init__(self, stages: Stages, deploy: Deploy) -> None:
        self._talker, self._code2wav = stages.talker, stages.code2wav
        self._chunking = Chunking(stages, deploy)
        self._events = defaultdict[int, list[Event]](list)  # by connection
        self._meter = Meter(self._talker.max_batch, stages.on_gpu or stages.overlap)
        self._is_metered = True  # whether this round says how fast listeners are served
        self._unreported_step = 0, 0.0  # its batch and seconds
        self._waiting_rows = 0  # of the listeners' prompts for which the last step had no room
        self._deadlines = Deadlines(self._code2wav, self._meter)
        self._suspects = Suspects()
        self._parked = 0  # listeners' segments that wait for their client
        self._recount_at = 0.0
        self._heard: dict[int, Segment] = {}  # the segments that have a listener, by slot
        self._whole: dict[int, Segment] = {}  # and the others
        self._outputs: dict[int, SegmentOutput] = {}  # by slot
        self.segments: dict[tuple[int, int], Segment] = {}  # by connection and turn
        self.free_slots = list(reversed(range(stages.max_turns)))  # a stack, as the pages are
        self.pages = PagePool(self._talker.pages)

    # Commands

    def apply(self, command: Command, connection: int = 0) -> None:
        """Carry out a command. One for a segment that has just ended is dropped."""
        segment = self.segments.get((connection, command.turn))
        match command:
            case Open():
                self._open(command, connection)
            case Feed() if segment:
                segment.tokens += command.tokens
                segment.closed = command.closed
            case Allow() if segment:
                segment.allowed_frames = command.frames
            case Cancel() if segment:
                self._release(segment)

    def drop_connection(self, connection: int) -> None:
        """Release every segment of a connection that has closed."""
        for segment in list(self.segments.values()):
            if segment.connection == connection:
                self._release(segment)
        self._events.pop(connection, None)

    # Picking work

    def plan(self, now: float) -> Plan:
        """For stages that cannot run together: pick the work of the one whose deadline is earlier."""
        self._deadlines.allow_for(self._heard.values(), now)
        steps = self.steps(now)
        chunks, wake_at = self.chunks(now)
        steps = [step for step in steps if step.segment.is_live]
        if chunks and steps:
            first_frame_due = min(self._deadlines.of_next_frame(step.segment, now) for step in steps)
            if self._deadlines.of_audio(chunks[0].segment, now) <= first_frame_due:
                steps = []
            else:
                chunks = []
        if chunks and chunks[0].segment.request.has_listener:  # who must not wait for a whole reply's long chunks
            chunks, self._is_metered = [chunk for chunk in chunks if chunk.segment.request.has_listener], True
        return Plan(chunks, steps, wake_at)

    def steps(self, now: float) -> list[Step]:
        """Pick the talker's next batch, and give its segments the pages that they need."""
        talker, steps = self._talker, list[Step]()
        prompt_room, is_far_ahead = talker.max_prompt_positions, self._chunking.is_far_ahead
        wanting = [each for each in self._heard.values() if not (each.ending or is_far_ahead(each))]
        # Full batches of whole replies would make the engine look too slow for a listener.
        self._is_metered = talker.max_batch == 1 or not self._whole
        if self._whole:
            wanting += self._whole_to_step(wanting, now)
        if len(wanting) > talker.max_batch:
            wanting.sort(key=lambda segment: self._deadlines.of_next_frame(segment, now))
        self._waiting_rows = 0
        for segment in wanting:
            if len(steps) == talker.max_batch:
                break
            if (context := self._next_context(segment)) is None:
                continue
            is_prompt = context - segment.filled > 1  # single rows are never crowded out by one
            if is_prompt and not prompt_room:
                if segment.request.has_listener:
                    self._waiting_rows += context - max(segment.filled, self.pages.kept_positions(segment.prefix))
                continue
            if context > len(segment.pages) * PAGE_POSITIONS:
                self._grow(segment, context)
            if segment.prefix and not segment.frames and segment.is_live:
                context = self.pages.share(segment, segment.prefix) or context
            positions = context - segment.filled
            if is_prompt:
                positions = min(positions, prompt_room)
                prompt_room -= positions
            steps.append(Step(segment, positions))
        return [step for step in steps if step.segment.is_live]

    def chunks(
        self, now: float, underrun_from: float = 0.0, underrun_before: float = math.inf
    ) -> tuple[list[Chunk], float | None]:
        """Pick the chunks that are due, and say when the next will be even if nothing else happens.

        Only listeners who run out between the two times are looked at. A new turn's has run out at time 0, and a whole
        reply's never does.
        """
        segments = [
            segment
            for segment in self._heard.values()
            if underrun_from <= segment.underrun_at < underrun_before and len(segment.frames) > segment.decoded
        ]
        if underrun_before == math.inf:
            segments += [segment for segment in self._whole.values() if len(segment.frames) > segment.decoded]
        return self._pick_chunks(segments, now)

    # Taking results

    def time_step(self, outputs: Sequence[StepOutput], seconds: float) -> None:
        """Count a step that gave these outputs toward the load."""
        self._unreported_step = len(outputs), seconds
        if self._is_metered:
            frames = max(len(output.frames) for output in outputs)
            self._meter.stepped(len(outputs), frames * outputs[0].cost * self._code2wav.frame_seconds, seconds)

    def stepped(self, results: Iterable[tuple[Step, StepOutput]], now: float) -> None:
        """Take the talker's output for each of these steps."""
        for (segment, positions), output in results:
            if output.is_nan:
                self.fail([segment], NOT_FINITE)
            if segment.is_live and not segment.ending:
                segment.filled += positions
                self._add_frames(segment, output, now)

    def decoded(self, chunks: Sequence[Chunk], audio: Sequence[Samples], now: float) -> None:
        """Take code2wav's samples for these chunks."""
        for (segment, _, frames), samples in zip(chunks, audio, strict=True):
            if has_nan(samples):
                self.fail([segment], NOT_FINITE)
            if not segment.is_live:  # it may also have been cancelled, or lost its pages to another
                continue
            if self._suspects.segments and (repeated := self._suspects.repeated_frames(segment, frames)):
                segment.decoded += repeated
                samples, frames = samples.reshape(frames, -1)[repeated:], frames - repeated
                if not frames:
                    continue
            if kept := self._outputs[segment.slot].end_of_long_silence(samples, frames):
                frames, segment.ending = kept, "complete"
                del segment.frames[segment.decoded + frames :]
            segment.decoded += frames
            self._emit(segment, samples.ravel(), frames, now)

    def decoding_failed(self, chunks: Sequence[Chunk], error: TurnError) -> None:
        """Take the failure of a pass. Unless one segment had it to itself, they are all tried again, by halves."""
        if len(chunks) == 1:
            self.fail([chunks[0].segment], error)
        self._suspects.add(chunks := [chunk for chunk in chunks if chunk.segment.is_live])
        for segment, _, _ in chunks:
            try:
                self._code2wav.release(segment)
                self._code2wav.begin(segment)
            except Exception as restart_error:
                self.fail([segment], model_failure(restart_error))

    def fail(self, segments: Iterable[Segment], error: TurnError) -> None:
        for segment in segments:
            if segment.is_live:
                self._release(segment, has_failed=True)
                self._events[segment.connection].append(Failed(segment.request.turn, error))

    def worked(self, seconds: float) -> None:
        """Count a round's time toward the real-time factor."""
        if self._is_metered:
            self._meter.worked(seconds)

    # Reporting

    def take_events(self) -> dict[int, list[Event]]:
        """Return what has happened since the last call, for each connection."""
        events, self._events = self._events, defaultdict(list)
        return events

    def load(self, now: float) -> Load:
        if now >= self._recount_at:
            self._parked, self._recount_at = self._count_parked(now), now + RECOUNT_SECONDS
        meter, resting = self._meter, len(self._whole) + min(self._parked, len(self._heard))
        batch, step_seconds = self._unreported_step
        self._unreported_step = 0, 0.0
        return Load(
            segments=len(self.segments),
            max_batch=meter.batch,
            real_time_factor=meter.real_time_factor,
            sent_at=now,
            batch=batch,
            step_seconds=step_seconds,
            resting=resting,
            on_gpu=meter.on_gpu,
            prompt_wait=meter.step_seconds * self._waiting_rows / max(self._talker.max_prompt_positions, 1),
        )

    def _count_parked(self, now: float) -> int:
        """Count the segments that have made all that their reader allows, or whose text has dried up."""
        lookahead, lapsed_at = self._code2wav.lookahead_frames, now - LAPSED_SECONDS
        return sum(
            len(each.frames) - lookahead >= each.allowed_frames
            or (0 < each.underrun_at < lapsed_at and not each.closed)
            for each in self._heard.values()
        )

    # A segment's life

    def _open(self, request: Open, connection: int) -> None:
        if not self.free_slots:
            self._events[connection].append(Failed(request.turn, OUT_OF_SLOTS))
            return
        segment = Segment.of(request, connection, self.free_slots.pop())
        _, segment.frame_seconds = self._code2wav.timing(segment)
        self.segments[connection, request.turn] = segment
        self._outputs[segment.slot] = SegmentOutput(segment, self._code2wav, self._meter.round_seconds)
        (self._heard if request.has_listener else self._whole)[segment.slot] = segment
        try:
            self._talker.begin(segment)
            self._code2wav.begin(segment)
            segment.prefix = self._talker.prefix(segment)
        except Exception as error:
            self.fail([segment], model_failure(error))

    def _add_frames(self, segment: Segment, output: StepOutput, now: float) -> None:
        if output.text_fed and segment.text_fed_at is None:
            segment.text_fed_at = len(segment.frames)
        segment.frames.extend(output.frames)
        if output.token_frames:
            times = [frame * segment.frame_seconds for frame in accumulate(output.token_frames, initial=0)]
            self._events[segment.connection].append(Aligned(segment.request.turn, times))
        limit = segment.request.max_frames
        try:
            if limit is not None and len(segment.frames) >= limit:
                del segment.frames[limit:]
                segment.ending = "limit"
            elif output.ended:
                segment.ending = "complete"
            elif len(segment.frames) >= self._talker.frame_budget(segment):
                segment.ending = "budget"
        except Exception as error:
            self.fail([segment], model_failure(error))
        if segment.is_complete:
            self._emit(segment, NO_SAMPLES, 0, now)

    def _emit(self, segment: Segment, samples: Samples, frames: int, now: float) -> None:
        turn, events = segment.request.turn, self._events[segment.connection]
        pcm, seconds, dropped_seconds = self._outputs[segment.slot].prepare(samples, frames)
        if pcm:
            segment.underrun_at = max(segment.underrun_at, now) + seconds
        if frames or pcm:
            is_last = segment.is_complete and segment.ending == "complete"
            events.append(Audio(turn, frames, pcm, segment.underrun_at, dropped_seconds, is_last))
        if segment.ending and segment.is_complete:
            self._release(segment)
            events.append(Finished(turn, segment.ending, segment.frames[: segment.request.wanted_frames]))

    def _release(self, segment: Segment, has_failed: bool = False) -> None:
        segment.is_live = False
        del self.segments[segment.connection, segment.request.turn]
        del self._outputs[segment.slot]
        self._suspects.segments.pop(segment, None)
        del (self._heard if segment.request.has_listener else self._whole)[segment.slot]
        self.free_slots.append(segment.slot)
        self.pages.take_back(segment, has_failed)
        for stage in (self._talker, self._code2wav):
            try:
                stage.release(segment)
            except Exception as error:
                model_failure(error)

    # The talker's side

    def _whole_to_step(self, heard: list[Segment], now: float) -> list[Segment]:
        """Return the whole replies that may share a step with these listeners. Each row makes a step longer."""
        whole = [
            each
            for each in list(self._whole.values())
            if not (each.ending or self._chunking.is_far_ahead(each)) and self._can_step_whole(each)
        ]
        relaxed_from = now + RELAXED_SECONDS
        if not any(each.underrun_at < relaxed_from and self._next_context(each) is not None for each in heard):
            return whole
        self._is_metered = True
        return whole[: self._meter.spare_rows(len(whole))]

    def _can_step_whole(self, segment: Segment) -> bool:
        """A whole reply waits for pages, where a listener's turn would be refused."""
        context = self._next_context(segment)
        return context is not None and bool(segment.pages or not context or self.pages.is_half_free)

    def _next_context(self, segment: Segment) -> int | None:
        if not segment.is_live:
            return None
        try:
            return self._talker.context(segment)
        except Exception as error:
            self.fail([segment], model_failure(error))
            return None

    def _grow(self, segment: Segment, context: int) -> None:
        """Give the segment pages for its context. If they run out, a new turn is refused, or the newest evicted."""
        needed = self.pages.missing(segment, context)
        is_new = not segment.underrun_at and not segment.pages
        if is_new and self.pages.would_use_reserve(needed) and len(self.segments) > 1:
            self.fail([segment], OUT_OF_PAGES)
        while segment.is_live and self.pages.spare < needed:
            holders = [other for other in self.segments.values() if other.pages or other is segment]
            self.fail([max(holders, key=_eviction_order)], OUT_OF_PAGES)
        if segment.is_live:
            self.pages.give(segment, needed)

    # code2wav's side

    def _pick_chunks(self, segments: list[Segment], now: float) -> tuple[list[Chunk], float | None]:
        due, later = [], []
        for segment in segments:
            try:
                frames, due_at = self._chunking.next_chunk(segment, now)
            except Exception as error:
                self.fail([segment], model_failure(error))
                continue
            if frames and due_at > now:
                later.append(due_at)
            elif frames:
                due.append(Chunk(segment, segment.decoded, frames))
        due.sort(key=lambda chunk: self._deadlines.of_audio(chunk.segment, now))
        if self._suspects.segments and due:
            due = self._suspects.one_group(due)
        chunks, room = list[Chunk](), self._code2wav.max_frames
        for chunk in due:
            if chunk.frames <= room and len(chunks) < self._code2wav.max_batch:
                chunks.append(chunk)
                room -= chunk.frames
        return chunks, min(later, default=None)
