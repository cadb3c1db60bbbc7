"""Finds the model that a name on the command line means."""

import importlib.util
import re
from pathlib import Path

from pydantic import BaseModel

from talkwire_engine import hub
from talkwire_engine.config import read_json
from talkwire_engine.errors import SetupError
from talkwire_engine.model import Checkpoint
from talkwire_engine.models import piper, qwen3_tts

TORCH_MODELS = {"qwen3_tts": qwen3_tts.Qwen3TTS}


class _Kind(BaseModel):
    model_type: str


def find_model(name: str, with_weights: bool = True) -> Checkpoint:
    """`name` is piper:VOICE, a Piper .onnx file, a folder or a hub id. What is not on disk is downloaded."""
    if name.startswith("piper:") or name.endswith(".onnx"):
        return piper.Piper.find(name.removeprefix("piper:"))
    folder = Path(name).expanduser()
    is_local = folder.is_dir()
    if not is_local and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise SetupError(f"{name} is not a folder, a hub id such as Qwen/NAME, or piper:VOICE")
    if missing := [module for module in ("torch", "tokenizers", "safetensors") if not importlib.util.find_spec(module)]:
        raise SetupError(
            f"{name} needs the torch extra, and {missing[0]} is not installed. "
            f"In talkwire's folder, run `make run MODEL={name}` or `pip install '.[torch]'`"
        )
    if not is_local:
        folder = hub.download(name, ["config.json"])
    kind = read_json(folder / "config.json", _Kind).model_type
    if kind not in TORCH_MODELS:
        raise SetupError(f"{name} is a {kind} model; talkwire serves {', '.join(TORCH_MODELS)} and Piper voices")
    family = TORCH_MODELS[kind]
    if not is_local:
        folder = hub.download(name, family.files(with_weights))
    return family(folder)
