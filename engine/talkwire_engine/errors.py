"""The two kinds of error that are meant for people to read."""

import difflib
import reprlib
from collections.abc import Iterable
from typing import Literal

from pydantic import ValidationError

Code = Literal[
    "invalid_request", "unauthorized", "not_found", "too_large", "overloaded", "timeout", "engine_error", "unavailable"
]


class SetupError(Exception):
    """The server cannot start: a bad file, flag or installation."""


class TurnError(Exception):
    """One turn is refused or has failed. Others go on."""

    def __init__(self, message: str, code: Code = "invalid_request", param: str | None = None) -> None:
        super().__init__(message, code, param)
        self.message = message
        self.code = code
        self.param = param

    def __str__(self) -> str:
        return self.message

    def detached(self) -> "TurnError":
        """Return a copy to keep or raise again. A kept traceback would hold its request's memory, in a cycle."""
        self.__traceback__ = self.__context__ = None
        return TurnError(self.message, self.code, self.param)

    @property
    def retryable(self) -> bool:
        return self.code in ("overloaded", "engine_error", "unavailable")


def quoted(value: object) -> str:
    """Return a client's value, short enough to repeat in a message."""
    if not isinstance(value, str):
        return reprlib.repr(value)[:60]
    return repr(value if len(value) <= 60 else value[:60] + "…")


def suggestion(wrong: object, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(str(wrong)[:60], list(known), n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def first_problem(error: ValidationError) -> tuple[str, str]:
    """Return the dotted name of the first bad field, and what is wrong with it."""
    problem = error.errors(include_url=False)[0]
    field = ".".join(str(part)[:60] for part in problem["loc"])
    reason = problem["msg"].removeprefix("Value error, ")
    return field, f"{field}: {reason}" if field else reason
