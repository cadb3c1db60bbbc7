"""Runs talkwire's command line with instruments that the product does not need. `processes.probed` starts it.

On SIGUSR1 each process writes its allocated memory, and its peaks since the last time. It needs glibc.
"""

import asyncio
import ctypes
import json
import os
import signal
import time
from pathlib import Path

from talkwire.cli import app
from talkwire.server.uvicorn_server import DrainingServer

FILE = Path(os.environ["PROBE_FOLDER"]) / str(os.getpid())
peaks = {"longest_pass_ms": 0.0, "counted_mib": 0.0}


class MallocInfo(ctypes.Structure):
    _fields_ = [(f"field{number}", ctypes.c_size_t) for number in range(10)]


def allocated_bytes() -> int:
    """What malloc has handed out. A leak shows here at once, and in RSS only when the heap's free space is used up."""
    read = ctypes.CDLL(None).mallinfo2
    read.restype = MallocInfo
    info = read()
    return int(info.field4 + info.field7)  # in blocks of their own, and in the heap


def write_reading(*_: object) -> None:
    partial = FILE.with_suffix(".new")
    partial.write_text(json.dumps(peaks | {"allocated_mib": allocated_bytes() / 2**20}))
    partial.replace(FILE)
    peaks.update(dict.fromkeys(peaks, 0.0))


async def watch(server: DrainingServer) -> None:
    """Time the event loop's passes, with their waits for the GIL but without those for other programs."""
    while True:
        began, cpu_began = time.monotonic(), time.process_time()
        await asyncio.sleep(0.001)
        seconds = min(time.monotonic() - began, time.process_time() - cpu_began)
        peaks["longest_pass_ms"] = max(peaks["longest_pass_ms"], 1000 * seconds)
        peaks["counted_mib"] = max(peaks["counted_mib"], server.service.totals.held_bytes.total / 2**20)


async def watched_loop(server: DrainingServer) -> None:
    watching = asyncio.create_task(watch(server)) if os.environ.get("PROBE_LOOP") else None
    await super(DrainingServer, server).main_loop()
    if watching:
        watching.cancel()


# The server's other processes import this file too.
DrainingServer.main_loop = watched_loop  # type: ignore[method-assign, assignment]
signal.signal(signal.SIGUSR1, write_reading)
write_reading()
if __name__ == "__main__":
    app(prog_name="talkwire")
