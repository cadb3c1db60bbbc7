"""Records what upstream's package says with the tiny VoxCPM2 checkpoint, given the noise that talkwire would draw.

pip install --no-deps voxcpm==2.0.3 && pip install einops librosa    # beside talkwire[test]
PYTHONPATH=tests/support python tests/reference/record_voxcpm2.py
"""

import json
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import load_file
from transformers import LlamaTokenizerFast  # noqa: F401  (it must not see the stand-in below)

import tiny_qwen
import tiny_voxcpm2

HERE = Path(__file__).parent
SAMPLE_STEP = 41


def record(model, case, folder):
    settings, sampling = case["settings"], case["settings"].get("sampling", {})
    noise = np.random.default_rng(settings["seed"])
    text = f"({settings['instructions']}){case['text']}" if "instructions" in settings else case["text"]
    clip = {}
    if "clip_seconds" in case:
        (path := folder / "clip.wav").write_bytes(tiny_qwen.clip(case["clip_seconds"], rate=16_000, hiss=0.02))
        is_continued = "ref_text" in settings and "instructions" not in settings
        clip = {"reference_wav_path": path}
        if is_continued:  # upstream's closest clone gives the clip in both ways
            clip |= {"prompt_wav_path": path, "prompt_text": settings["ref_text"]}
    patches = []
    hook = model.tts_model.feat_decoder.register_forward_hook(lambda *call: patches.append(call[2][0].T.flatten()))
    with mock.patch("torch.randn", lambda *_, **__: torch.tensor(noise.standard_normal((4, 64), np.float32).T[None])):
        audio = model.generate(
            text,
            **clip,
            cfg_value=sampling.get("cfg_value", 2.0),
            inference_timesteps=case.get("inference_timesteps", 10),
            min_len=sampling.get("min_tokens", 4) - 2,
            max_len=settings["max_new_tokens"],
            retry_badcase=False,
        )
    hook.remove()
    print(case["name"], len(patches), "patches, RMS", audio.std())
    return {f"{case['name']}.patches": torch.stack(patches).numpy(), f"{case['name']}.audio": audio[::SAMPLE_STEP]}


def main():
    sys.modules["torchaudio"] = types.ModuleType("torchaudio")  # only version 1 uses it
    from voxcpm import VoxCPM

    with tempfile.TemporaryDirectory() as scratch:
        folder = tiny_voxcpm2.build(Path(scratch) / "model")
        model = VoxCPM(str(folder), enable_denoiser=False, optimize=False, device="cpu")
        # Their loader does not mind a missing tensor.
        vae = {f"audio_vae.{name}" for name in torch.load(folder / "audiovae.pth")["state_dict"]}
        assert model.tts_model.state_dict().keys() == load_file(folder / "model.safetensors").keys() | vae
        recorded = {}
        for case in json.loads((HERE / "voxcpm2.json").read_text()):
            recorded |= record(model, case, folder)
    np.savez_compressed(HERE / "voxcpm2.npz", **recorded)


if __name__ == "__main__":
    main()
