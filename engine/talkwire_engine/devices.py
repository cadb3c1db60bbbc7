"""Which device and precision a stage runs with."""

import importlib.util

import torch

from talkwire_engine.errors import SetupError


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SetupError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from None


def platform_of(device: torch.device) -> str:
    return "rocm" if device.type == "cuda" and torch.version.hip else device.type


def find_dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        name = "bfloat16" if device.type == "cuda" and torch.cuda.is_bf16_supported(False) else "float32"
    return torch.bfloat16 if name == "bfloat16" else torch.float32


def runs_triton(device: torch.device) -> bool:
    is_recent_nvidia = platform_of(device) == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return is_recent_nvidia and importlib.util.find_spec("triton") is not None
