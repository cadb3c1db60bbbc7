"""All that the server and the engine say to each other.

A turn has at most one segment in the engine at a time, so on its connection the turn's number names the segment too.
Times are those of `time.monotonic`, which processes on one machine share.
"""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from talkwire_engine.config.schema import Deploy
from talkwire_engine.errors import TurnError

# complete: the model ended it. limit: the client's frame limit. budget: it ran too long for its text.
Ending = Literal["complete", "limit", "budget"]


class Utterance(NamedTuple):
    """An earlier segment of a turn that the model ended, and all of whose frames are in `Open.inherited`."""

    tokens: list[int]
    frames: slice  # of those


@dataclass(slots=True)
class Open:
    """Begins a segment. The engine answers with `Audio`, and at last with `Finished` or `Failed`."""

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
    clip: str | None = None  # the key of the encoded clip whose voice is cloned
    speed: float = 1.0  # at which the listener uses up the model's audio
    held_seconds: float = 0.0  # of that audio, which the server's filters keep back
    trim_seconds: float = 0.0  # the most leading silence to drop, if these are the turn's first samples
    inherited: Sequence[Any] = ()  # frames from the turn's earlier segments
    utterances: Sequence[Utterance] = ()  # for a model that needs their text as well
    wanted_frames: int = 0  # how many of its own first frames come back in `Finished`
    began_at: float = 0.0  # of its turn; when the KV cache is full, the newest turn is evicted
    has_listener: bool = True  # if not, it is part of a whole reply, and runs on spare capacity


@dataclass(slots=True)
class Feed:
    """Adds tokens to an open segment. `closed` says that they are its last."""

    turn: int
    tokens: list[int]
    closed: bool


@dataclass(slots=True)
class Allow:
    """Lets a segment run further ahead, since its client has read some of its audio."""

    turn: int
    frames: int  # counted from the segment's start


@dataclass(slots=True)
class Cancel:
    """Ends a segment at once. It gets no answer."""

    turn: int


@dataclass(slots=True)
class Ping:
    """Asks for a `Load`, which shows that the loop still turns."""


@dataclass(slots=True)
class Clip:
    """A voice to clone."""

    values: NDArray[np.float32]  # samples, or a speaker embedding
    sample_rate: int = 0
    in_context: bool = False  # whether speech will go on from it, after its transcript
    is_embedding: bool = False


@dataclass(slots=True)
class EncodeClip:
    """Asks the engine to encode a clip, and to keep it until `EvictClip`. It answers with `ClipEncoded`."""

    number: int  # of this request; never used twice on a connection, so that a late answer cannot be mistaken
    key: str  # the same for the same content, whichever front end asks
    clip: Clip | None  # None takes the hold only if the engine has the clip already


@dataclass(slots=True)
class EvictClip:
    """Gives up the hold that an `EncodeClip` took. The clip goes once nothing else holds or uses it."""

    number: int


@dataclass(slots=True)
class ClipEncoded:
    """The answer to `EncodeClip`: the clip's length in frames, or why it cannot be used."""

    number: int
    frames: int | TurnError | None  # None if no clip was given, and the engine has none by that key


@dataclass(slots=True)
class Audio:
    """A segment's next chunk."""

    turn: int
    frames: int
    pcm: bytes  # mono 16-bit, at the model's rate; at a turn's start, less or more than these frames made
    underrun_at: float
    dropped_seconds: float  # from the front of the segment
    is_last: bool  # whether the segment is known to end with it


@dataclass(slots=True)
class Aligned:
    """Says when each token is spoken, for a model that knows. It comes before the segment's audio."""

    turn: int
    times: list[float]  # seconds to the start of each token, and to the end of the last


@dataclass(slots=True)
class Finished:
    """A segment has ended, and all its audio has been sent."""

    turn: int
    ending: Ending
    frames: Sequence[Any] = ()


@dataclass(slots=True)
class Failed:
    """A segment was refused, evicted or broken by a fault."""

    turn: int
    error: TurnError


@dataclass(slots=True)
class Load:
    """How busy the engine is. It goes with each batch of events."""

    segments: int
    max_batch: float  # segments that can share a step at that factor
    real_time_factor: float  # of late, for a segment that is in every batch; 0 until it is known
    sent_at: float
    batch: int = 0  # segments in the talker's step, if there has been one since the last report
    step_seconds: float = 0.0
    resting: int = 0  # of its segments, those of whole replies and those that wait for their client
    on_gpu: bool = True
    prompt_wait: float = 0.0  # about how many seconds a new turn's prompt would queue behind others


@dataclass(slots=True)
class Loading:
    """Progress at start-up."""

    task: str
    done: int
    total: int


@dataclass(slots=True)
class Ready:
    """The model is loaded and warm. Each new connection is told so."""

    deploy: Deploy  # with the block for the engine's platform applied
    summary: str
    uses_graphs: bool
    max_turns: int
    platform: str  # such as `cuda`
    max_cached_clips: int  # over all front ends


@dataclass(slots=True)
class CannotStart:
    """The model could not be loaded, and the engine stops."""

    reason: str


Command = Open | Feed | Allow | Cancel
Event = Aligned | Audio | Finished | Failed


def pack(batch: list[Any]) -> bytes:
    # msgpack supplies only the framing.
    framed: bytes = msgpack.packb(pickle.dumps(batch))
    return framed


class Unpacker:
    """Turns the bytes of `pack`, cut anywhere, back into messages. It unpickles, so only for our own sockets."""

    def __init__(self) -> None:
        self._frames = msgpack.Unpacker()

    def feed(self, data: bytes) -> list[Any]:
        self._frames.feed(data)
        return [message for frame in self._frames for message in pickle.loads(frame)]
