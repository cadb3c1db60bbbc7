"""A transformer with RMS norms, rotary positions, grouped heads and SwiGLU. It is causal over a paged KV cache."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.interface import PAGE_POSITIONS
from talkwire_engine.kernels.operands import AttentionLayer, Block, ExpertBlock, Rows, WholeStack
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.experts import load_experts
from talkwire_engine.layers.shape import StackShape


class Transformer:
    """A stack of blocks. Call `allocate` or `allocate_rings` first, unless it is used by `bidirectional`."""

    def __init__(
        self,
        build: Builder,
        shape: StackShape,
        head_norms: bool = False,
        layer_scales: bool = False,
        qkv_bias: bool = False,
    ) -> None:
        self._build, self._shape = build, shape
        layers = range(shape.num_hidden_layers)
        self._blocks = [_block(build / "layers" / index, shape, head_norms, layer_scales, qkv_bias) for index in layers]
        self._norm = build.take("norm.weight", shape.hidden_size)
        self._attention: list[AttentionLayer] = []
        self._whole: WholeStack | None = None

    @property
    def page_bytes(self) -> int:
        shape = self._shape
        numbers = 2 * shape.num_hidden_layers * shape.num_key_value_heads * shape.head_dim
        return PAGE_POSITIONS * numbers * self._build.dtype.itemsize

    def allocate(self, page_table: Tensor, pages: int, max_positions: int, window: int | None = None) -> None:
        """Make the KV cache. The caller keeps `page_table`, [slots, width], pointing at each slot's pages."""
        build, shape = self._build, self._shape
        rotations = self._rotations(max_positions)
        cache = (pages * PAGE_POSITIONS, shape.num_key_value_heads, shape.head_dim)
        self._attention = [
            AttentionLayer(
                build.state(*cache),
                build.state(*cache),
                page_table,
                rotations,
                block.head_norms,
                shape.rms_norm_eps,
                window or max_positions,
            )
            for block in self._blocks
        ]
        if dense := [block for block in self._blocks if isinstance(block, Block)]:
            self._whole = build.kernels.whole_stack(dense, self._attention)

    def allocate_rings(self, slots: int, span: int, max_positions: int, window: int | None = None) -> None:
        """Give each slot pages of its own, which hold its latest `span` positions."""
        width = -(-span // PAGE_POSITIONS)
        page_table = torch.arange(slots * width, device=self._build.device).view(slots, width)
        self.allocate(page_table, slots * width, max_positions, window)

    def __call__(self, x: Tensor, rows: Rows) -> Tensor:
        """Run rows of [rows, width] through the stack, and append them to the KV cache. It overwrites `x`."""
        if self._whole and len(x) <= self._whole.max_rows:
            self._whole.run(x, rows)
            return self._build.kernels.rms_norm(x, self._norm, self._shape.rms_norm_eps)
        return self._run(x, lambda qkv, layer: self._build.kernels.attend(qkv, rows, self._attention[layer]))

    def bidirectional(self, length: int) -> Callable[[Tensor], Tensor]:
        """Return the stack with no cache, for [sequences, length, width]: a row sees all of its sequence."""
        attend, kv_heads = self._build.kernels.attend_within, self._shape.num_key_value_heads
        rotations = self._rotations(length)
        return lambda x: self._run(x.flatten(0, 1), lambda qkv, _: attend(qkv, length, kv_heads, rotations)).view_as(x)

    def _rotations(self, positions: int) -> Tensor:
        shape, device = self._shape, self._build.device
        rates = rotary_rates(shape.rope_theta, shape.head_dim, device)
        table = rotation_table(rates / torch.tensor(shape.rope_divisors or 1, device=device), positions)
        return table.bfloat16().float() if shape.rounds_rotations else table

    def _run(self, x: Tensor, attend: Callable[[Tensor, int], Tensor]) -> Tensor:
        kernels, eps = self._build.kernels, self._shape.rms_norm_eps
        for layer, block in enumerate(self._blocks):
            qkv = functional.linear(kernels.rms_norm(x, block.attention_norm, eps), *block.qkv)
            x.addmm_(attend(qkv, layer), block.out.T)
            normed = kernels.rms_norm(x, block.mlp_norm, eps)
            if isinstance(block, ExpertBlock):
                kernels.add_experts(x, normed, block.experts)
            else:
                x.addmm_(kernels.swiglu(functional.linear(normed, block.gate_and_up)), block.down.T)
        return kernels.rms_norm(x, self._norm, eps)


def new_page_table(slots: int, max_positions: int, device: torch.device) -> Tensor:
    return torch.zeros(slots, -(-max_positions // PAGE_POSITIONS), dtype=torch.int64, device=device)


def rotary_rates(theta: float, head_size: int, device: torch.device) -> Tensor:
    return 1 / torch.pow(theta, torch.arange(0, head_size, 2, device=device) / head_size)


def rotation_table(rates: Tensor, positions: int) -> Tensor:
    angles = torch.arange(positions, device=rates.device)[:, None] * rates
    return torch.cat([angles.cos(), angles.sin()], 1)


def _block(
    build: Builder, shape: StackShape, head_norms: bool, layer_scales: bool, qkv_bias: bool
) -> Block | ExpertBlock:
    width, inner, size = shape.hidden_size, shape.intermediate_size, shape.head_dim
    heads = {"q": shape.num_attention_heads, "k": shape.num_key_value_heads, "v": shape.num_key_value_heads}

    def joined(part: str, *inputs: int) -> Tensor:
        return torch.cat([build.take(f"self_attn.{name}_proj.{part}", n * size, *inputs) for name, n in heads.items()])

    def last_matrix(branch: str, name: str, inputs: int) -> Tensor:
        """A scale on a branch's output is a scale on its last matrix."""
        matrix = build.exact(f"{branch}.{name}.weight", width, inputs)
        if layer_scales:
            matrix = matrix * build.exact(f"{branch}_layer_scale.scale", width)[:, None]
        return matrix.to(build.dtype)

    before_mlp = (
        build.take("input_layernorm.weight", width),
        (joined("weight", width), joined("bias") if qkv_bias else None),
        torch.stack([build.take(f"self_attn.{name}_norm.weight", size) for name in "qk"]) if head_norms else None,
        last_matrix("self_attn", "o_proj", heads["q"] * size),
        build.take("post_attention_layernorm.weight", width),
    )
    if shape.experts:
        return ExpertBlock(*before_mlp, load_experts(build / "mlp", width, shape.experts))
    gate_and_up = torch.cat([build.take(f"mlp.{name}_proj.weight", inner, width) for name in ("gate", "up")])
    return Block(*before_mlp, gate_and_up, last_matrix("mlp", "down_proj", inner))
