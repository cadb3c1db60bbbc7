"""Prometheus metrics over all front ends, and a log line for each turn. Nothing here runs for a chunk or a token."""

import itertools
import json
import logging
import multiprocessing
import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from typing import get_args

import psutil
from prometheus_client import CollectorRegistry, Gauge, Info, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from talkwire.logs import turn_logger
from talkwire.service.caller import Caller
from talkwire.service.counters import METRICS, Counters, Tally
from talkwire.service.live_turn import LiveTurn
from talkwire.turn.turn import Reason
from talkwire_engine.errors import Code, TurnError

_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)
_FACTORS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1, 2, 5)
_SIZES = tuple(2**power for power in range(11))


class _Counter(Collector):
    """A counter in shared memory. With a label, it has a series for each of that label's values that has occurred."""

    def __init__(self, name: str, meaning: str, tallies: dict[str, Tally], label: str | None) -> None:
        self._name, self._meaning, self._tallies, self._label = name, meaning, tallies, label

    def inc(self, amount: float = 1, value: str = "") -> None:
        self._tallies[value].add(amount)

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(self._name, self._meaning, labels=[self._label] if self._label else [])
        for value, tally in self._tallies.items():
            if tally.total or not self._label:
                family.add_metric([value], tally.total)
        yield family


class _Histogram(Collector):
    """A histogram in shared memory."""

    def __init__(self, name: str, meaning: str, edges: Sequence[float], tallies: Iterator[Tally]) -> None:
        self._name, self._meaning, self._edges = name, meaning, [*edges, float("inf")]
        self._buckets = [next(tallies) for _ in self._edges]
        self._sum = next(tallies)

    def observe(self, value: float) -> None:
        self._buckets[bisect_left(self._edges, value)].add(1)
        self._sum.add(value)

    def collect(self) -> Iterator[Metric]:
        counts = itertools.accumulate(bucket.total for bucket in self._buckets)
        buckets = list(zip(map(floatToGoString, self._edges), counts, strict=True))
        yield HistogramMetricFamily(self._name, self._meaning, buckets, self._sum.total)


class Metrics:
    """Counts turns as they end or are refused. Every front end makes the same metrics, in the same order."""

    def __init__(self, counters: Counters) -> None:
        self.registry = CollectorRegistry()
        parent = multiprocessing.parent_process()
        server_id = parent.pid if parent and counters.front_ends > 1 else os.getpid()
        ProcessCollector(pid=lambda: server_id or "self", registry=self.registry)
        self.watch("resident_memory_bytes", "Of all the server's processes", lambda: _resident_bytes(server_id))
        Info("talkwire_build", "The server's version", registry=self.registry).info({"version": version("talkwire")})
        self._tallies = map(counters.tally, itertools.count(METRICS))
        self._turns = self._counter("turns", "Turns that have ended", "outcome", (*get_args(Reason), "error"))
        self._refusals = self._counter("refusals", "Turns that were not begun", "code", get_args(Code))
        self._stalls = self._counter("stalls", "Times that a listener ran out of audio while there was text to speak")
        self._audio = self._counter("audio_seconds", "Audio delivered in turns that have ended")
        self.restarts = self._counter("engine_restarts", "Times that the engine was started again")
        self._ttfp = self._histogram("ttfp_seconds", "From a streamed turn's first text to its first audio", _SECONDS)
        self._rtf = self._histogram("rtf", "A complete turn's time, from its first text, over its audio's", _FACTORS)
        self._batch = self._histogram("batch_size", "Turns in a step of the talker", _SIZES)
        self._step = self._histogram("step_seconds", "Time that a step of the talker takes", _SECONDS)

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"talkwire_{name}", meaning, registry=self.registry).set_function(read)

    def stepped(self, batch: int, seconds: float) -> None:
        self._batch.observe(batch)
        self._step.observe(seconds)

    def refused(self, caller: Caller, error: TurnError) -> None:
        self._refusals.inc(value=error.code)
        _log(caller, outcome="refused", code=error.code)

    def ended(self, number: int, turn: LiveTurn, now: float) -> None:
        playback, audio_seconds, code = turn.playback, turn.audio_seconds, turn.error and turn.error.code
        outcome, ttfp, rtf = "error" if code else turn.reason, playback.ttfp, None
        self._turns.inc(value=outcome)
        self._audio.inc(audio_seconds)
        self._stalls.inc(playback.stalls)
        if ttfp is not None:
            self._ttfp.observe(ttfp)
        if outcome == "complete" and audio_seconds:
            self._rtf.observe(rtf := (now - playback.first_text_at) / audio_seconds)
        _log(
            turn.caller,
            outcome=outcome,
            code=code,
            turn=number,
            characters=turn.characters,
            audio_seconds=round(audio_seconds, 3),
            ttfp_ms=ttfp and round(1000 * ttfp, 1),
            rtf=rtf and round(rtf, 3),
            stalls=playback.stalls,
        )

    def _counter(self, name: str, meaning: str, label: str | None = None, values: Sequence[str] = ("",)) -> _Counter:
        counter = _Counter(f"talkwire_{name}", meaning, {value: next(self._tallies) for value in values}, label)
        self.registry.register(counter)
        return counter

    def _histogram(self, name: str, meaning: str, edges: Sequence[float]) -> _Histogram:
        histogram = _Histogram(f"talkwire_{name}", meaning, edges, self._tallies)
        self.registry.register(histogram)
        return histogram


def _resident_bytes(server_id: int | None) -> int:
    server, total = psutil.Process(server_id), 0
    for process in (server, *server.children()):
        with suppress(psutil.Error):  # it may just have ended
            total += process.memory_info().rss
    return total


def _log(caller: Caller, **fields: object) -> None:
    if turn_logger.isEnabledFor(logging.INFO):
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        about = {"time": time, "route": caller.route, "request_id": caller.request_id, "key": caller.key}
        turn_logger.info(json.dumps(about | fields))
