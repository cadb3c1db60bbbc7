"""What Ray Serve costs: one replica against `talkwire serve`, with the default voice, measured by turns.

make bench-ray
"""

import asyncio
import os
import statistics
import time
from contextlib import AsyncExitStack, suppress

import psutil
from interop.cluster import ray_cluster

import talkwire
from servers import serve_command
from talkwire.bench.requests import HttpTarget, timed
from talkwire.config import Config
from talkwire.event_loop import run_loop
from talkwire_engine.models.registry import find_model

ROUNDS = 7
SOCKETS = 16
FLOOD_SECONDS = 2
# Each pause is one audio message of 3.5 kB, about a Qwen3-TTS frame's, and the model has no part in making it.
PAUSES = '<break time="80ms"/>' * 100


async def first_audio(url: str) -> dict[str, float]:
    times: dict[str, list[float]] = {"TTFP over a WebSocket, ms": [], "TTFP over HTTP, ms": []}
    over_socket, over_http = times.values()
    async with talkwire.connect(url) as client:
        for _ in range(10):
            began = time.perf_counter()
            arrivals = [time.perf_counter() async for _ in client.speak("Sure.", seed=1)]
            over_socket.append(arrivals[0] - began)
            timing = await timed(HttpTarget(url, None, {"seed": 1}), "Sure.", int)
            over_http.append(timing.first_at - timing.sent_at)
    return {name: 1000 * statistics.median(each) for name, each in times.items()}


async def messages(url: str, processes: list[psutil.Process]) -> dict[str, float]:
    async def flood(client: talkwire.Client) -> int:
        count = 0
        while time.perf_counter() < began + FLOOD_SECONDS:
            count += len([None async for _ in client.speak(PAUSES, sample_rate=22_050)])
        return count

    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(talkwire.connect(url)) for _ in range(SOCKETS)]
        began, cpu_before = time.perf_counter(), cpu_seconds(processes)
        count = sum(await asyncio.gather(*map(flood, clients)))
        seconds, cpu = time.perf_counter() - began, cpu_seconds(processes) - cpu_before
    return {"Audio messages a second": count / seconds, "CPU for each message, µs": 1e6 * cpu / count}


def cpu_seconds(processes: list[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def main() -> None:
    model, load = str(find_model(Config().model).path), os.getloadavg()[0]
    with ray_cluster({"model": model}, {"max_replicas": 1}) as cluster, serve_command(model, "--pace-audio") as bare:
        servers = {"uvicorn": (bare.url, [psutil.Process(bare.pid)]), "Ray Serve": (cluster.url, cluster.processes())}
        rounds: dict[str, list[dict[str, float]]] = {name: [] for name in servers}
        for _ in range(ROUNDS):
            for name, (url, processes) in servers.items():
                rounds[name].append(run_loop(first_audio(url)) | run_loop(messages(url, processes)))
    print(f"Median (range) of {ROUNDS} rounds, on {os.cpu_count()} cores with a load of {load:.1f} beforehand")
    print(f"{'':28}" + "".join(f"{name:>30}" for name in servers))
    for figure in rounds["uvicorn"][0]:
        columns = [[each[figure] for each in rounds[name]] for name in servers]
        cells = [f"{statistics.median(each):.1f} ({min(each):.1f} to {max(each):.1f})" for each in columns]
        print(f"{figure:28}" + "".join(f"{cell:>30}" for cell in cells))


if __name__ == "__main__":
    main()
