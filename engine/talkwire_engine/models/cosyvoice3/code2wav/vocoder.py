"""HiFT: mel frames and a harmonic source to a short-time spectrum, and that to samples. All in float32.

Each second is made from a window that reaches back as far as its layers do, so chunks equal the whole.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.kernels.operands import Frames
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.clip_conv import ClipConv
from talkwire_engine.layers.convolution import CausalConv, DepthwiseConv, ResidualUnits, from_the_start, snake
from talkwire_engine.layers.pcm import to_pcm
from talkwire_engine.layers.spectrum import fourier_basis, hann
from talkwire_engine.models.cosyvoice3.code2wav.flow_net import BLOCK_MELS
from talkwire_engine.models.cosyvoice3.code2wav.source import Pitch, Source
from talkwire_engine.models.cosyvoice3.config import MEL_BINS, MEL_HOP, ModelConfig

FFT, HOP = 16, 4
BINS, OVERLAP = FFT // 2 + 1, FFT // HOP
STRIDES, UP_TAPS, SOURCE_TAPS = (8, 5, 3), (16, 11, 7), (7, 7, 11)
BLOCK_TAPS, DILATIONS = (3, 7, 11), (1, 3, 5)
LOOKAHEAD = 4  # of the first convolution
REACH = 30  # frames
WINDOW = REACH + BLOCK_MELS + 1  # a frame's last samples overlap the next one's spectrum
LIMIT = 0.99


class Vocoder:
    """Turns a window of mel frames into a block of samples."""

    def __init__(self, plain: Builder, config: ModelConfig) -> None:
        self._build = build = plain.weight_normed(
            "parametrizations.weight.original0", "parametrizations.weight.original1"
        )
        channels = config.vocoder_channels
        self._pitch = Pitch(plain / "f0_predictor", build / "f0_predictor", config.pitch_channels)
        self._source = Source(plain / "m_source")
        self._first = ClipConv(build / "conv_pre", MEL_BINS, channels, LOOKAHEAD + 1)
        self._stages = [_Stage(plain, build, index, channels >> index) for index in range(len(STRIDES))]
        self._last = CausalConv.load(build / "conv_post", 0, channels >> len(STRIDES), 2 * BINS, taps=7)
        self._analysis = fourier_basis(hann(FFT)).to(build.device)
        shares = torch.tensor([1, *[2] * (BINS - 2), 1] * 2, device=build.device) / FFT  # most bins stand for two
        self._synthesis = self._analysis.T * shares[:, None]
        self._window_squared = hann(FFT).square().float().to(build.device)

    def allocate(self, slots: int, max_frames: int) -> Tensor:
        """Returns where it will read each slot's mel. The last slot is spare."""
        frames = max_frames + WINDOW + LOOKAHEAD
        self._mels, self._pitches = self._build.state(slots, frames, MEL_BINS), self._build.state(slots, frames)
        return self._mels

    def decode(self, table: Tensor) -> Tensor:
        """A row is a slot, the first frame wanted and the frames that there are. Its result is a block's samples."""
        slots, firsts, lengths = table[..., None]
        starts = (firsts - REACH).clamp(min=0)
        frames = starts + torch.arange(WINDOW + LOOKAHEAD, device=table.device)
        mel = torch.where((frames < lengths)[..., None], self._mels[slots, frames], 0)
        frames = frames[:, :WINDOW]
        # Those before the first were stored by earlier windows, which could see enough before them.
        self._pitches[torch.where(frames < firsts, -1, slots), frames] = self._pitch(mel)[:, :WINDOW]
        spectrum = self._source_spectrum(self._pitches[slots[:, 0]], frames, lengths)

        layout, x = from_the_start(len(mel), WINDOW, table.device), self._first.unpadded(mel).flatten(0, 1)
        for stage in self._stages:
            x = stage(x, spectrum, layout)
        x = self._last(functional.leaky_relu(x), layout).view(len(mel), -1, 2 * BINS)
        samples = self._inverse_transform(x, (lengths - starts) * (MEL_HOP // HOP))
        wanted = (firsts - starts) * MEL_HOP + torch.arange(BLOCK_MELS * MEL_HOP, device=table.device)
        return to_pcm(samples.gather(1, wanted).clamp_(-LIMIT, LIMIT))

    def _source_spectrum(self, pitches: Tensor, frames: Tensor, lengths: Tensor) -> Tensor:
        """Centred, so with the stream's two ends mirrored."""
        samples = frames[:, :1] * MEL_HOP + torch.arange(-FFT // 2, WINDOW * MEL_HOP + FFT // 2, device=frames.device)
        last = lengths * MEL_HOP - 1
        return self._source(pitches, frames, last - (last - samples.abs()).abs()).unfold(1, FFT, HOP) @ self._analysis

    def _inverse_transform(self, x: Tensor, last_columns: Tensor) -> Tensor:
        magnitudes, phases = x[..., :BINS].exp().clamp(max=100), x[..., BINS:].sin()
        pieces = torch.cat([magnitudes * phases.cos(), magnitudes * phases.sin()], 2) @ self._synthesis
        exists = (torch.arange(x.shape[1], device=x.device) <= last_columns)[..., None]
        both = torch.where(exists, torch.stack([pieces, self._window_squared.expand_as(pieces)]), 0)
        # Each hop of samples is the sum of a part of each of the pieces that overlap it.
        padded = functional.pad(both, (0, 0, OVERLAP - 1, 0)).unflatten(3, (OVERLAP, HOP))
        sums = torch.stack([padded[:, :, OVERLAP - 1 - n :, n][:, :, : x.shape[1]] for n in range(OVERLAP)]).sum(0)
        return (sums[0] / sums[1].clamp(min=1e-11)).flatten(1)[:, FFT // 2 :]


class _Stage:
    """Upsamples, adds the source at that rate, and takes the mean of three residual blocks."""

    def __init__(self, plain: Builder, build: Builder, index: int, inputs: int) -> None:
        channels, self._stride = inputs // 2, math.prod(STRIDES[index + 1 :])
        self._up = _repeating_conv(build / "ups" / index, inputs, channels, STRIDES[index], UP_TAPS[index])
        taps = 2 * self._stride if self._stride > 1 else 1
        self._source_in = ClipConv(plain / "source_downs" / index, 2 * BINS, channels, taps, self._stride)
        self._source_block = _Block(build / "source_resblocks" / index, channels, SOURCE_TAPS[index])
        self._blocks = [
            _Block(build / "resblocks" / number, channels, taps)
            for number, taps in enumerate(BLOCK_TAPS, index * len(BLOCK_TAPS))
        ]

    def __call__(self, x: Tensor, spectrum: Tensor, frames: Frames) -> Tensor:
        x = self._up(functional.leaky_relu(x, 0.1), frames).unflatten(0, (len(spectrum), -1))
        source = self._source_in.unpadded(functional.pad(spectrum, (0, 0, self._stride - 1, 0)))[:, : x.shape[1]]
        if self._stride == 1:  # a spectrum has one column more than this has rows, and upstream mirrors one in
            x = torch.cat([x[:, 1:2], x[:, :-1]], 1)
        x = x.flatten(0, 1) + self._source_block(source.flatten(0, 1).contiguous(), frames)
        first, second, third = (block(x, frames) for block in self._blocks)
        return (first + second + third) / 3


class _Block:
    def __init__(self, build: Builder, channels: int, taps: int) -> None:
        self._units = ResidualUnits(
            build.kernels,
            [
                (
                    snake(build.exact(f"activations1.{index}.alpha", channels)),
                    CausalConv.load(build / "convs1" / index, 0, channels, channels, taps, dilation),
                    snake(build.exact(f"activations2.{index}.alpha", channels)),
                    CausalConv.load(build / "convs2" / index, 0, channels, channels, taps),
                )
                for index, dilation in enumerate(DILATIONS)
            ],
        )
        self._entry = DepthwiseConv.of_snake(build, self._units.entry)

    def __call__(self, x: Tensor, frames: Frames) -> Tensor:
        return self._units(x, self._entry(x, frames), frames)


def _repeating_conv(build: Builder, channels: int, outputs: int, stride: int, taps: int) -> CausalConv:
    """A convolution over rows that are each repeated `stride` times is a short one that makes `stride` rows."""
    weight = build.exact("weight", outputs, channels, taps)
    reach = math.ceil((taps - 1) / stride)
    merged = weight.new_zeros(stride, outputs, reach + 1, channels)
    for phase in range(stride):
        for tap in range(taps):
            merged[phase, :, reach + (phase + tap - (taps - 1)) // stride] += weight[..., tap]
    return CausalConv(build, 0, merged.flatten(0, 1), stride=stride)
