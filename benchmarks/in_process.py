"""The parts of gpu.py that run the full-size model in this process."""

import gc
import itertools
import statistics
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO
from unittest import mock

import numpy as np
import torch

from talkwire.bench.load import SENTENCES
from talkwire_engine import kernels
from talkwire_engine.config.merge import read_deploy
from talkwire_engine.core.gc_tuning import tune_gc
from talkwire_engine.core.runner import make_runner
from talkwire_engine.core.scheduler import Scheduler
from talkwire_engine.interface import Chunk, Clone, StepOutput, VoiceSettings
from talkwire_engine.messages import Audio, Clip, Event, Open
from talkwire_engine.models.registry import find_model

SECONDS, CLIP_SECONDS = 6, 8  # of a turn, and of the clip of a model that clones
TRANSCRIPT = "When the rain finally stops, we can walk down to the river together and watch the small boats go by."
MAX_DISAGREEMENT = 0.01
ALLOWED_EXCESS = 1.1  # of the fast path's error over plain bfloat16 torch's

Work = Callable[[], object]


class Engine:
    """The full-size model and a scheduler, in this process."""

    def __init__(self, model: str, clones: bool = True, **flags: Any) -> None:
        """Unless it `clones`, only a model that has no voice of its own is given a clip."""
        gc.collect()
        torch.cuda.empty_cache()
        checkpoint = find_model(model)
        flags["load_format"] = "dummy"
        self.deploy = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, None, flags).resolve()
        self.frontend = checkpoint.frontend(self.deploy)
        self.stages = checkpoint.load(self.deploy, lambda *progress: None)
        self.info, self._clip = self.frontend.info, None
        if self.stages.cloner and (clones or self.info.needs_clip):
            self._clip, rate = "clip", self.info.clip_rate or 24_000
            noise = np.random.default_rng(0).standard_normal(CLIP_SECONDS * rate, np.float32)
            self.stages.cloner.encode_clip(self._clip, Clip(0.1 * noise, rate, in_context=True))

    def frames(self, seconds: float) -> int:
        return round(seconds / self.info.frame_seconds)

    def requests(self, frames: int) -> Iterator[Open]:
        """Yield turns without end. Turn n has the seed n + 1."""
        plan = self.frontend.prepare(VoiceSettings(), True, Clone(TRANSCRIPT) if self._clip else None)
        texts = [self.frontend.encoder(plan).push(sentence, True) for sentence in SENTENCES]
        fixed_length = {"max_frames": frames, "guarded": False, "ignore_eos": True, "clip": self._clip}
        for number, tokens in enumerate(itertools.cycle(texts)):
            yield Open(number, plan.prompt, number + 1, tokens, True, frames, **fixed_length)  # type: ignore[arg-type]

    def open(self, streams: int, frames: int) -> Scheduler:
        scheduler = Scheduler(self.stages, self.deploy)
        for request in itertools.islice(self.requests(frames), streams):
            scheduler.apply(request)
        return scheduler

    def speak(self, streams: int, frames: int) -> np.ndarray:
        scheduler, events = self.open(streams, frames), list[Event]()
        runner = make_runner(scheduler, self.stages, time.monotonic, lambda: events.extend(scheduler.take_events()[0]))
        while scheduler.segments:
            runner.run_round()
        audio = sorted((event for event in events if isinstance(event, Audio)), key=lambda event: event.turn)
        return np.frombuffer(b"".join(event.pcm for event in audio), np.int16).astype(float)


def precision(model: str, folder: Path, streams: int = 4, frames: int = 30) -> bool:
    """At full size: how far bfloat16 is from float32, when all runs are made to choose the same codes.

    It is for the models with two levels of codes. They get no clip, since rounding changes some of a clip's codes too.
    """
    # A stream is told apart by the seed that the sampler is given. Padding has none, and lands in the first row.
    seeds = torch.tensor([zlib.crc32(seed.to_bytes(8)) for seed in range(1, streams + 1)], device="cuda")
    numbers = torch.arange(1, streams + 1, device="cuda")
    chosen = torch.zeros(streams + 1, frames + 1, 16, dtype=torch.int64, device="cuda")

    def run(dtype: str, fused: bool) -> dict[str, np.ndarray]:
        seen = torch.zeros(*chosen.shape, 2048, device="cuda")

        def watched(real: kernels.Kernels) -> kernels.Kernels:
            def sample(scores: torch.Tensor, draws: kernels.SamplingTensors, codebook: int) -> torch.Tensor:
                stream = ((draws.seed[:, None] == seeds) * numbers).sum(1)
                level = 0 if scores.shape[1] > 2048 else codebook  # Fish Speech draws its first code twice
                seen[:, :, level, : scores.shape[1]][stream, draws.frame] = scores[:, :2048]
                if dtype == "float32":
                    chosen[:, :, codebook][stream, draws.frame] = real.sample(scores, draws, codebook)
                return chosen[:, :, codebook][stream, draws.frame]

            return real._replace(sample=sample)

        triton = watched(kernels.load_fused())
        with mock.patch.multiple(kernels, PLAIN=watched(kernels.PLAIN), load_fused=lambda: triton):
            stage = {"triton_kernels": fused}
            talker = stage | {"max_num_seqs": streams, "max_num_batched_tokens": 64}
            audio = Engine(model, clones=False, dtype=dtype, talker=talker, code2wav=stage).speak(streams, frames)
        logits = seen[1:, :frames].cpu().numpy()
        return {"talker logits": logits[:, :, 0], "predictor logits": logits[:, :, 1:], "audio": audio}

    exact, plain, fast = run("float32", False), run("bfloat16", False), run("bfloat16", True)
    print(f"audio RMS {exact['audio'].std() / 32767:.3f}, clipped {np.mean(np.abs(exact['audio']) == 32767):.1%}")
    print(f"{'relative error':20}{'plain torch':>14}{'graphs, Triton':>16}")
    passed = True
    for name, truth in exact.items():
        errors = [_error(each[name], truth) for each in (plain, fast)]
        print(f"{name:20}{errors[0]:14.5f}{errors[1]:16.5f}")
        passed &= bool(errors[1] <= ALLOWED_EXCESS * errors[0])
    return passed


def agreement(model: str, folder: Path, streams: int = 4, seconds: int = 2) -> bool:
    """At full size: the audio's relative error against plain torch in float32, run eagerly.

    In float32 each run draws for itself. In bfloat16, where rounding soon changes a draw, it is given the same frames.
    """
    truth: dict[tuple[int, int], Any] = {}

    def run(dtype: str, fused: bool, eager: bool) -> np.ndarray:
        stage = {"triton_kernels": fused}
        talker = stage | {"max_num_seqs": streams, "max_num_batched_tokens": 256, "max_model_len": 1024}
        engine = Engine(model, dtype=dtype, enforce_eager=eager, talker=talker, code2wav=stage)
        stepped = Scheduler.stepped

        def guided(scheduler: Scheduler, results: Any, now: float) -> None:
            for (segment, _), made in (results := list(results)):
                if made.frames:
                    first = truth.setdefault((segment.request.turn, len(segment.frames)), made.frames[0])
                    made.frames[0] = first if dtype == "bfloat16" else made.frames[0]
            stepped(scheduler, results, now)

        with mock.patch.object(Scheduler, "stepped", guided):
            return engine.speak(streams, engine.frames(seconds))

    exact = run("float32", fused=False, eager=True)
    print(f"audio RMS {exact.std() / 32767:.3f}, clipped {np.mean(np.abs(exact) > 32_400):.1%}")
    runs = {
        "float32, Triton, eager": run("float32", fused=True, eager=True),
        "float32, Triton, graphs": run("float32", fused=True, eager=False),
        "bfloat16, plain torch": run("bfloat16", fused=False, eager=True),
        "bfloat16, Triton, graphs": run("bfloat16", fused=True, eager=False),
    }
    eager, graphs, *_ = runs.values()
    errors = {name: _error(audio, exact) for name, audio in runs.items()} | {
        "graphs against eager": _error(graphs, eager)
    }
    for name, error in errors.items():
        print(f"{name:28}{error:10.5f}")
    return max(error for name, error in errors.items() if "bfloat16" not in name) <= MAX_DISAGREEMENT


def _error(values: np.ndarray, truth: np.ndarray) -> float:
    return float(np.linalg.norm(values - truth) / np.linalg.norm(truth - truth.mean()))


def stages(model: str, folder: Path) -> bool:
    """Each stage alone, in milliseconds a call, with where the graphs' time goes saved in profile.txt."""
    with (folder / "profile.txt").open("a") as profile:
        graphs, eager = (_time_stages(model, each) for each in (profile, None))
    print(f"{'':34}{'graphs':>8}{'eager':>8}")
    for name in graphs:
        print(f"{name:34}{graphs[name]:8.2f}{eager[name]:8.2f}")
    return all(graphs[name] < eager[name] for name in graphs if " 1 " in name)


def _time_stages(model: str, profile: TextIO | None) -> dict[str, float]:
    """On graphs if there is a profile to write, and else eagerly."""
    times = {}
    for name, calls in _stage_calls(Engine(model, enforce_eager=not profile)):
        times[name] = 1000 * statistics.median(map(_seconds, itertools.islice(calls, 21 if profile else 5)))
        if profile:
            print(f"\n{name}", *_kernel_times(next(calls)), sep="\n", file=profile)
    return times


def _stage_calls(engine: Engine) -> Iterator[tuple[str, Iterator[Work]]]:
    talker, code2wav = engine.stages.talker, engine.stages.code2wav
    engine.deploy = engine.deploy.model_copy(update={"async_chunk": False})  # the talker waits for no decoding

    def step(scheduler: Scheduler) -> Iterator[Work]:
        """The scheduler's own part lies between the calls."""
        while True:
            steps, made = scheduler.steps(0), list[StepOutput]()
            yield lambda steps=steps, made=made: made.extend(talker.step(steps)())
            scheduler.stepped(zip(steps, made, strict=True), 0)

    def first_steps(scheduler: Scheduler) -> Iterator[Work]:
        """The turns share a scheduler, so that the later ones find their voice's prefix kept."""
        calls = step(scheduler)
        for request in engine.requests(1):
            scheduler.apply(request)
            yield next(calls)

    def decoding(chunks: list[Chunk]) -> Iterator[Work]:
        """A code2wav that keeps its results, as CosyVoice3's does, must forget them between the calls."""
        while True:
            for chunk in chunks:
                code2wav.release(chunk.segment)
            yield lambda: code2wav.decode(chunks)()

    yield "talker, 1 prompt and first frame", first_steps(engine.open(0, 1))
    chunk_frames = max(engine.frames(0.64), code2wav.chunk_multiple)
    for streams in sorted({1, 16, min(128, talker.max_batch), talker.max_batch}):
        scheduler = engine.open(streams, 500)
        segments, calls = list(scheduler.segments.values()), step(scheduler)
        while min(len(segment.frames) for segment in segments) < chunk_frames + code2wav.lookahead_frames:
            next(calls)()
        yield f"talker, {streams} streams", calls
    shortest = code2wav.shortest_chunk(segments[0])
    longer = chunk_frames - (chunk_frames - shortest) % code2wav.chunk_multiple
    for streams, frames in dict.fromkeys([(1, shortest), *((count, longer) for count in (1, 4, 16, 48))]):
        if streams <= code2wav.max_batch and streams * frames <= code2wav.max_frames:
            chunks = [Chunk(segment, 0, frames) for segment in segments[:streams]]
            yield f"code2wav, {streams} of {frames} frames", decoding(chunks)


def saturated(model: str, folder: Path) -> bool:
    """The most turns a second that the engine makes with no server, and where a round's time goes, in profile.txt."""
    engine = Engine(model)
    with (folder / "profile.txt").open("a") as profile:
        rates = [turns_a_second(engine, engine.stages.talker.max_batch // part, profile) for part in (2, 1)]
    return rates == sorted(rates)


def turns_a_second(engine: Engine, batch: int, profile: TextIO) -> float:
    """Begin turns as evenly as they end, so that each step has about `batch` turns, of all ages."""
    frames, scheduler = engine.frames(SECONDS), Scheduler(engine.stages, engine.deploy)
    runner = make_runner(scheduler, engine.stages, time.monotonic, scheduler.take_events)
    requests, rounds = engine.requests(frames), itertools.count()

    def run(count: int) -> None:
        for number in itertools.islice(rounds, count):
            for request in itertools.islice(requests, (number + 1) * batch // frames - number * batch // frames):
                scheduler.apply(request)
            runner.run_round()

    run(frames)
    tune_gc()
    seconds = _seconds(lambda: run(frames))
    line = f"{batch} turns in a step: {1000 * seconds / frames:.1f} ms a round, {batch / seconds:.0f} turns a second"
    print(f"  {line}")
    print(f"\n{line}. Ten rounds:", *_kernel_times(lambda: run(10)), sep="\n", file=profile)
    while scheduler.segments:
        runner.run_round()
    return batch / seconds


def _seconds(work: Work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _kernel_times(work: Work) -> list[str]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        work()
    calls, microseconds = Counter[str](), Counter[str]()
    for event in profiler.events():
        calls[event.name] += 1
        microseconds[event.name] += event.device_time
    return [f"{total:9.0f} us {calls[name]:5} calls  {name[:110]}" for name, total in microseconds.most_common(24)]
