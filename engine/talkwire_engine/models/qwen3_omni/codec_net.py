"""code2wav: frames of codes to samples.

Upstream's gives 555 samples too few, since each of its stages drops its first rows. Here those are silence at a
stream's start, and all that follows is the same.
"""

import torch
from torch import Tensor

from talkwire_engine.kernels.operands import Frames, Rows
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.pcm import to_pcm
from talkwire_engine.layers.transformer import Transformer
from talkwire_engine.layers.upsampling import QWEN_NAMING, Doublings, WaveDecoder
from talkwire_engine.models.qwen3_omni.config import SAMPLE_RATE, CodecShape


class CodecNet:
    """A transformer over the mean of each frame's embeddings, and then convolutions that upsample it."""

    def __init__(self, build: Builder, shape: CodecShape, slots: int, max_chunk: int, max_frames: int) -> None:
        self.sample_rate, self.frame_samples, self.frame_width = SAMPLE_RATE, shape.frame_samples, shape.num_quantizers
        self.states: list[Tensor] = []  # no stream goes on from a clip
        width, codes = shape.hidden_size, shape.num_quantizers
        self._embedding = build.take("code_embedding.weight", codes * shape.codebook_size, width)
        self._offsets = torch.arange(codes, device=build.device)[:, None] * shape.codebook_size
        self._stack = Transformer(build / "pre_transformer", shape, layer_scales=True)
        self._stack.allocate_rings(slots, shape.sliding_window - 1 + max_chunk, max_frames, shape.sliding_window)
        self._doublings = Doublings(build / "upsample", slots, width, shape.upsampling_ratios)
        self._waves = WaveDecoder(
            build / "decoder", QWEN_NAMING, slots, width, shape.decoder_dim, shape.upsample_rates, trims_starts=True
        )

    def decode(self, table: Tensor) -> Tensor:
        frames = Frames(*table[:4])
        x = self._stack(self._embedding[table[4:] + self._offsets].mean(0), Rows(frames.slots, frames.positions))
        return to_pcm(self._waves(self._doublings(x, frames), frames))
