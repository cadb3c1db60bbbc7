"""The parts of gpu.py that load the real server with each of `talkwire bench`'s workloads."""

from pathlib import Path

from served import Server, is_clean, new_clips, serve
from talkwire.bench.load import Arrivals, ClosedLoop
from talkwire.bench.report import Result
from talkwire.bench.requests import Timing
from talkwire.bench.workloads import WORKLOADS

THOUSAND_STREAMS = 167  # turns of 6 s begun each second
LIGHT_RATES, LIGHT_SECONDS = (20, 100), 4
HEAVY_RATES = {"phone": (250, 333, 367, 400), "plain": (267, 333, 367, 400)}  # the first of each must hold
STORED_VOICE_RATES = (240, 270, 300, 333)  # the first is nine tenths of what a built-in voice must hold
TURNS_ALONE = 25
SECONDS = 20
MAX_P95_MS = 50
FLOOD_RATE, FLOOD_SECONDS = 1000, 5
MAX_REFUSAL_MS = 50


def alone(server: Server, name: str, turns: int = TURNS_ALONE) -> Result:
    return server.report(f"{name}, alone", server.run(name, ClosedLoop(1, turns)))


def at_rate(server: Server, name: str, rate: int, seconds: float = SECONDS) -> Result:
    timings = server.run(name, Arrivals.poisson(rate, seconds))
    return server.report(f"{name}, {rate} a second", timings, config_name=name, request_rate=rate)


def holds(server: Server, name: str, rate: int) -> bool:
    result = at_rate(server, name, rate)
    return bool(is_clean(result) and result["p95_ttfp_ms"] <= MAX_P95_MS)


def climbs(server: Server, name: str, rates: tuple[int, ...]) -> bool:
    """Try each rate until one does not hold, and return whether the first did."""
    for rate in rates:
        if not holds(server, name, rate):
            return rate != rates[0]
    return True


def flood(server: Server, name: str, seconds: float = FLOOD_SECONDS) -> bool:
    """Send far more than the server holds. The excess must be refused quickly, and the rest must not stall."""
    result = server.report(f"{name}, {FLOOD_RATE} a second", server.run(name, Arrivals.poisson(FLOOD_RATE, seconds)))
    only_refusals = result["failed"] == result["refused"]
    quick = (result["p99_refusal_ms"] or 0) <= MAX_REFUSAL_MS
    return bool(only_refusals and quick and result["stalled"] < 0.01 * result["completed"])


def burst(server: Server, name: str, count: int, seconds: float) -> Result:
    timings: list[Timing] = server.run(name, Arrivals.burst(count, seconds))
    return server.report(f"{name}, {count} in {seconds} s", timings)


def workloads(model: str, folder: Path) -> bool:
    """Each workload alone and at 1,000 streams, and then bursts. TTFP is the median and p95."""
    with serve(model, folder, "workloads") as server:
        results = [alone(server, name) for name in WORKLOADS]
        results += [at_rate(server, name, THOUSAND_STREAMS) for name in WORKLOADS]
        results += [burst(server, "phone", 500, 2), burst(server, "plain", 200, 0)]
    return is_clean(*results)


def overload(model: str, folder: Path) -> bool:
    """Each workload at three times what the server holds, and then a load that it must hold again."""
    with serve(model, folder, "overload") as server:
        held = [flood(server, name) for name in WORKLOADS]
        return all(held) and is_clean(at_rate(server, "phone", 100, seconds=5))


def capacity(model: str, folder: Path) -> bool:
    """Poisson arrivals at rising rates, until the server no longer holds. The README's plot shows these."""
    passed = True
    with serve(model, folder, "capacity") as server:
        for name, rates in HEAVY_RATES.items():
            for rate in LIGHT_RATES:
                at_rate(server, name, rate, LIGHT_SECONDS)
            passed &= climbs(server, name, rates)
    return passed


def cloning(model: str, folder: Path) -> bool:
    """For a Base model: a stored 8 s voice alone and under load, and clips that it has never seen."""
    with serve(model, folder, "cloning") as server:
        server.store_voice("stored", 8)
        server.settings = {"voice": "stored"}
        server.report("the voice's first turn", server.run("plain", ClosedLoop(1, 1)))
        results = alone(server, "plain"), alone(server, "phone"), new_clips(server, folder)
        return climbs(server, "plain", STORED_VOICE_RATES) and is_clean(*results)
