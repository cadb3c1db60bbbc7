"""The two kinds of load: a fixed number of requests in flight, or arrivals at random."""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable

from talkwire.bench.requests import Timing

Request = Callable[[int], Awaitable[Timing]]

# Each has 18 words.
SENTENCES = (
    "Your order left the warehouse this morning, and it should reach your front door well before Friday evening.",
    "I have moved the meeting to Thursday afternoon, because two of the people you invited are away today.",
    "The weather along the coast will stay cool and cloudy, with a little rain expected after dark tonight.",
    "If you would like to change your seat, I can show you which ones are still free now.",
)


async def closed_loop(request: Request, count: int, concurrency: int) -> list[Timing]:
    numbers = iter(range(count))

    async def client() -> list[Timing]:
        return [await request(number) for number in numbers]

    return list(itertools.chain(*await asyncio.gather(*(client() for _ in range(concurrency)))))


def poisson_arrivals(rate: float, seconds: float, seed: int = 0) -> list[float]:
    draw = random.Random(seed).expovariate
    times = itertools.accumulate((draw(rate) for _ in itertools.count()), initial=0.0)
    return list(itertools.takewhile(lambda at: at < seconds, times))


async def open_loop(request: Request, arrivals: list[float]) -> list[Timing]:
    """Requests start on time whether or not earlier ones have ended."""
    began = time.perf_counter()
    started = []
    for number, at in enumerate(arrivals):
        await asyncio.sleep(began + at - time.perf_counter())
        started.append(asyncio.ensure_future(request(number)))
    return await asyncio.gather(*started)
