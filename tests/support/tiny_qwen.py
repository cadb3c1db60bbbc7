"""Tiny Qwen3-TTS checkpoints in the official layout, with weights that follow from their names."""

import io
import json
import wave

import numpy as np
from safetensors.torch import save_file

from invented import Invented
from talkwire_engine.models.qwen3_tts.codec_encoder import CodecEncoder
from talkwire_engine.models.qwen3_tts.codec_net import CodecNet
from talkwire_engine.models.qwen3_tts.config import ModelConfig
from talkwire_engine.models.qwen3_tts.speaker_encoder import SpeakerEncoder
from talkwire_engine.models.qwen3_tts.talker_net import TalkerNet

# name: (kind, size, the predictor's width). As in the real 0.6B, "small" has no projection into the predictor.
VARIANTS = {
    "custom": ("custom_voice", "1b7", 32),
    "small": ("custom_voice", "0b6", 64),
    "base": ("base", "0b6", 64),
    "design": ("voice_design", "1b7", 32),
}
CODES = 64
CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tts_pad>", "<tts_text_bos>", "<tts_text_eod>"]
WORDS = "assistant user The Ġthe Ġand Ġwe Ġcan Ġgo Ġto Ġit Ġis Ġof Ġin Ġon Ġa Ġsun Ġday Ġwalk Ġhome Ġnow"
# Byte-level BPE writes printable bytes as themselves, and the other 68 as the characters from 256 up.
BYTE_SYMBOLS = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 256 + 68))]
MERGES = list(dict.fromkeys((word[:end], word[end]) for word in WORDS.split() for end in range(1, len(word))))
VOCABULARY = BYTE_SYMBOLS + [first + second for first, second in MERGES]
SPEAKER_ENCODER = {"enc_dim": 64, "sample_rate": 24_000, "enc_channels": [16, 16, 16, 16, 48], "enc_res2net_scale": 4}
CODEC_ENCODER = {
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2, "head_dim": 16,
    "num_key_value_heads": 2, "norm_eps": 1e-5, "rope_theta": 10_000.0, "sliding_window": 250, "num_filters": 4,
    "compress": 2, "kernel_size": 7, "residual_kernel_size": 3, "last_kernel_size": 3, "upsample_groups": 32,
    "upsampling_ratios": [8, 6, 5, 4], "codebook_size": CODES, "codebook_dim": 16, "num_quantizers": 16,
    "vector_quantization_hidden_dimension": 16,
}  # fmt: skip


def clip_samples(seconds, pitch=220, rate=24_000):
    """A rising tone that comes and goes."""
    time = np.arange(round(seconds * rate)) / rate
    return 0.4 * np.sin(2 * np.pi * pitch * time * (1 + time / 4)) * np.sin(2 * np.pi * 1.7 * time) ** 2


def clip(seconds, pitch=220, rate=24_000, hiss=0):
    """With no hiss, the logarithms of its spectrum's emptiest bins depend on the machine's rounding."""
    file, samples = io.BytesIO(), clip_samples(seconds, pitch, rate)
    samples += hiss * np.random.RandomState(0).standard_normal(len(samples))
    with wave.open(file, "wb") as wav:
        wav.setparams((1, 2, rate, 0, "NONE", ""))
        wav.writeframes((32767 * samples).astype("<i2").tobytes())
    return file.getvalue()


def build(folder, variant):
    kind, size, predictor_width = VARIANTS[variant]
    (folder / "speech_tokenizer").mkdir(parents=True)
    control = write_tokenizer(folder)
    speakers = {"vivian": 200, "ryan": 201, "eric": 202} if kind == "custom_voice" else {}
    talker = _stack(64, 96, 32, 2) | {
        "vocab_size": CODES + 1024,
        "text_vocab_size": 384,
        "text_hidden_size": 32,
        "num_code_groups": 16,
        "rope_scaling": {"interleaved": True, "mrope_section": [6, 5, 5], "rope_type": "default"},
        "code_predictor_config": _stack(predictor_width, 48, 32, 2) | {"vocab_size": CODES, "num_code_groups": 16},
        "codec_language_id": {"english": 70, "chinese": 71, "sichuan_dialect": 72},
        "spk_id": speakers,
        "spk_is_dialect": {name: name == "eric" and "sichuan_dialect" for name in speakers},
    }
    names = ["pad_id", "bos_id", "eos_token_id", "think_id", "nothink_id", "think_bos_id", "think_eos_id"]
    talker |= {f"codec_{name}": 100 + index for index, name in enumerate(names)}
    names = ["im_start", "im_end", "tts_pad", "tts_bos", "tts_eos"]
    config = {f"{name}_token_id": control[token] for name, token in zip(names, CONTROL[1:], strict=True)} | {
        "model_type": "qwen3_tts",
        "tokenizer_type": "qwen3_tts_tokenizer_12hz",
        "tts_model_type": kind,
        "tts_model_size": size,
        "talker_config": talker,
    }
    decoder = _stack(32, 48, 16, 4) | {
        "rope_theta": 10_000,
        "rms_norm_eps": 1e-5,
        "latent_dim": 32,
        "codebook_dim": 32,
        "codebook_size": CODES,
        "decoder_dim": 64,
        "num_quantizers": 16,
        "sliding_window": 8,
        "upsample_rates": [8, 5, 4, 3],
        "upsampling_ratios": [2, 2],
    }
    codec = {"model_type": "qwen3_tts_tokenizer_12hz", "output_sample_rate": 24_000, "decoder_config": decoder}
    if kind == "base":
        config["speaker_encoder_config"] = SPEAKER_ENCODER
        codec["encoder_config"] = CODEC_ENCODER
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text("{}")
    (folder / "speech_tokenizer/config.json").write_text(json.dumps(codec))
    _write_weights(folder)
    return folder


def _stack(width, inner, head_size, kv_heads):
    return {
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1_000_000,
    }


def write_tokenizer(folder):
    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    control = {token: len(vocabulary) + index for index, token in enumerate(CONTROL)}
    added = {number: {"content": token, "special": True} for token, number in control.items()}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in MERGES), "utf-8")
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added})
    )
    return control


def _write_weights(folder):
    """`record_reference.py` shows that upstream's package wants the same tensors."""
    config, talker, codec = ModelConfig.read(folder), Invented({"head": 3}), Invented({"decoder.6": 0.02})
    TalkerNet(talker.builder / "talker", config.talker_config)
    CodecNet(codec.builder / "decoder", config, 1, 1, 1)
    if config.encoder:
        SpeakerEncoder(talker.builder / "speaker_encoder", config.speaker_encoder_config)
        CodecEncoder(codec.builder / "encoder", config.encoder, 16)
    for part in ("first", "rest"):
        codec.take(f"decoder.quantizer.rvq_{part}.input_proj.weight", 16, 32, 1)
    save_file(talker.in_bfloat16(), folder / "model.safetensors")
    save_file(codec, folder / "speech_tokenizer/model.safetensors")
