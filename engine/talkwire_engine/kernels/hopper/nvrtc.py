"""Compiles CUDA C and launches it, with the NVRTC and the driver bindings that torch's CUDA builds install."""

import ctypes
import hashlib
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from triton.runtime.cache import get_cache_manager

with suppress(ImportError):  # without them, `is_hopper` is false
    from cuda.bindings import driver, nvrtc

HEADERS = ["numbers.cuh", "heads.cuh"]


@cache
def is_hopper(device: torch.device, least_multiprocessors: int = 1) -> bool:
    """Whether this folder's kernels can be compiled for the device, and run on it."""
    if device.type != "cuda" or not torch.version.cuda or not find_spec("cuda"):
        return False
    gpu = torch.cuda.get_device_properties(device)
    return bool((gpu.major, gpu.minor) == (9, 0) and gpu.multi_processor_count >= least_multiprocessors)


class Kernel:
    """A loaded kernel. If it is `cooperative`, the driver holds a launch back until all its blocks can be resident."""

    def __init__(self, cubin: bytes, name: str, threads: int, shared_bytes: int, cooperative: bool = False) -> None:
        self._function = _checked(driver.cuModuleGetFunction(_checked(driver.cuModuleLoadData(cubin)), name.encode()))
        self._block, self._cooperative = (threads, 1, 1, shared_bytes), cooperative
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(driver.cuFuncSetAttribute(self._function, limit, shared_bytes))

    def launch(self, grid: tuple[int, int], *arguments: Tensor | int | float | None) -> None:
        """Queue the kernel on torch's current stream, which may be capturing a graph. None is a null pointer."""
        values = tuple(each.data_ptr() if isinstance(each, Tensor) else each or 0 for each in arguments)
        types = tuple({int: ctypes.c_int, float: ctypes.c_float}.get(type(each), ctypes.c_void_p) for each in arguments)
        stream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
        call = self._function, *grid, 1, *self._block, stream, (values, types)
        _checked(driver.cuLaunchCooperativeKernel(*call) if self._cooperative else driver.cuLaunchKernel(*call, 0))


def compile_cubin(file: str, **defines: int) -> bytes:
    """Compile a file of this folder. The result is kept beside Triton's own kernels for the next start."""
    source, *headers = ((files(__package__) / name).read_bytes() for name in (file, *HEADERS))
    options = ["-arch=sm_90a", "-std=c++17", *(f"-D{name}={value}" for name, value in defines.items())]
    key = hashlib.sha256(repr((source, headers, options, nvrtc.nvrtcVersion())).encode()).hexdigest()
    store = get_cache_manager(key)
    if path := store.get_file("kernel.cubin"):
        return Path(path).read_bytes()
    names = [name.encode() for name in HEADERS]
    program = _checked(nvrtc.nvrtcCreateProgram(source, file.encode(), len(names), headers, names))
    if nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])[0]:
        log = bytes(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
        nvrtc.nvrtcGetProgramLog(program, log)
        raise RuntimeError(log.decode())
    cubin = bytes(_checked(nvrtc.nvrtcGetCUBINSize(program)))
    _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    nvrtc.nvrtcDestroyProgram(program)
    store.put(cubin, "kernel.cubin")
    return cubin


def _checked(answer: tuple[Any, ...]) -> Any:
    """The bindings return a status, and then the result if there is one."""
    status, *results = answer
    if status:
        raise RuntimeError(f"CUDA failed with {status.name}")
    return results[0] if results else None
