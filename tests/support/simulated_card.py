"""Loads a full-size model without a GPU, and counts the memory that torch's CUDA allocator would hold for it.

Tensors are on the meta device, and the fused kernels allocate their results but launch nothing.
"""

import gc
import weakref
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime.jit import KernelInterface

from talkwire_engine.config.merge import read_deploy
from talkwire_engine.layers.weights import CountedWeights
from talkwire_engine.models.fish_speech.cloner import FishCloner
from talkwire_engine.models.qwen3_tts.cloner import QwenCloner
from talkwire_engine.models.registry import find_model
from talkwire_engine.models.voxcpm2.cloner import VoxCloner
from talkwire_engine.runtime import loader
from talkwire_engine.runtime.graphs import GraphRunner

MIB = 1 << 20
LARGEST_GRAPHS = 2  # the smaller ones fit in their memory


@dataclass
class Block:
    size: int
    is_free: bool = True


class Pool:
    """The segments of one stream, or of one set of graphs. A request takes the smallest free block that holds it."""

    def __init__(self):
        self._small, self._large = [], []

    @property
    def reserved(self):
        return sum(block.size for segment in self._small + self._large for block in segment)

    def allocate(self, size):
        """Returns the function that frees it."""
        size = round_up(max(size, 1), 512)
        segments, least_rest = (self._small, 512) if size <= MIB else (self._large, MIB + 1)
        free = [
            (each, at) for each in segments for at, block in enumerate(each) if block.is_free and block.size >= size
        ]
        if not free:
            segments.append(
                [Block(2 * MIB if size <= MIB else 20 * MIB if size < 10 * MIB else round_up(size, 2 * MIB))]
            )
            free = [(segments[-1], 0)]
        segment, at = min(free, key=lambda place: place[0][place[1]].size)
        block = segment[at]
        if block.size - size >= least_rest:
            segment.insert(at + 1, Block(block.size - size))
            block.size = size
        block.is_free = False
        return partial(self._free, segment, block)

    def empty_cache(self):
        for segments in (self._small, self._large):
            segments[:] = [segment for segment in segments if not all(block.is_free for block in segment)]

    @staticmethod
    def _free(segment, block):
        block.is_free = True
        for at in reversed(range(1, len(segment))):
            if segment[at - 1].is_free and segment[at].is_free:
                segment[at - 1].size += segment.pop(at).size


def round_up(size, multiple):
    return -(-size // multiple) * multiple


class SimulatedCard(TorchDispatchMode):
    """Has a pool for what is loaded, one for each stream's graphs, and one for the clips."""

    def __init__(self, free_bytes):
        super().__init__()
        self._free_bytes, self._storages = free_bytes, set()
        self._loaded, self._clips, self._graphs = Pool(), Pool(), defaultdict(Pool)
        self._pool = self._loaded
        self._clip_bytes = 0
        self.least_bytes = 0  # that the model asked for before it was loaded

    @property
    def graph_bytes(self):
        return sum(pool.reserved for pool in self._graphs.values())

    def bytes_left(self):
        gc.collect()
        self._loaded.empty_cache()
        return self._free_bytes - self._loaded.reserved - self._clips.reserved - self.graph_bytes

    def load(self, folder, monkeypatch, **talker):
        """Returns the stages as on an Ampere card, with default settings but for `talker`."""
        monkeypatch.setattr(KernelInterface, "__getitem__", lambda kernel, grid: lambda *arguments, **options: None)
        monkeypatch.setattr(loader, "why_no_triton", lambda device: None)
        monkeypatch.setattr(loader, "require_build_tools", lambda: None)
        monkeypatch.setattr(loader, "find_dtype", lambda name, device: torch.bfloat16)
        monkeypatch.setattr(loader, "RandomWeights", lambda device: CountedWeights())
        monkeypatch.setattr(loader.ModelLoader, "room", lambda _: self.bytes_left())
        monkeypatch.setattr(GraphRunner, "warm_ups", lambda runner: [partial(self._capture, runner)])
        monkeypatch.setattr(torch.cuda, "graph_pool_handle", object)
        monkeypatch.setattr(torch, "inference_mode", torch.no_grad)  # which lets each operation be seen in its parts
        checkpoint = find_model(str(folder))
        flags = {"load_format": "dummy", "talker": talker}
        deploy = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, None, flags).resolve()
        model_loader = loader.ModelLoader(folder, deploy, torch.device("meta"), lambda *_: None)
        self.least_bytes = checkpoint.least_gpu_bytes(model_loader, deploy)
        for cloner in (QwenCloner, FishCloner, VoxCloner):
            monkeypatch.setattr(cloner, "evict_clip", lambda cloner, key: self._measure_clip(cloner._clips.pop(key)))
        with self:
            stages = checkpoint.stages(model_loader, deploy)
        if stages.cloner:  # at worst the cache is full of the longest clips, and each turn has one of its own
            cached_clips = min(deploy.talker.max_cached_voices, stages.max_cached_clips)
            self._free_bytes -= self._clip_bytes * (cached_clips + stages.max_turns)
        return stages

    def _measure_clip(self, clip):
        storages = [leaf.untyped_storage() for leaf in tree_leaves(clip) if isinstance(leaf, torch.Tensor)]
        self._clip_bytes = max(self._clip_bytes, sum({each._cdata: each.nbytes() for each in storages}.values()))

    def _capture(self, runner):
        self._pool = self._graphs[runner.stream]
        for size in runner._sizes[::-1][:LARGEST_GRAPHS]:
            runner._function(torch.empty(len(runner._idle), size, dtype=torch.int64, device="meta"))
        self._pool = self._clips  # their warm-up comes last

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        # What the host reads back has no values here.
        if operation is torch.ops.aten._local_scalar_dense.default and arguments[0].is_meta:
            return 0
        if operation is torch.ops.aten._to_copy.default and options.get("device") == torch.device("cpu"):
            return torch.zeros_like(arguments[0], device="cpu")
        result = operation(*arguments, **options)
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and tensor.is_meta:
                self._count(tensor.untyped_storage())
        return result

    def _count(self, storage):
        if storage._cdata not in self._storages:
            self._storages.add(storage._cdata)
            weakref.finalize(storage, self._storages.discard, storage._cdata)
            weakref.finalize(storage, self._pool.allocate(storage.nbytes()))
