"""A clip to frames of codes: the encoder half of Mimi."""

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.kernels.plain import rotate
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.clip_conv import ClipConv
from talkwire_engine.layers.transformer import rotary_rates, rotation_table
from talkwire_engine.models.qwen3_tts.config import EncoderShape

# It has more codebooks than a frame uses, and projections for decoding.
UNUSED_ENCODER_TENSORS = ("encoder.quantizer.",)


class CodecEncoder:
    """Turns a clip's samples into frames of codes."""

    def __init__(self, build: Builder, shape: EncoderShape, codes: int) -> None:
        self._shape, width, channels = shape, shape.hidden_size, shape.num_filters
        layers = build / "encoder.layers"
        self._first = ClipConv(layers / "0.conv", 1, channels, shape.kernel_size)
        self._stages = []
        for index, stride in enumerate(reversed(shape.upsampling_ratios)):
            block, narrow = layers / (3 * index + 1) / "block", channels // shape.compress
            self._stages.append(
                (
                    ClipConv(block / "1.conv", channels, narrow, shape.residual_kernel_size),
                    ClipConv(block / "3.conv", narrow, channels),
                    ClipConv(layers / (3 * index + 3) / "conv", channels, 2 * channels, 2 * stride, stride),
                )
            )
            channels *= 2
        self._last = ClipConv(layers / (3 * len(self._stages) + 2) / "conv", channels, width, shape.last_kernel_size)
        self._layers = [_Layer(build / "encoder_transformer.layers" / i, shape) for i in range(shape.num_hidden_layers)]
        self._halve = ClipConv(build / "downsample.conv", width, width, taps=4, stride=2, bias=False)
        self._quantizers = [
            _Quantizer(build / "quantizer.semantic_residual_vector_quantizer", shape, 1),
            _Quantizer(build / "quantizer.acoustic_residual_vector_quantizer", shape, codes - 1),
        ]

    def latents(self, samples: Tensor) -> Tensor:
        elu, shape = functional.elu, self._shape
        x = self._first.causal(samples[:, None])
        for narrow, widen, shorten in self._stages:
            x = shorten.causal(elu(x + widen.causal(elu(narrow.causal(elu(x))))))
        x = self._last.causal(elu(x))
        steps = torch.arange(len(x), device=x.device)
        age = steps[:, None] - steps
        hidden = (age < 0) | (age >= shape.sliding_window)
        rotations = rotation_table(rotary_rates(shape.rope_theta, shape.head_dim, x.device), len(x))
        for layer in self._layers:
            x = layer(x, rotations, hidden)
        return self._halve.causal(x, "replicate")

    def __call__(self, samples: Tensor) -> Tensor:
        """[frames, codes]"""
        latents = self.latents(samples)
        return torch.stack([codes for quantizer in self._quantizers for codes in quantizer(latents)], 1)


class _Layer:
    def __init__(self, build: Builder, shape: EncoderShape) -> None:
        width, inner, heads = shape.hidden_size, shape.intermediate_size, shape.num_attention_heads * shape.head_dim
        self._head_size, self._eps = shape.head_dim, shape.norm_eps
        self._norms = [
            (build.exact(f"{name}.weight", width), build.exact(f"{name}.bias", width))
            for name in ("input_layernorm", "post_attention_layernorm")
        ]
        self._qkv = torch.cat([build.exact(f"self_attn.{name}_proj.weight", heads, width) for name in "qkv"]).T
        self._out = build.exact("self_attn.o_proj.weight", width, heads).T * build.exact(
            "self_attn_layer_scale.scale", width
        )
        self._widen = build.exact("mlp.fc1.weight", inner, width).T
        self._narrow = build.exact("mlp.fc2.weight", width, inner).T * build.exact("mlp_layer_scale.scale", width)

    def __call__(self, x: Tensor, rotations: Tensor, hidden: Tensor) -> Tensor:
        q, k, v = (self._norm(x, 0) @ self._qkv).view(len(x), 3, -1, self._head_size).unbind(1)
        scores = torch.einsum("qhd,khd->hqk", rotate(q, rotations), rotate(k, rotations)) * self._head_size**-0.5
        mixed = torch.einsum("hqk,khd->qhd", scores.masked_fill(hidden, -torch.inf).softmax(-1), v)
        x = x + mixed.flatten(1) @ self._out
        return x + functional.gelu(self._norm(x, 1) @ self._widen) @ self._narrow

    def _norm(self, x: Tensor, index: int) -> Tensor:
        return functional.layer_norm(x, x.shape[1:], *self._norms[index], eps=self._eps)


class _Quantizer:
    def __init__(self, build: Builder, shape: EncoderShape, count: int) -> None:
        size, width = shape.codebook_size, shape.codebook_dim
        self._projection = ClipConv(build / "input_proj", shape.hidden_size, width, bias=False)
        self._books = [
            book.exact("embed_sum", size, width) / book.exact("cluster_usage", size).clamp(min=1e-5)[:, None]
            for book in (build / "layers" / index / "codebook" for index in range(count))
        ]

    def __call__(self, latents: Tensor) -> list[Tensor]:
        rest, codes = self._projection.causal(latents), []
        for book in self._books:
            codes.append(((book * book).sum(1) - 2 * rest @ book.T).argmin(1))
            rest = rest - book[codes[-1]]
        return codes
