"""From timings to figures."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from rich import box
from rich.table import Table

from talkwire.bench.requests import Timing

Result = dict[str, Any]

STATISTICS = ("mean", "median", "p95", "p99")
# The saved keys include those of vLLM-Omni's benchmark.
SAVED_STATISTICS: dict[str, Callable[[list[float]], Any]] = {"mean": np.mean, "median": np.median, "std": np.std}
SAVED_STATISTICS |= {f"p{share}": partial(np.percentile, q=share) for share in (90, 95, 99)}
METRICS = {
    "ttfp_ms": ("TTFP ms", ".1f"),
    "audible_ms": ("First sound ms", ".1f"),
    "e2e_ms": ("E2EL ms", ".0f"),
    "rtf": ("RTF", ".3f"),
}
TOTALS = {
    "audio_throughput": ("Audio s per s", ".1f"),
    "request_throughput": ("Requests per s", ".2f"),
    "completed": ("Completed", "d"),
    "stalled": ("Stalled", "d"),
    "failed": ("Failed", "d"),
    "refused": ("  of those, refused", "d"),
    "max_refusal_ms": ("  slowest refusal, ms", ".1f"),
}


def summarise(timings: list[Timing]) -> Result:
    seconds = max(timing.last_at for timing in timings) - min(timing.sent_at or timing.last_at for timing in timings)
    seconds = max(seconds, 1e-6)
    refusals = [1000 * (timing.last_at - timing.sent_at) for timing in timings if timing.refused]
    good = [timing for timing in timings if not timing.error]
    requests: list[Result] = [
        {
            "ttfp_ms": 1000 * (timing.first_at - timing.sent_at),
            "audible_ms": 1000 * (timing.audible_at - timing.sent_at) if timing.audible_at else None,
            "e2e_ms": 1000 * (timing.last_at - timing.sent_at),
            "rtf": (timing.last_at - timing.sent_at) / timing.audio_seconds,
            "audio_duration_s": timing.audio_seconds,
            "prompt": timing.prompt,
            "stalled_ms": 1000 * timing.stalled_seconds,
        }
        for timing in good
    ]
    audio_seconds = sum(timing.audio_seconds for timing in good)
    result: Result = {
        "num_prompts": len(timings),
        "completed": len(good),
        "failed": len(timings) - len(good),
        "refused": len(refusals),
        "p99_refusal_ms": float(np.percentile(refusals, 99)) if refusals else None,
        "max_refusal_ms": max(refusals, default=None),
        "stalled": sum(timing.stalled_seconds > 0 for timing in good),
        "duration_s": seconds,
        "total_audio_duration_s": audio_seconds,
        "mean_audio_duration_s": audio_seconds / max(len(good), 1),
        "audio_throughput": audio_seconds / seconds,
        "request_throughput": len(good) / seconds,
    }
    for metric in METRICS:
        values = [request[metric] for request in requests if request[metric] is not None]
        for statistic, function in SAVED_STATISTICS.items():
            result[f"{statistic}_{metric}"] = float(function(values)) if values else None
    errors = Counter(timing.error for timing in timings if timing.error)
    return result | {"errors": dict(errors), "per_request": requests}


def load_name(result: Result) -> str:
    if "burst" in result:
        return f"a burst of {result['burst']}"
    if "clients" in result:
        return f"{result['clients']} clients"
    return f"{result['request_rate']:g} a second" if "request_rate" in result else f"{result['concurrency']} at once"


def table(results: list[Result]) -> Table:
    grid = Table("", box=box.SIMPLE_HEAD)
    for result in results:
        grid.add_column(load_name(result), justify="right")

    def add(label: str, key: str, style: str) -> None:
        grid.add_row(label, *("-" if result[key] is None else format(result[key], style) for result in results))

    for metric, (label, style) in METRICS.items():
        for statistic in STATISTICS:
            add(f"{label}, {statistic}", f"{statistic}_{metric}", style)
        grid.add_section()
    for key, (label, style) in TOTALS.items():
        add(label, key, style)
    return grid
