"""Tries each stated limit at its real value, just under and far over, on the default server under a memory cap.

    python benchmarks/limits.py [NAME ...]

It needs Linux, 6 GiB of memory and 17,000 open files. It exits with 1 unless each limit holds, the server then still
speaks, and its memory grew by at most twice what it counted, plus what one message takes while it is read.
"""

import asyncio
import json
import os
import resource
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import httpx
import msgpack
import psutil
from websockets.exceptions import ConnectionClosed

from processes import Started, probe_reading, probed
from talkwire import limits
from ways import all_of, native, socket_at

MIB = 1 << 20
CAP_BYTES = 2 * limits.MAX_HELD_BYTES  # of data, beyond what the server has at its start
WORKING_MIB = 4 * limits.MAX_MESSAGE_BYTES // MIB
CONNECTION_MIB = 1 / 16  # connections have a limit of their own, and are not counted in bytes
SPEECH, BATCH = "/v1/audio/speech", "/v1/audio/speech/batch"
UPGRADE = (
    "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: " + "A" * 22 + "=="
)
NEARLY_A_MESSAGE = 27 * MIB


def silence(minutes: float) -> str:
    return "Wait." + '<break time="10s"/>' * round(6 * minutes)


class Trials:
    """Each method that is named `try_…` tries one limit, and returns what happened in words."""

    def __init__(self, server: Started, http: httpx.AsyncClient, stack: AsyncExitStack) -> None:
        self._url, self._http, self._stack = server.url, http, stack
        self.connections = 0

    async def _post(self, path: str, body: dict[str, Any]) -> tuple[int, int]:
        """Return the status and the size of the answer, which is not kept."""
        async with self._http.stream("POST", path, json=body) as response:
            return response.status_code, sum([len(data) async for data in response.aiter_raw()])

    async def _begin(self, request_line: str, headers: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_connection("127.0.0.1", self._http.base_url.port)
        self._stack.callback(lambda: writer.transport.abort())  # which also keeps the writer from being collected
        self.connections += 1
        writer.write(f"{request_line} HTTP/1.1\r\nHost: localhost\r\n{headers}".encode())
        return reader, writer

    async def _answer(self, message: Any, path: str = "/v1/stream") -> dict[str, Any]:
        """Send one message on a new socket, and return the error or ending that answers it."""
        async with socket_at(self._url, path) as socket:
            await socket.send(message)
            while (answer := msgpack.unpackb(await socket.recv()))["type"] not in ("done", "error"):
                pass
            return answer

    async def _metric(self, name: str) -> int:
        page = (await self._http.get("/metrics")).text.splitlines()
        return round(sum(float(line.split()[-1]) for line in page if line.startswith(f"talkwire_{name}")))

    async def try_body(self) -> str:
        async def endless() -> AsyncIterator[bytes]:
            for _ in range(1024):
                yield bytes(MIB)

        under = await self._http.post(SPEECH, content=b'{"input": "Hi"}'.ljust(limits.MAX_MESSAGE_BYTES))
        over = await self._http.post(SPEECH, content=endless())
        assert (under.status_code, over.status_code) == (200, 413)
        return "28 MiB was spoken, and 1 GiB got 413"

    async def try_message(self) -> str:
        start = json.dumps({"type": "start", "id": "a", "input": "Hi"})
        assert (await self._answer(start.ljust(limits.MAX_MESSAGE_BYTES)))["type"] == "done"
        with suppress(ConnectionClosed):
            await self._answer(" " * MIB for _ in range(1024))
            raise AssertionError("1 GiB was taken")
        return "28 MiB was spoken, and 1 GiB closed its socket"

    async def try_values(self) -> str:
        fields: dict[str, Any] = dict.fromkeys(map(str, range(limits.MAX_JSON_FIELDS - 10)), 0)
        fields["0"] = [{}] * ((limits.MAX_MESSAGE_VALUES - limits.MAX_JSON_FIELDS) // 2)
        assert (await self._post(SPEECH, {"input": "Hi"} | fields))[0] == 200
        assert "unknown field" in (await self._answer(json.dumps({"type": "start", "id": "a"} | fields)))["message"]
        assert (await self._post(SPEECH, dict.fromkeys(map(str, range(199_990)), 0)))[0] == 413
        assert (await self._http.post(SPEECH, content="[" + "{}," * (9 * MIB) + "{}]")).status_code == 413
        return "199,990 values in 39,990 fields were read; 199,990 fields, or 9 million values, got 413"

    async def try_a_long_name(self) -> str:
        assert (await self._post(SPEECH, {"input": "Hi", "voice": "x" * (26 * MIB)}))[0] == 400
        return "a voice of 26 MiB got 400"

    async def try_a_clip(self) -> str:
        start = {"input": "Hi", "ref_audio": "data:audio/wav;base64," + "A" * (limits.MAX_CLIP_BYTES // 3 * 4)}
        assert (await self._post(SPEECH, start))[0] == 400
        assert "does not clone" in (await self._answer(json.dumps({"type": "start", "id": "a"} | start)))["message"]
        return "a clip of 20 MiB was read, and refused since this voice does not clone"

    async def try_escapes(self) -> str:
        assert (await self._post(SPEECH, {"input": "Hi", "other": "é\n" * (NEARLY_A_MESSAGE // 4)}))[0] == 200
        return "27 MiB of escapes and accents were read"

    async def try_a_smaller_message(self) -> str:
        fields = {"input": "Hi", "other": "é\n" * (MIB // 2)}
        assert (await self._post(SPEECH, fields))[0] == 200
        frame = json.dumps({"type": "start", "id": "a"} | fields, ensure_ascii=False)
        assert "unknown field" in (await self._answer(frame))["message"]
        return "2 MiB of escapes and accents were read"

    async def try_headers(self) -> str:
        cookie = "Cookie: " + "x" * (limits.MAX_HEADER_BYTES - 1000)
        reader, _ = await self._begin("GET /health", f"{cookie}\r\n\r\n")
        assert b" 200 " in await reader.readline()
        unfinished = [await self._begin("GET /health", cookie) for _ in range(1000)]
        closings = [asyncio.create_task(reader.read()) for reader, _ in unfinished]
        most = limits.MAX_UNFINISHED_HEADER_BYTES // MIB
        while sum(not each.done() for each in closings) > most:
            await asyncio.sleep(0.1)
        await asyncio.gather(*(each for each in closings if each.done() or each.cancel()), return_exceptions=True)
        return f"1 MiB was read; of 1,000 such that never ended, at most {most} were kept"

    async def try_text(self) -> str:
        async def ending(text: str, **settings: bool) -> str:
            answer = await self._answer(msgpack.packb({"type": "start", "id": "a", "input": text, **settings}))
            return answer.get("code") or answer["reason"]

        most = limits.MAX_TURN_CHARACTERS
        assert [await ending("Hi".ljust(most)), await ending("ab " * (8 * MIB))] == ["complete", "too_large"]
        assert await ending("word " * (most // 5), verbatim=True) == "too_large"
        return "100,000 characters were taken; 24 million, or 100,000 verbatim, were too_large"

    async def try_whole_speech(self) -> str:
        hours = limits.MAX_WHOLE_SECONDS / 3600
        status, size = await self._post(SPEECH, {"input": silence(60 * hours - 1)})
        assert (status, (await self._post(SPEECH, {"input": silence(60 * 14)}))[0]) == (200, 413)
        return f"179 minutes came as {size // MIB} MiB, and 14 hours got 413"

    async def try_a_batch(self) -> str:
        status, size = await self._post(BATCH, {"items": [{"input": silence(7)}] * 32})
        refusals = [(await self._post(BATCH, {"items": [{"input": "Hi"}] * count}))[0] for count in (33, 50_000)]
        assert (status, refusals) == (200, [400, 413])
        assert size > 32 * 7 * 60 * 64_000
        return f"32 items of 7 minutes came as {size // MIB} MiB, and 33 or 50,000 were refused"

    async def try_unread_files(self) -> str:
        body, statuses = {"input": silence(60), "response_format": "f32"}, []
        for _ in range(12):
            response = await self._stack.enter_async_context(self._http.stream("POST", SPEECH, json=body))
            statuses.append(response.status_code)
        assert statuses == [200] * 6 + [429] * 6, statuses
        return "of 12 unread files of 330 MiB, 6 were made and 6 got 429"

    async def try_a_file_on_a_socket(self) -> str:
        async with socket_at(self._url, f"{SPEECH}/stream") as socket:
            await socket.send(json.dumps({"type": "session.config"}))
            await socket.send(json.dumps({"type": "input.text", "text": silence(179)}))
            await socket.send(json.dumps({"type": "input.done"}))
            await socket.recv()
            size = sum([len(fragment) async for fragment in socket.recv_streaming()])
        assert size > 179 * 60 * 48_000
        return f"179 minutes came as one message of {size // MIB} MiB"

    async def _leave_unfinished(self, begin: Callable[[], Awaitable[Any]]) -> str:
        kept = []
        for _ in range(200):
            reader, writer = await begin()
            with suppress(ConnectionError):
                writer.write(bytes(NEARLY_A_MESSAGE))
                await writer.drain()
            kept.append(asyncio.create_task(reader.read(1)))
        await asyncio.sleep(2)
        count = sum(not each.done() for each in kept)
        await asyncio.gather(*(each for each in kept if each.done() or each.cancel()), return_exceptions=True)
        assert count == limits.MAX_HELD_BYTES // NEARLY_A_MESSAGE, count
        return f"of 200 that stopped after 27 MiB, {count} were kept"

    async def try_unfinished_bodies(self) -> str:
        length = f"Content-Length: {limits.MAX_MESSAGE_BYTES}\r\n\r\n"
        return await self._leave_unfinished(lambda: self._begin(f"POST {SPEECH}", length))

    async def try_unfinished_messages(self) -> str:
        async def begin() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
            reader, writer = await self._begin("GET /tts/websocket", f"{UPGRADE}\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"\x82\xff" + limits.MAX_MESSAGE_BYTES.to_bytes(8) + bytes(4))
            return Pingless(reader), writer  # type: ignore[return-value]

        return await self._leave_unfinished(begin)

    async def try_idle_sockets_after_large_messages(self) -> str:
        for path in ("/v1/stream", "/tts/websocket", "/v1/realtime") * 10:
            socket = await self._stack.enter_async_context(socket_at(self._url, path))
            await socket.send(" " * NEARLY_A_MESSAGE)
            while "JSON" not in str(await socket.recv()):
                pass
        return "30 sockets that had each sent 27 MiB stayed open"

    async def try_connections(self) -> str:
        statuses = Counter[bytes]()
        while self.connections < limits.MAX_CONNECTIONS + 500:
            opened = [await self._begin("GET /v1/stream", f"{UPGRADE}\r\n\r\n") for _ in range(100)]
            statuses.update([(await reader.readline()).split()[1] for reader, _ in opened])
        assert statuses.keys() == {b"101", b"429"} and statuses[b"101"] == limits.MAX_CONNECTIONS, statuses
        return f"{statuses[b'101']:,} sockets were open, and {statuses[b'429']} more got 429"

    async def try_turns(self) -> str:
        most, refused = await self._metric("max_turns"), []
        for _ in range(most // limits.MAX_TURNS_PER_SOCKET + 2):
            socket = await self._stack.enter_async_context(socket_at(self._url, "/v1/stream"))
            for number in range(1000):
                await socket.send(msgpack.packb({"type": "start", "id": str(number)}))
            await socket.send("{")
            refused.append(-1)
            while "JSON" not in msgpack.unpackb(await socket.recv()).get("message", ""):
                refused[-1] += 1
        assert (1000 - refused[0], await self._metric("active_turns")) == (limits.MAX_TURNS_PER_SOCKET, most)
        return f"of 1,000 turns on each of {len(refused)} sockets, 64 opened on one and {most} in all"

    async def try_the_queue(self) -> str:
        body = json.dumps({"input": "This goes on and on. " * 4000})
        request = f"Content-Length: {len(body)}\r\n\r\n{body}"
        for _ in range(asked := 2 * limits.MAX_WAITING_REPLIES):
            await self._begin(f"POST {SPEECH}", request)
        while sum([await self._metric(name) for name in ("active_turns", "waiting_turns", "refusals_total")]) < asked:
            await asyncio.sleep(0.5)
        assert await self._metric("waiting_turns") == limits.MAX_WAITING_REPLIES
        return f"of {asked:,} long whole replies, {await self._metric('active_turns')} ran and 1,024 waited"

    async def try_unread_audio(self) -> str:
        socket = await self._stack.enter_async_context(socket_at(self._url, "/v1/stream"))
        socket.transport.pause_reading()
        for number in range(4):
            await socket.send(msgpack.packb({"type": "start", "id": str(number), "input": silence(60 * 14)}))
        await asyncio.sleep(3)
        assert await self._metric("active_turns") == 4
        return "4 streams of 14 hours waited for a client that read nothing"


class Pingless:
    """A socket's reader that passes over the server's pings."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader

    async def read(self, _: int) -> None:
        while await self._reader.read(1) == b"\x89":
            await self._reader.readexactly(5)


def resident_mib(server: Started, field: str) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


async def run_trial(server: Started, name: str) -> bool:
    await all_of(native(server.url, "A sentence first, so that the voice has its working memory."))
    process = psutil.Process(server.process.pid)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + CAP_BYTES,) * 2)
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # which resets its peak
    probe_reading(server)
    before, began = resident_mib(server, "VmRSS"), time.monotonic()
    async with httpx.AsyncClient(base_url=server.url, timeout=None, trust_env=False) as http, AsyncExitStack() as stack:
        trials = Trials(server, http, stack)
        outcome = await getattr(trials, f"try_{name}")()
        reading, grown = probe_reading(server), resident_mib(server, "VmHWM") - before
    while process.num_fds() > 100:
        await asyncio.sleep(0.1)
    await asyncio.sleep(0.5)
    assert await all_of(native(server.url, "Still here.")) and "Error" not in server.log.read_text()
    is_bounded = grown <= 2 * reading["counted_mib"] + WORKING_MIB + CONNECTION_MIB * trials.connections
    figures = (
        f"{reading['counted_mib']:8.0f}{grown:8.0f}{reading['longest_pass_ms']:8.0f}{time.monotonic() - began:5.0f}"
    )
    print(f"{name:34}{figures}  {outcome}{'' if is_bounded else '. TOO MUCH MEMORY'}", flush=True)
    return is_bounded


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    os.environ["PROBE_LOOP"] = "1"
    print(f"{'':34}{'counted':>8}{'grew by':>8}{'pass':>8}\n{'':34}{'MiB':>8}{'MiB':>8}{'ms':>8}{'s':>5}")
    results = []
    for name in sys.argv[1:] or [name.removeprefix("try_") for name in vars(Trials) if name.startswith("try_")]:
        with probed(
            "--no-log-turns", "--min-turns", "4"
        ) as server:  # a fresh one, which has no freed memory to use again
            results.append(asyncio.run(run_trial(server, name)))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
