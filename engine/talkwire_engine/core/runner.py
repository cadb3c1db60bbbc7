"""Runs the scheduler's work on the model, a round at a time.

`PlainRunner` is the simple way, and the oracle for the others: all must give a seed the same audio.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from talkwire_engine.core.deadlines import DECODE_MARGIN_SECONDS
from talkwire_engine.core.scheduler import Plan, Scheduler, model_failure
from talkwire_engine.interface import Chunk, Samples, Stages, Step, StepOutput

Work = TypeVar("Work", Step, Chunk)
Result = TypeVar("Result")


class Started(Generic[Work, Result]):
    """A stage's work on one batch, begun but not yet waited for."""

    def __init__(
        self, stage: Callable[[Sequence[Work]], Callable[[], list[Result]]], batch: list[Work], began: float
    ) -> None:
        self.batch: list[Work] = batch
        self.began = began
        self._wait: Callable[[], list[Result]] | Exception = list
        if batch:
            try:
                self._wait = stage(batch)
            except Exception as error:
                self._wait = error

    def result(self) -> list[Result] | Exception:
        """Wait for the results. Whatever the stage raised, at its start or since, is returned in their place."""
        if isinstance(self._wait, Exception):
            return self._wait
        try:
            return self._wait()
        except Exception as error:
            return error


class Runner(ABC):
    """Starts the two stages and hands their results to the scheduler. `report` sends the events that follow."""

    def __init__(
        self, scheduler: Scheduler, stages: Stages, clock: Callable[[], float], report: Callable[[], None]
    ) -> None:
        self._scheduler, self._stages = scheduler, stages
        self._clock, self._report = clock, report

    def run_round(self) -> Plan:
        """Do the work that is due, and return what it was. It raises only if the device is lost."""
        began = self._clock()
        plan = self._work()
        self._scheduler.worked(self._clock() - began)
        self._report()
        return plan

    @abstractmethod
    def _work(self) -> Plan: ...

    def _start_step(self, steps: list[Step]) -> Started[Step, StepOutput]:
        return Started(self._stages.talker.step, steps, self._clock())

    def _start_decoding(self, chunks: list[Chunk]) -> Started[Chunk, Samples]:
        return Started(self._stages.code2wav.decode, chunks, self._clock())

    def _finish_step(self, step: Started[Step, StepOutput]) -> None:
        self._scheduler.stepped(self._wait_for_step(step), self._clock())

    def _wait_for_step(self, step: Started[Step, StepOutput]) -> list[tuple[Step, StepOutput]]:
        steps, outputs = step.batch, step.result()
        if not isinstance(outputs, Exception):
            if steps:
                self._scheduler.time_step(outputs, self._clock() - step.began)
            return list(zip(steps, outputs, strict=True))
        self._stages.probe()
        if len(steps) == 1:
            self._scheduler.fail([steps[0].segment], model_failure(outputs))
            return []
        # Halving finds the segment at fault, so that its neighbours go on.
        for half in steps[: len(steps) // 2], steps[len(steps) // 2 :]:
            self._finish_step(self._start_step([each for each in half if each.segment.is_live]))
        return []

    def _finish_decoding(self, decoding: Started[Chunk, Samples]) -> None:
        audio = decoding.result()
        if isinstance(audio, Exception):
            self._stages.probe()
            self._scheduler.decoding_failed(decoding.batch, model_failure(audio))
        elif audio:
            self._scheduler.decoded(decoding.batch, audio, self._clock())
            self._report()


class PlainRunner(Runner):
    """Runs one stage in each round, and waits for it."""

    def _work(self) -> Plan:
        plan = self._scheduler.plan(self._clock())
        self._finish_decoding(self._start_decoding(plan.chunks))
        self._finish_step(self._start_step(plan.steps))
        return plan


class OverlappedRunner(Runner):
    """Keeps the GPU busy with one stage while Python prepares the other's work and takes its results.

    Behind each step it queues the bulk of the chunks, which is still running when the next round starts its step.
    The urgent chunks, which are first audio and what must follow it at once, overtake that pass.
    """

    _bulk: Started[Chunk, Samples] | None = None

    def _work(self) -> Plan:
        scheduler = self._scheduler
        step = self._start_step(scheduler.steps(self._clock()))
        decoded = self._finish_bulk()
        first_audio = self._start_first_audio(step.batch)
        urgent_until = self._clock() + DECODE_MARGIN_SECONDS
        bulk, wake_at = scheduler.chunks(self._clock(), underrun_from=urgent_until)
        self._bulk = Started(self._stages.code2wav.decode_bulk, bulk, self._clock())

        results = self._wait_for_step(step)
        urgent_results = [result for result in results if result[0].segment.underrun_at < urgent_until]
        other_results = [result for result in results if result[0].segment.underrun_at >= urgent_until]
        scheduler.stepped(urgent_results, self._clock())
        chunks, _ = scheduler.chunks(self._clock(), underrun_before=urgent_until)
        if first_audio and results and first_audio.batch == chunks:
            urgent = first_audio
        else:
            if first_audio:
                first_audio.result()  # it was a wrong guess, and must be out of the way
            urgent = self._start_decoding(chunks)
        scheduler.stepped(other_results, self._clock())
        self._finish_decoding(urgent)
        if not step.batch:  # no further round is sure to come
            decoded += self._finish_bulk()
        return Plan(decoded + urgent.batch, step.batch, wake_at)

    def _start_first_audio(self, steps: list[Step]) -> Started[Chunk, Samples] | None:
        """If a step only begins turns, queue the decoding of their first frames without waiting to read them."""
        decode = self._stages.decode_unread
        if not (decode and steps) or any(step.segment.frames or step.segment.underrun_at for step in steps):
            return None
        return Started(decode, [Chunk(step.segment, 0, 1) for step in steps], self._clock())

    def _finish_bulk(self) -> list[Chunk]:
        bulk, self._bulk = self._bulk, None
        if not bulk:
            return []
        self._finish_decoding(bulk)
        return list(bulk.batch)


class LongPassRunner(Runner):
    """For a code2wav whose pass takes as long as many steps: the talker keeps stepping beside it."""

    def _work(self) -> Plan:
        scheduler, is_decoding = self._scheduler, self._stages.is_decoding
        chunks, wake_at = scheduler.chunks(self._clock())
        decoding = self._start_decoding(chunks)
        while is_decoding and is_decoding() and (steps := scheduler.steps(self._clock())):
            self._finish_step(self._start_step(steps))
        step = self._start_step(scheduler.steps(self._clock()))
        self._finish_decoding(decoding)  # so audio leaves while the talker is still working
        self._finish_step(step)
        return Plan(chunks, step.batch, wake_at)


def make_runner(scheduler: Scheduler, stages: Stages, clock: Callable[[], float], report: Callable[[], None]) -> Runner:
    if not stages.overlap:
        return PlainRunner(scheduler, stages, clock, report)
    kind = LongPassRunner if stages.is_decoding else OverlappedRunner
    return kind(scheduler, stages, clock, report)
