"""The tiny models beside Qwen3-TTS, each built and loaded once, and what other implementations made with them."""

import atexit
import json
import shutil
import tarfile
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

import harness
import tiny_cosyvoice3
import tiny_qwen
import tiny_voxcpm2
from cases import REFERENCE
from talkwire_engine.models.registry import find_model


def unpack(folder):
    """A checkpoint that the reference's own classes built and saved."""
    with tarfile.open(REFERENCE / f"{folder.name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


BUILDERS = {
    "cosyvoice3": tiny_cosyvoice3.build,
    "voxcpm2": tiny_voxcpm2.build,
    "qwen3_omni": unpack,
    "fish_speech": unpack,
}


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


class GreedyCase(NamedTuple):
    name: str
    text: str
    settings: dict
    reason: str
    codes: np.ndarray
    waveform: np.ndarray  # every `sample_step`-th of the reference's samples
    sample_step: int
    silent_samples: int  # in front of those

    def check_audio(self, audio, tolerance=1e-4):
        silence, speech = np.split(audio, [self.silent_samples])
        assert not silence.any() and self.waveform.std() > 0.05
        np.testing.assert_allclose(
            speech[:: self.sample_step], self.waveform, atol=tolerance, rtol=0, err_msg=self.name
        )


@cache
def greedy_cases(family):
    """The turns of one segment that were recorded from Qwen3-Omni's or Fish Speech's reference."""
    rate, step, silent = {"qwen3_omni": (24_000, 7, 555), "fish_speech": (44_100, 13, 0)}[family]
    entries, recorded = recorded_cases(family, rate)
    cases = {}
    for name, entry in entries.items():
        settings, codes, audio = entry["settings"], recorded[f"{name}.codes"], recorded[f"{name}.audio"]
        sampling = (
            settings.get("sampling", {}) | {"do_sample": False} | ({} if "may_end" in entry else {"min_tokens": 999})
        )
        settings |= {"sampling": sampling, "subtalker_sampling": {"do_sample": False}, "sample_rate": rate}
        reason = "complete" if len(codes) < settings["max_new_tokens"] else "length"
        if "after" not in entry:
            cases[name] = GreedyCase(name, entry["text"], settings, reason, codes, audio, step, silent)
    return cases
