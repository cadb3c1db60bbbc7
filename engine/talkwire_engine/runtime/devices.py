"""Which device and precision a stage runs with."""

import importlib.util

import torch

from talkwire_engine.errors import SetupError
from talkwire_engine.runtime.diagnosis import refuse_unusable_gpu


def find_device(name: str) -> torch.device:
    """Return the device that --device names. `auto` is the CPU only on a machine with no GPU."""
    if name == "auto":
        found = torch.accelerator.current_accelerator(check_available=True)
        name = found.type if found and found.type != "mps" else "cpu"
        if name == "cpu":
            refuse_unusable_gpu()
    elif name.startswith("cuda") and not torch.cuda.is_available():
        refuse_unusable_gpu()
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SetupError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from None


def describe(device: torch.device) -> str:
    """Name the device for the start-up line, with a GPU's model and memory."""
    if device.type != "cuda":
        return str(device)
    card = torch.cuda.get_device_properties(device)
    return f"{device} ({card.name}, {card.total_memory / 2**30:.0f} GiB)"


def platform_of(device: torch.device) -> str:
    return "rocm" if device.type == "cuda" and torch.version.hip else device.type


def find_dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        name = "bfloat16" if _has_bfloat16(device) else "float32"
    return torch.bfloat16 if name == "bfloat16" else torch.float32


def _has_bfloat16(device: torch.device) -> bool:
    return torch.cuda.is_bf16_supported(False) if device.type == "cuda" else device.type in ("xpu", "npu")


def why_no_triton(device: torch.device) -> str | None:
    """Return the reason why the Triton kernels cannot run on `device`, or None if they can."""
    if platform_of(device) != "cuda":
        return "its kernels need an NVIDIA GPU"
    major, minor = torch.cuda.get_device_capability(device)
    if major < 8:
        card = torch.cuda.get_device_name(device)
        return f"its kernels need compute capability 8.0, and the {card} has {major}.{minor}"
    if not importlib.util.find_spec("triton"):
        return "Triton is not installed; run `pip install triton`"
    return None
