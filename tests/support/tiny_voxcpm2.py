"""A tiny VoxCPM2 checkpoint in the official layout."""

import json
import string

import torch
from safetensors.torch import save_file

from invented import Invented
from talkwire_engine.config.merge import read_deploy
from talkwire_engine.models.voxcpm2.config import ModelConfig, VoxDeploy
from talkwire_engine.models.voxcpm2.talker_net import TalkerNet
from talkwire_engine.models.voxcpm2.vae import VaeDecoder, VaeEncoder
from talkwire_engine.validation import read_json

MARKERS = ["<|audio_start|>", "<|audio_end|>", "<|ref_start|>", "<|ref_end|>"]  # 101 to 104
WORDS = "▁the ▁and ▁we ▁can ▁go ▁home ▁now .We 你好 ▁你好 ▁好你"
FACTORS = [1.0, 1.1, 1.4, 2.0, 3.5, 8.0, 17.0, 30.0]
LOCAL = {"hidden_dim": 32, "ffn_dim": 48, "num_heads": 4, "num_layers": 2, "kv_channels": 16}
CONFIG = {
    "architecture": "voxcpm2",
    "lm_config": {
        "bos_token_id": 1, "eos_token_id": 2, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "kv_channels": 16, "rms_norm_eps": 1e-5, "vocab_size": 400,
        "max_position_embeddings": 1024, "rope_theta": 10_000, "use_mup": False, "scale_emb": 12, "scale_depth": 1.4,
        "dim_model_base": 256,
        "rope_scaling": {
            "type": "longrope", "long_factor": FACTORS, "short_factor": FACTORS,
            "original_max_position_embeddings": 1024,
        },
    },
    "patch_size": 4, "feat_dim": 64, "scalar_quantization_latent_dim": 16, "scalar_quantization_scale": 9,
    "residual_lm_num_layers": 1, "residual_lm_no_rope": True, "max_length": 1024, "device": "cpu", "dtype": "float32",
    "encoder_config": LOCAL,
    "dit_config": LOCAL | {"cfm_config": {"sigma_min": 1e-6, "solver": "euler", "inference_cfg_rate": 2.0}},
    "audio_vae_config": {
        "encoder_dim": 4, "encoder_rates": [2, 5, 8, 8], "latent_dim": 64, "decoder_dim": 128,
        "decoder_rates": [8, 6, 5, 2, 2, 2], "sr_bin_boundaries": [20_000, 30_000, 40_000], "sample_rate": 16_000,
        "out_sample_rate": 48_000,
    },
}  # fmt: skip


def build(folder):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    _write_tokenizer(folder)
    config, talker = read_json(folder / "config.json", ModelConfig), Invented()
    TalkerNet(talker.builder, config, read_deploy("voxcpm2.yaml", VoxDeploy).resolve().talker)
    save_file(talker.in_bfloat16(), folder / "model.safetensors")
    vae = Invented(levels={"alpha": 1, "scale_embed": 1, "model.9.weight_g": 0.2, "weight_g": 0.7})
    normed = vae.builder.weight_normed("weight_g", "weight_v")
    VaeDecoder(normed / "decoder", config, 1)
    VaeEncoder(normed / "encoder", config)
    normed.exact("encoder.fc_logvar.weight", 64, 64, 3), normed.exact("encoder.fc_logvar.bias", 64)
    vae["decoder.sr_bin_boundaries"] = torch.tensor([20_000, 30_000, 40_000], dtype=torch.int32)
    torch.save({"state_dict": dict(vae)}, folder / "audiovae.pth")
    return folder


def _write_tokenizer(folder):
    """Llama's kind, with bytes to fall back on."""
    merges = list(dict.fromkeys((word[:end], word[end]) for word in WORDS.split() for end in range(1, len(word))))
    tokens = ["<unk>", "<s>", "</s>", *"▁你好。", *string.ascii_letters, *string.digits, *string.punctuation, *MARKERS]
    tokens += [f"<0x{byte:02X}>" for byte in range(256)] + [first + second for first, second in merges]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    model = {"type": "BPE", "unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
    spaces = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    file = {
        "version": "1.0",
        "added_tokens": [{"id": vocabulary[token], "content": token, **flags} for token in (*tokens[:3], *MARKERS)],
        "normalizer": {"type": "Sequence", "normalizers": spaces},
        "model": model | {"vocab": vocabulary, "merges": merges},
    }
    (folder / "tokenizer.json").write_text(json.dumps(file))
