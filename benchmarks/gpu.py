"""Checks and times Qwen3-TTS on a GPU. docs/performance.md holds its figures.

    python benchmarks/gpu.py Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice [--only tests precision stages serving eager]

The weights are random, so only the model's configs and tokenizer are needed. It exits with 1 if a check fails.
"""

import argparse
import gc
import itertools
import json
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from talkwire.bench.load import SENTENCES
from talkwire_engine import kernels
from talkwire_engine.config import read_deploy
from talkwire_engine.loop import run_plan
from talkwire_engine.messages import Audio, Event, Open
from talkwire_engine.model import Chunk, VoiceSettings
from talkwire_engine.models.registry import find_model
from talkwire_engine.scheduler import Scheduler

ROOT = Path(__file__).parent.parent
GPU_TESTS = ["tests/test_kernels.py", "tests/test_qwen_reference.py", "tests/test_cloning.py"]
FRAMES = 75
ALLOWED_EXCESS = 1.1  # of the fast path's error over plain bfloat16 torch's


class Engine:
    """The full-size model and a scheduler, in this process."""

    def __init__(self, model: str, **flags: Any) -> None:
        gc.collect()
        torch.cuda.empty_cache()
        checkpoint = find_model(model, with_weights=False)
        flags["load_format"] = "dummy"
        self.deploy = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, None, flags).resolve()
        self.frontend = checkpoint.frontend(self.deploy)
        self.stages = checkpoint.load(self.deploy, lambda *progress: None)

    def open(self, streams: int, frames: int) -> Scheduler:
        """Stream n has the seed n + 1."""
        scheduler = Scheduler(self.stages, self.deploy)
        prompt = self.frontend.prepare(VoiceSettings(), True).prompt
        for number in range(streams):
            tokens = self.frontend.encoder(False).push(SENTENCES[number % len(SENTENCES)], True)
            fixed_length = {"max_frames": frames, "guarded": False, "ignore_eos": True}
            scheduler.apply(Open(number, prompt, number + 1, tokens, True, frames, **fixed_length))  # type: ignore[arg-type]
        return scheduler

    def speak(self, streams: int, frames: int) -> np.ndarray:
        scheduler, events = self.open(streams, frames), list[Event]()
        while scheduler.segments:
            run_plan(scheduler.plan(time.monotonic()), scheduler, self.stages, time.monotonic, events.extend)
        audio = sorted((event for event in events if isinstance(event, Audio)), key=lambda event: event.turn)
        return np.frombuffer(b"".join(event.pcm for event in audio), np.int16).astype(float)


def tests(model: str, folder: Path) -> bool:
    """In float32 on tiny checkpoints: kernels equal their twins, and every mode gives the makers' codes."""
    return subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", *GPU_TESTS], cwd=ROOT).returncode == 0


def precision(model: str, folder: Path, streams: int = 4, frames: int = 30) -> bool:
    """At full size: how far bfloat16 is from float32, when all runs are made to choose the same codes."""
    chosen = torch.zeros(streams + 1, frames + 1, 16, dtype=torch.int64, device="cuda")

    def run(dtype: str, fused: bool) -> dict[str, np.ndarray]:
        seen = torch.zeros(*chosen.shape, 2048, device="cuda")

        def watched(real: kernels.Kernels) -> kernels.Kernels:
            def sample(scores: torch.Tensor, draws: kernels.Draws, codebook: int) -> torch.Tensor:
                seen[:, :, codebook][draws.seed, draws.frame] = scores[:, :2048]
                if dtype == "float32":
                    chosen[:, :, codebook][draws.seed, draws.frame] = real.sample(scores, draws, codebook)
                return chosen[:, :, codebook][draws.seed, draws.frame]

            return real._replace(sample=sample)

        triton = watched(kernels.load_fused())
        with mock.patch.multiple(kernels, PLAIN=watched(kernels.PLAIN), load_fused=lambda: triton):
            stage = {"triton_kernels": fused}
            talker = stage | {"max_num_seqs": streams, "max_num_batched_tokens": 64}
            audio = Engine(model, dtype=dtype, talker=talker, code2wav=stage).speak(streams, frames)
        logits = seen[1:, :frames].cpu().numpy()
        return {"talker logits": logits[:, :, 0], "predictor logits": logits[:, :, 1:], "audio": audio}

    exact, plain, fast = run("float32", False), run("bfloat16", False), run("bfloat16", True)
    print(f"audio RMS {exact['audio'].std() / 32767:.3f}, clipped {np.mean(np.abs(exact['audio']) == 32767):.1%}")
    print(f"{'relative error':20}{'plain torch':>14}{'graphs, Triton':>16}")
    passed = True
    for name, truth in exact.items():
        errors = [np.linalg.norm(each[name] - truth) / np.linalg.norm(truth - truth.mean()) for each in (plain, fast)]
        print(f"{name:20}{errors[0]:14.5f}{errors[1]:16.5f}")
        passed &= bool(errors[1] <= ALLOWED_EXCESS * errors[0])
    return passed


def stages(model: str, folder: Path) -> bool:
    """Each stage alone, in milliseconds a call, with where the graphs' time goes saved in profile.txt."""
    times: dict[str, list[float]] = {}
    with (folder / "profile.txt").open("w") as profile:
        for eager in (False, True):
            for name, work in _stage_calls(Engine(model, enforce_eager=eager, async_chunk=False)):
                times.setdefault(name, []).append(_median_ms(work, 5 if eager else 20))
                if not eager:
                    print(f"\n{name}", *_kernel_times(work), sep="\n", file=profile)
    print(f"{'':34}{'graphs':>8}{'eager':>8}")
    for name, (on_graphs, eager_ms) in times.items():
        print(f"{name:34}{on_graphs:8.2f}{eager_ms:8.2f}")
    return all(on_graphs < eager_ms for name, (on_graphs, eager_ms) in times.items() if " 1 " in name)


def _stage_calls(engine: Engine) -> Iterator[tuple[str, Callable[[], object]]]:
    talker, code2wav = engine.stages.talker, engine.stages.code2wav
    for streams in (1, 16, 128, engine.deploy.talker.max_num_seqs):
        scheduler = engine.open(streams, FRAMES)
        segments = list(scheduler.segments.values())
        if streams == 1:
            steps = scheduler.plan(0).steps
            yield "talker, 1 prompt and first frame", lambda steps=steps: talker.step(steps)()
        while min(len(segment.frames) for segment in segments) < 8:
            steps = scheduler.plan(0).steps
            scheduler.stepped(steps, talker.step(steps)(), 0, 0)
        steps = scheduler.plan(0).steps
        yield f"talker, {streams} streams", lambda steps=steps: talker.step(steps)()
    for streams, frames in ((1, 1), (1, 8), (4, 8), (16, 8)):
        chunks = [Chunk(segment, 0, frames) for segment in segments[:streams]]
        yield f"code2wav, {streams * frames} frames", lambda chunks=chunks: code2wav.decode(chunks)()


def _median_ms(work: Callable[[], object], repeats: int) -> float:
    work()
    marks = [time.perf_counter(), *((work(), time.perf_counter())[1] for _ in range(repeats))]
    return 1000 * statistics.median(end - start for start, end in itertools.pairwise(marks))


def _kernel_times(work: Callable[[], object]) -> list[str]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        work()
    calls, microseconds = Counter[str](), Counter[str]()
    for event in profiler.events():
        calls[event.name] += 1
        microseconds[event.name] += event.device_time
    return [f"{total:9.0f} us {calls[name]:5} calls  {name[:110]}" for name, total in microseconds.most_common(24)]


@contextmanager
def _server(model: str, folder: Path, name: str, talker_eager: bool, code2wav_eager: bool) -> Iterator[str]:
    deploy = folder / "deploy.yaml"
    modes = [{"stage_id": 0, "enforce_eager": talker_eager}, {"stage_id": 1, "enforce_eager": code2wav_eager}]
    deploy.write_text(json.dumps({"stages": modes}))
    command = ["serve", model, "--port", "0", "--load-format", "dummy", "--deploy-config", str(deploy)]
    began, log = time.monotonic(), folder / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen([sys.executable, "-m", "talkwire", *command], stderr=output) as server,
    ):
        try:
            while not (ready := re.search(r"Ready on (\S+)", log.read_text())):
                if server.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.1)
            print(f"{name}: ready in {time.monotonic() - began:.1f} s")
            yield ready[1]
        finally:
            server.terminate()
            deploy.unlink()
    print(log.read_text().partition(ready[0])[2].strip(), end="")


def _bench(url: str, folder: Path, name: str, options: str) -> bool:
    """Adds the results to serving.json, and prints a line for each."""
    scratch, saved = folder / "bench.json", folder / "serving.json"
    command = f"-m talkwire bench --url {url} --frames {FRAMES} {options} -o".split()
    subprocess.run([sys.executable, *command, scratch], check=True, stdout=subprocess.DEVNULL)
    results = json.loads(scratch.read_text())
    scratch.unlink()
    saved.write_text(json.dumps((json.loads(saved.read_text()) if saved.exists() else {}) | {name: results}))
    for result in results:
        load = f"{result['concurrency']} at once" if "concurrency" in result else f"{result['request_rate']:g} a second"
        figures = "TTFP {median_ttfp_ms:.1f} / {p95_ttfp_ms:.1f} ms, RTF {median_rtf:.3f}, {audio_throughput:.0f} s/s"
        counts = "{completed} completed, {stalled} stalled, {failed} failed"
        print(f"  {result['protocol']:5}{load:13}", figures.format(**result), counts.format(**result), sep="  ")
    return not any(result["failed"] for result in results)


def serving(model: str, folder: Path) -> bool:
    """The real server with its defaults, timed by `talkwire bench`. TTFP is the median and p95."""
    with _server(model, folder, "graphs", False, False) as url:
        closed = _bench(url, folder, "graphs", "--max-concurrency 1 4 10 --num-prompts 30")
        poisson = _bench(url, folder, "graphs, Poisson", "--request-rate 10 30 60 100 --duration 10")
        paced = _bench(url, folder, "graphs, WebSocket", "--protocol ws --max-concurrency 1 10 --num-prompts 10")
    return closed and poisson and paced


def eager(model: str, folder: Path) -> bool:
    """The same with `enforce_eager` on one stage, then on both."""
    passed = True
    for name, modes in {"code2wav eager": (False, True), "talker eager": (True, False), "eager": (True, True)}.items():
        with _server(model, folder, name, *modes) as url:
            passed &= _bench(url, folder, name, "--max-concurrency 1 4 10 --num-prompts 10 --num-warmups 1")
    return passed


def main() -> None:
    parts = {part.__name__: part for part in (tests, precision, stages, serving, eager)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a hub id or a folder")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--results", type=Path, default=Path("results"), help="the folder for full figures")
    arguments = parser.parse_args()
    arguments.results.mkdir(exist_ok=True)
    sys.stdout.reconfigure(line_buffering=True)
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    failed = []
    for name in arguments.only:
        print(f"\n== {name}: {parts[name].__doc__}")
        began = time.monotonic()
        try:
            passed = parts[name](arguments.model, arguments.results)
        except Exception:  # one broken part should not cost the others' figures
            sys.excepthook(*sys.exc_info())
            passed = False
        print(f"-- {'passed' if passed else 'FAILED'} in {time.monotonic() - began:.0f} s")
        failed += [] if passed else [name]
        gc.collect()
        torch.cuda.empty_cache()
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
