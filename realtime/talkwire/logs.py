"""The server's log. It holds no text, audio or key, and a reader that falls behind cannot hold up speech."""

import logging
import os
import queue
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from talkwire_engine.errors import TurnError

logger = logging.getLogger("talkwire")
turn_logger = logging.getLogger("talkwire.turns")

MAX_WAITING_LINES = 10_000
LAST_LINES_SECONDS = 2.0


def as_turn_error(error: Exception) -> TurnError:
    """A fault of the server's own is logged, but without its message, which may quote a client."""
    if isinstance(error, TurnError):
        return error
    name = type(error).__name__
    logger.error("a turn failed with %s at\n%s", name, "".join(traceback.format_tb(error.__traceback__)).rstrip())
    return TurnError(f"the server failed with {name}; see its log", "engine_error")


class _Writer(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str | None] = queue.Queue()
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() < MAX_WAITING_LINES:
            self._lines.put(self.format(record))

    def finish(self) -> None:
        self._lines.put(None)
        self._thread.join(LAST_LINES_SECONDS)

    def _write(self) -> None:
        for line in iter(self._lines.get, None):
            with suppress(OSError):  # past Python's buffer, whose lock a blocked write would keep until exit
                os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="replace"))


@contextmanager
def logging_to_stderr(turns: bool) -> Iterator[None]:
    writer, loggers = _Writer(), (logger, logging.getLogger("uvicorn"))
    logger.setLevel(logging.INFO)
    turn_logger.setLevel(logging.INFO if turns else logging.WARNING)
    for each in loggers:
        each.addHandler(writer)
        each.propagate = False
    try:
        yield
    finally:
        for each in loggers:
            each.removeHandler(writer)
            each.propagate = True
        writer.finish()
