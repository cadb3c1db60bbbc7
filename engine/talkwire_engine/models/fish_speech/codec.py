"""The causal codec: a clip's samples to frames of codes, and frames to samples."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.interface import MAX_CLIP_SECONDS
from talkwire_engine.kernels.operands import Frames, Rows
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.convolution import CausalConv, DepthwiseConv
from talkwire_engine.layers.pcm import to_pcm
from talkwire_engine.layers.upsampling import DAC_NAMING, TAPS, ConvNeXt, Doublings, WaveDecoder, load_units
from talkwire_engine.models.fish_speech.config import CodecShape, ModelConfig
from talkwire_engine.models.fish_speech.stack import load_stack

WEIGHT_NORM = "parametrizations.weight.original0", "parametrizations.weight.original1"
PIECE_FRAMES = 64  # a clip is encoded by pieces, so that its length does not decide the memory


def unused_tensors(shape: CodecShape) -> tuple[str, ...]:
    """Name the tables that each transformer was saved with, which follow from its sizes."""
    stacks = "quantizer.pre_module", "quantizer.post_module", f"encoder.block.{len(shape.encoder_rates)}.block.5"
    return tuple(f"{stack}.{table}" for stack in stacks for table in ("freqs_cis", "causal_mask"))


class Codebook(NamedTuple):
    """One level of the residual quantizer, in float32."""

    projection: tuple[Tensor, Tensor]  # from a latent to where the codewords are
    directions: Tensor  # of the codewords, which are chosen by cosine
    latents: Tensor  # that the codes stand for


def load_codebooks(build: Builder, config: ModelConfig) -> list[Codebook]:
    width, narrow = config.codec_config.latent_dim, config.codec_config.codebook_dim
    build = build.weight_normed("weight_g", "weight_v") / "quantizer"
    codebooks = []
    for index, size in enumerate(config.codebook_sizes):
        level = build / (f"quantizer.quantizers.{index - 1}" if index else "semantic_quantizer.quantizers.0")
        inward = level.exact("in_proj.weight", narrow, width, 1)[..., 0], level.exact("in_proj.bias", narrow)
        outward = level.exact("out_proj.weight", width, narrow, 1)[..., 0], level.exact("out_proj.bias", width)
        words = level.exact("codebook.weight", size, narrow)
        codebooks.append(Codebook(inward, functional.normalize(words), functional.linear(words, *outward)))
    return codebooks


class CodecDecoder:
    """A transformer over the sum of each frame's latents, and then convolutions that upsample it."""

    def __init__(
        self, build: Builder, shape: CodecShape, codebooks: list[Codebook], slots: int, max_chunk: int, max_frames: int
    ) -> None:
        self.sample_rate, self.frame_samples, self.frame_width = shape.sample_rate, shape.frame_samples, len(codebooks)
        self.states: list[Tensor] = []  # it starts cold: a clip's frames never pass through it
        self._dtype, width, window = build.dtype, shape.latent_dim, shape.quantizer_window
        self._latents = torch.cat([codebook.latents for codebook in codebooks])
        sizes = torch.tensor([0, *(len(codebook.latents) for codebook in codebooks[:-1])])
        self._offsets = sizes.cumsum(0)[:, None].to(build.device)
        self._stack = load_stack(build / "quantizer.post_module", shape.stack(shape.quantizer_layers), True)
        self._stack.allocate_rings(slots, window - 1 + max_chunk, max_frames, window)
        self._doublings = Doublings(build / "quantizer.upsample", slots, width, shape.downsample_factor[::-1])
        waves = build.weight_normed(*WEIGHT_NORM) / "decoder.model"
        self._waves = WaveDecoder(waves, DAC_NAMING, slots, width, shape.decoder_dim, shape.decoder_rates)

    def decode(self, table: Tensor) -> Tensor:
        frames = Frames(*table[:4])
        x = self._latents[table[4:] + self._offsets].sum(0).to(self._dtype)
        x = self._stack(x, Rows(frames.slots, frames.positions))
        return to_pcm(self._waves(self._doublings(x, frames), frames).tanh_())


class CodecEncoder:
    """Turns a clip's samples into frames of codes. It has state for one clip at a time."""

    def __init__(self, build: Builder, shape: CodecShape, codebooks: list[Codebook]) -> None:
        self._codebooks, self._frame_samples = codebooks, shape.frame_samples
        layers, channels = build.weight_normed(*WEIGHT_NORM) / "encoder.block", shape.encoder_dim
        self._first = previous = CausalConv.load(layers / "0.conv", 1, 1, channels, TAPS)
        self._stages = []
        for index, stride in enumerate(shape.encoder_rates, 1):
            block = layers / index / "block"
            units = load_units(block, DAC_NAMING, 0, 1, channels)
            previous.then(units.entry)
            units.last_conv.then(DAC_NAMING.load_snake(block / 3, channels))
            previous = _strided(block / "4.conv", channels, 2 * channels, stride, taps=2)
            self._stages.append((units, stride, previous))
            channels *= 2
        self._inner_stack = load_stack(block / 5, shape.stack(shape.encoder_layers), layer_scales=True)
        self._snake = DepthwiseConv.of_snake(build, DAC_NAMING.load_snake(layers / (index + 1), channels))
        self._last = CausalConv.load(layers / (index + 2) / "conv", 1, channels, channels, taps=3)

        self._halvings = []
        for index, stride in enumerate(shape.downsample_factor):
            halving = build / "quantizer.downsample" / index
            down = _strided(halving / "0.conv", channels, channels, stride, taps=1)
            self._halvings.append((stride, down, ConvNeXt(halving / 1, 1, channels)))
        self._stack = load_stack(build / "quantizer.pre_module", shape.stack(shape.quantizer_layers), True)

        longest = math.ceil((MAX_CLIP_SECONDS + 1) * shape.sample_rate / shape.frame_samples)
        self._inner_rows = rows = math.prod(shape.downsample_factor)  # for each frame
        window = shape.encoder_window
        self._inner_stack.allocate_rings(1, window - 1 + rows * PIECE_FRAMES, rows * longest, window)
        self._stack.allocate_rings(1, shape.quantizer_window - 1 + PIECE_FRAMES, longest, shape.quantizer_window)

    def __call__(self, samples: Tensor) -> Tensor:
        """Return [frames, codes]."""
        padded = functional.pad(samples, (0, -len(samples) % self._frame_samples))
        pieces = padded.split(PIECE_FRAMES * self._frame_samples)
        rest = torch.cat([self._latents(piece, index * PIECE_FRAMES) for index, piece in enumerate(pieces)])
        codes = []
        for codebook in self._codebooks:
            codes.append((functional.linear(rest, *codebook.projection) @ codebook.directions.T).argmax(1))
            rest = rest - codebook.latents[codes[-1]]
        return torch.stack(codes, 1)

    def _latents(self, samples: Tensor, start: int) -> Tensor:
        end = start + len(samples) // self._frame_samples
        positions = torch.arange(start, end, device=samples.device)
        slots = torch.zeros_like(positions)
        frames = Frames(slots, positions, slots + start, slots + end)
        skip, x = self._first.with_sum(samples[:, None], frames)
        for units, stride, down in self._stages:
            skip, x = down.with_sum(units(skip, x, frames).view(len(x) // stride, -1), frames)
        inner_positions = torch.arange(self._inner_rows * start, self._inner_rows * end, device=samples.device)
        x = self._inner_stack(x, Rows(torch.zeros_like(inner_positions), inner_positions))
        x = self._last(self._snake(x, frames), frames)
        for stride, down, block in self._halvings:
            x = block(down(x.view(len(x) // stride, -1), frames), frames)
        return self._stack(x, Rows(slots, positions))


def _strided(build: Builder, inputs: int, outputs: int, stride: int, taps: int) -> CausalConv:
    """A convolution of kernel `taps * stride` is one of `taps` taps over `stride` rows side by side."""
    weight = build.exact("weight", outputs, inputs, taps * stride).transpose(1, 2)
    return CausalConv(build, 1, weight.reshape(outputs, taps, stride * inputs))
