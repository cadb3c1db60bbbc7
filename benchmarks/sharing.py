"""How the default server shares a small CPU. Run it on a quiet machine.

    taskset -c 0,1 python benchmarks/sharing.py [--runs 3] [flags for `talkwire serve`]

It exits with 1 unless under 2% of accepted listeners stall, at least 6 are accepted when that many ask, whole requests
all succeed beside a listener who does not stall, and paused players keep nobody out.
"""

import argparse
import asyncio
import socket
import statistics
import sys
import time
from contextlib import AsyncExitStack
from typing import NamedTuple

import msgpack
from websockets.asyncio.client import connect

from processes import started
from talkwire.bench.load import SENTENCES
from ways import Audio, Failed, all_of, native, whole

BURSTS = (4, 8, 16, 40)
MIN_ACCEPTED, MAX_STALLED_SHARE = 6, 0.02
BYTES_A_SECOND = 48_000
PLAYER_SECONDS = 0.01  # any player has this much buffer of its own
WHOLE_REQUESTS, PAUSED_PLAYERS = 20, 17
THAI = "สวัสดีครับวันนี้อากาศดีมากและเราจะไปเดินเล่นที่สวนสาธารณะใกล้บ้านกับครอบครัวตอนเย็น"
COSTLY = {
    "Thai": {"text": THAI},
    "Chinese, slowly": {"text": "今天天气很好我们去公园散步" * 20, "sampling": {"length_scale": 4}},
    "spelt letters, slowly": {"text": "W X " * 150, "sampling": {"length_scale": 4}},
    "verbatim": {"text": " ".join(SENTENCES * 2), "verbatim": True},
}


class Heard(NamedTuple):
    ttfp: float
    stalled_seconds: float


def reply(number: int, sentences: int = 3) -> str:
    return " ".join(SENTENCES[(number + index) % len(SENTENCES)] for index in range(sentences))


async def listen(audio: Audio) -> Heard | None:
    """Play from the first chunk. Returns None if the turn is refused."""
    began, ttfp, underrun_at, stalled = time.monotonic(), 0.0, 0.0, 0.0
    try:
        async for data in audio:
            now = time.monotonic()
            ttfp = ttfp or now - began
            if underrun_at and now > underrun_at + PLAYER_SECONDS:
                stalled += now - underrun_at
            underrun_at = max(underrun_at, now) + len(data) / BYTES_A_SECOND
    except Failed:
        if ttfp:
            raise
        return None
    return Heard(ttfp, stalled)


async def burst(url: str, turns: int) -> list[Heard]:
    heard = await asyncio.gather(*(listen(native(url, reply(number))) for number in range(turns)))
    return [each for each in heard if each]


def bursts(runs: int, flags: list[str]) -> bool:
    print(f"{'at once':>7} {'server':>6} {'accepted':>12} {'stalled':>8} {'TTFP ms, median':>16} {'longest':>8}")
    is_good, everyone = True, []
    for turns in BURSTS:
        results: dict[str, list[list[Heard]]] = {"fresh": [], "used": []}
        for _ in range(runs):
            with started(*flags) as server:
                for each in results.values():
                    each.append(asyncio.run(burst(server.url, turns)))
        for name, each in results.items():
            heard = [listener for run in each for listener in run]
            ttfps = [1000 * listener.ttfp for listener in heard]
            accepted, stalled = [len(run) for run in each], sum(bool(listener.stalled_seconds) for listener in heard)
            print(
                f"{turns:7} {name:>6} {accepted!s:>12} {stalled:8} {statistics.median(ttfps):16.0f} {max(ttfps):8.0f}"
            )
            is_good &= min(accepted) >= min(turns, MIN_ACCEPTED)
            everyone += heard
    stalled = sum(bool(listener.stalled_seconds) for listener in everyone)
    print(f"{stalled} of {len(everyone)} accepted listeners stalled")
    return is_good and stalled < MAX_STALLED_SHARE * len(everyone)


async def beside_whole_requests(url: str) -> bool:
    began = time.monotonic()
    requests = [all_of(whole(url, reply(number))) for number in range(WHOLE_REQUESTS)]
    files, heard = asyncio.gather(*requests, return_exceptions=True), []
    while not files.done():
        heard.append(await listen(native(url, reply(len(heard), sentences=2))))
        await asyncio.wait([files], timeout=2)
    succeeded = sum(isinstance(file, bytes) for file in files.result())
    served = [each for each in heard if each and not each.stalled_seconds]
    print(
        f"{succeeded} of {WHOLE_REQUESTS} whole requests succeeded, in {time.monotonic() - began:.0f} s. Beside them "
        f"{len(served)} of {len(heard)} listeners were served with no stall, "
        f"with a TTFP of at most {1000 * max(each.ttfp for each in heard if each):.0f} ms"
    )
    return succeeded == WHOLE_REQUESTS and len(served) == len(heard)


async def beside_costly_text(url: str) -> bool:
    is_good = True
    for name, request in COSTLY.items():
        other = asyncio.create_task(listen(native(url, **request)))  # type: ignore[arg-type]
        heard = await listen(native(url, reply(0)))
        other.cancel()
        print(f"Beside {name}: {heard}")
        is_good &= bool(heard and not heard.stalled_seconds)
    return is_good


async def beside_paused_players(url: str) -> bool:
    async with AsyncExitStack() as players:
        for number in range(PAUSED_PLAYERS):
            connection = socket.socket()
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.connect(("127.0.0.1", int(url.rpartition(":")[2])))
            player = await connect(url.replace("http", "ws") + "/v1/stream", sock=connection, ping_interval=None)
            players.callback(player.transport.abort)
            await player.recv()
            while True:
                await player.send(msgpack.packb({"type": "start", "id": "a", "input": reply(number, sentences=100)}))
                if msgpack.unpackb(await player.recv())["type"] != "error":
                    break
                await asyncio.sleep(1)
            player.transport.pause_reading()
        began = time.monotonic()
        while len(heard := await burst(url, MIN_ACCEPTED)) < MIN_ACCEPTED and time.monotonic() < began + 120:
            await asyncio.sleep(1)
    waited = time.monotonic() - began
    print(f"Within {waited:.0f} s of the last of {PAUSED_PLAYERS} players pausing, {len(heard)} listeners were served")
    return len(heard) == MIN_ACCEPTED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3, help="servers to start for each size of burst")
    arguments, flags = parser.parse_known_args()
    sys.stdout.reconfigure(line_buffering=True)
    is_good = not arguments.runs or bursts(arguments.runs, flags)
    with started(*flags) as server:
        for trial in beside_whole_requests, beside_costly_text, beside_paused_players:
            is_good &= asyncio.run(trial(server.url))
    sys.exit(not is_good)


if __name__ == "__main__":
    main()
