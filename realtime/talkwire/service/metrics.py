"""Prometheus metrics, and a log line for each turn. Nothing here runs for a chunk or a token."""

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from talkwire.logs import turn_logger
from talkwire.service.caller import Caller
from talkwire.service.live_turn import LiveTurn
from talkwire_engine.errors import TurnError

_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)
_FACTORS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1, 2, 5)
_SIZES = tuple(2**power for power in range(11))


class Metrics:
    """Counts turns as they end or are refused."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._turns = self._counter("turns", "Turns that have ended", "outcome")
        self._refusals = self._counter("refusals", "Turns that were not begun", "code")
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
        self._refusals.labels(error.code).inc()
        _log(caller, outcome="refused", code=error.code)

    def ended(self, number: int, turn: LiveTurn, now: float) -> None:
        playback, audio_seconds, code = turn.playback, turn.audio_seconds, turn.error and turn.error.code
        outcome, ttfp, rtf = "error" if code else turn.reason, playback.ttfp, None
        self._turns.labels(outcome).inc()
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

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"talkwire_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"talkwire_{name}", meaning, buckets=buckets, registry=self.registry)


def _log(caller: Caller, **fields: object) -> None:
    if turn_logger.isEnabledFor(logging.INFO):
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        turn_logger.info(json.dumps({"time": time, "route": caller.route, "key": caller.key, **fields}))
