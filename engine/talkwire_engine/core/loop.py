"""The one loop that owns the device: it takes commands, runs the scheduler's plan, and sends back audio."""

import logging
import selectors
import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from talkwire_engine.config.merge import DeployLayers
from talkwire_engine.core.gc_tuning import tune_gc
from talkwire_engine.core.scheduler import Plan, Scheduler
from talkwire_engine.errors import SetupError, TurnError
from talkwire_engine.interface import Checkpoint, Chunk, Cloner, Stages, Step, StepOutput
from talkwire_engine.messages import (
    CannotStart,
    ClipEncoded,
    EncodeClip,
    EvictClip,
    Loading,
    Ping,
    Ready,
    Unpacker,
    pack,
)

logger = logging.getLogger("talkwire.engine")

Work = TypeVar("Work", Step, Chunk)
Result = TypeVar("Result")


def run_engine(link: socket.socket, checkpoint: Checkpoint, layers: DeployLayers) -> None:
    """Load the model, then serve until the other end of `link` is closed."""

    sending = threading.Lock()

    def send(batch: list[Any]) -> None:
        if batch:
            with sending:
                link.sendall(pack(batch))

    with link:
        try:
            try:
                deploy = layers.resolve(checkpoint.platform(layers.resolve()))
                stages = checkpoint.load(deploy, lambda *progress: send([Loading(*progress)]))
            except SetupError as error:
                send([CannotStart(str(error))])
                return
            tune_gc()
            send([Ready(deploy, stages.summary, stages.uses_graphs, stages.max_turns)])
            # Not `select`, which cannot watch the high descriptor that a restart under load gets.
            with ThreadPoolExecutor(1, "clips") as clip_thread, selectors.DefaultSelector() as commands:
                commands.register(link, selectors.EVENT_READ)
                _serve(link, commands, Scheduler(stages, deploy), stages, send, clip_thread)
        except ConnectionError:
            pass  # the server has gone


def _serve(
    link: socket.socket,
    commands: selectors.BaseSelector,
    scheduler: Scheduler,
    stages: Stages,
    send: Callable[[list[Any]], None],
    clip_thread: ThreadPoolExecutor,
) -> None:
    unpacker = Unpacker()
    timeout: float | None = None
    while True:
        if commands.select(timeout):
            if not (data := link.recv(1 << 20)):
                return
            for command in unpacker.feed(data):
                if isinstance(command, Ping):
                    send([scheduler.load(time.monotonic())])
                elif not isinstance(command, EncodeClip | EvictClip):
                    scheduler.apply(command)
                elif stages.cloner:
                    clip_thread.submit(_work_on_clip, command, stages.cloner, send)
        plan = run_round(scheduler, stages, time.monotonic, send)
        if plan.chunks or plan.steps:
            timeout = 0
        else:
            send([scheduler.load(time.monotonic())])  # what was cancelled has made no event
            timeout = None if plan.wake_at is None else max(plan.wake_at - time.monotonic(), 0)


def _work_on_clip(command: EncodeClip | EvictClip, cloner: Cloner, send: Callable[[list[ClipEncoded]], None]) -> None:
    if isinstance(command, EvictClip):
        cloner.evict_clip(command.name)
        return
    try:
        send([ClipEncoded(command.name, cloner.encode_clip(command.name, command.clip))])
    except TurnError as error:
        send([ClipEncoded(command.name, error)])
    except Exception as error:
        send([ClipEncoded(command.name, _failure(error))])


def _failure(error: Exception) -> TurnError:
    logger.error("the model failed", exc_info=error)
    return TurnError(f"the model failed with {type(error).__name__}; see the server's log", "engine_error")


def run_round(
    scheduler: Scheduler, stages: Stages, clock: Callable[[], float], send: Callable[[list[Any]], None]
) -> Plan:
    """Do the work that is due, and return what it was. It raises only if the device is lost, which ends the engine."""

    def report() -> None:
        if events := scheduler.take_events():
            send([*events, scheduler.load(clock())])

    def start_decoding(chunks: list[Chunk]) -> Callable[[], None]:
        wait = _start(stages.code2wav.decode, chunks)

        def finish() -> None:
            if isinstance(audio := wait(), Exception):
                stages.probe()
                scheduler.fail([chunk.segment for chunk in chunks], _failure(audio))
            elif audio:
                scheduler.decoded(chunks, audio, clock())
                report()

        return finish

    def finish_step(steps: list[Step], made: list[StepOutput] | Exception) -> None:
        if not isinstance(made, Exception):
            scheduler.stepped(steps, made, step_began, clock())
            return
        stages.probe()
        if len(steps) == 1:
            scheduler.fail([steps[0].segment], _failure(made))
        else:  # find the segment at fault, so that its neighbours go on
            for half in steps[: len(steps) // 2], steps[len(steps) // 2 :]:
                finish_step(half, _start(stages.talker.step, half)())

    began = step_began = clock()
    if stages.overlap:
        # First audio goes alone if that is quick. The rest keeps the device busy while the next step is laid out.
        start_decoding(first := [] if stages.is_decoding else scheduler.first_chunks(began))()
        chunks, wake_at = scheduler.chunks(began)
        finish_decoding = start_decoding(chunks)
        while stages.is_decoding and stages.is_decoding() and (steps := scheduler.steps(step_began)):
            finish_step(steps, _start(stages.talker.step, steps)())
            step_began = clock()
        plan = Plan(first + chunks, scheduler.steps(step_began), wake_at)
    else:
        plan = scheduler.plan(began)
        finish_decoding = start_decoding(plan.chunks)
    wait_for_frames = _start(stages.talker.step, plan.steps)
    finish_decoding()  # so audio leaves while the talker is still working
    if plan.steps:
        finish_step(plan.steps, wait_for_frames())
    scheduler.worked(clock() - began)
    report()
    return plan


def _start(
    stage: Callable[[Sequence[Work]], Callable[[], list[Result]]], work: list[Work]
) -> Callable[[], list[Result] | Exception]:
    """Start a stage. Whatever it raises, now or when awaited, is given in place of its result."""

    def attempt(action: Callable[[], Any]) -> Any:
        try:
            return action()
        except Exception as error:
            return error

    wait = attempt(lambda: stage(work)) if work else list
    return lambda: wait if isinstance(wait, Exception) else attempt(wait)
