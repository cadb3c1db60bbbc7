"""Finds the model that a name on the command line means."""

import importlib.util
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Checkpoint
from talkwire_engine.layers.shard_index import SHARD_INDEX, UNSHARDED
from talkwire_engine.models import cosyvoice3, fish_speech, piper, qwen3_omni, qwen3_tts, voxcpm2
from talkwire_engine.models.common import hub
from talkwire_engine.models.common.checkpoint import TorchCheckpoint
from talkwire_engine.models.piper import catalogue
from talkwire_engine.models.piper.config import VOICE_NAME
from talkwire_engine.validation import read_json

TORCH_MODELS: dict[str, type[TorchCheckpoint]] = {
    "qwen3_tts": qwen3_tts.Qwen3TTS,
    "qwen3_omni_moe": qwen3_omni.Qwen3Omni,
    "cosyvoice3": cosyvoice3.CosyVoice3,
    "voxcpm2": voxcpm2.VoxCPM2,
    "fish_qwen3_omni": fish_speech.FishSpeech,
}
MODEL_MARKS = ("config.json", "cosyvoice3.yaml")  # a folder with one of these is a large model
OTHER_NAMES = {"voxcpm": "VoxCPM version 1"}


class _Kind(BaseModel):
    model_type: str | None = None
    architecture: str | None = None


def downloadable_voices() -> dict[str, catalogue.HubVoice]:
    """Return the Piper voices on the model hub, by the names that `find_model` takes. Raises `SetupError`."""
    return {f"piper:{voice.key}": voice for voice in catalogue.hub_voices()}


def models_in(name: str) -> dict[str, str]:
    """Return the one model that a name means, or each voice in a folder of Piper voices.

    The keys are what clients call them, and the values are for `find_model`.
    """
    folder = Path(os.path.expanduser(name.removeprefix("piper:")))
    is_one_model = not name.startswith("piper:") and any((folder / file).exists() for file in MODEL_MARKS)
    if is_one_model or not (name.removeprefix("piper:") and folder.is_dir()):
        return {name: name}
    paths = catalogue.voices_in(folder)
    found = {f"piper:{path.stem}": str(path) for path in paths}
    if len(found) < len(paths):
        twice = next(path for path in paths if found[f"piper:{path.stem}"] != str(path))
        raise SetupError(f"{folder} holds two voices called {twice.stem}; remove or rename {twice}")
    if not (found or VOICE_NAME.fullmatch(name.removeprefix("piper:"))):
        raise SetupError(f"{folder} holds neither a model's config.json nor a Piper voice's .onnx and .onnx.json")
    return found or {name: name}


def find_model(name: str) -> Checkpoint:
    """Find piper:VOICE, a Piper .onnx file, a folder or a hub id. A large model's weights are not downloaded yet."""
    if name.startswith("piper:") or name.endswith(".onnx"):
        return piper.Piper.find(name.removeprefix("piper:"))
    folder = Path(os.path.expanduser(name))
    is_local = folder.is_dir()
    if not is_local and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise SetupError(f"{name} is not a folder, a hub id such as Qwen/NAME, or piper:VOICE")
    if missing := [module for module in ("torch", "tokenizers", "safetensors") if not importlib.util.find_spec(module)]:
        raise SetupError(
            f"{name} needs the torch extra, and {missing[0]} is not installed. "
            f"In talkwire's folder, run `make run MODEL={name}` or `pip install '.[torch]'`"
        )
    kind = _kind_of(lambda file: (folder if is_local else hub.download(name, [file])) / file)
    if kind not in TORCH_MODELS:
        served = ", ".join(TORCH_MODELS)
        raise SetupError(f"{name} is a {OTHER_NAMES.get(kind, kind)} model; talkwire serves {served} and Piper voices")
    family = TORCH_MODELS[kind]
    if is_local:
        return family(folder)
    folder = hub.download(name, family.config_files)
    if family.may_be_sharded and not (folder / UNSHARDED).exists():
        with suppress(hub.NoSuchFileError):  # a fine-tune may be in one piece
            hub.download(name, [SHARD_INDEX], revision=folder.name)
    return family(folder, repo=name)


def _kind_of(fetch: Callable[[str], Path]) -> str:
    """config.json names it, except for CosyVoice3, which is known by a file of its own."""
    try:
        path = fetch("config.json")
        named = read_json(path, _Kind)
        if kind := named.model_type or named.architecture:
            return kind.lower()
        raise SetupError(f"{path} has neither model_type nor architecture")
    except SetupError:
        with suppress(SetupError):
            if fetch("cosyvoice3.yaml").exists():
                return "cosyvoice3"
        raise
