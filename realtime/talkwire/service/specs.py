"""The models that a server is to load, and which engine runs each."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from talkwire_engine.config.merge import DeployLayers
from talkwire_engine.config.schema import Deploy
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Checkpoint, SharesEngine


@dataclass(frozen=True)
class ModelSpec:
    """One model as the operator gave it."""

    names: tuple[str, ...]  # that clients call it by; the first is the one in lists and logs
    checkpoint: Checkpoint
    layers: DeployLayers
    task_type: str | None = None  # that it must turn out to have

    @property
    def may_use_gpu(self) -> bool:
        return bool(getattr(self.layers.resolve(), "device", "cpu") != "cpu")


@dataclass(frozen=True)
class EngineSpec:
    """What one engine loads."""

    name: str  # that of its first model
    checkpoint: Checkpoint
    layers: DeployLayers
    models: tuple[int, ...]  # their places in the server's list


def short_name(name: str) -> str:
    """Return a model's name without its owner, folder or scheme, such as `en_US-john-medium`."""
    return re.split(r"[/\\:]", name.rstrip("/\\"))[-1].removesuffix(".onnx")


def check_names(models: Sequence[ModelSpec]) -> None:
    """Raise `SetupError` unless a client can tell the models apart."""
    uses = Counter(name for model in models for name in {*model.names, short_name(model.names[0]).lower()})
    for model in models:
        for name in (*model.names, short_name(model.names[0])):
            if max(uses[name], uses[name.lower()]) > 1:
                raise SetupError(
                    f"two models are called {name!r}; leave one out, or rename it with "
                    "--model-args 'MODEL --served-model-name NAME'"
                )


def plan_engines(models: Sequence[ModelSpec]) -> list[EngineSpec]:
    """Give each model an engine: one that it can share with an earlier model, or else its own."""
    engines: list[EngineSpec] = []
    for place, model in enumerate(models):
        for number, engine in enumerate(engines):
            if shared := _shared_checkpoint(engine, model):
                engines[number] = replace(engine, checkpoint=shared, models=(*engine.models, place))
                break
        else:
            engines.append(EngineSpec(model.names[0], model.checkpoint, model.layers, (place,)))
    return engines if len(engines) == 1 else list(map(_in_own_process, engines))


def deploys_on(models: Sequence[ModelSpec], platforms: Sequence[str]) -> list[Deploy]:
    """Return each model's deploy config, given the platform that each engine has reported."""
    engines = zip(plan_engines(models), platforms, strict=True)
    platform_of = {place: platform for engine, platform in engines for place in engine.models}
    return [model.layers.resolve(platform_of[place]) for place, model in enumerate(models)]


def describe(models: Sequence[ModelSpec], summaries: Sequence[str]) -> str:
    """Say for the start-up line where each model runs, given each engine's summary."""
    lines = []
    for engine, summary in zip(plan_engines(models), summaries, strict=True):
        names = ", ".join(models[place].names[0] for place in engine.models)
        lines.append(f"{names} {'are' if len(engine.models) > 1 else 'is'} running {summary}")
    return ".\n".join(lines)


def _shared_checkpoint(engine: EngineSpec, model: ModelSpec) -> Checkpoint | None:
    if isinstance(engine.checkpoint, SharesEngine) and _engine_keys(engine.layers) == _engine_keys(model.layers):
        return engine.checkpoint.together_with(model.checkpoint)
    return None


def _engine_keys(layers: DeployLayers) -> dict[str, object]:
    """Sampling values travel with each turn, so models that differ only in those can share an engine."""
    return layers.resolve().model_dump(exclude={"talker": {"default_sampling_params"}})


def _in_own_process(engine: EngineSpec) -> EngineSpec:
    """An engine that crashed on a thread would take the others with it, so a process becomes the default."""
    defaults = engine.layers.defaults | {"distributed_executor_backend": "mp"}
    return replace(engine, layers=replace(engine.layers, defaults=defaults))
