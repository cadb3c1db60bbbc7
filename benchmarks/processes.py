"""Starts the real server, and looks at its processes. For Linux."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Started(NamedTuple):
    process: subprocess.Popen[bytes]
    url: str
    summary: str
    log: Path


@contextmanager
def started(*arguments: str, program: Sequence[str] = ("-m", "talkwire")) -> Iterator[Started]:
    with tempfile.TemporaryDirectory() as scratch, (log := Path(scratch) / "log").open("w") as output:
        command = [sys.executable, *program, "serve", "--port", "0", "--voices-dir", scratch, *arguments]
        with subprocess.Popen(command, stderr=output, env=os.environ | {"PROBE_FOLDER": scratch}) as process:
            try:
                while not (ready := re.search(r"running (.*)\nReady on (\S+)\n", log.read_text(), re.DOTALL)):
                    if process.poll() is not None:
                        raise RuntimeError(log.read_text())
                    time.sleep(0.1)
                yield Started(process, ready[2], ready[1], log)
            finally:
                process.terminate()


def probed(*arguments: str) -> AbstractContextManager[Started]:
    """Start the server under probe.py."""
    return started(*arguments, program=[str(Path(__file__).with_name("probe.py"))])


def probe_reading(server: Started) -> dict[str, float]:
    """Add up its processes' readings. Their peaks begin afresh."""
    total = Counter[str]()
    for file in [each for each in server.log.parent.iterdir() if each.name.isdigit()]:
        file.unlink()
        os.kill(int(file.name), signal.SIGUSR1)
        while not file.exists():
            time.sleep(0.01)
        total.update(json.loads(file.read_text()))
    return total


def descendants(pid: int) -> dict[int, str]:
    """Each with its command line."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, parent = _status(int(folder.name))[:2]
            if int(parent) == pid and state != "Z":
                found[int(folder.name)] = (folder / "cmdline").read_text(errors="replace")
                found |= descendants(int(folder.name))
    return found


def engine_of(pid: int) -> int:
    """Under the `mp` executor. Unlike a front end, it has no TCP socket."""
    spawned = [child for child, command in descendants(pid).items() if "spawn_main" in command]
    [engine] = [child for child in spawned if not psutil.Process(child).net_connections("tcp")]
    return engine


def is_running(pid: int) -> bool:
    try:
        return _status(pid)[0] != "Z"
    except OSError:
        return False


def resident_mib(pid: int) -> float:
    """With its descendants'."""
    sizes = [
        re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{each}/status").read_text()) for each in [pid, *descendants(pid)]
    ]
    return sum(int(size[1]) for size in sizes if size) / 1024


def _status(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
