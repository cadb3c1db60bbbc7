"""All that the server and the engine say to each other.

A turn has at most one segment in the engine at a time, so the turn's number names the segment too.
Times are those of `time.monotonic`, which processes on one machine share.
"""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgpack
import numpy as np
from numpy.typing import NDArray

from talkwire_engine.config.schema import Deploy
from talkwire_engine.errors import TurnError

# complete: the model ended it. limit: the client's frame limit. budget: it ran too long for its text.
Ending = Literal["complete", "limit", "budget"]


@dataclass(slots=True)
class Open:
    turn: int
    prompt: Any  # the model's own: voice, layout, sampling
    seed: int
    tokens: list[int]
    closed: bool
    allowed_frames: int  # how far it may run ahead of its reader
    underrun_at: float = 0.0  # when the listener runs out of audio; 0 before a turn's first
    max_frames: int | None = None
    first_chunk_frames: int | None = None
    guarded: bool = True  # whether the rules on endings apply
    ignore_eos: bool = False
    clip: str | None = None  # the name under which the voice to clone was studied
    speed: float = 1.0  # at which the listener uses up the model's audio
    held_seconds: float = 0.0  # of that audio, which the server's filters keep back
    trim_seconds: float = 0.0  # the most leading silence to drop, if these are the turn's first samples
    inherited: Sequence[Any] = ()  # frames from the turn's earlier segments
    wanted_frames: int = 0  # how many of its own first frames come back in `Finished`


@dataclass(slots=True)
class Feed:
    turn: int
    tokens: list[int]
    closed: bool


@dataclass(slots=True)
class Allow:
    turn: int
    frames: int  # counted from the segment's start


@dataclass(slots=True)
class Cancel:
    turn: int


@dataclass(slots=True)
class Ping:
    """Asks for a `Load`, which shows that the loop still turns."""


@dataclass(slots=True)
class Clip:
    values: NDArray[np.float32]  # samples, or a speaker embedding
    sample_rate: int = 0
    in_context: bool = False  # whether speech will go on from it, after its transcript
    is_embedding: bool = False


@dataclass(slots=True)
class EncodeClip:
    name: str
    clip: Clip


@dataclass(slots=True)
class EvictClip:
    name: str


@dataclass(slots=True)
class ClipEncoded:
    clip: str
    frames: int | TurnError


@dataclass(slots=True)
class Audio:
    turn: int
    frames: int
    pcm: bytes  # mono 16-bit, at the model's rate; at a turn's start, less or more than these frames made
    underrun_at: float
    dropped_seconds: float  # from the front of the segment
    is_last: bool  # whether the segment is known to end with it


@dataclass(slots=True)
class Aligned:
    """From a model that knows when each token is spoken. It comes before the segment's audio."""

    turn: int
    times: list[float]  # seconds to the start of each token, and to the end of the last


@dataclass(slots=True)
class Finished:
    turn: int
    ending: Ending
    frames: Sequence[Any] = ()


@dataclass(slots=True)
class Failed:
    turn: int
    error: TurnError


@dataclass(slots=True)
class Load:
    """How busy the engine is. It goes with each batch of events."""

    segments: int
    max_batch: int
    real_time_factor: float  # of late, for a segment that is in every batch
    sent_at: float
    batch: int = 0  # segments in the talker's step, if there has been one since the last report
    step_seconds: float = 0.0


@dataclass(slots=True)
class Loading:
    task: str
    done: int
    total: int


@dataclass(slots=True)
class Ready:
    deploy: Deploy  # with the block for the engine's platform applied
    summary: str
    uses_graphs: bool
    max_turns: int


@dataclass(slots=True)
class CannotStart:
    reason: str


Command = Open | Feed | Allow | Cancel
Event = Aligned | Audio | Finished | Failed


def pack(batch: list[Any]) -> bytes:
    # msgpack supplies only the framing.
    framed: bytes = msgpack.packb(pickle.dumps(batch))
    return framed


class Unpacker:
    """Turns the bytes of `pack`, cut anywhere, back into messages. For the server's own socket pair only."""

    def __init__(self) -> None:
        self._frames = msgpack.Unpacker()

    def feed(self, data: bytes) -> list[Any]:
        self._frames.feed(data)
        return [message for frame in self._frames for message in pickle.loads(frame)]
