"""Writes log lines from a thread, so that a log which nobody reads cannot hold up speech."""

import logging
import os
import queue
import sys
import time
from contextlib import suppress
from logging.handlers import QueueHandler, QueueListener

MAX_WAITING_LINES = 10_000
LAST_LINES_SECONDS = 2.0


class QueuedStderr(QueueHandler):
    """A handler for standard error that never waits. Past `MAX_WAITING_LINES`, lines are dropped."""

    def __init__(self) -> None:
        self._lines = queue.Queue[logging.LogRecord]()
        super().__init__(self._lines)
        self._listener = QueueListener(self._lines, _Stderr())
        self._listener.start()

    def enqueue(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() < MAX_WAITING_LINES:
            super().enqueue(record)

    def finish(self) -> None:
        """Give the waiting lines a moment to be written. `QueueListener.stop` would wait for ever."""
        self._listener.enqueue_sentinel()
        deadline = time.monotonic() + LAST_LINES_SECONDS
        while self._lines.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.01)


class _Stderr(logging.Handler):
    """Takes no lock, neither its own nor that of Python's buffer: a blocked write would keep it, and block the exit."""

    def handle(self, record: logging.LogRecord) -> bool:
        with suppress(OSError):
            os.write(sys.stderr.fileno(), f"{record.getMessage()}\n".encode(errors="replace"))
        return True
