"""Solves blocks of speech tokens to mel frames."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.kernels.operands import Blocks
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.clip_conv import ClipConv
from talkwire_engine.models.cosyvoice3.cloning.cloner import Voice
from talkwire_engine.models.cosyvoice3.code2wav.flow_net import BLOCK_MELS, FlowNet
from talkwire_engine.models.cosyvoice3.config import (
    MEL_BINS,
    MELS_PER_TOKEN,
    SPEAKER_SIZE,
    SPEECH_IDS,
    Code2WavStage,
    ModelConfig,
)
from talkwire_engine.models.cosyvoice3.layout import BLOCK_TOKENS, FLOW_LOOKAHEAD
from talkwire_engine.runtime.graphs import Table, as_floats, as_integers

NOISE_FRAMES = 15_000  # upstream draws so many, and a draw of another size would differ
LOOKBACK = 2
SEEN_TOKENS = LOOKBACK + BLOCK_TOKENS + FLOW_LOOKAHEAD
NO_TOKEN = -1


class Flow:
    """Solves blocks of mel frames from speech tokens, by flow matching."""

    def __init__(self, build: Builder, config: ModelConfig, stage: Code2WavStage) -> None:
        self._build, self._guidance, channels = build, stage.inference_cfg_rate, config.lookahead_channels
        # With a last row of zeros, for `NO_TOKEN`.
        self._embedding = functional.pad(build.exact("input_embedding.weight", SPEECH_IDS, MEL_BINS), (0, 0, 0, 1))
        self._speaker = build.exact_linear("spk_embed_affine_layer", SPEAKER_SIZE, MEL_BINS)
        self._ahead = ClipConv(build / "pre_lookahead_layer.conv1", MEL_BINS, channels, FLOW_LOOKAHEAD + 1)
        self._back = ClipConv(build / "pre_lookahead_layer.conv2", channels, MEL_BINS, LOOKBACK + 1)
        times = 1 - torch.cos(math.pi / 2 * torch.linspace(0, 1, stage.inference_timesteps + 1))
        self._changes: list[float] = times.diff().tolist()
        self._net = FlowNet(build / "decoder.estimator", config.flow, times[:-1])
        self.block_bytes = 2 * self._net.page_bytes
        noise = torch.randn(MEL_BINS, NOISE_FRAMES, generator=torch.Generator().manual_seed(stage.noise_seed))
        self._noise = noise.T.reshape(-1, BLOCK_MELS, MEL_BINS).to(build.device)

    def allocate(self, blocks: int, max_blocks: int, mels: Tensor) -> None:
        """A stream has up to `max_blocks`. New frames go to `mels`, [slots, frames, bins]; its last slot is spare."""
        self._net.allocate(2 * blocks, max_blocks)
        self._max_blocks, self._mels = max_blocks, mels

    def row(self, slot: int, voice: Voice, tokens: list[int], index: int, pages: list[int]) -> Table:
        """What `solve` needs for one block. `tokens` are the clip's and the new ones."""
        first = index * BLOCK_TOKENS
        places = range(first - LOOKBACK, first - LOOKBACK + SEEN_TOKENS)
        seen = [tokens[at] if 0 <= at < len(tokens) else NO_TOKEN for at in places]
        length = min(len(tokens), first + BLOCK_TOKENS) * MELS_PER_TOKEN
        clip_mel = voice.mel[index * BLOCK_MELS :][:BLOCK_MELS]
        floats = np.zeros(SPEAKER_SIZE + BLOCK_MELS * MEL_BINS, np.float32)
        floats[:SPEAKER_SIZE], floats[SPEAKER_SIZE:][: clip_mel.size] = voice.speaker, clip_mel.ravel()
        integers = [slot, len(voice.mel), index, length, *seen, *pages, *[0] * (self._max_blocks - len(pages))]
        return np.concatenate([integers, as_integers(floats)])

    def solve(self, table: Tensor) -> Tensor:
        slots, clip_frames, indices, lengths = table[:4]
        tokens, pages, floats = table[4:].tensor_split([SEEN_TOKENS, SEEN_TOKENS + self._max_blocks])
        condition = self._net.condition(self._conditions(tokens.T, as_floats(floats)).to(self._build.dtype))
        halves = torch.stack([2 * pages.T, 2 * pages.T + 1], 1).flatten(0, 1).contiguous()
        blocks = Blocks(halves, *(each[:, None].expand(-1, 2).flatten().contiguous() for each in (indices, lengths)))
        x = self._noise[indices]
        for step, change in enumerate(self._changes):
            guided, free = self._net(step, x, condition, blocks).unbind(1)
            x = x.add(torch.lerp(free, guided, 1 + self._guidance), alpha=change)
        frames = (indices * BLOCK_MELS - clip_frames)[:, None] + torch.arange(BLOCK_MELS, device=x.device)
        self._mels[torch.where(frames < 0, -1, slots[:, None]), frames.clamp(min=0)] = x
        return table[0]  # nothing is wanted back; this is only something to wait for

    def _conditions(self, tokens: Tensor, floats: Tensor) -> Tensor:
        embedded = self._embedding[tokens]
        ahead = functional.leaky_relu(self._ahead.unpadded(embedded)) * (tokens[:, :-FLOW_LOOKAHEAD, None] != NO_TOKEN)
        features = (embedded[:, LOOKBACK:-FLOW_LOOKAHEAD] + self._back.unpadded(ahead)).repeat_interleave(
            MELS_PER_TOKEN, 1
        )
        speaker = functional.linear(functional.normalize(floats[:, :SPEAKER_SIZE]), *self._speaker)
        return torch.cat(
            [floats[:, SPEAKER_SIZE:].view_as(features), features, speaker[:, None].expand_as(features)], 2
        )
