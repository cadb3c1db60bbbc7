"""Who is on the other end of a request or a socket, and what they make the server hold."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from talkwire.limits import MAX_CONNECTIONS, MAX_HELD_BYTES
from talkwire.service.counters import CONNECTIONS, HELD_BYTES, Counters, Quota
from talkwire_engine.errors import TurnError


class Grant(NamedTuple):
    """What a token allows."""

    expires_at: float  # in Unix time
    voices: bool  # whether it may add and remove voices


class Totals:
    """What all callers together make the server hold."""

    def __init__(self, counters: Counters | None = None) -> None:
        counters = counters or Counters()
        self.connections = Quota(counters, CONNECTIONS)
        self.held_bytes = Quota(counters, HELD_BYTES)


@dataclass(eq=False)
class Caller:
    """One request or socket. Every turn is opened in a caller's name, so that its key and memory are counted."""

    route: str = ""
    totals: Totals = field(default_factory=Totals)
    key: int | None = None  # which of the server's keys it holds, or holds a token from
    grant: Grant | None = None  # if it holds a token
    held_bytes: int = 0
    request_id: str | None = None  # as echoed in `X-Request-Id`
    open_turns: int = 0
    is_connected: bool = False

    @property
    def has_expired(self) -> bool:
        return self.grant is not None and time.time() >= self.grant.expires_at

    def connect(self) -> None:
        """Count the connection, once its key is known. Raises `TurnError` if there are too many."""
        if not self.totals.connections.take(self.key, 1, MAX_CONNECTIONS):
            raise TurnError("the server has too many connections", "overloaded")
        self.is_connected = True

    def disconnect(self) -> None:
        """Give back all that it holds."""
        self.release()
        if self.is_connected:
            self.is_connected = False
            self.totals.connections.give_back(self.key, 1)

    def hold(self, size: int) -> None:
        """Count bytes that stay in memory until `release`."""
        if size and not self.totals.held_bytes.take(self.key, size, MAX_HELD_BYTES):
            raise TurnError("the server holds too many uploads and whole files; stream, or try again", "overloaded")
        self.held_bytes += size

    def release(self, most: int = MAX_HELD_BYTES) -> None:
        size = min(most, self.held_bytes)
        self.totals.held_bytes.give_back(self.key, size)
        self.held_bytes -= size
