"""From a client's bytes to a map, at a cost that is known beforehand."""

import asyncio
from contextlib import suppress
from typing import Any

import msgpack
import pydantic_core

from talkwire.limits import MAX_JSON_FIELDS, MAX_MESSAGE_VALUES, MAX_MSGPACK_VALUES
from talkwire_engine.errors import TurnError

SMALL_BYTES = 4096
LARGE_BYTES = 4 << 20  # past this, the steps in reading a message are too long to take at one stretch
PAUSE_SECONDS = 0.005
MAX_PEEKED_FIELDS = 100
COUNTED_STRETCH = 1 << 16
NOT_A_MAP = "a message must be a map with string keys"
_MAPS, _ARRAYS = {*range(0x80, 0x90), 0xDE, 0xDF}, {*range(0x90, 0xA0), 0xDC, 0xDD}  # msgpack's first bytes


async def let_others_run() -> None:
    """Pause between those steps. One pass of the event loop is too little, since a chunk of audio takes several."""
    await asyncio.sleep(PAUSE_SECONDS)


def decode_json(text: str | bytes) -> dict[str, Any]:
    is_small = len(text) <= MAX_MESSAGE_VALUES
    if not is_small and count_values(text) > MAX_MESSAGE_VALUES:
        raise _too_many_values(MAX_MESSAGE_VALUES)
    if not is_small and _count(text, ":") > MAX_JSON_FIELDS:
        raise TurnError(f"a message may hold at most {MAX_JSON_FIELDS:,} fields", "too_large")
    try:
        message = pydantic_core.from_json(text, cache_strings=is_small)  # the cache doubles the cost of many new keys
    except (ValueError, TypeError) as error:
        raise TurnError(f"the message is not valid JSON: {str(error)[:200]}") from None
    if not isinstance(message, dict):
        raise TurnError(NOT_A_MAP)
    return message


def count_values(text: str | bytes) -> int:
    """Return about how many values JSON holds. It stops once they are too many."""
    return _count(text, ",[{")  # each value but the first follows one of these


def _count(text: Any, marks: str) -> int:
    count = 0
    for mark in marks if isinstance(text, str) else marks.encode():
        end = 0
        # Finding is far quicker than counting, and a clip in base64 has none of them.
        while count <= MAX_MESSAGE_VALUES and (start := text.find(mark, end)) >= 0:
            count += text.count(mark, start, end := start + COUNTED_STRETCH)
    return count


def decode_msgpack(data: bytes) -> dict[str, Any]:
    try:
        if len(data) > SMALL_BYTES:
            _check_size(data)
        return _checked(msgpack.unpackb(data))
    except (ValueError, TypeError, OverflowError, IndexError, msgpack.OutOfData) as error:
        raise TurnError(f"the message is not valid msgpack: {str(error)[:200] or type(error).__name__}") from None


def peek_strings(data: bytes, names: tuple[str, ...]) -> dict[str, str]:
    """Read these top-level string fields from msgpack that cannot be decoded as a whole."""
    reader, found = msgpack.Unpacker(max_array_len=0, max_map_len=0), {}
    reader.feed(data)
    with suppress(ValueError, TypeError, msgpack.OutOfData):
        for _ in range(min(reader.read_map_header(), MAX_PEEKED_FIELDS)):
            if (name := reader.unpack()) not in names:
                reader.skip()
            elif isinstance(value := reader.unpack(), str):
                found[name] = value
    return found


def _check_size(data: bytes) -> None:
    """Count from the containers' headers, building nothing. msgpack's own limits hold for each, not for all."""
    reader = msgpack.Unpacker()
    reader.feed(data)
    announced, passed = 1, 0
    while passed < announced:
        passed += 1
        if (kind := data[reader.tell()]) in _ARRAYS:
            announced += reader.read_array_header()
        elif kind in _MAPS:
            announced += 2 * reader.read_map_header()
        else:
            reader.skip()
        if announced > MAX_MSGPACK_VALUES:
            raise _too_many_values(MAX_MSGPACK_VALUES)


def _checked(message: object) -> dict[str, Any]:
    if not isinstance(message, dict) or not all(isinstance(key, str) for key in message):
        raise TurnError(NOT_A_MAP)
    return message


def _too_many_values(most: int) -> TurnError:
    return TurnError(f"a message may hold at most {most:,} values", "too_large")
