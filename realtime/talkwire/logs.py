"""The server's log. It holds no text, audio or key, and a reader that falls behind cannot hold up speech."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from talkwire_engine.core.log_queue import QueuedStderr
from talkwire_engine.errors import TurnError

logger = logging.getLogger("talkwire")
turn_logger = logging.getLogger("talkwire.turns")

# An ASGI app aborts a response by leaving it unfinished, which uvicorn logs as a bug. The turn's line has the cause.
aborted_on_purpose = ContextVar("aborted_on_purpose", default=False)
logging.getLogger("uvicorn.error").addFilter(lambda record: bool(record.exc_info) or not aborted_on_purpose.get())


def as_turn_error(error: Exception) -> TurnError:
    """Return what a client is told. A fault of the server's own is logged, but not its message: it may quote text."""
    if isinstance(error, TurnError):
        return error
    name = type(error).__name__
    logger.error("a turn failed with %s at\n%s", name, "".join(traceback.format_tb(error.__traceback__)).rstrip())
    return TurnError(f"the server failed with {name}; see its log", "engine_error")


@contextmanager
def logging_to_stderr(turns: bool) -> Iterator[None]:
    """Log to standard error while this lasts. `turns` adds a line of JSON for each turn."""
    writer, loggers = QueuedStderr(), (logger, logging.getLogger("uvicorn"))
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
