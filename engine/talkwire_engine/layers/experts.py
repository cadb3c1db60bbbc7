"""Loads a layer's mixture of experts, as Qwen's checkpoints store it."""

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.kernels.operands import Experts
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.shape import ExpertsShape


def load_experts(build: Builder, width: int, shape: ExpertsShape) -> Experts:
    """The shared expert is cut into parts of the others' size, so that one kernel computes them all."""
    inner, shared_inner = shape.moe_intermediate_size, shape.shared_expert_intermediate_size
    parts = [_swiglu(build / "experts" / index, width, inner) for index in range(shape.num_experts)]
    gate_and_up, down = _swiglu(build / "shared_expert", width, shared_inner)
    parts += zip(gate_and_up.split(2 * inner), down.split(inner, 1), strict=True)
    routes = build.take("gate.weight", shape.num_experts, width)
    router = torch.cat([routes, build.take("shared_expert_gate.weight", 1, width)])
    return Experts(
        functional.pad(router, (0, 0, 0, -len(router) % 8)),  # cuBLAS is slow unless its rows of output are aligned
        torch.stack([gate_and_up for gate_and_up, _ in parts]),
        torch.stack([down for _, down in parts]),
        shape.num_experts_per_tok,
        shared_inner // inner,
    )


def _swiglu(build: Builder, width: int, inner: int) -> tuple[Tensor, Tensor]:
    gate_and_up = torch.stack([build.take(f"{name}_proj.weight", inner, width) for name in ("gate", "up")], 1)
    return gate_and_up.flatten(0, 1), build.take("down_proj.weight", width, inner)
