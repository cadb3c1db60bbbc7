"""Launches `attention.cu` for the batches that it is made for, and Triton's kernel for the rest."""

from functools import cache

import torch
from torch import Tensor

from talkwire_engine.kernels.fused import attention as fused
from talkwire_engine.kernels.hopper.nvrtc import Kernel, compile_cubin, is_hopper
from talkwire_engine.kernels.operands import AttentionLayer, Rows

# These repeat the constants of `heads.cuh`.
KV_HEADS, HEAD_SIZE, QUERIES, QKV = 8, 128, 2048, 4096
THREADS = 128


def is_qwen3_attention(qkv_width: int, layer: AttentionLayer) -> bool:
    """Whether the layer has the heads, norms and dtype of `heads.cuh`, and no window."""
    has_heads = qkv_width == QKV and layer.keys.shape[1:] == (KV_HEADS, HEAD_SIZE) and layer.head_norms is not None
    return has_heads and layer.keys.dtype == torch.bfloat16 and layer.window >= len(layer.rotations)


def attend(qkv: Tensor, rows: Rows, layer: AttentionLayer) -> Tensor:
    is_one_page = layer.page_table.shape[1] == 1  # over longer contexts, Triton is as fast
    if not (is_one_page and is_qwen3_attention(qkv.shape[1], layer) and is_hopper(qkv.device)):
        return fused.attend(qkv, rows, layer)
    result = qkv.new_empty(len(qkv), QUERIES)
    cache = layer.keys, layer.values, layer.page_table, layer.rotations, layer.head_norms, layer.eps
    for appends, reads in [(1, 1)] if rows.one_per_slot else [(1, 0), (0, 1)]:
        _load_kernel().launch((len(qkv), 1), qkv, result, rows.slots, rows.positions, *cache, appends, reads)
    return result


def compile_attention() -> bytes:
    return compile_cubin("attention.cu")


@cache
def _load_kernel() -> Kernel:
    return Kernel(compile_attention(), "attend", THREADS, shared_bytes=0)
