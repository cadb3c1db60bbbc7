"""The kinds of load. Each can be split into parts, so that the load generator is never what is being measured."""

import asyncio
import itertools
import multiprocessing
import random
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from multiprocessing.synchronize import Barrier
from typing import Protocol

from talkwire.bench.requests import Target, Timing, timed
from talkwire.client import TalkwireError
from talkwire.event_loop import run_loop
from talkwire_engine.core.gc_tuning import tune_gc

# Each has 18 words.
SENTENCES = (
    "Your order left the warehouse this morning, and it should reach your front door well before Friday evening.",
    "I have moved the meeting to Thursday afternoon, because two of the people you invited are away today.",
    "The weather along the coast will stay cool and cloudy, with a little rain expected after dark tonight.",
    "If you would like to change your seat, I can show you which ones are still free now.",
)
CLIENTS_PER_PROCESS = 100
# A conversation's turns.
TURN_SECONDS = (2, 40)
CANCELLED_SHARE = 0.1
WORDS_A_SECOND = 3
FRAME_SECONDS = 0.08  # Qwen3-TTS's

Done = Callable[[], object]


class Load(Protocol):
    """A pattern of requests."""

    async def run(self, target: Target, texts: list[str], done: Done) -> list[Timing]: ...

    def split(self, target: Target, most: int) -> list["Load"]: ...


@dataclass(frozen=True)
class ClosedLoop:
    """So many requests in flight."""

    concurrency: int
    count: int

    async def run(self, target: Target, texts: list[str], done: Done) -> list[Timing]:
        numbers = iter(range(self.count))

        async def client() -> list[Timing]:
            return [await timed(target, texts[number % len(texts)], done) for number in numbers]

        return await _all(client() for _ in range(self.concurrency))

    def split(self, target: Target, most: int) -> list[Load]:
        return [self]


@dataclass(frozen=True)
class Arrivals:
    """Requests start at these times, whether or not earlier ones have ended."""

    times: list[float]

    @classmethod
    def poisson(cls, rate: float, seconds: float, seed: int = 0) -> "Arrivals":
        draw = random.Random(seed).expovariate
        times = itertools.accumulate((draw(rate) for _ in itertools.count()), initial=0.0)
        return cls(list(itertools.takewhile(lambda at: at < seconds, times)))

    @classmethod
    def burst(cls, count: int, seconds: float) -> "Arrivals":
        """Spread `count` requests evenly over `seconds`, which may be 0."""
        return cls([seconds * number / count for number in range(count)])

    async def run(self, target: Target, texts: list[str], done: Done) -> list[Timing]:
        began, started = time.perf_counter(), []
        for at, text in zip(self.times, itertools.cycle(texts)):
            if (early := began + at - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            started.append(asyncio.ensure_future(timed(target, text, done)))
        return await asyncio.gather(*started)

    def split(self, target: Target, most: int) -> list[Load]:
        parts = min(int(len(self.times) / max(self.times[-1], 1) / target.requests_a_second_per_process) + 1, most)
        return [Arrivals(self.times[part::parts]) for part in range(parts)]


@dataclass(frozen=True)
class Conversations:
    """Clients whose turns have mixed lengths, some cut short. Each listens to a turn's audio before its next."""

    clients: range
    seconds: float
    ramp_seconds: float = 0  # within which all begin

    async def run(self, target: Target, texts: list[str], done: Done) -> list[Timing]:
        words, until = " ".join(texts).split(), time.perf_counter() + self.seconds

        async def converse(chance: random.Random, own: Target) -> list[Timing]:
            timings = []
            # Unless a ramp is given, each joins as if part-way through a turn, and all by half-time.
            await asyncio.sleep(
                chance.random() * (self.ramp_seconds or min(chance.uniform(*TURN_SECONDS), self.seconds / 2))
            )
            while time.perf_counter() < until:
                seconds = chance.uniform(*TURN_SECONDS)
                text = " ".join(itertools.islice(itertools.cycle(words), round(seconds * WORDS_A_SECOND)))
                length = {"ignore_eos": True, "max_new_tokens": round(seconds / FRAME_SECONDS)}
                heard = seconds * chance.random() if chance.random() < CANCELLED_SHARE else None
                timings.append(timing := await timed(own.with_settings(length), text, done, cancel_after=heard))
                ends_at = timing.first_at + (heard or timing.audio_seconds) if timing.first_at else timing.last_at + 1
                await asyncio.sleep(min(ends_at, until) - time.perf_counter())
            return timings

        async def client(number: int) -> list[Timing]:
            try:
                return await converse(random.Random(number), await connections.enter_async_context(target.connected()))
            except TalkwireError as error:
                return [Timing(0, last_at=time.perf_counter(), error=str(error))]

        async with AsyncExitStack() as connections:
            return await _all(map(client, self.clients))

    def split(self, target: Target, most: int) -> list[Load]:
        parts = min(-(-len(self.clients) // CLIENTS_PER_PROCESS), most)
        return [replace(self, clients=self.clients[part::parts]) for part in range(parts)]


async def measure(load: Load, target: Target, texts: list[str], done: Done) -> list[Timing]:
    tune_gc()
    parts = load.split(target, most=max(multiprocessing.cpu_count() - 4, 1))  # a server here needs some cores too
    if len(parts) == 1:
        return await load.run(target, texts, done)
    loop, context = asyncio.get_running_loop(), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(parts), context, _start_together, (context.Barrier(len(parts)),)) as pool:
        return await _all(loop.run_in_executor(pool, _run_part, part, target, texts) for part in parts)


def _start_together(barrier: Barrier) -> None:
    tune_gc()
    barrier.wait()


def _run_part(load: Load, target: Target, texts: list[str]) -> list[Timing]:
    return run_loop(load.run(target, texts, lambda: None))


async def _all(work: Iterable[Awaitable[list[Timing]]]) -> list[Timing]:
    return list(itertools.chain(*await asyncio.gather(*work)))
