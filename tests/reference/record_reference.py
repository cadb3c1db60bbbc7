"""Records what upstream's package says with the tiny checkpoints, into recorded.npz.

It pins other versions than talkwire's tests do, so it runs in an environment of its own:

    pip install -e '.[torch]' && pip install qwen-tts==0.1.1
    python tests/reference/record_reference.py
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from qwen_tts import Qwen3TTSModel

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

import tiny_qwen  # noqa: E402

KEPT_SAMPLE_STEP = 7  # enough to show any fault, in a file that stays small


def load(variant):
    folder = tiny_qwen.build(Path(tempfile.mkdtemp()) / variant, variant)
    extractor = {"feature_extractor_type": "EncodecFeatureExtractor", "feature_size": 1, "sampling_rate": 24_000}
    (folder / "speech_tokenizer/preprocessor_config.json").write_text(json.dumps(extractor))
    (folder / "preprocessor_config.json").write_text(json.dumps({"processor_class": "Qwen3TTSProcessor"}))
    return Qwen3TTSModel.from_pretrained(str(folder), dtype=torch.float32)


def record(model, case):
    codec, heard = model.model.speech_tokenizer, []
    decode = type(codec).decode
    codec.decode = lambda encoded: heard.append(encoded[0]["audio_codes"]) or decode(codec, encoded)
    inputs = dict(case["inputs"])
    generate = {"design": model.generate_voice_design, "base": model.generate_voice_clone}.get(
        case["checkpoint"], model.generate_custom_voice
    )
    clip_frames = 0
    if "ref_audio" in inputs:  # its length in seconds
        samples = np.frombuffer(tiny_qwen.clip(inputs["ref_audio"])[44:], "<i2") / np.float32(32768)
        inputs["ref_audio"], clip_frames = (samples, 24_000), -(-len(samples) // 1920) * ("ref_text" in inputs)
    generate(**inputs, do_sample=False, subtalker_dosample=False, repetition_penalty=1.05)
    with torch.no_grad():  # the decoder itself: its wrapper takes a first code of 0 for padding
        waveform = codec.model.decoder(heard[0].T[None]).ravel().numpy()[1920 * clip_frames :]
    heard[0] = heard[0][clip_frames:]
    print(case["name"], len(heard[0]), "frames, peak", np.abs(waveform).max())
    return {f"{case['name']}.codes": heard[0].numpy(), f"{case['name']}.waveform": waveform[::KEPT_SAMPLE_STEP]}


if __name__ == "__main__":
    models = {variant: load(variant) for variant in tiny_qwen.VARIANTS}
    arrays = {}
    for case in json.loads((HERE / "cases.json").read_text("utf-8")):
        arrays |= record(models[case["checkpoint"]], case)
    np.savez_compressed(HERE / "recorded.npz", **arrays)
