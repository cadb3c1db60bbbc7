"""Checks and times a model on a GPU. docs/performance.md holds its figures.

    python benchmarks/gpu.py Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice [--only tests precision stages ...]
    python benchmarks/gpu.py Qwen/Qwen3-TTS-12Hz-1.7B-Base --only cloning
    python benchmarks/gpu.py openbmb/VoxCPM2 --only agreement stages streams    # or CosyVoice3
    python benchmarks/gpu.py openbmb/VoxCPM2 --only small_card --free-gib 12 --turns 64
    python benchmarks/gpu.py Qwen/Qwen3-Omni-30B-A3B-Instruct --only precision agreement stages streams
    python benchmarks/gpu.py fishaudio/s2-pro --only precision agreement stages streams    # non-commercial weights

The weights are random, so only the model's configs and tokenizer are needed. It exits with 1 if a check fails.
"""

import argparse
import gc
import subprocess
import sys
import time
from pathlib import Path

GPU_TESTS = [
    "tests/engine/test_kernels.py",
    "tests/engine/test_hopper_kernels.py",
    "tests/engine/test_overlap.py",
    "tests/engine/test_experts.py",
    "tests/voices/test_cloning.py",
    *(f"tests/models/test_{name}.py" for name in ("qwen_reference", "cosyvoice3", "voxcpm2", "model_contract")),
    *(f"tests/models/test_{name}.py" for name in ("sharded_models", "qwen3_omni", "fish_speech")),
]


def tests(model: str, folder: Path) -> bool:
    """In float32 on tiny checkpoints: kernels equal their twins, and every mode gives upstream's codes."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-n", "8", "-k", "not piper", *GPU_TESTS]
    return subprocess.run(command, cwd=Path(__file__).parent.parent).returncode == 0


def main() -> None:
    # Each process of a load imports this file again, and torch would cost it seconds.
    import torch

    from capacity import capacity, cloning, overload, workloads
    from in_process import agreement, precision, saturated, stages
    from served import conversations, eager, latency, small_card, streams

    usual = (tests, precision, stages, saturated, latency, eager)
    usual += (workloads, overload, capacity, conversations, small_card)
    parts = {part.__name__: part for part in (*usual, cloning, agreement, streams)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a hub id or a folder")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts)[: len(usual)])
    parser.add_argument("--free-gib", type=int, default=8, help="for small_card: the memory that is left free")
    parser.add_argument("--turns", type=int, default=32, help="for small_card: how many are spoken at once")
    parser.add_argument("--results", type=Path, default=Path("results"), help="the folder for full figures")
    arguments = parser.parse_args()
    arguments.results.mkdir(exist_ok=True)
    sys.stdout.reconfigure(line_buffering=True)
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    options = {"small_card": (arguments.free_gib, arguments.turns)}
    failed = []
    for name in arguments.only:
        print(f"\n== {name}: {parts[name].__doc__}")
        began = time.monotonic()
        try:
            passed = parts[name](arguments.model, arguments.results, *options.get(name, ()))
        except Exception:  # one broken part should not cost the others' figures
            sys.excepthook(*sys.exc_info())
            passed = False
        print(f"-- {'passed' if passed else 'FAILED'} in {time.monotonic() - began:.0f} s")
        failed += [] if passed else [name]
        gc.collect()
        torch.cuda.empty_cache()
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
