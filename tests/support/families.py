"""The tiny CosyVoice3 and VoxCPM2, each built and loaded once, and what other implementations made with them."""

import atexit
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import harness
import tiny_cosyvoice3
import tiny_qwen
import tiny_voxcpm2
from cases import REFERENCE
from talkwire_engine.models.registry import find_model

BUILDERS = {"cosyvoice3": tiny_cosyvoice3.build, "voxcpm2": tiny_voxcpm2.build}


@cache
def folder_of(family):
    root = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, root)
    return BUILDERS[family](Path(root) / family)


def load(family, talker=(), **flags):
    """In float32: on graphs and kernels where there is a GPU."""
    talker = {"max_num_seqs": 8, "max_num_batched_tokens": 48, "max_model_len": 2048, **dict(talker)}
    return harness.load(find_model(str(folder_of(family))), dtype="float32", talker=talker, **flags)


loaded = cache(load)


def recorded_cases(family, clip_rate):
    cases = json.loads((REFERENCE / f"{family}.json").read_text())
    for case in cases:
        case["settings"]["verbatim"] = True
        if "clip_seconds" in case:
            case["settings"]["ref_audio"] = tiny_qwen.clip(
                case["clip_seconds"], rate=case.get("clip_rate", clip_rate), hiss=0.02
            )
    return {case["name"]: case for case in cases}, np.load(REFERENCE / f"{family}.npz")
