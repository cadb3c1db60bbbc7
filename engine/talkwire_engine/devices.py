"""Which device and precision a stage runs with."""

import importlib.util

import torch

from talkwire_engine.errors import SetupError


def find_device(name: str) -> torch.device:
    if name == "auto":
        found = torch.accelerator.current_accelerator(check_available=True)
        name = found.type if found and found.type != "mps" else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SetupError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from None


def platform_of(device: torch.device) -> str:
    return "rocm" if device.type == "cuda" and torch.version.hip else device.type


def find_dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        name = "bfloat16" if _has_bfloat16(device) else "float32"
    return torch.bfloat16 if name == "bfloat16" else torch.float32


def _has_bfloat16(device: torch.device) -> bool:
    return torch.cuda.is_bf16_supported(False) if device.type == "cuda" else device.type in ("xpu", "npu")


def runs_triton(device: torch.device) -> bool:
    is_recent_nvidia = platform_of(device) == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return is_recent_nvidia and importlib.util.find_spec("triton") is not None
