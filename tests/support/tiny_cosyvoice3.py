"""A tiny CosyVoice3 checkpoint in the official layout."""

import json

import numpy as np
import onnx
import torch
from onnx import numpy_helper, parser

import tiny_qwen
from invented import Invented
from talkwire_engine.config.merge import read_deploy
from talkwire_engine.models.cosyvoice3.code2wav.flow import Flow
from talkwire_engine.models.cosyvoice3.code2wav.vocoder import Vocoder
from talkwire_engine.models.cosyvoice3.config import CosyDeploy, ModelConfig
from talkwire_engine.models.cosyvoice3.talker_net import TalkerNet

LM = {
    "model_type": "qwen2", "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 384,
    "num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-6, "rope_theta": 1_000_000.0,
}  # fmt: skip
FLOW = {"dim": 128, "depth": 2, "heads": 2, "dim_head": 64, "ff_mult": 2}
RECIPE = f"""
seed: !apply:os.abort []
sample_rate: 24000
flow: !new:cosyvoice.flow.flow.CausalMaskedDiffWithDiT
    pre_lookahead_layer: !new:cosyvoice.transformer.upsample_encoder.PreLookaheadLayer
        channels: 32
    decoder: !new:cosyvoice.flow.flow_matching.CausalConditionalCFM
        estimator: !new:cosyvoice.flow.DiT.dit.DiT {json.dumps(FLOW)}
hift: !new:cosyvoice.hifigan.generator.CausalHiFTGenerator
    base_channels: 32
    sampling_rate: !ref <sample_rate>
    f0_predictor: !new:cosyvoice.hifigan.f0_predictor.CausalConvRNNF0Predictor
        cond_channels: 16
"""
# They take and give what the real two do.
CLIP_MODELS = {
    "speech_tokenizer_v3.onnx": (
        """(float[1, 128, T] feats, int32[1] length) => (int64[1, N] tokens) {
            scores = Conv<strides = [4]>(feats, weight)
            tokens = ArgMax<axis = 1, keepdims = 0>(scores)
        }""",
        (300, 128, 4),
    ),
    "campplus.onnx": (
        """(float[1, T, 80] input) => (float[1, 192] output) {
            peaks = ReduceMax<axes = [1], keepdims = 0>(input)
            output = MatMul(peaks, weight)
        }""",
        (80, 192),
    ),
}


def build(folder):
    (text := folder / "CosyVoice-BlankEN").mkdir(parents=True)
    tiny_qwen.write_tokenizer(text)
    (text / "config.json").write_text(json.dumps(LM))
    (folder / "cosyvoice3.yaml").write_text(RECIPE)
    for name, (graph, shape) in CLIP_MODELS.items():
        model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> tiny {graph}')
        weight = np.random.RandomState(0).standard_normal(shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, "weight"))
        onnx.save(model, folder / name)

    config, lm = ModelConfig.read(folder), Invented({"llm_decoder": 3, "embed_tokens": 8})
    TalkerNet(lm.builder, config.lm)
    lm["llm_decoder.weight"][[*range(100, 130), 6562]] *= 3  # favourites, so that it repeats itself and ends
    lm.take("llm.model.lm_head.weight", 384, 64)
    flow = Invented({"attn_norm": 2})
    Flow(flow.builder, config, read_deploy("cosyvoice3.yaml", CosyDeploy).resolve().code2wav)
    # The pitch comes out on both sides of the line between voiced and unvoiced.
    levels = {"alpha": 1, "conv_post.parametrizations.weight.original0": 1.2, "original0": 0.7}
    vocoder = Invented({"classifier": 300}, levels)
    Vocoder(vocoder.builder, config)
    for name, tensors in {"llm": lm, "flow": flow, "hift": vocoder}.items():
        torch.save(dict(tensors), folder / f"{name}.pt")
    return folder
