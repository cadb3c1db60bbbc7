"""Where a model's tensors come from. Each is asked for by name and shape, so a bad checkpoint names its fault."""

import math
import pickle
import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Protocol

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from talkwire_engine.errors import SetupError
from talkwire_engine.layers.shard_index import SHARD_INDEX, read_index


class Weights(Protocol):
    """A source of tensors by name."""

    def take(self, name: str, *shape: int) -> Tensor:
        """The tensor, in float32 on the model's device."""

    def finish(self, unused: tuple[str, ...] = ()) -> None:
        """Refuse any tensor that was not taken, unless its name begins with one of `unused`."""


class StoredWeights:
    """The tensors in a checkpoint's file."""

    def __init__(self, source: str, names: Iterable[str], read: Callable[[str], Tensor], device: torch.device) -> None:
        self._source, self._read, self._device = source, read, device
        self._left = set(names)

    @classmethod
    def open(cls, path: Path, device: torch.device) -> "StoredWeights":
        """A safetensors file, an index of several, or a file from torch, which is read as data and runs no code."""
        if path.name == SHARD_INDEX:
            return cls._open_shards(path, device)
        try:
            if path.suffix == ".safetensors":
                file = safe_open(path, "pt")
                return cls(str(path), file.keys(), file.get_tensor, device)
            saved = torch.load(path, "cpu", weights_only=True)
        except (OSError, SafetensorError) as error:
            raise SetupError(f"cannot read {path}: {error}") from None
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError):
            raise SetupError(f"cannot read {path}: it is damaged, or holds more than tensors") from None
        # Trainers wrap a model in these two ways.
        tensors = {name.removeprefix("generator."): each for name, each in saved.get("state_dict", saved).items()}
        return cls(str(path), tensors, tensors.pop, device)

    @classmethod
    def _open_shards(cls, index: Path, device: torch.device) -> "StoredWeights":
        """A shard is opened when a tensor of its own is first taken, so the others need not be there."""
        files, shard = read_index(index), cache(lambda file: cls.open(index.with_name(file), device))
        return cls(str(index), files, lambda name: shard(files[name])._pop(name), device)

    def _pop(self, name: str) -> Tensor:
        if name not in self._left:
            raise SetupError(f"{self._source} has no tensor {name}")
        self._left.remove(name)
        return self._read(name)

    def take(self, name: str, *shape: int) -> Tensor:
        tensor = self._pop(name)
        if tensor.shape != shape:
            raise SetupError(f"{self._source}: {name} is {list(tensor.shape)}, but the config implies {list(shape)}")
        return tensor.to(self._device).float()

    def finish(self, unused: tuple[str, ...] = ()) -> None:
        if extra := sorted(name for name in self._left if not name.startswith(unused)):
            raise SetupError(f"{self._source} has {len(extra)} tensors that the config has no place for: {extra[0]}, …")


class Renamed:
    """Gives a layer some of its tensors from under other names."""

    def __init__(self, weights: Weights, stored_names: Mapping[str, str]) -> None:
        self._weights, self._stored_names = weights, stored_names

    def take(self, name: str, *shape: int) -> Tensor:
        return self._weights.take(self._stored_names.get(name, name), *shape)

    def finish(self, unused: tuple[str, ...] = ()) -> None:
        self._weights.finish(unused)


class WeightNormed:
    """Folds the weights of convolutions that are stored as a gain and a direction."""

    def __init__(self, weights: Weights, gain: str, direction: str) -> None:
        self._weights, self._gain, self._direction = weights, gain, direction

    def take(self, name: str, *shape: int) -> Tensor:
        if len(shape) != 3 or not name.endswith(".weight"):
            return self._weights.take(name, *shape)
        prefix = name.removesuffix("weight")
        direction = self._weights.take(prefix + self._direction, *shape)
        length: Tensor = torch.linalg.vector_norm(direction, dim=(1, 2), keepdim=True)
        return direction * (self._weights.take(prefix + self._gain, shape[0], 1, 1) / length)

    def finish(self, unused: tuple[str, ...] = ()) -> None:
        self._weights.finish(unused)


class CountedWeights:
    """Makes tensors that take no memory, and counts their numbers. It sizes a model before its weights are there."""

    def __init__(self) -> None:
        self.numbers = 0

    def take(self, name: str, *shape: int) -> Tensor:
        self.numbers += math.prod(shape)
        return torch.empty(shape, device="meta")

    def finish(self, unused: tuple[str, ...] = ()) -> None:
        pass


class RandomWeights:
    """For timing. Each tensor follows from its name, and is scaled so that signals neither vanish nor blow up."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def take(self, name: str, *shape: int) -> Tensor:
        generator = torch.Generator(self._device).manual_seed(zlib.crc32(name.encode()))
        noise = torch.randn(shape, generator=generator, device=self._device)
        if "scale_embed" in name:
            return 1 + 0.1 * noise
        if len(shape) > 1:
            gain = 0.9 if shape[0] > 1 else 0.02  # one output is the waveform, which should not clip
            return noise if "embedding" in name else noise * (gain / math.sqrt(math.prod(shape[1:])))
        is_gain = name.endswith(("weight", "usage", "scale", "gamma"))
        return 1 + 0.1 * noise if is_gain else 0.02 * noise

    def finish(self, unused: tuple[str, ...] = ()) -> None:
        pass
