"""Says which transformers `stack.cu` can run, and launches it."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from talkwire_engine.kernels.operands import AttentionLayer, Block, Rows, WholeStack

if TYPE_CHECKING:
    from talkwire_engine.kernels.persistent.nvrtc import CooperativeKernel

# These repeat the kernel's own constants.
BLOCKS, THREADS, MAX_ROWS, MAX_LAYERS = 128, 512, 16, 32
KV_HEADS, HEAD_SIZE, QUERIES, QKV = 8, 128, 2048, 4096
SHARED_BYTES = 216 << 10
SIZES = {(2048, 6144), (1024, 3072)}  # width and inner width: Qwen3-TTS's talkers and its predictor


def whole_stack(blocks: Sequence[Block], layers: Sequence[AttentionLayer]) -> WholeStack | None:
    """Return these layers as one kernel, or None if it is not made for them or for this GPU."""
    block, layer = blocks[0], layers[0]
    has_qwen3_attention = (
        block.head_norms is not None
        and block.qkv[1] is None
        and len(block.qkv[0]) == QKV
        and layer.keys.shape[1:] == (KV_HEADS, HEAD_SIZE)
        and layer.window >= len(layer.rotations)
    )
    fits = block.down.shape in SIZES and block.down.dtype == torch.bfloat16 and len(blocks) <= MAX_LAYERS
    if not (has_qwen3_attention and fits and _is_whole_hopper(block.down.device)):
        return None
    return WholeStack(MAX_ROWS, _Launcher(blocks, layers))


def compile_stack(width: int, inner: int) -> bytes:
    from talkwire_engine.kernels.persistent.nvrtc import compile_cubin

    options = ["-arch=sm_90", "-std=c++17", f"-DWIDTH={width}", f"-DINNER={inner}", f"-DSHARED_BYTES={SHARED_BYTES}"]
    return compile_cubin((files(__package__) / "stack.cu").read_text("utf-8"), options)


class _Launcher:
    """One transformer's table of weights, with the memory through which the kernel's phases talk."""

    def __init__(self, blocks: Sequence[Block], layers: Sequence[AttentionLayer]) -> None:
        (width, inner), device = blocks[0].down.shape, blocks[0].down.device
        self._kernel = _load_kernel(width, inner)
        self._attention = layers[0]
        self._table = torch.tensor(list(map(_addresses, blocks, layers)), device=device)
        self._scratch = blocks[0].down.new_empty(MAX_ROWS * (QKV + QUERIES + inner))
        self._barrier = torch.zeros(1, dtype=torch.int32, device=device)

    def __call__(self, x: Tensor, rows: Rows) -> None:
        attention = self._attention
        self._kernel.launch(
            x,
            rows.slots,
            rows.positions,
            self._table,
            attention.page_table,
            attention.rotations,
            self._scratch,
            self._barrier,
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
def _load_kernel(width: int, inner: int) -> "CooperativeKernel":
    from talkwire_engine.kernels.persistent.nvrtc import CooperativeKernel

    return CooperativeKernel(compile_stack(width, inner), "run_stack", BLOCKS, THREADS, SHARED_BYTES)


def _is_whole_hopper(device: torch.device) -> bool:
    """Each block needs a multiprocessor of its own, so a PCIe H100 or a MIG slice has too few."""
    if device.type != "cuda" or not torch.version.cuda or not find_spec("cuda"):
        return False
    gpu = torch.cuda.get_device_properties(device)
    return bool((gpu.major, gpu.minor) == (9, 0) and gpu.multi_processor_count >= BLOCKS)
