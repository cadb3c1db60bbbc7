"""Says which transformers `stack.cu` can run, and launches it."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from talkwire_engine.kernels.hopper.attention import QKV, QUERIES, is_qwen3_attention
from talkwire_engine.kernels.hopper.nvrtc import Kernel, compile_cubin, is_hopper
from talkwire_engine.kernels.operands import AttentionLayer, Block, Rows, WholeStack

# These repeat the kernel's own constants.
BLOCKS, THREADS, MAX_ROWS, MAX_LAYERS = 128, 512, 16, 32
SHARED_BYTES = 152 << 10
UNWRITTEN = -1
SIZES = {(2048, 6144), (1024, 3072)}  # width and inner width: Qwen3-TTS's talkers and its predictor


def whole_stack(blocks: Sequence[Block], layers: Sequence[AttentionLayer]) -> WholeStack | None:
    """Return these layers as one kernel, or None if it is not made for them or for this GPU."""
    block, layer = blocks[0], layers[0]
    has_qwen3_attention = block.qkv[1] is None and is_qwen3_attention(len(block.qkv[0]), layer)
    fits = block.down.shape in SIZES and len(blocks) <= MAX_LAYERS
    # Each block needs a multiprocessor of its own, so a PCIe H100 or a MIG slice has too few.
    if not (has_qwen3_attention and fits and is_hopper(block.down.device, BLOCKS)):
        return None
    return WholeStack(MAX_ROWS, _Launcher(blocks, layers))


def compile_stack(width: int, inner: int) -> bytes:
    return compile_cubin("stack.cu", WIDTH=width, INNER=inner, SHARED_BYTES=SHARED_BYTES)


class _Launcher:
    """One transformer's table of weights, with the kernel that reads it."""

    def __init__(self, blocks: Sequence[Block], layers: Sequence[AttentionLayer]) -> None:
        (width, inner), device = blocks[0].down.shape, blocks[0].down.device
        self._kernel = _load_kernel(width, inner)
        self._attention = layers[0]
        self._table = torch.tensor(list(map(_addresses, blocks, layers)), device=device)
        self._results_per_row = len(blocks) * (2 * width + QKV + QUERIES + inner)

    def __call__(self, x: Tensor, rows: Rows) -> None:
        attention = self._attention
        results = torch.full([len(x) * self._results_per_row], UNWRITTEN, dtype=torch.int16, device=x.device)
        self._kernel.launch(
            (BLOCKS, 1),
            x,
            rows.slots,
            rows.positions,
            self._table,
            attention.page_table,
            attention.rotations,
            results,
            len(x),
            len(self._table),
            attention.page_table.shape[1],
            attention.eps,
        )


def _addresses(block: Block, layer: AttentionLayer) -> list[int]:
    """Return the fields of the kernel's `Layer`."""
    assert block.head_norms is not None
    attention = block.attention_norm, block.qkv[0], block.head_norms, block.out
    return [each.data_ptr() for each in (*attention, block.mlp_norm, block.gate_and_up, block.down, *layer[:2])]


@cache
def _load_kernel(width: int, inner: int) -> Kernel:
    return Kernel(compile_stack(width, inner), "run_stack", THREADS, SHARED_BYTES, cooperative=True)
