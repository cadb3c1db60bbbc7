"""Prometheus metrics over all front ends, and a log line for each turn. Nothing here runs for a chunk or a token."""

import itertools
import json
import logging
import multiprocessing
import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from typing import get_args

import psutil
from prometheus_client import CollectorRegistry, Gauge, Info, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from talkwire.logs import turn_logger
from talkwire.service.caller import Caller
from talkwire.service.counters import METRICS, Counters, Tally
from talkwire.service.live_turn import LiveTurn
from talkwire.service.specs import EngineSpec
from talkwire.service.tables import Tables
from talkwire.turn.turn import Reason
from talkwire_engine.errors import Code, TurnError

_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)
_FACTORS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1, 2, 5)
_SIZES = tuple(2**power for power in range(11))


class _Series:
    """The metrics of one model or engine, in its table of shared memory. Every front end makes them in one order."""

    def __init__(self, counters: Counters, labels: dict[str, str]) -> None:
        self._tallies, self._labels = map(counters.tally, itertools.count(METRICS)), labels
        self.readers: list[Callable[[], Metric]] = []

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """Add a gauge."""

        def collect() -> Metric:
            family = GaugeMetricFamily(f"talkwire_{name}", meaning, labels=list(self._labels))
            family.add_metric(list(self._labels.values()), read())
            return family

        self.readers.append(collect)

    def _counter(self, name: str, meaning: str) -> Tally:
        tally = next(self._tallies)

        def collect() -> Metric:
            family = CounterMetricFamily(f"talkwire_{name}", meaning, labels=list(self._labels))
            family.add_metric(list(self._labels.values()), tally.total)
            return family

        self.readers.append(collect)
        return tally

    def _counters_by(self, label: str, values: Sequence[str], name: str, meaning: str) -> dict[str, Tally]:
        """Add a counter that has a series for each of the label's values that has occurred."""
        tallies = {value: next(self._tallies) for value in values}

        def collect() -> Metric:
            family = CounterMetricFamily(f"talkwire_{name}", meaning, labels=[*self._labels, label])
            for value, tally in tallies.items():
                if tally.total:
                    family.add_metric([*self._labels.values(), value], tally.total)
            return family

        self.readers.append(collect)
        return tallies

    def _histogram(self, name: str, meaning: str, edges: Sequence[float]) -> "_Histogram":
        histogram = _Histogram(edges, self._tallies)

        def collect() -> Metric:
            family = HistogramMetricFamily(f"talkwire_{name}", meaning, labels=list(self._labels))
            family.add_metric(list(self._labels.values()), histogram.buckets(), histogram.sum.total)
            return family

        self.readers.append(collect)
        return histogram


class _Histogram:
    """A histogram in shared memory."""

    def __init__(self, edges: Sequence[float], tallies: Iterator[Tally]) -> None:
        self._edges = [*edges, float("inf")]
        self._buckets = [next(tallies) for _ in self._edges]
        self.sum = next(tallies)

    def observe(self, value: float) -> None:
        self._buckets[bisect_left(self._edges, value)].add(1)
        self.sum.add(value)

    def buckets(self) -> list[tuple[str, float]]:
        counts = itertools.accumulate(bucket.total for bucket in self._buckets)
        return list(zip(map(floatToGoString, self._edges), counts, strict=True))


class EngineMetrics(_Series):
    """Counts one engine's steps and restarts."""

    def __init__(self, counters: Counters, labels: dict[str, str]) -> None:
        super().__init__(counters, labels)
        self.restarts = self._counter("engine_restarts", "Times that the engine was started again")
        self._batch = self._histogram("batch_size", "Turns in a step of the talker", _SIZES)
        self._step = self._histogram("step_seconds", "Time that a step of the talker takes", _SECONDS)

    def stepped(self, batch: int, seconds: float) -> None:
        self._batch.observe(batch)
        self._step.observe(seconds)


class RefusalMetrics(_Series):
    """Counts and logs refusals: of one model, or of requests for which none was chosen."""

    def __init__(self, counters: Counters, labels: dict[str, str], model: str | None = None) -> None:
        super().__init__(counters, labels)
        self._model = model
        self._refusals = self._counters_by("code", get_args(Code), "refusals", "Turns that were not begun")

    def refused(self, caller: Caller, error: TurnError) -> None:
        self._refusals[error.code].add(1)
        _log(caller, model=self._model, outcome="refused", code=error.code)


class TurnMetrics(RefusalMetrics):
    """Counts and logs one model's turns as they end."""

    def __init__(self, counters: Counters, labels: dict[str, str], model: str) -> None:
        super().__init__(counters, labels, model)
        self._turns = self._counters_by("outcome", (*get_args(Reason), "error"), "turns", "Turns that have ended")
        self._stalls = self._counter("stalls", "Times that a listener ran out of audio while there was text to speak")
        self._audio = self._counter("audio_seconds", "Audio delivered in turns that have ended")
        self._ttfp = self._histogram("ttfp_seconds", "From a streamed turn's first text to its first audio", _SECONDS)
        self._rtf = self._histogram("rtf", "A complete turn's time, from its first text, over its audio's", _FACTORS)

    def ended(self, number: int, turn: LiveTurn, now: float) -> None:
        playback, audio_seconds, code = turn.playback, turn.audio_seconds, turn.error and turn.error.code
        outcome, ttfp, rtf = "error" if code else turn.reason, playback.ttfp, None
        self._turns[outcome].add(1)
        self._audio.add(audio_seconds)
        self._stalls.add(playback.stalls)
        if ttfp is not None:
            self._ttfp.observe(ttfp)
        if outcome == "complete" and audio_seconds:
            self._rtf.observe(rtf := (now - playback.first_text_at) / audio_seconds)
        _log(
            turn.caller,
            model=self._model,
            outcome=outcome,
            code=code,
            turn=number,
            characters=turn.characters,
            audio_seconds=round(audio_seconds, 3),
            ttfp_ms=ttfp and round(1000 * ttfp, 1),
            rtf=rtf and round(rtf, 3),
            stalls=playback.stalls,
        )


class Metrics(Collector):
    """All the server's metrics. With several models, each series has the label `model` or `engine`."""

    def __init__(self, tables: Tables, models: Sequence[str], engines: Sequence[EngineSpec]) -> None:
        def labels(**named: str) -> dict[str, str]:
            return named if len(models) > 1 else {}

        self.models = [
            TurnMetrics(table, labels(model=name), name) for name, table in zip(models, tables.models, strict=True)
        ]
        self.engines = [
            EngineMetrics(table, labels(engine=engine.name))
            for engine, table in zip(engines, tables.engines, strict=True)
        ]
        self.unrouted = RefusalMetrics(tables.server, {}) if len(models) > 1 else self.models[0]
        self._series = dict.fromkeys([*self.models, *self.engines, self.unrouted])

        self.registry = registry = CollectorRegistry()
        registry.register(self)
        parent = multiprocessing.parent_process()
        server_id = parent.pid if parent and tables.server.front_ends > 1 else os.getpid()
        ProcessCollector(pid=lambda: server_id or "self", registry=registry)
        memory = Gauge("talkwire_resident_memory_bytes", "Of all the server's processes", registry=registry)
        memory.set_function(lambda: _resident_bytes(server_id))
        Info("talkwire_build", "The server's version", registry=registry).info({"version": version("talkwire")})
        served = Info("talkwire_model", "Each model, and the engine that runs it", ["model"], registry=registry)
        for engine in engines:
            for place in engine.models:
                served.labels(models[place]).info({"engine": engine.name})

    def collect(self) -> Iterable[Metric]:
        """Return one family for each metric, with the series of all the models or engines."""
        families: dict[str, Metric] = {}
        for series in self._series:
            for read in series.readers:
                family = read()
                if families.setdefault(family.name, family) is not family:
                    families[family.name].samples += family.samples
        return families.values()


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
