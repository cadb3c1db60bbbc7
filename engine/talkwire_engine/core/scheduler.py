"""Decides what the two stages do next: earliest deadline first. It touches no device and reads no clock."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from talkwire_engine.config.schema import Deploy
from talkwire_engine.core.output import Onset, faded_out, is_sound
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import NOT_A_NUMBER, PAGE_POSITIONS, Chunk, Samples, Segment, Stages, Step, StepOutput
from talkwire_engine.messages import Aligned, Allow, Audio, Cancel, Command, Event, Failed, Feed, Finished, Load, Open

DECODE_MARGIN_SECONDS = 0.1  # time left for a waiting chunk to be decoded and delivered
SILENCE_SECONDS = 3.0
FIRST_AUDIO_SECONDS = 0.08  # the least that a listener is given to start on
FIRST_SHARE_OF_CHUNK = 0.2  # more, where the next chunk is long and so takes a while to make
LOAD_MEMORY_SECONDS = 0.3
RESERVED_PAGES = 0.1  # the share of the KV cache that is kept for turns already playing
OUT_OF_PAGES = TurnError("the KV cache is full; try again shortly", "overloaded")
NOT_FINITE = TurnError("the model produced NaN in this turn", "engine_error")


class Plan(NamedTuple):
    chunks: list[Chunk]
    steps: list[Step]
    wake_at: float | None  # with nothing to do now: when that changes even if no command comes


class Scheduler:
    def __init__(self, stages: Stages, deploy: Deploy) -> None:
        self._talker, self._code2wav = stages.talker, stages.code2wav
        self._async_chunk = deploy.async_chunk
        self._first_chunk = deploy.connectors.initial_codec_chunk_frames
        max_chunk = min(deploy.connectors.codec_chunk_frames, self._code2wav.max_frames)
        self._max_chunk = max(max_chunk, self._code2wav.chunk_multiple)
        self._events: list[Event] = []
        self._step_seconds = 0.0  # about the longest of late
        self._unreported_step = 0, 0.0  # its batch and seconds
        self._busy_seconds = self._made_seconds = 0.0  # of late; the audio is that of one segment of each batch
        self._onsets: dict[int, Onset] = {}  # by slot, for segments that begin a turn
        self.segments: dict[int, Segment] = {}
        # Stacks, so that the memory used last is used again and the rest is never touched.
        self.free_slots = list(reversed(range(stages.max_turns)))
        self.free_pages = list(reversed(range(self._talker.pages)))

    def apply(self, command: Command) -> None:
        segment = self.segments.get(command.turn)
        match command:
            case Open():
                self._open(command)
            case Feed() if segment:
                segment.tokens += command.tokens
                segment.closed = command.closed
            case Allow() if segment:
                segment.allowed_frames = command.frames
            case Cancel() if segment:
                self._release(segment)

    def first_chunks(self, now: float) -> list[Chunk]:
        """What new turns are waiting for."""
        return self._pick_chunks(
            [each for each in self.segments.values() if each.frames and not each.underrun_at], now
        )[0]

    def chunks(self, now: float) -> tuple[list[Chunk], float | None]:
        """The chunks that are due, and when the next will be even if nothing else happens."""
        return self._pick_chunks([each for each in self.segments.values() if len(each.frames) > each.decoded], now)

    def plan(self, now: float) -> Plan:
        """For stages that take turns: the work of the one whose deadline is earlier."""
        steps = self.steps(now)
        chunks, wake_at = self.chunks(now)
        if chunks and steps:
            if (chunks[0].segment.underrun_at or self._new_turn_due(now)) <= min(
                self._next_frame_due(step.segment, now) for step in steps
            ):
                steps = []
            else:
                chunks = []
        return Plan(chunks, steps, wake_at)

    def worked(self, seconds: float) -> None:
        """Called after each round."""
        fade = math.exp(-seconds / LOAD_MEMORY_SECONDS)
        self._busy_seconds = fade * (self._busy_seconds + seconds)
        self._made_seconds *= fade

    def load(self, now: float) -> Load:
        factor = self._busy_seconds / self._made_seconds if self._made_seconds else 0.0
        step, self._unreported_step = self._unreported_step, (0, 0.0)
        return Load(len(self.segments), self._talker.max_batch, factor, now, *step)

    def stepped(self, steps: Sequence[Step], results: Sequence[StepOutput], began: float, now: float) -> None:
        self._step_seconds = max(now - began, 0.9 * self._step_seconds)
        self._unreported_step = len(steps), now - began
        self._made_seconds += max(len(made.frames) for made in results) * self._code2wav.frame_seconds
        for (segment, positions), made in zip(steps, results, strict=True):
            if made.is_nan:
                self.fail([segment], NOT_FINITE)
            if not self._is_live(segment):
                continue
            segment.filled += positions
            if made.text_fed and segment.text_fed_at is None:
                segment.text_fed_at = len(segment.frames)
            segment.frames.extend(made.frames)
            if made.token_frames:
                times = [frame * self._code2wav.frame_seconds for frame in accumulate(made.token_frames, initial=0)]
                self._events.append(Aligned(segment.request.turn, times))
            limit = segment.request.max_frames
            if limit is not None and len(segment.frames) >= limit:
                del segment.frames[limit:]
                segment.ending = "limit"
            elif made.ended:
                segment.ending = "complete"
            elif len(segment.frames) >= self._talker.frame_budget(segment):
                segment.ending = "budget"
            if segment.ending and segment.decoded == len(segment.frames):
                self._emit(segment, np.empty(0, np.int16), 0, now)

    def decoded(self, chunks: Sequence[Chunk], audio: Sequence[Samples], now: float) -> None:
        for (segment, _, frames), samples in zip(chunks, audio, strict=True):
            if samples.min() == NOT_A_NUMBER:
                self.fail([segment], NOT_FINITE)
            if not self._is_live(segment):  # it may also have lost its pages to another
                continue
            by_frame = samples.reshape(frames, -1)
            kept = self._frames_before_long_silence(segment, by_frame)
            segment.decoded += kept
            self._emit(segment, by_frame[:kept].ravel(), kept, now)

    def fail(self, segments: Iterable[Segment], error: TurnError) -> None:
        for segment in filter(self._is_live, segments):
            self._release(segment)
            self._events.append(Failed(segment.request.turn, error))

    def take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _open(self, request: Open) -> None:
        slot = self.free_slots.pop()  # the server admits no more turns than there are slots
        self.segments[request.turn] = Segment(
            request, slot, list(request.tokens), request.closed, request.allowed_frames, request.underrun_at
        )
        if not request.underrun_at:
            next_chunk = self._code2wav.chunk_multiple * self._code2wav.frame_seconds
            enough = max(FIRST_AUDIO_SECONDS, FIRST_SHARE_OF_CHUNK * next_chunk) * request.speed + request.held_seconds
            self._onsets[slot] = Onset(self._code2wav.sample_rate, request.trim_seconds, enough)

    def _frame_plays(self, segment: Segment) -> float:
        return self._code2wav.frame_seconds / segment.request.speed

    def _new_turn_due(self, now: float) -> float:
        """A new turn goes before every listener who would outlast its first step."""
        return now + 2 * self._step_seconds + DECODE_MARGIN_SECONDS

    def _next_frame_due(self, segment: Segment, now: float) -> float:
        ready = max(len(segment.frames) - segment.decoded - self._code2wav.lookahead_frames, 0)
        return (segment.underrun_at or self._new_turn_due(now)) + ready * self._frame_plays(segment)

    def steps(self, now: float) -> list[Step]:
        talker, steps = self._talker, list[Step]()
        prompt_room = talker.max_prompt_positions
        wanting = [each for each in self.segments.values() if not (each.ending or self._is_far_ahead(each))]
        if len(wanting) > talker.max_batch:
            wanting.sort(key=lambda segment: self._next_frame_due(segment, now))
        for segment in wanting:
            if len(steps) == talker.max_batch:
                break
            if (context := talker.context(segment)) is None:
                continue
            positions = context - segment.filled
            if positions > 1:  # a prompt; single rows are never crowded out by one
                positions = min(positions, prompt_room)
                prompt_room -= positions
                if not positions:
                    continue
            if context <= len(segment.pages) * PAGE_POSITIONS or self._grow(segment, context):
                steps.append(Step(segment, positions))
        return [step for step in steps if self._is_live(step.segment)]

    def _is_far_ahead(self, segment: Segment) -> bool:
        """Whether the talker should wait for this segment's reader or for code2wav."""
        usable = len(segment.frames) - self._code2wav.lookahead_frames
        return self._async_chunk and usable >= min(segment.allowed_frames, segment.decoded + 2 * self._max_chunk)

    def _grow(self, segment: Segment, context: int) -> bool:
        """Give the segment pages for its context. If they run out, new turns give way first, then the newest."""
        if not self._is_live(segment):
            return False
        needed = -(-context // PAGE_POSITIONS) - len(segment.pages)
        is_new = not segment.underrun_at and not segment.pages
        if is_new and len(self.free_pages) - needed < RESERVED_PAGES * self._talker.pages and len(self.segments) > 1:
            self.fail([segment], OUT_OF_PAGES)
        while self._is_live(segment) and len(self.free_pages) < needed:
            holders = [other for other in self.segments.values() if other.pages or other is segment]
            self.fail([max(holders, key=lambda other: other.request.turn)], OUT_OF_PAGES)
        if self._is_live(segment):
            segment.pages += [self.free_pages.pop() for _ in range(needed)]
        return self._is_live(segment)

    def _pick_chunks(self, segments: list[Segment], now: float) -> tuple[list[Chunk], float | None]:
        due, later = [], []
        for segment in segments:
            frames, due_at = self._next_chunk(segment, now)
            if frames and due_at > now:
                later.append(due_at)
            elif frames:
                due.append(Chunk(segment, segment.decoded, frames))
        due.sort(key=lambda chunk: chunk.segment.underrun_at or self._new_turn_due(now))
        chunks, room = list[Chunk](), self._code2wav.max_frames
        for chunk in due:
            if chunk.frames <= room and len(chunks) < self._code2wav.max_batch:
                chunks.append(chunk)
                room -= chunk.frames
        return chunks, min(later, default=None)

    def _next_chunk(self, segment: Segment, now: float) -> tuple[int, float]:
        """The size of the segment's next chunk, if it has one, and when that is due."""
        waiting = len(segment.frames) - segment.decoded
        if not waiting or segment.decoded >= segment.allowed_frames or not (self._async_chunk or segment.ending):
            return 0, now
        code2wav, frame_plays = self._code2wav, self._frame_plays(segment)
        first = segment.request.first_chunk_frames or self._first_chunk or self._max_chunk
        buffered = int((segment.underrun_at - now) / frame_plays)
        size = max(first, segment.decoded, buffered) if segment.underrun_at else first
        shortest, multiple = code2wav.shortest_chunk(segment), code2wav.chunk_multiple
        size = shortest + max(min(size, self._max_chunk) - shortest, 0) // multiple * multiple
        ready = waiting if segment.ending else waiting - code2wav.lookahead_frames
        if segment.ending or ready >= size:
            return min(ready, size), now
        frames = ready - (ready - shortest) % multiple if ready >= shortest else 0
        if not (segment.underrun_at or self._is_far_ahead(segment)) and self._talker.context(segment) is not None:
            return 0, now  # the first chunk is still filling
        # Frames gather until there are as many as the listener has left, so chunks grow with its buffer.
        return frames, segment.underrun_at - frames * frame_plays - DECODE_MARGIN_SECONDS

    def _frames_before_long_silence(self, segment: Segment, by_frame: Samples) -> int:
        """End a segment that has seen all its text and then only makes silence. Returns the frames to keep."""
        if not segment.request.guarded or segment.text_fed_at is None:
            return len(by_frame)
        sounds = np.count_nonzero(is_sound(by_frame), axis=1)
        for index, sound in enumerate(sounds):
            counts = not sound and segment.decoded + index >= segment.text_fed_at
            segment.silent_frames = segment.silent_frames + 1 if counts else 0
            if segment.silent_frames * self._code2wav.frame_seconds >= SILENCE_SECONDS:
                del segment.frames[segment.decoded + index + 1 :]
                segment.ending = "complete"
                return index + 1
        return len(by_frame)

    def _emit(self, segment: Segment, samples: Samples, frames: int, now: float) -> None:
        request, rate = segment.request, self._code2wav.sample_rate
        ending = segment.ending if segment.decoded == len(segment.frames) else None
        if ending in ("limit", "budget") and request.guarded:
            samples = faded_out(samples, rate)
        onset = self._onsets.get(segment.slot)
        if onset and not segment.underrun_at:
            samples = onset.push(samples, is_last=bool(ending))
        if samples.size:
            seconds = len(samples) / rate - (0 if segment.underrun_at else request.held_seconds)
            segment.underrun_at = max(segment.underrun_at, now) + seconds / request.speed
        if frames or samples.size:
            dropped = onset.dropped / rate if onset else 0.0
            is_last = ending == "complete"
            self._events.append(Audio(request.turn, frames, samples.tobytes(), segment.underrun_at, dropped, is_last))
        if ending:
            self._release(segment)
            self._events.append(Finished(request.turn, ending, segment.frames[: request.wanted_frames]))

    def _is_live(self, segment: Segment) -> bool:
        return self.segments.get(segment.request.turn) is segment

    def _release(self, segment: Segment) -> None:
        del self.segments[segment.request.turn]
        self._onsets.pop(segment.slot, None)
        self.free_slots.append(segment.slot)
        self.free_pages += segment.pages
