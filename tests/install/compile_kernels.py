"""Compiles each Triton kernel at the real models' sizes for one GPU architecture, such as 86, with no GPU."""

import importlib
import pkgutil
import sys
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from talkwire_engine import kernels
from talkwire_engine.kernels import fused
from talkwire_engine.kernels.operands import AttentionLayer, Blocks, Conv, Experts, Frames, Rows, SamplingTensors, Snake

ARCHITECTURE = int(sys.argv[1])
SHARED_MEMORY_BYTES = (227 if ARCHITECTURE == 90 else 99) << 10
compiled = {}


def compile_only(kernel, *arguments, grid, warmup, run=triton.JITFunction.run, **options):
    binary = run(kernel, *arguments, grid=grid, warmup=True, **options)
    assert binary.asm["cubin"] and binary.metadata.shared <= SHARED_MEMORY_BYTES, (kernel, options)
    compiled[binary.hash] = kernel


def numbers(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def floats(*shape):
    return numbers(*shape, dtype=torch.float32)


def ids(*shape):
    return numbers(*shape, dtype=torch.int64)


def call_transformer_kernels(run):
    # Qwen3-TTS's talker, predictor and codec, CosyVoice3's LM and VoxCPM2's.
    shapes = [(16, 8, 128, 256, True), (16, 8, 128, 1, True), (16, 16, 64, 6, False), (14, 2, 64, 256, False)]
    shapes += [(16, 2, 128, 256, False)]
    # Qwen3-Omni's talker, and Fish Speech's slow and fast transformers.
    shapes += [(16, 2, 128, 256, True), (32, 8, 128, 256, True), (32, 8, 128, 1, False)]
    for heads, kv_heads, size, width, normed in shapes:
        cache, norms = numbers(64, kv_heads, size), numbers(2, size) if normed else None
        layer = AttentionLayer(cache, cache, ids(8, width), floats(64, size), norms, 1e-6, 4096)
        for rows in (1, 384):
            run.attend(numbers(rows, (heads + 2 * kv_heads) * size), Rows(ids(rows), ids(rows), width == 1), layer)
    run.attend_within(numbers(22, 20 * 128), 11, 2, floats(11, 128))
    blocks = Blocks(ids(2, 64), ids(2), ids(2))
    run.attend_blocks(numbers(100, 3 * 1024), blocks, numbers(8, 50, 2, 16, 64), floats(100, 64))
    run.gated_norm(floats(100, 1024), numbers(100, 1024), floats(3, 1024), 1e-6)
    run.rms_norm(numbers(1, 2048), numbers(2048), 1e-6)
    run.swiglu(numbers(1, 2 * 6144))
    for vocabulary in (1024, 2048, 3072, 6761):
        run.sample(
            floats(1, vocabulary), SamplingTensors(floats(1), ids(1), floats(1), ids(1), ids(1), vocabulary == 6761), 0
        )


def call_expert_kernels(run):
    for rows, dtype in [(1, torch.bfloat16), (384, torch.bfloat16), (4096, torch.bfloat16), (4, torch.float32)]:
        weights = (numbers(*shape, dtype=dtype) for shape in [(136, 1024), (130, 768, 1024), (130, 1024, 384)])
        x = numbers(rows, 1024, dtype=dtype)
        with mock.patch("talkwire_engine.kernels.fused.experts.logits", kernels.PLAIN.logits):  # CUDA's own product
            run.add_experts(x, x, Experts(*weights, 6, 2))


def call_convolution_kernels(run):
    frames = Frames(ids(4), ids(4), ids(4), ids(4))
    # Between them, these take every tile.
    for rows, channels, outputs, taps, dtype in [
        *(
            (rows, width, width, taps, torch.bfloat16)
            for rows in (64, 1 << 16)
            for width in (96, 768)
            for taps in (1, 7)
        ),
        (1 << 16, 96, 1, 7, torch.bfloat16),
        (64, 256, 256, 7, torch.float32),
        (1 << 16, 256, 256, 7, torch.float32),
    ]:
        x, tail, bias = numbers(rows, channels, dtype=dtype), numbers(8, 8, channels, dtype=dtype), floats(outputs)
        conv = Conv(numbers(outputs, taps * channels, dtype=dtype), bias, 1, tail, outputs == 1, dtype == torch.float32)
        run.convolve(x, frames, conv, None, Snake(bias, bias), True)
    run.depthwise(x, frames, conv._replace(weight=floats(taps, channels)), Snake(bias, bias))
    run.update_conv_state(x, frames, tail)


def launched_kernels():
    """Those that return nothing. The others are inlined into them."""
    for module in pkgutil.iter_modules(fused.__path__):
        for each in vars(importlib.import_module(f"{fused.__name__}.{module.name}")).values():
            if isinstance(each, triton.JITFunction) and each.fn.__annotations__["return"] is None:
                yield each


if __name__ == "__main__":
    target = GPUTarget("cuda", ARCHITECTURE, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0, get_current_stream=lambda _: 0)
    )
    triton.JITFunction.run = compile_only
    call_transformer_kernels(kernels.load_fused())
    call_expert_kernels(kernels.load_fused())
    call_convolution_kernels(kernels.load_fused())
    assert set(compiled.values()) == set(launched_kernels())
    print(f"Triton {triton.__version__} compiled {len(compiled)} kernels for sm_{ARCHITECTURE}")
