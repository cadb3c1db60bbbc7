"""Wyoming's framing: a line of JSON, then as many bytes of JSON data and of binary payload as that line announces."""

import asyncio
from typing import Any, NamedTuple

from pydantic import BaseModel, Field
from pydantic_core import to_json

from talkwire.dialects.common.decoding import decode_json
from talkwire.service.caller import Caller
from talkwire.settings import parse
from talkwire_engine.errors import TurnError

MAX_LINE_BYTES = 64 << 10
MAX_PART_BYTES = 2 << 20  # of data or of payload: a turn's longest text fits, however it is escaped


class Event(NamedTuple):
    """What a client has sent. No event that this server acts on has a payload."""

    type: str
    data: dict[str, Any]


class _Header(BaseModel):
    type: str
    data: dict[str, Any] | None = None
    data_length: int | None = Field(None, ge=0, le=MAX_PART_BYTES)
    payload_length: int | None = Field(None, ge=0, le=MAX_PART_BYTES)


async def read_event(reader: asyncio.StreamReader, caller: Caller) -> Event | None:
    """Return the next event, or None once the client has left. After a `TurnError` nothing more can be read."""
    try:
        header = parse(_Header, _decode(await reader.readuntil(b"\n")))
        data_length, payload_length = header.data_length or 0, header.payload_length or 0
        caller.hold(data_length + payload_length)
        try:
            data = _decode(await reader.readexactly(data_length)) if data_length else {}
            await reader.readexactly(payload_length)
        finally:
            caller.release(data_length + payload_length)
    except asyncio.IncompleteReadError:
        return None
    except asyncio.LimitOverrunError:
        raise TurnError(f"an event's first line may be at most {MAX_LINE_BYTES >> 10} KiB", "too_large") from None
    return Event(header.type, (header.data or {}) | data)


def encode_event(kind: str, data: dict[str, Any] | None = None, payload: bytes = b"") -> bytes:
    encoded = to_json(data or {})
    header = to_json({"type": kind, "data_length": len(encoded), "payload_length": len(payload) or None})
    return b"%b\n%b%b" % (header, encoded, payload)


def _decode(data: bytes) -> dict[str, Any]:
    try:
        return decode_json(data.decode())
    except UnicodeError:
        raise TurnError("the event is not UTF-8") from None
