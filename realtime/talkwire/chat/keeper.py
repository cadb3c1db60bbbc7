"""Runs a command, and ends it and all that it has started once standard input closes.

The system closes that pipe however the server ends, SIGKILL included. This is run as a script, first in a new session.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

STOP_SECONDS = 5


def main(command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # unlike SIG_IGN, a handler is not inherited
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        threading.Thread(target=_end_when_told, args=[child]).start()
        print(f"It ended with status {child.wait()}.", flush=True)
    finally:
        os.killpg(0, signal.SIGKILL)


def _end_when_told(child: subprocess.Popen[bytes]) -> None:
    os.read(sys.stdin.fileno(), 1)
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(STOP_SECONDS)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1:])
