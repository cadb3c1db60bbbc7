"""The causal VAE, in float32: clips to patches of latents, and patches to samples."""

import math
from bisect import bisect_left

from torch import Tensor
from torch.nn import functional

from talkwire_engine.kernels.operands import Frames, Snake
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.convolution import CausalConv, DepthwiseConv, ResidualUnits, from_the_start, snake
from talkwire_engine.layers.pcm import to_pcm
from talkwire_engine.models.voxcpm2.config import ModelConfig
from talkwire_engine.runtime.graphs import as_floats

# The spread around the mean is of use only in training, and the config has the boundaries too.
UNUSED_TENSORS = ("encoder.fc_logvar.", "decoder.sr_bin_boundaries")
TAPS = 7
DILATIONS = (1, 3, 9)


class VaeDecoder:
    """Turns patches of latents into samples."""

    def __init__(self, build: Builder, config: ModelConfig, slots: int) -> None:
        shape, layers = config.audio_vae_config, build / "model"
        self.sample_rate, self.frame_samples = shape.out_sample_rate, config.frame_samples
        self.frame_width, self._latent = config.patch_columns, shape.latent_dim
        self._first = DepthwiseConv.load(layers / 0, slots, shape.latent_dim, TAPS)
        self._widen = CausalConv.load(layers / 1, slots, shape.latent_dim, shape.decoder_dim, taps=1)
        # Each block's input is scaled and shifted for the sample rate that is wanted.
        rate, rates = bisect_left(shape.sr_bin_boundaries, shape.out_sample_rate), len(shape.sr_bin_boundaries) + 1
        self._blocks, channels = [], shape.decoder_dim
        for index, stride in enumerate(shape.decoder_rates, 2):
            block, for_rate = layers / index / "block", build / "sr_cond_model" / index
            scale, shift = (for_rate.exact(f"{name}_embed.weight", rates, channels)[rate] for name in ("scale", "bias"))
            entry = DepthwiseConv(build, slots, scale[None], shift).then(_snake(block / 0, channels))
            up = CausalConv.load_transposed(block / 1, slots, channels, channels // 2, stride, taps=2)
            channels //= 2
            units = _units(block, 2, slots, channels)
            self._blocks.append((entry, up.then(units.entry), units))
        last = 2 + len(self._blocks)
        units.last_conv.then(_snake(layers / last, channels))
        self._last = CausalConv.load(layers / (last + 1), slots, channels, 1, TAPS)
        self.states = [state.view(slots, -1) for state in build.states]

    def decode(self, table: Tensor) -> Tensor:
        frames = Frames(*table[:4])
        x = self._widen(self._first(as_floats(table[4:]).view(-1, self._latent), frames), frames)
        for entry, up, units in self._blocks:
            x = units(*up.with_sum(entry(x, frames), frames), frames)
        return to_pcm(self._last(x, frames).tanh_().view(len(frames.slots), -1))


class VaeEncoder:
    """Turns a clip's samples into patches of latents."""

    def __init__(self, build: Builder, config: ModelConfig) -> None:
        shape, layers = config.audio_vae_config, build / "block"
        self._patch_samples = config.patch_size * math.prod(shape.encoder_rates)
        channels = shape.encoder_dim
        self._first = previous = CausalConv.load(layers / 0, 0, 1, channels, TAPS)
        self._blocks = []
        for index, stride in enumerate(shape.encoder_rates, 1):
            block = layers / index / "block"
            units = _units(block, 0, 0, channels)
            previous.then(units.entry)
            units.last_conv.then(_snake(block / 3, channels))
            # A convolution of stride n and kernel 2n is one of two taps over n rows side by side.
            weight = block.exact("4.weight", 2 * channels, channels, 2 * stride).transpose(1, 2)
            previous = CausalConv(block / 4, 0, weight.reshape(2 * channels, 2, stride * channels))
            self._blocks.append((units, stride, previous))
            channels *= 2
        self._mean = CausalConv.load(build / "fc_mu", 0, channels, shape.latent_dim, taps=3)

    def __call__(self, samples: Tensor, padded_in_front: bool) -> Tensor:
        """[patches, numbers a patch]"""
        padding = -len(samples) % self._patch_samples
        samples = functional.pad(samples, (padding, 0) if padded_in_front else (0, padding))
        frames = from_the_start(1, len(samples) // self._patch_samples, samples.device)
        skip, x = self._first.with_sum(samples[:, None], frames)
        for units, stride, down in self._blocks:
            skip, x = down.with_sum(units(skip, x, frames).view(len(x) // stride, -1), frames)
        return self._mean(x, frames).view(len(frames.slots), -1)


def _snake(build: Builder, channels: int) -> Snake:
    return snake(build.exact("alpha", 1, channels, 1).flatten())


def _units(build: Builder, first: int, slots: int, channels: int) -> ResidualUnits:
    return ResidualUnits(
        build.kernels,
        [
            (
                _snake(build / index / "block.0", channels),
                DepthwiseConv.load(build / index / "block.1", slots, channels, TAPS, dilation),
                _snake(build / index / "block.2", channels),
                CausalConv.load(build / index / "block.3", slots, channels, channels, taps=1),
            )
            for index, dilation in enumerate(DILATIONS, first)
        ],
    )
