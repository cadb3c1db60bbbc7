"""Who is on the other end of a request or a socket."""

from contextvars import ContextVar
from dataclasses import dataclass

from talkwire.tokens import Grant


@dataclass(eq=False)
class Caller:
    route: str
    key: int | None = None  # which of the server's keys it holds, or holds a token from
    grant: Grant | None = None  # if it holds a token


# Set for each request and socket, and inherited by their tasks, so that no dialect can leave a turn uncounted.
CALLER: ContextVar[Caller] = ContextVar("caller")
