"""Finds the models that the flags name, with their deploy configs and their shares of a GPU."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from talkwire.config import Config, ModelEntry, ModelFlags
from talkwire.service.specs import ModelSpec, check_names
from talkwire_engine.config.merge import deep_merge, read_deploy, read_stage_overrides
from talkwire_engine.config.schema import Tree
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Report
from talkwire_engine.models.common.checkpoint import TorchCheckpoint
from talkwire_engine.models.common.gpu_shares import with_shares
from talkwire_engine.models.registry import find_model, models_in


def find_models(config: Config, tell: Callable[[str], object]) -> list[ModelSpec]:
    """Find the models and their deploy configs, and download what is missing once all have been found."""
    specs: list[ModelSpec] = []
    for entry in config.model:
        for name, source in models_in(entry.model).items():
            specs.append(_find_model(config, entry, name, source, is_default=not specs))
    check_names(specs)
    families = {spec.checkpoint.deploy_file for spec in specs}
    if len(families) > 1 and (config.deploy_config or config.stage_overrides != "{}"):
        flag = "--deploy-config" if config.deploy_config else "--stage-overrides"
        raise SetupError(f"{flag} is for one family of models, so give it as --model-args 'MODEL {flag} …'")
    for spec in specs:
        if spec.layers.ignored:
            tell(f"No effect on {spec.names[0] if len(specs) > 1 else 'this model'}: {', '.join(spec.layers.ignored)}")
        spec.checkpoint.download_weights(spec.layers)
    return specs


def _find_model(config: Config, entry: ModelEntry, name: str, source: str, is_default: bool) -> ModelSpec:
    """A model's own flags beat the server's. The server's name and task type are those of the default model."""
    if len(config.model) > 1:  # the server's is then for all the models together
        config = config.model_copy(update={"gpu_memory_utilization": None})
    checkpoint = find_model(source)
    read = partial(read_deploy, checkpoint.deploy_file, checkpoint.deploy_schema)
    layers = read(entry.deploy_config or config.deploy_config, _deploy_flags(config))
    own = read(None, _deploy_flags(entry))
    layers = replace(layers, flags=deep_merge(layers.flags, own.flags), ignored=sorted({*layers.ignored, *own.ignored}))
    general = config if is_default else entry
    names = entry.served_model_name or general.served_model_name or (name,)
    return ModelSpec(names, checkpoint, layers, entry.task_type or general.task_type)


def _deploy_flags(given: ModelFlags) -> Tree:
    return given.deploy_flags() | read_stage_overrides(given.stage_overrides)


async def sharing_gpus(config: Config, specs: Sequence[ModelSpec], report: Report) -> Sequence[ModelSpec]:
    """Give each model that shares a GPU its part of the memory that is free now."""
    models = {
        spec.names[0]: (spec.checkpoint, spec.layers)
        for spec in specs
        if spec.may_use_gpu and isinstance(spec.checkpoint, TorchCheckpoint)
    }
    utilization = config.gpu_memory_utilization if len(config.model) > 1 else None
    if len(models) < (1 if utilization else 2):
        return specs
    report("Measuring the models", 0, 1)
    shared = await asyncio.to_thread(with_shares, models, utilization)
    report("Measuring the models", 1, 1)
    return [replace(spec, layers=shared.get(spec.names[0], spec.layers)) for spec in specs]
