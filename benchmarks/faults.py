"""Kills a real server with real signals, and times its two executors. docs/production.md holds the figures.

    python benchmarks/faults.py Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice [--only signals executors]

The weights are random. On a CPU, give a tiny checkpoint and `--at-once 1 4 --rates 1`.
It exits with 1 if a check fails.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import httpx

from processes import descendants, engine_of, is_running, resident_mib, started
from served import Server
from talkwire.bench.load import Arrivals, ClosedLoop

IDLE_MARGIN_MIB = 64
LONG_STREAM = {"input": "Hello.", "ignore_eos": True, "max_new_tokens": 2000, "stream": True, "response_format": "pcm"}

ONE_FRONT_END = ("--api-server-count", "1")  # with several, the engine shares a process with none of them


def gpu_mib() -> int:
    """In use on all cards; 0 with none."""
    if not shutil.which("nvidia-smi"):
        return 0
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query, text=True).split()))


def seconds_until(condition: Callable[[], bool], most: float = 300) -> float:
    began = time.monotonic()
    while not condition():
        if time.monotonic() > began + most:
            raise TimeoutError(f"still waiting after {most} s")
        time.sleep(0.02)
    return time.monotonic() - began


def signal_while_speaking(url: str, pid: int, number: signal.Signals) -> float:
    """Returns the seconds from the signal until the stream was aborted."""
    with httpx.stream("POST", f"{url}/v1/audio/speech", json=LONG_STREAM, timeout=300) as response:
        chunks = response.raise_for_status().iter_bytes()
        next(chunks)
        os.kill(pid, number)
        began = time.monotonic()
        try:
            for _ in chunks:
                pass
        except httpx.RemoteProtocolError:
            return time.monotonic() - began
    raise RuntimeError("the stream ended as if nothing had happened")


def signals(arguments: argparse.Namespace) -> bool:
    """SIGKILL and SIGSTOP to the engine, and then SIGKILL to the server, each in the middle of a stream."""
    print(f"  GPU memory before: {(idle := gpu_mib())} MiB")
    passed = True
    with started(arguments.model, "--load-format", "dummy", "--distributed-executor-backend", "mp") as server:
        client = Server(server.url, arguments.results, "faults")
        print(f"  serving: {gpu_mib()} MiB, {server.summary}")
        for number in (signal.SIGKILL, signal.SIGSTOP):
            noticed = signal_while_speaking(server.url, engine_of(server.process.pid), number)
            status = httpx.get(f"{server.url}/health").status_code
            restart = seconds_until(lambda: httpx.get(f"{server.url}/health").status_code == 200)
            print(f"  {number.name} to the engine: error after {noticed:.2f} s, /health {status}, ", end="")
            print(f"ready again {restart:.1f} s later with {gpu_mib()} MiB")
            result = client.report("after the restart", client.time(ClosedLoop(1, 3)))
            passed &= status == 503 and not result["failed"]
        children = descendants(server.process.pid)
        signal_while_speaking(server.url, server.process.pid, signal.SIGKILL)
        gone = seconds_until(lambda: not any(map(is_running, children)), 30)
        freed = gone + seconds_until(lambda: gpu_mib() <= idle + IDLE_MARGIN_MIB, 30)
        print(
            f"  SIGKILL to the server: {len(children)} children gone in {gone:.2f} s, {gpu_mib()} MiB in {freed:.2f} s"
        )
    return passed


def executors(arguments: argparse.Namespace) -> bool:
    """`uni` against `mp`, alone and under load. TTFP is the median and p95."""
    completed = True
    for name in ("uni", "mp"):
        with started(
            arguments.model, "--load-format", "dummy", "--distributed-executor-backend", name, *ONE_FRONT_END
        ) as server:
            client = Server(server.url, arguments.results, name)
            # A Piper voice has real weights, and speaks for as long as its text takes.
            target = client.http(ignore_eos=None, max_new_tokens=None) if "piper" in arguments.model else client.http()
            client.time(ClosedLoop(1, 2), target)
            loads = {f"{count} at once": ClosedLoop(count, max(4 * count, 16)) for count in arguments.at_once}
            loads |= {f"{rate:g} a second": Arrivals.poisson(rate, 8) for rate in arguments.rates}
            for label, load in loads.items():
                completed &= bool(client.report(f"{name}, {label}", client.time(load, target))["completed"])
            print(f"  {name}: {resident_mib(server.process.pid):.0f} MiB of the host's memory")
    return completed


def main() -> None:
    parts = {part.__name__: part for part in (signals, executors)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a hub id or a folder")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--at-once", nargs="*", type=int, default=[1, 10], help="closed loops of so many requests")
    parser.add_argument("--rates", nargs="*", type=float, default=[100, 175], help="Poisson arrivals a second")
    parser.add_argument("--results", type=Path, default=Path("results"), help="the folder for full figures")
    arguments = parser.parse_args()
    arguments.results.mkdir(exist_ok=True)
    sys.stdout.reconfigure(line_buffering=True)
    failed = []
    for name in arguments.only:
        print(f"== {name}: {parts[name].__doc__}")
        failed += [] if parts[name](arguments) else [name]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
