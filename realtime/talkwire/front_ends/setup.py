"""What the parent and its front ends tell each other."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from talkwire.config import Config
from talkwire.service.specs import ModelSpec
from talkwire.service.tables import Tables
from talkwire.startup.access import Access
from talkwire.startup.chat import ChatServer
from talkwire_engine.messages import Ready

HEARTBEAT_SECONDS = 1.0
DRAIN, HURRY = "drain", "hurry"  # what the parent can ask


@dataclass(frozen=True)
class Setup:
    """All that a front end is started with."""

    config: Config
    access: Access
    specs: Sequence[ModelSpec]
    listener: socket.socket
    certfile: Path | None = None
    keyfile: Path | None = None
    wyoming: socket.socket | None = None


@dataclass(frozen=True)
class Shared:
    """What the parent has made for all its front ends."""

    parent_id: int
    engine_addresses: list[bytes]
    tables: Tables
    chat: ChatServer | None
    readies: list[Ready] = field(default_factory=list)  # of the engines, once all have started
