"""Compiles CUDA C and launches it, with the NVRTC and the driver bindings that torch's CUDA builds install."""

import ctypes
import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from cuda.bindings import driver, nvrtc
from torch import Tensor
from triton.runtime.cache import get_cache_manager


class CooperativeKernel:
    """A kernel whose blocks are all resident at once. The driver holds a launch back until they can be."""

    def __init__(self, cubin: bytes, name: str, blocks: int, threads: int, shared_bytes: int) -> None:
        self._function = _checked(driver.cuModuleGetFunction(_checked(driver.cuModuleLoadData(cubin)), name.encode()))
        self._shape = (blocks, 1, 1, threads, 1, 1, shared_bytes)
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(driver.cuFuncSetAttribute(self._function, limit, shared_bytes))

    def launch(self, *arguments: Tensor | int | float) -> None:
        """Queue the kernel on torch's current stream, which may be capturing a graph."""
        values = tuple(each.data_ptr() if isinstance(each, Tensor) else each for each in arguments)
        types = tuple({int: ctypes.c_int, float: ctypes.c_float}.get(type(each), ctypes.c_void_p) for each in arguments)
        stream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
        _checked(driver.cuLaunchCooperativeKernel(self._function, *self._shape, stream, (values, types)))


def compile_cubin(source: str, options: Sequence[str]) -> bytes:
    """Return the compiled source, which is kept beside Triton's own kernels for the next start."""
    cache = get_cache_manager(hashlib.sha256(repr((source, options, nvrtc.nvrtcVersion())).encode()).hexdigest())
    if path := cache.get_file("kernel.cubin"):
        with open(path, "rb") as file:
            return file.read()
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    if nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])[0]:
        log = bytes(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
        nvrtc.nvrtcGetProgramLog(program, log)
        raise RuntimeError(log.decode())
    cubin = bytes(_checked(nvrtc.nvrtcGetCUBINSize(program)))
    _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    nvrtc.nvrtcDestroyProgram(program)
    cache.put(cubin, "kernel.cubin")
    return cubin


def _checked(answer: tuple[Any, ...]) -> Any:
    """The bindings return a status, and then the result if there is one."""
    status, *results = answer
    if status:
        raise RuntimeError(f"CUDA failed with {status.name}")
    return results[0] if results else None
