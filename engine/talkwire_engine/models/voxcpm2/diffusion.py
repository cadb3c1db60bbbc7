"""Turns noise into a patch, guided by the two language models and the patch before."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.timestep import embed_times
from talkwire_engine.layers.transformer import Transformer
from talkwire_engine.models.voxcpm2.config import ModelConfig, TalkerStage

SKIPPED_SHARE = 0.04  # of the first steps, and at least one: there the net's velocity is no better than none
TIME = 2  # its place in the net's input: after the two guides, and before the two patches


class Diffusion:
    """The solver, and the transformer that estimates its velocity."""

    def __init__(self, build: Builder, config: ModelConfig, stage: TalkerStage) -> None:
        width, self._patch_size = config.dit_config.hidden_dim, config.patch_size
        self._noisy_in = build.linear("in_proj", config.feat_dim, width)
        self._previous_in = build.linear("cond_proj", config.feat_dim, width)
        self._out = build.linear("out_proj", width, config.feat_dim)
        stack = Transformer(build / "decoder", config.local_stack(config.dit_config))
        self._stack = stack.bidirectional(TIME + 1 + 2 * config.patch_size)

        even = torch.linspace(1, 0, stage.inference_timesteps + 1)
        times = even + stage.sway_sampling_coef * (torch.cos(math.pi / 2 * even) - 1 + even)
        times = times[max(int(len(times) * SKIPPED_SHARE), 1) :]
        names = ("linear_1", "linear_2")
        embedded = embed_times(build / "time_mlp", names, times[:-1], width, width)
        embedded += embed_times(build / "delta_time_mlp", names, torch.zeros(1), width, width)
        self._steps = list(zip(embedded.to(build.dtype), times.diff().tolist(), strict=True))

    def __call__(self, guides: Tensor, previous: Tensor, x: Tensor, guidance: Tensor) -> Tensor:
        """`guides` is [batch, 2, width], and `guidance` [batch, 1, 1]. `x`, the noise, is float32, as is the result."""
        size = self._patch_size
        both = guides.new_zeros(2, len(x), TIME + 1 + 2 * size, guides.shape[2])  # with the guides, and without
        both[0, :, :TIME] = guides
        both[:, :, TIME + 1 : -size] = functional.linear(previous, *self._previous_in)
        for time, change in self._steps:
            rows = both.clone()
            rows[:, :, TIME] = time
            rows[:, :, -size:] = functional.linear(x.to(rows.dtype), *self._noisy_in)
            velocities = functional.linear(self._stack(rows.flatten(0, 1)), *self._out)[:, -size:].float()
            guided, free = velocities = velocities.unflatten(0, (2, -1))
            along, own = (velocities * free).sum((2, 3), keepdim=True)
            x = x.add(torch.lerp(free * (along / (own + 1e-8)), guided, guidance), alpha=change)
        return x
