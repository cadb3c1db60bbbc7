"""Thousands of turns through every dialect, many of them misbehaving. docs/production.md holds the figures.

    python benchmarks/soak.py [--turns 5000] [--words 200000] [--frames N] [--seed 0] [flags for `talkwire serve`]

It exits with 1 unless every turn ends exactly once, the good ones are right, slots return to zero and memory is flat.
Memory is what malloc has handed out, by turns and then by words with their times. It needs glibc.
"""

import argparse
import asyncio
import json
import os
import random
import re
import sys
import time
from collections import Counter
from contextlib import aclosing, suppress
from pathlib import Path

import httpx
import msgpack
import numpy as np

from processes import Started, probe_reading, probed, resident_mib
from talkwire.bench.load import SENTENCES
from ways import (
    STREAMING,
    WAYS,
    WYOMING,
    WYOMING_PORTS,
    Failed,
    all_of,
    elevenlabs_context,
    socket_at,
    whole,
    wyoming,
    wyoming_at,
)

# Each is one segment however it arrives, so with the server's seed fixed it always gives the same speech.
TEXTS = [
    "Yes.",
    "Thank you.",
    "One moment.",
    "Good morning.",
    "Is that all?",
    "It is on its way.",
    "See you on Friday.",
]
LONG = "The weather along the coast will stay cool. " * 2000
BAD_FRAMES = [b"\xc1", b"", "{", "[]", b"\x91" * 5000, '{"type": "shout"}', '{"type": "end", "id": "nobody"}']
BAD_BODIES = [b"{", b"[]", b"\xff", b'{"voice": 5}', b'{"input": "Hi", "voice": "nobody"}', b"[" * 500_000]
POSTS = ["/v1/audio/speech", "/v1/audio/speech/batch", "/tts/bytes", "/tts/sse", "/v1/text-to-speech/default/stream"]
EVERY_WAY, EVERY_STREAM = [*WAYS, *WYOMING], [*STREAMING, elevenlabs_context, wyoming]
CLIENTS = 4  # of up to three turns each
ROUNDS, WARM_UP_ROUNDS = 10, 3
MAX_GROWTH = 0.05
MAX_BYTES_A_WORD, UNEVEN_BYTES = 16, 1 << 20  # caches and free lists move by less than the second
ROUNDING = 4  # of 32,767: chunks of other sizes are computed in another order
HANG_SECONDS = 120


class Soak:
    def __init__(self, url: str, http: httpx.AsyncClient) -> None:
        self._url, self._http = url, http
        self._right: dict[str, np.ndarray] = {}
        self._right_at_model_rate: dict[str, np.ndarray] = {}
        self.done = Counter[str]()

    async def learn_the_right_speech(self) -> None:
        for text in TEXTS:
            self._right[text] = np.frombuffer(await all_of(whole(self._url, text)), "<i2").astype(int)
        async with wyoming_at(self._url) as client:
            client.send("synthesize", text="")
            rate = (await client.receive())[1]["rate"]
        for text in TEXTS:
            pcm = await all_of(whole(self._url, text, sample_rate=rate))
            self._right_at_model_rate[text] = np.frombuffer(pcm, "<i2").astype(int)

    def _check(self, text: str, pcm: bytes, way: object = None) -> None:
        samples, right = np.frombuffer(pcm, "<i2"), (self._right_at_model_rate if way in WYOMING else self._right)[text]
        assert len(samples) == len(right) and np.abs(samples - right).max() <= ROUNDING, f"wrong speech for {text!r}"
        self.done["checked"] += 1

    async def good(self, chance: random.Random) -> None:
        text, way = chance.choice(TEXTS), chance.choice(EVERY_WAY)
        self._check(text, await all_of(way(self._url, text)), way)

    async def slow_reader(self, chance: random.Random) -> None:
        text, way, pcm = chance.choice(TEXTS), chance.choice(EVERY_STREAM), b""
        async for data in way(self._url, text):
            pcm += data
            await asyncio.sleep(chance.uniform(0, 0.2))
        self._check(text, pcm, way)

    async def stuck_reader(self, chance: random.Random) -> None:
        async with aclosing(chance.choice(EVERY_STREAM)(self._url, LONG)) as audio:
            await anext(audio)
            await asyncio.sleep(chance.uniform(0, 1))

    async def dropped(self, chance: random.Random) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(all_of(chance.choice(EVERY_WAY)(self._url, LONG[:400])), chance.expovariate(20))

    async def bad_request(self, chance: random.Random) -> None:
        path = chance.choice(POSTS)
        assert (await self._http.post(path, content=chance.choice(BAD_BODIES))).status_code in (400, 413)
        with suppress(Failed):
            await all_of(chance.choice(EVERY_WAY)(self._url, "x " * 60_000))
            raise AssertionError("a text past the limit was spoken")

    async def overlapping(self, chance: random.Random) -> None:
        """Three turns on one socket, with their text in pieces, among cancels and bad messages."""
        texts = {name: chance.choice(TEXTS) for name in "abc"}
        cancelled = {name for name in texts if chance.random() < 0.5}
        pcm, endings, bad = dict.fromkeys(texts, b""), dict[str, str](), 0
        async with socket_at(self._url, "/v1/stream") as socket:

            async def send(kind: str, name: str, **fields: str) -> None:
                await socket.send(msgpack.packb({"type": kind, "id": name, **fields}))

            async def receive_until(name: str) -> None:
                nonlocal bad
                while name not in endings:
                    message = msgpack.unpackb(await socket.recv())
                    assert message.get("id") not in endings, f"{message['type']} came after its turn's ending"
                    if message["type"] == "audio":
                        pcm[message["id"]] += message["data"]
                    elif message["type"] in ("done", "error") and "id" in message:
                        endings[message["id"]] = message.get("reason") or message["message"]
                    elif message["type"] == "error":
                        bad -= 1

            for name, text in texts.items():
                await send("start", name)
                cut = chance.randrange(len(text))
                for piece in text[:cut], text[cut:]:
                    await send("text", name, text=piece)
                    if chance.random() < 0.3:
                        await socket.send(chance.choice(BAD_FRAMES))
                        bad += 1
                await send("end", name)
            for name in sorted(cancelled):
                await asyncio.sleep(chance.expovariate(20))
                await send("cancel", name)
            for name in texts:
                await receive_until(name)
            await send("start", "last", voice="nobody")  # its refusal follows whatever else might wrongly come
            await receive_until("last")
        assert not bad, "each bad message must get one error"
        for name, text in texts.items():
            assert endings[name] in ("complete", "cancelled" * (name in cancelled)), endings[name]
            if endings[name] == "complete":
                self._check(text, pcm[name])

    async def run_until(self, turns: int, chance: random.Random) -> None:
        kinds = {self.good: 30, self.overlapping: 20, self.dropped: 25, self.slow_reader: 10, self.bad_request: 12}
        kinds[self.stuck_reader] = 3

        async def client() -> None:
            while await self.metric("turns_total") < turns:
                [kind] = chance.choices(list(kinds), list(kinds.values()))
                async with asyncio.timeout(HANG_SECONDS):
                    await kind(random.Random(chance.random()))
                self.done[kind.__name__] += 1

        await asyncio.gather(*(client() for _ in range(CLIENTS)))
        async with asyncio.timeout(HANG_SECONDS):
            while await self.metric("(?:active|waiting)_turns") or await self.metric("engine_segments"):
                await asyncio.sleep(0.05)

    async def speak_words(self, count: int, frames: int | None, chance: random.Random) -> int:
        """Speak sentences of shuffled words, with their times, until there have been `count`. Returns how many."""
        vocabulary, spoken = re.findall("[a-z]+", " ".join(SENTENCES)), 0
        async with socket_at(self._url, "/v1/stream") as socket:
            while spoken < count:
                text = " ".join(words := chance.choices(vocabulary, k=20)) + "."
                await socket.send(msgpack.packb({"type": "start", "id": "a", "input": text, "max_new_tokens": frames}))
                timed = []
                while (message := msgpack.unpackb(await socket.recv()))["type"] != "done":
                    assert message["type"] != "error", message
                    timed += message.get("words", [])
                assert frames or len(timed) == len(words), "a word had no time"
                spoken += len(words)
        return spoken

    async def metric(self, name: str) -> int:
        page = (await self._http.get("/metrics")).text
        return int(sum(map(float, re.findall(rf"^talkwire_{name}\b\S* (\S+)$", page, re.MULTILINE))))


async def by_words(server: Started, run: Soak, words: int, frames: int | None, chance: random.Random) -> None:
    spoken, points = 0, []
    for number in range(1, ROUNDS + 1):
        spoken += await run.speak_words(words * number // ROUNDS - spoken, frames, chance)
        points.append((spoken, probe_reading(server)["allocated_mib"]))
        print(f"{spoken} words: {points[-1][1]:.2f} MiB allocated, {resident_mib(server.process.pid):.0f} resident")
    (first_words, first_mib), (last_words, last_mib) = points[WARM_UP_ROUNDS - 1], points[-1]
    grown, counted = (last_mib - first_mib) * 2**20, max(last_words - first_words, 1)
    print(f"Memory after warm-up: {grown / counted:+.1f} bytes a word")
    assert grown <= MAX_BYTES_A_WORD * counted + UNEVEN_BYTES, "memory grows with the words"


async def soak(server: Started, turns: int, words: int, frames: int | None, seed: int) -> None:
    began, memory, chance = time.monotonic(), [], random.Random(seed)
    async with httpx.AsyncClient(base_url=server.url, timeout=HANG_SECONDS, trust_env=False) as http:
        run = Soak(server.url, http)
        await run.learn_the_right_speech()
        for number in range(1, ROUNDS + 1):
            await run.run_until(turns * number // ROUNDS, chance)
            memory.append(probe_reading(server)["allocated_mib"])
            ended, files = await run.metric("turns_total"), len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))
            sizes = f"{memory[-1]:.1f} MiB allocated, {resident_mib(server.process.pid):.0f} resident"
            print(f"{time.monotonic() - began:5.0f} s: {ended} turns, no slot in use, {sizes}, {files} files")
        if words:
            await by_words(server, run, words, frames, chance)
            ended = await run.metric("turns_total")
    server.process.terminate()
    server.process.wait()
    _, _, log = server.log.read_text().partition(f"Ready on {server.url}\n")
    assert not (others := [line for line in log.splitlines() if not line.startswith("{")]), "\n".join(others[:40])
    lines = [line for line in map(json.loads, log.splitlines()) if line["outcome"] != "refused"]
    assert len({line["turn"] for line in lines}) == len(lines) == ended, "a turn did not end exactly once"
    growth = memory[-1] / max(memory[:WARM_UP_ROUNDS]) - 1
    print(f"Clients: {dict(run.done)}\nEndings: {dict(Counter(line['code'] or line['outcome'] for line in lines))}")
    print(f"Memory after warm-up: {growth:+.1%}")
    assert growth <= MAX_GROWTH, "memory is not flat"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=5000)
    parser.add_argument("--words", type=int, default=200_000)
    parser.add_argument("--frames", type=int, help="stop each of those sentences after so many, which is far quicker")
    parser.add_argument("--seed", type=int, default=0)
    arguments, flags = parser.parse_known_args()
    sys.stdout.reconfigure(line_buffering=True)
    seeded = ("--stage-overrides", '{"0": {"default_sampling_params": {"seed": 1}}}')
    os.environ["PYTHONMALLOC"] = "malloc"  # so that Python's own objects are counted too
    with probed(*seeded, "--wyoming-port", "0", "--min-turns", str(3 * CLIENTS), *flags) as server:
        [WYOMING_PORTS[server.url]] = map(int, re.findall(r"Wyoming is on tcp://\S+:(\d+)", server.log.read_text()))
        asyncio.run(soak(server, arguments.turns, arguments.words, arguments.frames, arguments.seed))


if __name__ == "__main__":
    main()
