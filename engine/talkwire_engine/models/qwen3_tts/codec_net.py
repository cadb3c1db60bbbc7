"""The codec's decoder: frames of codes to samples. It has no look-ahead, and each layer keeps its own state."""

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.kernels.operands import Frames, Rows
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.convolution import CausalConv
from talkwire_engine.layers.pcm import to_pcm
from talkwire_engine.layers.transformer import Transformer
from talkwire_engine.layers.upsampling import QWEN_NAMING, Doublings, WaveDecoder
from talkwire_engine.models.qwen3_tts.config import CodecShape, ModelConfig
from talkwire_engine.runtime.causal_code2wav import Origin, origin_in_last_slot

# In the same file, but of use only for encoding.
UNUSED_TENSORS = ("decoder.quantizer.rvq_first.input_proj.", "decoder.quantizer.rvq_rest.input_proj.")
UPSAMPLING_REACH_FRAMES = 12  # the layers after the transformer remember 10


class CodecNet:
    """A small transformer over the frames, and then convolutions that upsample each to 1,920 samples."""

    def __init__(self, build: Builder, config: ModelConfig, slots: int, max_chunk: int, max_frames: int) -> None:
        shape = config.codec
        self.sample_rate, self.frame_samples, self.frame_width = (
            config.sample_rate,
            shape.frame_samples,
            shape.num_quantizers,
        )
        latent, width = shape.latent_dim, shape.hidden_size
        self._dtype, self._max_chunk, self._last_slot = build.dtype, max_chunk, slots - 1
        self._codebooks = torch.cat(
            _codebooks(build / "quantizer.rvq_first", shape, 1)
            + _codebooks(build / "quantizer.rvq_rest", shape, shape.num_quantizers - 1)
        )
        self._offsets = torch.arange(shape.num_quantizers, device=build.device)[:, None] * shape.codebook_size
        self._pre_conv = CausalConv.load(build / "pre_conv.conv", slots, shape.codebook_dim, latent, taps=3)
        self._into_stack = build.linear("pre_transformer.input_proj", latent, width)
        self._stack = Transformer(build / "pre_transformer", shape, layer_scales=True)
        self._stack.allocate_rings(slots, shape.sliding_window - 1 + max_chunk, max_frames, shape.sliding_window)
        self._out_of_stack = build.linear("pre_transformer.output_proj", width, latent)
        self._doublings = Doublings(build / "upsample", slots, latent, shape.upsampling_ratios)
        self._waves = WaveDecoder(
            build / "decoder", QWEN_NAMING, slots, latent, shape.decoder_dim, shape.upsample_rates
        )
        self.states = [state.view(slots, -1) for state in build.states]

    def decode(self, table: Tensor) -> Tensor:
        frames = Frames(*table[:4])
        return self._upsample(self._transform(table[4:], frames), frames)

    def origin_after(self, codes: Tensor) -> Origin:
        """`codes` is [frames, codes]."""
        for start in range(0, len(codes), self._max_chunk):
            end = min(start + self._max_chunk, len(codes))
            positions = torch.arange(start, end, device=codes.device)
            slots, starts, ends = (torch.full_like(positions, value) for value in (self._last_slot, start, end))
            frames = Frames(slots, positions, starts, ends)
            x = self._transform(codes[start:end].T, frames)
            if end > len(codes) - UPSAMPLING_REACH_FRAMES:
                self._upsample(x, frames)
        return origin_in_last_slot(self, len(codes))

    def _transform(self, codes: Tensor, frames: Frames) -> Tensor:
        x = self._pre_conv(self._codebooks[codes + self._offsets].sum(0).to(self._dtype), frames)
        x = self._stack(functional.linear(x, *self._into_stack), Rows(frames.slots, frames.positions))
        return functional.linear(x, *self._out_of_stack)

    def _upsample(self, x: Tensor, frames: Frames) -> Tensor:
        return to_pcm(self._waves(self._doublings(x, frames), frames))


def _codebooks(build: Builder, shape: CodecShape, count: int) -> list[Tensor]:
    """Each with the quantizer's output projection already applied."""
    size, half = shape.codebook_size, shape.codebook_dim // 2
    projection = build.exact("output_proj.weight", shape.codebook_dim, half, 1)[..., 0]
    books = [build / "vq.layers" / index / "_codebook" for index in range(count)]
    return [
        book.exact("embedding_sum", size, half)
        / book.exact("cluster_usage", size).clamp(min=1e-5)[:, None]
        @ projection.T
        for book in books
    ]
