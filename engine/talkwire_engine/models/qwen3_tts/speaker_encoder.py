"""A clip to its x-vector: a mel spectrogram, then an ECAPA-TDNN."""

import torch
from torch import Tensor

from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.clip_conv import ClipConv
from talkwire_engine.layers.spectrum import LogMel
from talkwire_engine.models.qwen3_tts.config import SpeakerShape

WINDOW, HOP = 1024, 256


class SpeakerEncoder:
    """Turns a clip's samples into an x-vector."""

    def __init__(self, build: Builder, shape: SpeakerShape) -> None:
        channels, taps, dilations = shape.enc_channels, shape.enc_kernel_sizes, shape.enc_dilations
        width, narrow = channels[-1], shape.enc_attention_channels
        self.mel = LogMel(shape.mel_dim, WINDOW, HOP, shape.sample_rate, build.device)
        self._first = ClipConv(build / "blocks.0.conv", shape.mel_dim, channels[0], taps[0], dilation=dilations[0])
        self._blocks = [
            _Block(build / "blocks" / index, shape, channels[index], taps[index], dilations[index])
            for index in range(1, len(channels) - 1)
        ]
        self._merge = ClipConv(build / "mfa.conv", width, width, taps[-1], dilation=dilations[-1])
        self._attend = ClipConv(build / "asp.tdnn.conv", 3 * width, narrow), ClipConv(build / "asp.conv", narrow, width)
        self._last = ClipConv(build / "fc", 2 * width, shape.enc_dim)

    def __call__(self, samples: Tensor) -> Tensor:
        x, outputs = self._first.centred(self.mel(samples)).relu(), []
        for block in self._blocks:
            outputs.append(x := block(x))
        x = self._merge.centred(torch.cat(outputs, 1)).relu()
        overall = _mean_and_spread(x, torch.full_like(x, 1 / len(x))).expand(len(x), -1)
        scores = self._attend[1].centred(self._attend[0].centred(torch.cat([x, overall], 1)).relu().tanh())
        return self._last.centred(_mean_and_spread(x, scores.softmax(0)))[0]


class _Block:
    """Res2Net with squeeze and excitation."""

    def __init__(self, build: Builder, shape: SpeakerShape, width: int, taps: int, dilation: int) -> None:
        part = width // shape.enc_res2net_scale
        self._first, self._last = (ClipConv(build / name / "conv", width, width) for name in ("tdnn1", "tdnn2"))
        self._parts = [
            ClipConv(build / "res2net_block.blocks" / index / "conv", part, part, taps, dilation=dilation)
            for index in range(shape.enc_res2net_scale - 1)
        ]
        self._squeeze = ClipConv(build / "se_block.conv1", width, shape.enc_se_channels)
        self._excite = ClipConv(build / "se_block.conv2", shape.enc_se_channels, width)

    def __call__(self, x: Tensor) -> Tensor:
        parts = list(self._first.centred(x).relu().chunk(len(self._parts) + 1, 1))
        for index, conv in enumerate(self._parts, 1):
            parts[index] = conv.centred(parts[index] + parts[index - 1] if index > 1 else parts[index]).relu()
        y = self._last.centred(torch.cat(parts, 1)).relu()
        return x + y * self._excite.centred(self._squeeze.centred(y.mean(0, keepdim=True)).relu()).sigmoid()


def _mean_and_spread(x: Tensor, weights: Tensor) -> Tensor:
    mean = (weights * x).sum(0, keepdim=True)
    return torch.cat([mean, (weights * (x - mean) ** 2).sum(0, keepdim=True).clamp(min=1e-12).sqrt()], 1)
