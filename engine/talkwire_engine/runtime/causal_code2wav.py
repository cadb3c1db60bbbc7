"""code2wav for a decoder that never looks ahead. It takes chunks of any lengths, from any streams, in one pass."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from talkwire_engine.interface import Chunk, Code2Wav, Samples, Segment
from talkwire_engine.runtime.graphs import BULK, DeviceStream, GraphRunner, capture_sizes, table_of

EXTRA_SLOTS = 2  # after the turns': one takes what padding frames write, and the last is for clips
UNREAD = -1  # in place of each code of a frame that only the device has yet


class Origin(NamedTuple):
    """Where a stream begins if it goes on from a clip."""

    frames: int = 0
    state: Sequence[Tensor] = ()


class Decoder(Protocol):
    """The tensor code of such a decoder. Each layer keeps what it must remember of a stream, by slot."""

    sample_rate: int
    frame_samples: int
    frame_width: int  # integers
    states: list[Tensor]  # [slots, ...] each

    def decode(self, table: Tensor) -> Tensor:
        """Return [frames, samples a frame] in 16 bits. The table has the columns of `Frames`, and then the frame."""


class CausalCode2Wav(Code2Wav):
    """Lays the chunks of a pass end to end, so that graphs vary only in their number of frames."""

    def __init__(
        self,
        net: Decoder,
        stream: DeviceStream,
        turns: int,
        max_frames: int,
        origin: Callable[[Segment], Origin],
        talker_stream: DeviceStream,
        latest_frames: Tensor | None = None,
    ) -> None:
        """`decode_unread` needs `latest_frames`, where the talker leaves each slot's last frame: [slots, codes]."""
        self._net, self._origin = net, origin
        self._talker_stream, self._latest_frames = talker_stream, latest_frames
        self._slot_states = cache(lambda slot: [state[slot] for state in net.states])
        self.sample_rate, self.frame_seconds = net.sample_rate, net.frame_samples / net.sample_rate
        self.max_batch = self.max_frames = max_frames
        sizes, idle = capture_sizes(max_frames), (turns, 0, 0, 0, *[0] * net.frame_width)
        self._urgent = self._bulk = GraphRunner(self._decode, stream, sizes, idle)
        if stream.graphs:  # two passes that run at once need a set of graphs each
            self._bulk = GraphRunner(self._decode, DeviceStream(stream.device, graphs=True, priority=BULK), sizes, idle)

    def warm_ups(self) -> list[Callable[[], None]]:
        return [warm_up for runner in dict.fromkeys([self._urgent, self._bulk]) for warm_up in runner.warm_ups()]

    def decode(self, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        return self._start(self._urgent, chunks)

    def decode_bulk(self, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        self._bulk.stream.wait_for(self._talker_stream)
        return self._start(self._bulk, chunks)

    def decode_unread(self, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        self._urgent.stream.wait_for(self._talker_stream)
        return self.decode(chunks)

    def _decode(self, table: Tensor) -> Tensor:
        if self._latest_frames is not None:
            slots, codes = table[0], table[-self._net.frame_width :]
            torch.where(codes == UNREAD, self._latest_frames[slots].T, codes, out=codes)
        return self._net.decode(table)

    def _start(self, runner: GraphRunner, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        places, frames = [], []
        resumed, saved = list[Tensor](), list[Tensor]()
        for segment, start, count in chunks:
            origin = self._origin(segment)
            if origin.frames and not start:
                resumed += self._slot_states(segment.slot)
                saved += origin.state
            first = origin.frames + start
            places += [(segment.slot, position, first, first + count) for position in range(first, first + count)]
            frames += segment.frames[start : start + count] or [[UNREAD] * self._net.frame_width]

        def work() -> Tensor:
            if resumed:
                torch._foreach_copy_(resumed, saved)
            return runner(np.vstack([table_of(places), table_of(frames)]))

        wait = runner.stream.submit(work)
        return lambda: np.split(wait(), list(accumulate(chunk.frames for chunk in chunks))[:-1])


def origin_in_last_slot(net: Decoder, frames: int) -> Origin:
    return Origin(frames, [state[-1].clone() for state in net.states])
