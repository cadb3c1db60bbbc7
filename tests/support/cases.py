"""Outputs recorded from upstream's package: ours in `reference/`, and a larger outside set where there is one."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import tiny_qwen
from harness import GREEDY

REFERENCE = Path(__file__).parents[1] / "reference"
OUTSIDE = Path(os.environ.get("TALKWIRE_TEST_DATA", Path(__file__).parents[3] / "shared"))
ORACLE = OUTSIDE / "qwen3-tts/oracle"
needs_outside_data = pytest.mark.skipif(not ORACLE.is_dir(), reason="TALKWIRE_TEST_DATA has no oracle")


class Case(NamedTuple):
    name: str
    checkpoint: str | Path  # a tiny variant, or a folder
    text: str
    settings: dict
    reason: str
    codes: np.ndarray
    waveform: np.ndarray
    sample_step: int

    def check_audio(self, audio):
        assert len(audio) == 1920 * len(self.codes), self.name
        np.testing.assert_allclose(audio[:: self.sample_step], self.waveform, atol=1e-4, rtol=0, err_msg=self.name)


def _case(entry, checkpoint, codes, waveform, sample_step, clips=None):
    inputs = entry["inputs"]
    limit = inputs["max_new_tokens"] - 1  # upstream's last choice is never completed
    ended_by_itself = entry.get("ended", "eos" if len(codes) < limit else "limit") == "eos"
    settings = GREEDY | {
        "voice": inputs.get("speaker"),
        "language": inputs["language"],
        "instructions": inputs.get("instruct"),
        "non_streaming_mode": inputs["non_streaming_mode"],
        "max_new_tokens": limit + ended_by_itself,
        "verbatim": True,
    }
    if "ref_audio" in inputs:
        settings["ref_audio"] = (
            (clips / inputs["ref_audio"]).read_bytes() if clips else tiny_qwen.clip(inputs["ref_audio"])
        )
        settings |= {name: inputs.get(name) for name in ("ref_text", "x_vector_only_mode")}
    reason = "complete" if ended_by_itself else "length"
    return Case(entry["name"], checkpoint, inputs["text"], settings, reason, codes, waveform, sample_step)


def _all_cases():
    recorded = np.load(REFERENCE / "recorded.npz")
    for entry in json.loads((REFERENCE / "cases.json").read_text("utf-8")):
        name = entry["name"]
        yield _case(entry, entry["checkpoint"], recorded[f"{name}.codes"], recorded[f"{name}.waveform"], 7)
    for entry in json.loads((ORACLE / "cases.json").read_text("utf-8"))["cases"] if ORACLE.is_dir() else []:
        if entry["kind"] == "generate":
            arrays = np.load(ORACLE / "cases" / f"{entry['name']}.npz")
            yield _case(entry, ORACLE / entry["checkpoint"], arrays["codes"], arrays["waveform"], 1, ORACLE)


BY_CHECKPOINT = {}
for case in _all_cases():
    BY_CHECKPOINT.setdefault(case.checkpoint, []).append(case)


def checkpoint_name(checkpoint):
    return f"oracle {checkpoint.name}" if isinstance(checkpoint, Path) else checkpoint


def cut_at_random(text, random):
    cuts = sorted(random.sample(range(1, len(text)), random.randint(1, min(6, len(text) - 1))))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
