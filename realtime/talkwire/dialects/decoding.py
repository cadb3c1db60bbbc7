"""From a client's bytes to a map, at a cost that is known beforehand."""

from collections.abc import Sized
from typing import Any

import msgpack
import pydantic_core

from talkwire.limits import MAX_MESSAGE_VALUES
from talkwire_engine.errors import TurnError


def decode_json(text: str) -> dict[str, Any]:
    # Each value but the first follows one of these.
    if len(text) > MAX_MESSAGE_VALUES and sum(map(text.count, ",[{")) > MAX_MESSAGE_VALUES:
        raise _too_many_values()
    try:
        return _checked(pydantic_core.from_json(text))
    except (ValueError, TypeError) as error:
        raise TurnError(f"the message is not valid JSON: {str(error)[:200]}") from None


def decode_msgpack(data: bytes) -> dict[str, Any]:
    try:
        return _checked(_unpack_counting(data) if len(data) > MAX_MESSAGE_VALUES else msgpack.unpackb(data))
    except (ValueError, TypeError, OverflowError) as error:
        raise TurnError(f"the message is not valid msgpack: {str(error)[:200] or type(error).__name__}") from None


def _unpack_counting(data: bytes) -> object:
    values = 0

    def count(container: Sized) -> Sized:
        nonlocal values
        values += len(container) or 1
        if values > MAX_MESSAGE_VALUES:
            raise _too_many_values()
        return container

    # A container is counted only once it is complete, so its own length needs a bound too.
    longest = MAX_MESSAGE_VALUES // 20
    return msgpack.unpackb(
        data, list_hook=count, object_hook=count, max_array_len=longest, max_map_len=longest, max_ext_len=0
    )


def _checked(message: object) -> dict[str, Any]:
    if not isinstance(message, dict) or not all(isinstance(key, str) for key in message):
        raise TurnError("a message must be a map with string keys")
    return message


def _too_many_values() -> TurnError:
    return TurnError(f"a message may hold at most {MAX_MESSAGE_VALUES:,} values", "too_large")
