"""The parts of gpu.py that time the real server from outside, with `talkwire bench`'s own loads."""

import io
import json
import time
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import torch

from in_process import SECONDS, TRANSCRIPT
from processes import started
from talkwire.bench.load import SENTENCES, Arrivals, ClosedLoop, Conversations, Load, measure
from talkwire.bench.report import Result, summarise
from talkwire.bench.requests import HttpTarget, Target, Timing, WebSocketTarget
from talkwire.bench.workloads import WORKLOADS
from talkwire.cli.arguments import clip_uri
from talkwire.event_loop import run_loop
from talkwire_engine.config.merge import read_deploy
from talkwire_engine.interface import ModelInfo
from talkwire_engine.models.registry import find_model

WORKLOAD = {"ignore_eos": True, "max_new_tokens": 75}
STREAM_COUNTS = (150, 300, 600, 960)
LOAD_SECONDS, LONG_CLIP_SECONDS = 15, 10


class Server:
    def __init__(self, url: str, folder: Path, name: str) -> None:
        self.url, self._saved, self._name = url, folder / "served.json", name
        self.settings: dict[str, Any] = {}  # that `run` adds to a workload's own

    def http(self, **settings: Any) -> Target:
        return HttpTarget(self.url, None, WORKLOAD | settings)

    def websocket(self, **settings: Any) -> Target:
        return WebSocketTarget(self.url, None, WORKLOAD | settings, tokens_per_second=30)

    def store_voice(self, name: str, seconds: float) -> None:
        fields, files = {"name": name, "consent": "noise", "ref_text": TRANSCRIPT}, {"audio_sample": _clip(seconds)}
        httpx.post(f"{self.url}/v1/audio/voices", data=fields, files=files, timeout=60).raise_for_status()

    def time(self, load: Load, target: Target | None = None) -> list[Timing]:
        return run_loop(measure(load, target or self.http(), list(SENTENCES), lambda: None))

    def run(self, workload: str, load: Load) -> list[Timing]:
        chosen = WORKLOADS[workload]
        return run_loop(measure(load, chosen.target(self.url, more=self.settings), list(chosen.texts), lambda: None))

    def report(self, label: str, timings: list[Timing], **about: Any) -> Result:
        """Prints a line, and adds the figures to served.json."""
        result = {"config_name": self._name, "label": label, **about, **summarise(timings)}
        del result["per_request"]
        earlier = json.loads(self._saved.read_text()) if self._saved.exists() else []
        self._saved.write_text(json.dumps([*earlier, result]))
        line = "TTFP {median_ttfp_ms:.1f} / {p95_ttfp_ms:.1f} ms, RTF {median_rtf:.3f}, {audio_throughput:.0f} s/s, "
        line = line * bool(result["completed"]) + "{completed} done, {stalled} stalled, {failed} failed"
        line += ", {refused} refused in {p99_refusal_ms:.0f} / {max_refusal_ms:.0f} ms" * bool(result["refused"])
        print(
            f"  {label:26}{line.format(**result)}", *(error[:99] for error in result["errors"] if "full" not in error)
        )
        return result

    def at_1_4_and_10(self, rounds: int, **settings: Any) -> list[Result]:
        self.time(ClosedLoop(1, 1), target := self.http(**settings))
        loads = [ClosedLoop(1, 3 * rounds), ClosedLoop(4, 4 * rounds), ClosedLoop(10, 10 * rounds)]
        return [self.report(f"{load.concurrency} at once", self.time(load, target)) for load in loads]


@contextmanager
def serve(model: str, folder: Path, name: str, *flags: str) -> Iterator[Server]:
    began = time.monotonic()
    with started(model, "--load-format", "dummy", *flags) as server:
        print(f"{name}: ready in {time.monotonic() - began:.1f} s, {server.summary}")
        yield Server(server.url, folder, name)
        lines = server.log.read_text().partition(f"{server.url}\n")[2].splitlines(keepends=True)
        print("".join(line for line in lines if not line.startswith("{"))[:2000], end="")  # all but the turns' own


def is_clean(*results: Result) -> bool:
    return not any(result["failed"] or result["stalled"] for result in results)


def latency(model: str, folder: Path) -> bool:
    """With default settings. TTFP is the median and p95."""
    with serve(model, folder, "graphs") as server:
        results = server.at_1_4_and_10(rounds=8)
        results.append(server.report("WebSocket, 1 at once", server.time(ClosedLoop(1, 8), server.websocket())))
        for seconds, count in ((12, 2), (120, 1)):
            target = server.http(max_new_tokens=round(seconds / 0.08))
            results.append(server.report(f"a turn of {seconds} s", server.time(ClosedLoop(1, count), target)))
    return is_clean(*results)


def eager(model: str, folder: Path) -> bool:
    """With `enforce_eager` on code2wav alone, and on both stages."""
    results = []
    for name, stages in {"code2wav eager": "1", "eager": "01"}.items():
        overrides = json.dumps({stage: {"enforce_eager": True} for stage in stages})
        with serve(model, folder, name, "--stage-overrides", overrides) as server:
            results += server.at_1_4_and_10(rounds=2)
    return not any(result["failed"] for result in results)


def conversations(model: str, folder: Path) -> bool:
    """500 WebSocket clients for 50 s, with text at 30 tokens a second."""
    with serve(model, folder, "conversations") as server:
        server.time(ClosedLoop(1, 2), server.websocket())
        steady = server.report("500 clients", server.time(Conversations(range(500), 50), server.websocket()))
        server.report("all starting within 2 s", server.time(Conversations(range(500), 6, 2), server.websocket()))
    return is_clean(steady)


@contextmanager
def only_free(gibibytes: int) -> Iterator[None]:
    taken = torch.empty(torch.cuda.mem_get_info()[0] - (gibibytes << 30), dtype=torch.uint8, device="cuda")
    yield
    del taken


def small_card(model: str, folder: Path, gibibytes: int, turns: int) -> bool:
    """For any model: so many plain turns at once, with default settings, while most of the GPU's memory is taken."""
    with only_free(gibibytes), serve(model, folder, f"{gibibytes} GiB") as server:
        timings = server.time(ClosedLoop(turns, 5 * turns), plain_turns(server, model))
        result = server.report(f"{turns} at once", timings)
        print(f"  {torch.cuda.mem_get_info()[0] >> 20} MiB were left free")
    return is_clean(result)


def new_clips(server: Server, folder: Path) -> Result:
    """Time turns that each bring a clip of about 8 s, which the server has never seen."""
    timings = []
    for number in range(10):
        (path := folder / "clip.wav").write_bytes(_clip(7.5 + number / 10))
        timings += server.time(ClosedLoop(1, 1), server.http(ref_audio=clip_uri(str(path)), ref_text=TRANSCRIPT))
        path.unlink()
    return server.report("a new clip each time", timings)


def streams(model: str, folder: Path) -> bool:
    """For any model: the plain workload in turns of 6 s, in a stored voice of 10 s if it clones. Alone, then loaded."""
    with serve(model, folder, "streams") as server:
        target = plain_turns(server, model)
        results = [server.report("alone", server.time(ClosedLoop(1, 7), target))]
        for count in STREAM_COUNTS:
            results.append(at_streams(server, target, count))
            if not is_clean(results[-1]):
                break
    return is_clean(*results[:2])


def plain_turns(server: Server, model: str) -> Target:
    """Return the target, having sent it one turn."""
    info = _info(model)
    if info.clones:
        server.store_voice("stored", LONG_CLIP_SECONDS)
    voice = {"voice": "stored"} if info.clones else {}
    server.time(ClosedLoop(1, 1), target := server.http(max_new_tokens=round(SECONDS / info.frame_seconds), **voice))
    return target


def at_streams(server: Server, target: Target, count: int) -> Result:
    rate = count // SECONDS
    timings = server.time(Arrivals.poisson(rate, LOAD_SECONDS), target)
    return server.report(f"{count} streams", timings, request_rate=rate)


def _info(model: str) -> ModelInfo:
    checkpoint = find_model(model)
    return checkpoint.frontend(read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema).resolve()).info


def _clip(seconds: float) -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as wav:
        wav.setparams((1, 2, 44_100, 0, "NONE", ""))
        wav.writeframes(np.random.default_rng().normal(0, 3000, int(seconds * 44_100)).astype("<i2").tobytes())
    return file.getvalue()
