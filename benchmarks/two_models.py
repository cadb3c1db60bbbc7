"""Serves Qwen3-TTS CustomVoice and Base from one GPU, with no flags, and loads both at once with phone calls.

    python benchmarks/two_models.py Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice Qwen/Qwen3-TTS-12Hz-1.7B-Base
    python benchmarks/two_models.py CUSTOM_VOICE BASE --free-gib 24 --streams 40    # as on a smaller card

The weights are random, so only the models' configs and tokenizer are needed. It exits with 1 if a turn fails or stalls.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import torch

from served import Server, is_clean, only_free, serve
from talkwire.bench.load import Arrivals, ClosedLoop, Load, measure
from talkwire.bench.requests import Timing
from talkwire.bench.workloads import WORKLOADS
from talkwire.event_loop import run_loop

PHONE = WORKLOADS["phone"]
TURN_SECONDS = 6
CLIP_SECONDS = 8
VOICES = {"CustomVoice": None, "Base": "stored"}  # the voice alone chooses the model
MIN_SHARE_OF_STREAMS = 0.95  # fewer means that turns ended early, and so that the load was lighter than was asked


def call(url: str, voice: str | None, load: Load) -> list[Timing]:
    return run_loop(measure(load, PHONE.target(url, more={"voice": voice}), list(PHONE.texts), lambda: None))


def at_once(server: Server, streams: int, seconds: float) -> bool:
    """Each model gets its own arrivals, from a process of its own."""
    with ProcessPoolExecutor(len(VOICES), multiprocessing.get_context("spawn")) as callers:
        for warm_up in [callers.submit(call, server.url, voice, ClosedLoop(1, 2)) for voice in VOICES.values()]:
            warm_up.result()
        calls = {
            name: callers.submit(call, server.url, voice, Arrivals.poisson(streams / TURN_SECONDS, seconds, seed))
            for seed, (name, voice) in enumerate(VOICES.items())
        }
        results = [server.report(name, timings.result()) for name, timings in calls.items()]
    carried = [result["total_audio_duration_s"] / seconds for result in results]
    print(f"  They carried {carried[0]:.0f} and {carried[1]:.0f} streams.")
    return is_clean(*results) and min(carried) >= MIN_SHARE_OF_STREAMS * streams


def two_models(custom_voice: str, base: str, folder: Path, streams: int = 300, seconds: float = 15) -> bool:
    """So many phone streams on each model at once. TTFP is the median and p95."""
    with serve(custom_voice, folder, "two models", base) as server:
        server.store_voice("stored", CLIP_SECONDS)
        passed = at_once(server, streams, seconds)
        if torch.cuda.is_available():
            print(f"  {torch.cuda.mem_get_info()[0] >> 20} MiB of the GPU's memory were left free")
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("custom_voice", help="a hub id or a folder")
    parser.add_argument("base", help="a hub id or a folder")
    parser.add_argument("--streams", type=int, default=300, help="for each model")
    parser.add_argument("--seconds", type=float, default=15, help="for which turns arrive")
    parser.add_argument("--free-gib", type=int, help="take all but this much of the GPU's memory first")
    parser.add_argument("--results", type=Path, default=Path("results"), help="the folder for full figures")
    given = parser.parse_args()
    given.results.mkdir(exist_ok=True)
    sys.stdout.reconfigure(line_buffering=True)
    with only_free(given.free_gib) if given.free_gib else nullcontext():
        passed = two_models(given.custom_voice, given.base, given.results, given.streams, given.seconds)
    print("passed" if passed else "FAILED")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
