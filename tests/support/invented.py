"""Weights that follow from their names, for tiny checkpoints. A model's own loaders say which it needs."""

import zlib

import numpy as np
import torch

from talkwire_engine import kernels
from talkwire_engine.layers.builder import Builder


class Invented(dict):
    def __init__(self, gains=(), levels=()):
        """If a name holds a key of `gains`, a matrix has that gain; if one of `levels`, a tensor lies around it."""
        self._gains, self._levels = dict(gains), dict(levels)

    def take(self, name, *shape):
        # NumPy's old generator, whose stream is frozen: the recorded outputs depend on it.
        noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        if level := _find(self._levels, name, None):
            noise = level * (1 + 0.2 * noise)
        elif len(shape) == 1:
            is_gain = name.endswith(("weight", "usage", "scale", "gamma"))
            noise = (0.02 if name.endswith("bias") else 0.2) * noise + is_gain
        elif "embedding" not in name:
            noise *= _find(self._gains, name, 0.9) / np.sqrt(np.prod(shape[1:]))
        self[name] = torch.tensor(noise, dtype=torch.float32)
        return self[name]

    @property
    def builder(self):
        return Builder(self, torch.device("cpu"), torch.float32, kernels.PLAIN)

    def in_bfloat16(self):
        return {name: tensor.bfloat16() for name, tensor in self.items()}


def _find(table, name, otherwise):
    return next((value for part, value in table.items() if part in name), otherwise)
