"""Decodes chunks of any lengths, from any streams, in one pass."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from torch import Tensor

from talkwire_engine.graphs import Lane, Replay, ladder
from talkwire_engine.layers.builder import Builder
from talkwire_engine.model import Chunk, Samples, Segment
from talkwire_engine.models.qwen3_tts.cloner import References
from talkwire_engine.models.qwen3_tts.codec_net import CodecNet
from talkwire_engine.models.qwen3_tts.config import ModelConfig, QwenDeploy
from talkwire_engine.models.qwen3_tts.sizing import Sizes


class QwenCode2Wav:
    lookahead_frames = 0
    chunk_multiple = 1

    def __init__(
        self, build: Builder, lane: Lane, config: ModelConfig, deploy: QwenDeploy, sizes: Sizes, references: References
    ) -> None:
        self._lane, self._references = lane, references
        self.sample_rate = config.sample_rate
        self.frame_seconds = config.codec.frame_samples / config.sample_rate
        self.max_batch = self.max_frames = sizes.decode_frames
        spare_slot = sizes.turns  # takes what padding frames write
        max_chunk = min(deploy.connectors.codec_chunk_frames, self.max_frames)
        slots = spare_slot + 2  # and one for clips
        self.net = net = CodecNet(build, config.codec, slots, max_chunk, deploy.talker.max_model_len)
        idle = (spare_slot, 0, 0, 1, *[0] * config.codec.num_quantizers)
        self._decode = Replay(net.decode, lane, ladder(self.max_frames), idle)

    def warm_ups(self) -> list[Callable[[], None]]:
        return self._decode.warm_ups()

    def shortest_chunk(self, segment: Segment) -> int:
        return 1

    def decode(self, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        columns, resumed = [], []
        for segment, start, count in chunks:
            # A clone's stream goes on from its clip's frames.
            reference = self._references[segment.request.clip] if segment.request.clip else None
            first = start + (reference.frames if reference else 0)
            if reference and reference.frames and not start:
                resumed.append((segment.slot, reference.decoder_state))
            frames = enumerate(segment.frames[start : start + count], first)
            columns += [(segment.slot, position, first, first + count, *codes) for position, codes in frames]

        def work() -> Tensor:
            for slot, state in resumed:
                self.net.restore(slot, state)
            return self._decode(np.array(columns).T)

        wait = self._lane.submit(work)
        return lambda: np.split(wait(), list(accumulate(chunk.frames for chunk in chunks))[:-1])
