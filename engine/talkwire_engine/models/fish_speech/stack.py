"""Loads any of Fish Speech's five transformers as a `Transformer`."""

from dataclasses import replace

from torch import Tensor

from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.transformer import Transformer
from talkwire_engine.layers.weights import Weights
from talkwire_engine.models.fish_speech.config import FishStack

STORED_NAMES = {
    "input_layernorm": "attention_norm",
    "self_attn.q_norm": "attention.q_norm",
    "self_attn.k_norm": "attention.k_norm",
    "self_attn.o_proj": "attention.wo",
    "self_attn_layer_scale.scale": "attention_layer_scale.gamma",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.up_proj": "feed_forward.w3",
    "mlp.down_proj": "feed_forward.w2",
    "mlp_layer_scale.scale": "ffn_layer_scale.gamma",
}


def load_stack(build: Builder, stack: FishStack, layer_scales: bool = False) -> Transformer:
    renamed = replace(build, weights=_StackWeights(build.weights, stack))
    return Transformer(renamed, stack.shape, head_norms=stack.attention_qk_norm, layer_scales=layer_scales)


class _StackWeights:
    """Gives the stored tensors the names, and the order of channels, that `Transformer` expects.

    Fish Speech rotates adjacent channels together, and our kernels those that are half a head apart. Putting each
    head's even channels before its odd ones, in queries and keys alike, makes the two the same.
    """

    def __init__(self, weights: Weights, stack: FishStack) -> None:
        self._weights, self._stack = weights, stack
        self._projections: dict[str, Tensor] = {}  # split from a layer's one matrix, and not yet taken

    def take(self, name: str, *shape: int) -> Tensor:
        if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight")):
            if name not in self._projections:
                self._split_projections(name.partition("self_attn.")[0])
            return self._projections.pop(name)
        for ours, stored in STORED_NAMES.items():
            name = name.replace(ours, stored)
        tensor = self._weights.take(name, *shape)
        return self._evens_first(tensor) if name.endswith(("q_norm.weight", "k_norm.weight")) else tensor

    def finish(self, unused: tuple[str, ...] = ()) -> None:
        self._weights.finish(unused)

    def _split_projections(self, layer: str) -> None:
        stack = self._stack
        rows = [heads * stack.head_dim for heads in (stack.n_head, stack.n_local_heads, stack.n_local_heads)]
        q, k, v = self._weights.take(f"{layer}attention.wqkv.weight", sum(rows), stack.dim).split(rows)
        parts = {"q": self._evens_first(q), "k": self._evens_first(k), "v": v}
        self._projections = {f"{layer}self_attn.{part}_proj.weight": tensor for part, tensor in parts.items()}

    def _evens_first(self, rows: Tensor) -> Tensor:
        return rows.view(-1, self._stack.head_dim // 2, 2, *rows.shape[1:]).transpose(1, 2).flatten(0, 2)
