"""Explains why a GPU or its kernels cannot be used, and which command mends that."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch

from talkwire_engine.errors import SetupError

PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA_VENDOR, DISPLAY_CLASS = "0x10de", "0x03"
OLDEST_DRIVER = {"12": 525, "13": 580}  # for each major version of CUDA


def refuse_unusable_gpu() -> None:
    """Raise `SetupError` if the machine has an NVIDIA GPU. Call it when torch has found none."""
    driver = _driver_version()
    if not driver and not _has_nvidia_card():
        return
    raise SetupError(
        f"this machine has an NVIDIA GPU, but torch cannot use it: {_cause(driver)}. "
        "To run on the CPU, which is far slower than real time, pass --device cpu"
    )


def require_build_tools() -> None:
    """Raise `SetupError` unless Triton can compile the small C launcher that each of its kernels needs."""
    if not (shutil.which(os.environ["CC"]) if "CC" in os.environ else shutil.which("gcc") or shutil.which("clang")):
        raise SetupError(
            "the GPU kernels need a C compiler, and none was found. "
            "Install one with `sudo apt install build-essential` or `sudo dnf install gcc`"
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        python = f"python{sys.version_info.major}.{sys.version_info.minor}"
        raise SetupError(
            "the GPU kernels need Python's headers, and Python.h was not found. "
            f"Install them with `sudo apt install {python}-dev` or `sudo dnf install {python}-devel`"
        )


def _cause(driver: str | None) -> str:
    if not driver:
        return "`nvidia-smi` fails, so it has no working driver. Run `sudo ubuntu-drivers install`, and reboot"
    if not torch.version.cuda:
        return f"torch {torch.__version__} is built without CUDA. Run `pip install --force-reinstall torch`"
    needed = OLDEST_DRIVER.get(torch.version.cuda.partition(".")[0], 0)
    if int(driver.partition(".")[0]) < needed:
        return (
            f"its driver is {driver}, and torch's CUDA {torch.version.cuda} needs {needed} or newer. "
            f"Run `sudo apt install nvidia-driver-{needed}`, or install a build of torch for an older CUDA"
        )
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return "CUDA_VISIBLE_DEVICES hides it. Run `unset CUDA_VISIBLE_DEVICES`"
    return "CUDA does not start. For its own message, run `python -c 'import torch; torch.cuda.init()'`"


def _driver_version() -> str | None:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.partition("\n")[0]
    except (OSError, subprocess.SubprocessError):
        return None


def _has_nvidia_card() -> bool:
    """Look on the PCI bus, which shows a card that has no driver too."""
    return any(
        vendor.read_text().strip() == NVIDIA_VENDOR and vendor.with_name("class").read_text().startswith(DISPLAY_CLASS)
        for vendor in PCI_DEVICES.glob("*/vendor")
    )
