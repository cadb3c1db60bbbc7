"""Has transformers build and save a tiny Qwen3-Omni, and records what it says when its thinker's reply is forced.

PYTHONPATH=tests/support python tests/reference/record_qwen3_omni.py
"""

import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from redraw import pack, redraw
from transformers import Qwen2Tokenizer, Qwen3OmniMoeConfig, Qwen3OmniMoeForConditionalGeneration

import tiny_qwen

HERE = Path(__file__).parent
SAMPLE_STEP = 7
USER_MESSAGE = "Please read this aloud."
CODES, VOCABULARY = 64, 384
STACK = {
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "head_dim": 16, "rms_norm_eps": 1e-6,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
}  # fmt: skip
EXPERTS = STACK | {
    "num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 16, "norm_topk_prob": True,
    "rope_parameters": STACK["rope_parameters"] | {"interleaved": True, "mrope_section": [4, 2, 2]},
}  # fmt: skip


def configure(ids):
    media = {f"{name}_token_id": 376 + index for index, name in enumerate(["audio", "image", "video", "audio_start"])}
    media["vision_start_token_id"] = 380
    names = ["pad_id", "bos_id", "eos_token_id", "nothink_id", "think_bos_id", "think_eos_id"]
    return Qwen3OmniMoeConfig(
        thinker_config=media | {
            "text_config": EXPERTS | {"hidden_size": 48, "moe_intermediate_size": 192, "vocab_size": VOCABULARY},
            "audio_config": {
                "d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16,
                "output_dim": 48, "downsample_hidden_size": 8,
            },
            "vision_config": {
                "depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 48,
                "deepstack_visual_indexes": [0],
            },
        },
        talker_config=media | {f"codec_{name}": 100 + index for index, name in enumerate(names)} | {
            "text_config": EXPERTS | {"vocab_size": CODES + 1024, "shared_expert_intermediate_size": 32},
            "code_predictor_config": STACK | {"vocab_size": CODES, "num_code_groups": 16},
            "num_code_groups": 16, "thinker_hidden_size": 48, "accept_hidden_layer": 1, "spatial_merge_size": 2,
            "speaker_id": {"chelsie": 201, "ethan": 202, "aiden": 203},
        },
        code2wav_config={
            "codebook_size": CODES, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2,
            "num_attention_heads": 2, "num_key_value_heads": 2, "sliding_window": 8, "decoder_dim": 64,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e4},
        },
        im_start_token_id=ids("<|im_start|>"), im_end_token_id=ids("<|im_end|>"), tts_pad_token_id=ids("<tts_pad>"),
        tts_bos_token_id=ids("<tts_text_bos>"), tts_eos_token_id=ids("<tts_text_eod>"), system_token_id=381,
        user_token_id=ids("user"), assistant_token_id=ids("assistant"),
    )  # fmt: skip


def record(model, tokenizer, case):
    settings, end = case["settings"], model.config.im_end_token_id
    message = settings.get("instructions", USER_MESSAGE)
    prompt = tokenizer.encode(f"<|im_start|>user\n{message}<|im_end|>\n<|im_start|>assistant\n")
    reply = [*tokenizer.encode(case["text"]), end]
    choices = settings["max_new_tokens"] + 1  # the last is never completed to a frame
    with mock.patch.object(model.code2wav, "chunked_decode", wraps=model.code2wav.chunked_decode) as decode:
        _, audio = model.generate(
            torch.tensor([prompt]),
            speaker=settings.get("voice", "ethan"),
            thinker_prefix_allowed_tokens_fn=lambda _, ids: [reply[len(ids) - len(prompt)]],
            thinker_eos_token_id=end,
            talker_do_sample=False,
            talker_repetition_penalty=settings.get("sampling", {}).get("repetition_penalty", 1.05),
            talker_min_new_tokens=0 if case.get("may_end") else choices,
            talker_max_new_tokens=choices,
        )
    codes, audio = decode.call_args.args[0][0].T.numpy(), audio.ravel().numpy()
    print(case["name"], len(codes), "frames,", len(set(codes[:, 0])), "first codes, RMS", audio.std(), abs(audio).max())
    return {f"{case['name']}.codes": codes.astype(np.int16), f"{case['name']}.audio": audio[::SAMPLE_STEP]}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        tiny_qwen.write_tokenizer(folder := Path(scratch))
        tokenizer = Qwen2Tokenizer.from_pretrained(folder)
        model = Qwen3OmniMoeForConditionalGeneration(configure(tokenizer.convert_tokens_to_ids))
        redraw(model, {"head": 3, "mlp.gate.": 2, "decoder.6.conv.weight": 0.02})
        model.bfloat16().save_pretrained(folder, max_shard_size="300KB")
        model = Qwen3OmniMoeForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
        recorded = {}
        for case in json.loads((HERE / "qwen3_omni.json").read_text("utf-8")):
            recorded |= record(model, tokenizer, case)
        # Shards with nothing but the rest of the thinker are left out, as they are from a download.
        files = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
        needed = {file for name, file in files.items() if "embed_tokens" in name or not name.startswith("thinker.")}
        print(len(needed), "of", len(set(files.values())), "shards are needed")
        kept = [path for path in folder.iterdir() if path.name in needed or path.suffix != ".safetensors"]
        pack(kept, HERE / "qwen3_omni.tar.xz")
    np.savez_compressed(HERE / "qwen3_omni.npz", **recorded)


if __name__ == "__main__":
    main()
