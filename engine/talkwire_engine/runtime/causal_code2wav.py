"""code2wav for a decoder that never looks ahead. It takes chunks of any lengths, from any streams, in one pass."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from talkwire_engine.interface import Chunk, Code2Wav, Samples, Segment
from talkwire_engine.runtime.graphs import DeviceStream, GraphRunner, capture_sizes

EXTRA_SLOTS = 2  # after the turns': one takes what padding frames write, and the last is for clips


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
        talker_stream: DeviceStream | None = None,
    ) -> None:
        self._net, self._origin = net, origin
        self.sample_rate, self.frame_seconds = net.sample_rate, net.frame_samples / net.sample_rate
        self.max_batch = self.max_frames = max_frames
        sizes, idle = capture_sizes(max_frames), (turns, 0, 0, 0, *[0] * net.frame_width)
        self._urgent = self._bulk = GraphRunner(net.decode, stream, sizes, idle)
        if stream.graphs:  # two passes that run at once need a set of graphs each
            self._bulk = GraphRunner(net.decode, (talker_stream or stream).follower(), sizes, idle)

    def warm_ups(self) -> list[Callable[[], None]]:
        return [warm_up for runner in dict.fromkeys([self._urgent, self._bulk]) for warm_up in runner.warm_ups()]

    def decode(self, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        return self._start(self._urgent, chunks)

    def decode_bulk(self, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        return self._start(self._bulk, chunks)

    def _start(self, runner: GraphRunner, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        places, frames, resumed = [], [], []
        for segment, start, count in chunks:
            origin = self._origin(segment)
            if origin.frames and not start:
                resumed.append((segment.slot, origin.state))
            first = origin.frames + start
            places += [(segment.slot, position, first, first + count) for position in range(first, first + count)]
            frames += segment.frames[start : start + count]

        def work() -> Tensor:
            for slot, saved in resumed:
                torch._foreach_copy_([state[slot] for state in self._net.states], list(saved))
            return runner(np.hstack([places, frames]).T)

        wait = runner.stream.submit(work)
        return lambda: np.split(wait(), list(accumulate(chunk.frames for chunk in chunks))[:-1])


def origin_in_last_slot(net: Decoder, frames: int) -> Origin:
    return Origin(frames, [state[-1].clone() for state in net.states])
