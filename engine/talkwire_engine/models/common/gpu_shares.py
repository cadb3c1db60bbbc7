"""Divides a GPU's memory among the models that will run on it, before any of them loads.

Alone, a model takes all that is free. With a fixed share each, several can load at once, and one that is restarted
finds its memory waiting.
"""

import multiprocessing
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from talkwire_engine.config.merge import DeployLayers, deep_merge
from talkwire_engine.errors import SetupError
from talkwire_engine.models.common.checkpoint import TorchCheckpoint

HEADROOM = 0.1  # of the free memory: no model is given it, since their sizes are estimates
GIB = 1 << 30

Models = Mapping[str, tuple[TorchCheckpoint, DeployLayers]]  # by name


class Card(NamedTuple):
    """A GPU, and its memory in bytes."""

    device: str
    free: int
    total: int


class Need(NamedTuple):
    """What one model asks of its card."""

    name: str
    card: Card
    least_bytes: int
    share: float | None = None  # of the card's memory, if the operator has set the model's own


def with_shares(models: Models, utilization: float | None) -> dict[str, DeployLayers]:
    """Return the deploy configs that now have a share. Raises `SetupError` if the models do not fit together."""
    # In a process of its own, since the server should hold neither torch nor a CUDA context.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as measurer:
        needs = measurer.submit(measure, models).result()
    by_device = defaultdict[str, list[Need]](list)
    for need in needs:
        by_device[need.card.device].append(need)
    shares = {name: share for each in by_device.values() for name, share in divide(each, utilization).items()}
    return {name: _with_share(models[name][1], share) for name, share in shares.items()}


def measure(models: Models) -> list[Need]:
    """Return the needs of those models that will run on a GPU. It reads no weights."""
    from talkwire_engine.runtime.loader import CUDA_CONTEXT_BYTES, open_loader

    needs, threads = [], 0
    for name, (checkpoint, layers) in models.items():
        deploy: Any = layers.resolve()
        deploy = layers.resolve(checkpoint.platform(deploy))
        with open_loader(checkpoint.folder, deploy, lambda *progress: None) as loader:
            if loader.device.type == "cuda":
                card = Card(str(loader.device), *loader.gpu_memory())
                least_bytes = checkpoint.least_gpu_bytes(loader, deploy) + CUDA_CONTEXT_BYTES
                needs.append(Need(name, card, least_bytes, loader.share))
                threads += deploy.distributed_executor_backend == "uni"
    if threads > 1:
        raise SetupError("several models on GPUs need a process each; leave distributed_executor_backend at mp")
    return needs


def divide(needs: Sequence[Need], utilization: float | None = None) -> dict[str, float]:
    """Give each model on one card the least that it needs, and an equal part of what is left.

    `utilization` is the share of the card for all of them together. A model with a share of its own keeps it, and is
    left out of the result, as is one that has the card to itself.
    """
    card = needs[-1].card
    fixed = sum(need.share or 0 for need in needs)
    if len(needs) > 1 and fixed > (utilization or 1) + 1e-9:
        names = " and ".join(need.name for need in needs if need.share)
        raise SetupError(
            f"gpu_memory_utilization adds up to {fixed:g} for {names} on {card.device}, which is over "
            f"{utilization or 1:g}; lower it, or leave it unset for the memory to be divided"
        )
    sharing = [need for need in needs if not need.share]
    if not sharing or (len(needs) == 1 and not utilization):
        return {}
    budget = min(card.free, (utilization or 1) * card.total) - fixed * card.total
    spare = budget - sum(need.least_bytes for need in sharing)
    if spare <= 0:
        each = ", ".join(f"{need.name} needs {need.least_bytes / GIB:.1f} GiB" for need in sharing)
        raise SetupError(
            f"{card.device} has {max(budget, 0) / GIB:.1f} GiB for these models, which is too little: {each}. "
            "Serve fewer or smaller ones, or move one with --model-args 'MODEL --device cuda:1'"
        )
    untouched = card.free - fixed * card.total - budget
    spare -= min(max(HEADROOM * card.free - untouched, 0), spare / 3)
    return {need.name: (need.least_bytes + spare / len(sharing)) / card.total for need in sharing}


def _with_share(layers: DeployLayers, share: float) -> DeployLayers:
    flags = {"talker": {"gpu_memory_utilization": share}, "code2wav": {"gpu_memory_utilization": None}}
    return replace(layers, flags=deep_merge(layers.flags, flags))
