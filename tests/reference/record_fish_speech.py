"""Has the Apache-licensed references build and save a tiny Fish Speech S2, and records what they say with it.

The transformers are those of fish-speech 0.1.0. The codec, and the prompt with no clip, are vLLM-Omni's. Neither has
S2's loop, so the greedy one here drives their classes.

pip install --no-deps fish-speech==0.1.0 vllm-omni==0.30.0 einops loguru loralib    # beside talkwire[test]
PYTHONPATH=tests/support python tests/reference/record_fish_speech.py
"""

import importlib
import importlib.metadata
import json
import sys
import tempfile
import types
from functools import partial
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import save_torch_state_dict
from redraw import pack, redraw
from transformers import Qwen2Tokenizer

import tiny_qwen

HERE = Path(__file__).parent
SAMPLE_STEP = 13
RATE, CONTEXT = 44_100, 512
CODEBOOKS, FIRST_CODES, OTHER_CODES = 10, 64, 16
STACK = {
    "dim": 32, "intermediate_size": 48, "n_layer": 2, "n_head": 4, "n_local_heads": 2, "head_dim": 16,
    "norm_eps": 1e-6, "rope_base": 1_000_000,
}  # fmt: skip
CODEC = {
    "encoder_dim": 4, "encoder_layers": 1, "quantizer_layers": 2, "quantizer_window": 8, "codebook_size": OTHER_CODES,
    "decoder_dim": 64,
}  # fmt: skip


def import_alone(name):
    """Import a module without running its packages' `__init__`, which need much that is not installed."""
    parts = name.split(".")
    root = Path(importlib.metadata.distribution(parts[0]).locate_file(parts[0]))
    for depth in range(1, len(parts)):
        package = sys.modules.setdefault(".".join(parts[:depth]), types.ModuleType(parts[depth - 1]))
        package.__path__ = [str(root.joinpath(*parts[1:depth]))]
    return importlib.import_module(name)


sys.modules["fish_speech.tokenizer"] = types.SimpleNamespace(SEMANTIC_TOKENS=None, FishTokenizer=None)  # unused
llama = import_alone("fish_speech.models.text2semantic.llama")
dac = import_alone("vllm_omni.model_executor.models.fish_speech.dac_modules")
prompts = import_alone("vllm_omni.model_executor.models.fish_speech.prompt_utils")


def build_tokenizer(folder):
    with tempfile.TemporaryDirectory() as scratch:
        tiny_qwen.write_tokenizer(Path(scratch))
        tokenizer = Qwen2Tokenizer.from_pretrained(scratch)
    tokenizer.add_tokens(["<|voice|>", *(f"<|semantic:{code}|>" for code in range(FIRST_CODES))], special_tokens=True)
    tokenizer.save_pretrained(folder)
    return tokenizer


def build_talker(folder, tokenizer):
    start, vocabulary = tokenizer.convert_tokens_to_ids("<|semantic:0|>"), len(tokenizer) + 2
    arguments = llama.DualARModelArgs(
        **STACK, vocab_size=vocabulary, max_seq_len=CONTEXT, n_fast_layer=2, codebook_size=FIRST_CODES,
        num_codebooks=CODEBOOKS, scale_codebook_embeddings=True, attention_qk_norm=True, fast_attention_qk_norm=False,
    )  # fmt: skip
    ids = {"semantic_begin_id": start, "semantic_end_id": start + FIRST_CODES - 1, "semantic_id_to_token_id": {}}
    gains = {"fast_embeddings": 3, "codebook_embeddings": 1, "embeddings": 0.2, "output": 3}
    model = redraw(llama.DualARTransformer(arguments, types.SimpleNamespace(**ids)), gains)
    tensors = {stored_name(name): tensor.bfloat16() for name, tensor in model.state_dict().items()}
    save_torch_state_dict(tensors, folder, max_shard_size="100KB")
    config = {
        "model_type": "fish_qwen3_omni",
        "text_config": STACK | {"vocab_size": vocabulary, "attention_qk_norm": True},
        "audio_decoder_config": STACK | {"vocab_size": FIRST_CODES, "num_codebooks": CODEBOOKS},
        "codec_config": CODEC,
        "eos_token_id": tokenizer.convert_tokens_to_ids("<|im_end|>"),
        "semantic_start_token_id": start,
    }
    (folder / "config.json").write_text(json.dumps(config))
    model.setup_caches(1, CONTEXT, torch.float32)
    return model


def stored_name(name):
    """S2's checkpoint has the two transformers under prefixes of their own."""
    is_fast = name.startswith(("fast_", "codebook_embeddings"))
    return f"audio_decoder.{name.removeprefix('fast_')}" if is_fast else f"text_model.model.{name}"


def build_codec(folder):
    arguments = partial(dac.ModelArgs, block_size=1024, n_local_heads=-1, head_dim=64, channels_first=True)

    def stack():
        sizes = arguments(n_layer=CODEC["quantizer_layers"], n_head=1, dim=64, intermediate_size=192)
        return dac.WindowLimitedTransformer(sizes, input_dim=64, window_size=CODEC["quantizer_window"])

    quantizer = dac.DownsampleResidualVectorQuantize(
        64, CODEBOOKS - 1, codebook_size=OTHER_CODES, semantic_codebook_size=FIRST_CODES, pre_module=stack(),
        post_module=stack(),
    )  # fmt: skip
    codec = dac.DAC(
        CODEC["encoder_dim"], decoder_dim=CODEC["decoder_dim"], quantizer=quantizer,
        encoder_transformer_layers=[0, 0, 0, CODEC["encoder_layers"]], transformer_general_config=arguments,
    )  # fmt: skip
    levels = {"alpha": 1, "model.6.conv.parametrizations.weight.original0": 0.05, "original0": 0.8, "weight_g": 0.8}
    redraw(codec, {"bias": 0.005}, levels)
    torch.save(codec.state_dict(), folder / "codec.pth")
    return codec


class Speaker:
    """A prompt is [1 + codebooks, rows]: a token, and under it the codes if that is a frame's."""

    def __init__(self, folder):
        self.tokenizer = build_tokenizer(folder)
        self.model, self.codec = build_talker(folder, self.tokenizer), build_codec(folder)
        self.start, self.end = self.tokenizer.convert_tokens_to_ids(["<|semantic:0|>", "<|im_end|>"])
        self.contexts = {}

    def tokens(self, ids):
        return torch.cat([torch.tensor([ids]), torch.zeros(CODEBOOKS, len(ids), dtype=torch.long)])

    def text(self, *pieces):
        return self.tokens([token for piece in pieces for token in self.tokenizer.encode(piece)])

    def frames(self, codes):
        return torch.cat([codes[:1] + self.start, codes])

    def record(self, case):
        settings, name, recorded = case["settings"], case["name"], {}
        text = f"[{settings['instructions']}] {case['text']}" if "instructions" in settings else case["text"]
        message = self.text("<|im_end|>\n<|im_start|>user\n", text, "<|im_end|>\n<|im_start|>assistant\n<|voice|>")
        if "clip_seconds" in case:
            wav = tiny_qwen.clip(case["clip_seconds"], rate=RATE, hiss=0.02)
            clip = self.codec.encode(torch.tensor(np.frombuffer(wav[44:], "<i2") / np.float32(32768))[None])[0][0]
            recorded[f"{name}.clip"] = clip.T.numpy().astype(np.int16)
            print("clip:", [len(codes.unique()) for codes in clip], "codes")
            transcript = prompts.normalize_fish_speech_text(settings["ref_text"], add_default_speaker=True)
            pieces = prompts.FISH_CLONE_SYSTEM_PROMPT_PREFIX, transcript, prompts.FISH_CLONE_SYSTEM_PROMPT_SUFFIX
            prompt = torch.cat([self.text("<|im_start|>system\n", *pieces), self.frames(clip), message], 1)
        elif "after" in case:
            prompt = torch.cat([self.contexts[case["after"]], message], 1)
        else:
            prompt = self.tokens(prompts.build_fish_text_only_prompt_ids(self.tokenizer, text)[0])
        codes = self.generate(prompt, settings["max_new_tokens"], case.get("may_end", False))
        self.contexts[name] = torch.cat([prompt, self.frames(codes)], 1)
        audio = self.codec.decode(codes, codes.shape[1])[0].ravel().numpy()
        print(name, codes.shape[1], "frames,", [len(each.unique()) for each in codes], "codes, RMS", audio.std())
        return recorded | {f"{name}.codes": codes.T.numpy().astype(np.int16), f"{name}.audio": audio[::SAMPLE_STEP]}

    def generate(self, rows, limit, may_end):
        model, frames, filled = self.model, [], 0
        allowed = torch.tensor([*range(self.start, self.start + FIRST_CODES), *[self.end] * may_end])
        while len(frames) < limit:
            result = model.forward_generate(rows[None], torch.arange(filled, filled := filled + rows.shape[1]))
            token = allowed[result.logits[0, -1, allowed].argmax()]
            if token == self.end:
                break
            codes = [token - self.start]
            model.forward_generate_fast(model.norm(result.hidden_states), torch.tensor([0]))  # S2 gives it normed
            for position in range(1, CODEBOOKS):
                scores = model.forward_generate_fast(model.fast_embeddings(codes[-1][None]), torch.tensor([position]))
                codes.append(scores[0, 0, :OTHER_CODES].argmax())
            frames.append(torch.stack(codes))
            rows = self.frames(frames[-1][:, None])
        return torch.stack(frames, 1)


@torch.no_grad()
def main():
    with tempfile.TemporaryDirectory() as scratch:
        speaker, recorded = Speaker(Path(scratch)), {}
        for case in json.loads((HERE / "fish_speech.json").read_text("utf-8")):
            recorded |= speaker.record(case)
        pack(Path(scratch).iterdir(), HERE / "fish_speech.tar.xz")
    np.savez_compressed(HERE / "fish_speech.npz", **recorded)


if __name__ == "__main__":
    main()
