"""Puts a torch model on its device: each stage's precision, kernels and stream, the memory left, and the warm-up."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from talkwire_engine import kernels
from talkwire_engine.config.schema import TorchDeploy, TorchStage
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import MAX_CLIP_SECONDS, PAGE_POSITIONS, Cloner, Code2Wav, Report, Stages, Talker
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.weights import CountedWeights, RandomWeights, StoredWeights
from talkwire_engine.messages import Clip
from talkwire_engine.runtime.devices import describe, find_device, find_dtype, platform_of, why_no_triton
from talkwire_engine.runtime.diagnosis import require_build_tools
from talkwire_engine.runtime.graphs import URGENT, USUAL, DeviceStream

HOST_BYTES = 5 << 30  # which a CPU touches only as far as it is used
CUDA_CONTEXT_BYTES = 700 << 20

WarmUp = Callable[[], None]
Net = TypeVar("Net")


class Sizes(NamedTuple):
    """How many slots and KV pages fit."""

    turns: int
    pages: int


class StageRuntime:
    """One stage's dtype, kernels and CUDA stream."""

    def __init__(self, config: TorchStage, device: torch.device, priority: int) -> None:
        no_kernels = why_no_triton(device) if config.triton_kernels else "triton_kernels is off"
        self.why_no_graphs = no_kernels or ("enforce_eager is set" if config.enforce_eager else None)
        fused = not no_kernels
        if fused:
            require_build_tools()
        self.dtype = find_dtype(config.dtype, device)
        self.kernels = kernels.load_fused() if fused else kernels.PLAIN
        # The plain kernels look at their indices on the host, which a graph cannot do.
        self.stream = DeviceStream(device, graphs=not self.why_no_graphs, priority=priority, pads=fused)

    def measure(self, make: Callable[[Builder], Net]) -> tuple[Net, int]:
        """Build a network without its weights, and return it with the bytes that they will take."""
        weights = CountedWeights()
        net = make(Builder(weights, torch.device("meta"), self.dtype, kernels.PLAIN))
        return net, weights.numbers * self.dtype.itemsize

    def __str__(self) -> str:
        eager = "eager" if self.kernels is kernels.PLAIN else "eager with Triton"
        return f"{'on CUDA graphs' if self.stream.graphs else eager} in {str(self.dtype).removeprefix('torch.')}"


class ModelLoader:
    """What a family's `stages.py` loads its model with: it opens weights, shares out memory, and warms up."""

    def __init__(self, folder: Path, deploy: TorchDeploy, device: torch.device, report: Report) -> None:
        self.folder, self.device, self._deploy, self._report = folder, device, deploy, report
        self.talker = StageRuntime(deploy.talker, device, USUAL)
        self.code2wav = StageRuntime(deploy.code2wav, device, URGENT)

    def builder(self, stage: StageRuntime, file: str) -> Builder:
        self._report("Loading weights", int(stage is self.code2wav), 2)
        is_dummy = self._deploy.load_format == "dummy"
        weights = RandomWeights(self.device) if is_dummy else StoredWeights.open(self.folder / file, self.device)
        return Builder(weights, self.device, stage.dtype, stage.kernels)

    @property
    def share(self) -> float | None:
        """The share of the GPU's memory that the two stages may take together, if one is set."""
        talker, code2wav = self._deploy.talker.gpu_memory_utilization, self._deploy.code2wav.gpu_memory_utilization
        return talker and talker + (code2wav or 0)

    def gpu_memory(self) -> tuple[int, int]:
        """Return the GPU's free bytes, and all its bytes."""
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.device)

    def room(self) -> int:
        """The bytes that may still be taken."""
        if self.device.type != "cuda":
            return HOST_BYTES
        free, total = self.gpu_memory()
        return int(min(free, (self.share or 1) * total - torch.cuda.memory_reserved(self.device) - CUDA_CONTEXT_BYTES))

    def require_memory(self, needed: int) -> None:
        """Raise `SetupError` if a GPU has less than `needed` bytes for the model."""
        if self.device.type == "cuda" and (room := self.room()) < needed:
            raise self.out_of_memory(needed - room)

    def out_of_memory(self, missing: int) -> SetupError:
        """The error for a device that has `missing` bytes too few."""
        return SetupError(
            f"{self.device} is out of memory: this model needs at least {max(missing / 2**30, 0.1):.1f} GiB more. "
            "Stop other programs on the GPU (`nvidia-smi` lists them), raise --gpu-memory-utilization if it is set, "
            "or serve a smaller model"
        )

    def fit(self, room: int, turn_bytes: int, page_bytes: int, usual_positions: int) -> Sizes:
        """Share `room` between turns and the talker's KV cache. `usual_positions` is an average over a turn's life."""
        stage, usual_pages = self._deploy.talker, usual_positions // PAGE_POSITIONS
        one_context = -(-stage.max_model_len // PAGE_POSITIONS)
        fitting = min(room // (turn_bytes + usual_pages * page_bytes), (room - one_context * page_bytes) // turn_bytes)
        if fitting < 1:
            raise self.out_of_memory(turn_bytes + one_context * page_bytes - room)
        turns = min(stage.max_num_seqs, fitting)
        # A few turns may all be long, while many average out.
        wanted = max(turns * usual_pages, min(turns, 64) * one_context)
        return Sizes(turns, min(wanted, (room - turns * turn_bytes) // page_bytes))

    def clip_warm_ups(self, cloner: Cloner, clip_rate: int) -> list[WarmUp]:
        """A GPU loads each kernel when it is first used, and which are used depends on a clip's length."""

        def try_clip(seconds: float) -> None:
            noise = np.random.default_rng(0).standard_normal(int(seconds * clip_rate), np.float32)
            cloner.encode_clip("", Clip(0.1 * noise, clip_rate, in_context=True))
            cloner.evict_clip("")

        lengths = (MAX_CLIP_SECONDS + 0.5, 20, 14, 10, 7, 5, 3, 1.3) if self.device.type != "cpu" else ()
        return [partial(try_clip, seconds) for seconds in lengths]

    def finish(
        self, talker: Talker, code2wav: Code2Wav, cloner: Cloner | None, turns: int, warm_ups: list[WarmUp]
    ) -> Stages:
        self._report("Loading weights", 2, 2)
        self._wait()  # the stages' streams do not wait for the one that loaded
        gc.collect()  # freeing an earlier model's graphs in the middle of a capture would spoil it
        for done, warm_up in enumerate(warm_ups):
            self._report("Warming up", done, len(warm_ups))
            warm_up()
        self._report("Warming up", len(warm_ups), len(warm_ups))
        graphs = self.talker.stream.graphs, self.code2wav.stream.graphs
        stages = f"the talker {self.talker}, code2wav {self.code2wav}"
        summary = f"on {describe(self.device)}: {stages}, for up to {turns} turns"
        if reason := self.talker.why_no_graphs or self.code2wav.why_no_graphs:
            summary += f" (no CUDA graphs, since {reason})"
        on_gpu = self.device.type != "cpu"
        return Stages(talker, code2wav, turns, all(graphs), summary, any(graphs), cloner, self._wait, on_gpu=on_gpu)

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def platform(deploy: TorchDeploy) -> str:
    return platform_of(find_device(deploy.device))


@contextmanager
def open_loader(folder: Path, deploy: TorchDeploy, report: Report) -> Iterator[ModelLoader]:
    device = find_device(deploy.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        yield ModelLoader(folder, deploy, device, report)
    except torch.OutOfMemoryError:
        raise SetupError(f"{device} is out of memory; free some, or lower max_num_seqs in a deploy file") from None
