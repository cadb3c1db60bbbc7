"""Records what other implementations make of each stage of the tiny CosyVoice3 checkpoint. The makers have no package.

    pip install --no-deps vllm-omni==0.30.0 torchaudio==2.11.0   # beside talkwire[test]
    pip install diffusers x-transformers omegaconf einops scipy librosa kaldi-native-fbank
    PYTHONPATH=tests/support python tests/reference/record_cosyvoice3.py

The LM is transformers' Qwen2, with no cache. The flow and the vocoder are vLLM-Omni's, given upstream's fixed noise
and their mask by blocks. A clip is resampled by torchaudio, and its features are those of librosa, transformers'
Whisper and Kaldi.
"""

import importlib.util
import io
import json
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import kaldi_native_fbank
import librosa
import numpy as np
import onnxruntime
import torch
from omegaconf import DictConfig
from transformers import AutoTokenizer, Qwen2Config, Qwen2Model, WhisperFeatureExtractor

import tiny_cosyvoice3
import tiny_qwen
from talkwire_engine.models.cosyvoice3.code2wav.source import uniform_noise

HERE = Path(__file__).parent
SAMPLE_STEP, MEL_STEP = 13, 8
START, TASK, FILL, SPEECH_IDS = 6561, 6563, 6564, 6561


class BlockAttention(torch.nn.Module):
    def __init__(self, **_):
        super().__init__()

    def forward(self, query, key, value, attn_metadata):
        blocks = torch.arange(query.shape[1]) // 50
        heads = (x.transpose(1, 2) for x in (query, key, value))
        return torch.nn.functional.scaled_dot_product_attention(*heads, blocks[:, None] >= blocks).transpose(1, 2)


def import_without_vllm():
    root = Path(importlib.util.find_spec("vllm_omni").origin).parent
    packages = "diffusion diffusion.models model_executor model_executor.layers model_executor.models"
    for name in ["", *packages.split(), "model_executor.models.common"]:
        package = sys.modules[f"vllm_omni.{name}".rstrip(".")] = types.ModuleType(name)
        package.__path__ = [str(root / name.replace(".", "/"))]
    absent = "vllm vllm.logger torchaudio torchaudio.compliance torchaudio.compliance.kaldi vllm_omni.utils.audio"
    import diffusers.models.normalization  # noqa: F401  (it must not see the stand-ins)

    for name in [*absent.split(), "vllm_omni.diffusion.attention.backends.abstract"]:
        sys.modules[name] = mock.MagicMock()
    sys.modules["vllm_omni.diffusion.attention.layer"] = types.SimpleNamespace(Attention=BlockAttention)


def load_flow_and_vocoder(folder):
    from vllm_omni.diffusion.models.cosyvoice3_audio.cosyvoice3_dit import DiT
    from vllm_omni.model_executor.models.cosyvoice3.code2wav_core import cfm, hifigan, layers

    solver = DictConfig(
        {
            "sigma_min": 1e-6,
            "solver": "euler",
            "t_scheduler": "cosine",
            "training_cfg_rate": 0.2,
            "inference_cfg_rate": 0.7,
        }
    )
    net = DiT(**tiny_cosyvoice3.FLOW, mel_dim=80, mu_dim=80, spk_dim=80, out_channels=80)
    flow = cfm.CausalMaskedDiffWithDiT(
        80, vocab_size=SPEECH_IDS, pre_lookahead_layer=layers.PreLookaheadLayer(80, 32, 3),
        decoder=cfm.CausalConditionalCFM(240, solver, 1, 80, net),
    )  # fmt: skip
    vocoder = hifigan.CausalHiFTGenerator(
        base_channels=32, sampling_rate=24_000, upsample_rates=[8, 5, 3], upsample_kernel_sizes=[16, 11, 7],
        source_resblock_kernel_sizes=[7, 7, 11], source_resblock_dilation_sizes=[[1, 3, 5]] * 3,
        f0_predictor=hifigan.CausalConvRNNF0Predictor(cond_channels=16),
    )  # fmt: skip
    flow.load_state_dict(torch.load(folder / "flow.pt"))
    vocoder.load_state_dict(torch.load(folder / "hift.pt"))
    vocoder.m_source.l_sin_gen.sine_waves = uniform_noise()[None]
    return flow.eval(), vocoder.eval()


class SpeechLM:
    def __init__(self, folder):
        self.tensors = torch.load(folder / "llm.pt")
        self.model = Qwen2Model(Qwen2Config(**tiny_cosyvoice3.LM)).eval()
        prefix = "llm.model.model."
        self.model.load_state_dict({name[len(prefix) :]: x for name, x in self.tensors.items() if prefix in name})
        text = folder / "CosyVoice-BlankEN"
        (text / "tokenizer_config.json").unlink()  # it is Qwen3-TTS's
        self.tokenizer = AutoTokenizer.from_pretrained(text)
        self.tokenizer.add_tokens(["<|im_start|>", "<|im_end|>", "<|endofprompt|>", "[breath]"], special_tokens=True)

    def text(self, text):
        return list(self.model.embed_tokens.weight[self.tokenizer.encode(text)])

    def speech(self, tokens):
        return list(self.tensors["speech_embedding.weight"][tokens])

    def greedy(self, rows, history, may_end):
        scores = self.tensors["llm_decoder.weight"] @ self.model(inputs_embeds=torch.stack(rows)[None])[0][0, -1]
        best, next_best = scores[: None if may_end else SPEECH_IDS].topk(2).indices.tolist()
        return next_best if best in history[-10:] else best

    def generate(self, text, settings, clip):
        style = f" {settings['instructions']}" if "instructions" in settings else ""
        transcript = "" if style else settings.get("ref_text", "")
        rows = self.speech([START]) + self.text(f"You are a helpful assistant.{style}<|endofprompt|>")
        queue, clip, history, made = self.text(transcript) + self.text(text), clip if transcript else [], [], []

        def draw(may_end):
            made.append(self.greedy(rows, history, may_end))
            history.append(made[-1])
            rows.extend(self.speech(made[-1:]))

        while settings.get("non_streaming_mode") is False and len(queue) >= 5:
            rows += queue[:5] + self.speech(clip[:15])
            for _ in range(15 - len(clip[:15])):
                draw(may_end=False)
            history += [FILL] * bool(made)
            queue, clip = queue[5:], clip[15:]
        rows += queue + self.speech([TASK, *clip])
        least = settings.get("sampling", {}).get("min_tokens", 2 * len(self.text(text)))
        while len(made) < settings["max_new_tokens"] and (not made or made[-1] < SPEECH_IDS):
            draw(may_end=len(made) >= least)
        return [token for token in made if token < SPEECH_IDS][: settings["max_new_tokens"]]


def import_resample():
    """torchaudio's native part does not load beside a CPU build of torch, and its resampler needs none of it."""
    root = Path(importlib.util.find_spec("torchaudio").origin).parent
    with mock.patch.dict(sys.modules, {"torchaudio": types.ModuleType("torchaudio")}):
        sys.modules["torchaudio"].__path__ = [str(root)]
        sys.modules["torchaudio._extension"] = mock.MagicMock(_IS_TORCHAUDIO_EXT_AVAILABLE=False)
        return importlib.import_module("torchaudio.functional").resample


def signal(rate):
    noise = np.random.RandomState(0).standard_normal(round(0.31 * rate))
    return (tiny_qwen.clip_samples(0.31, rate=rate) + 0.01 * noise).astype(np.float32)


def clip_features(at_16k, at_24k):
    whisper = WhisperFeatureExtractor(feature_size=128)(at_16k, sampling_rate=16_000, padding=False)
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    kaldi = kaldi_native_fbank.OnlineFbank(options)
    kaldi.accept_waveform(16_000, at_16k.tolist())
    fbank = np.array([kaldi.get_frame(index) for index in range(kaldi.num_frames_ready)])
    mirrored = np.pad(at_24k, 720, "reflect")
    power = np.abs(librosa.stft(mirrored, n_fft=1920, hop_length=480, center=False)) ** 2
    mel = librosa.filters.mel(sr=24_000, n_fft=1920, n_mels=80) @ np.sqrt(power + 1e-9)  # upstream's floor
    return {"whisper": whisper.input_features[0].T, "kaldi": fbank - fbank.mean(0), "mel": np.log(mel.clip(1e-5)).T}


def voice_of(case, folder, resample):
    """The clip's tokens, mel and speaker vector, as upstream's frontend makes them."""
    rate = case.get("clip_rate", 24_000)
    samples, _ = librosa.load(io.BytesIO(tiny_qwen.clip(case["clip_seconds"], rate=rate, hiss=0.02)), sr=None)
    # In float64, as is the filter of torchaudio's `Resample`, which upstream calls.
    features = clip_features(
        *(resample(torch.tensor(samples).double(), rate, to).float().numpy() for to in (16_000, 24_000))
    )
    inputs = {"feats": features["whisper"].T[None], "length": np.int32([len(features["whisper"])])}
    [[tokens]] = onnxruntime.InferenceSession(folder / "speech_tokenizer_v3.onnx").run(None, inputs)
    [[speaker]] = onnxruntime.InferenceSession(folder / "campplus.onnx").run(None, {"input": features["kaldi"][None]})
    count = min(len(tokens), len(features["mel"]) // 2)
    return types.SimpleNamespace(tokens=tokens[:count].tolist(), mel=features["mel"][: 2 * count], speaker=speaker)


@torch.inference_mode()
def main():
    resample, cases = import_resample(), json.loads((HERE / "cosyvoice3.json").read_text())
    import_without_vllm()
    recorded = clip_features(signal(16_000), signal(24_000))
    noise = torch.randn(1, 80, 15_000, generator=torch.Generator().manual_seed(0))
    with tempfile.TemporaryDirectory() as scratch:
        folder = tiny_cosyvoice3.build(Path(scratch) / "model")
        voices, lm = [voice_of(case, folder, resample) for case in cases], SpeechLM(folder)
        flow, vocoder = load_flow_and_vocoder(folder)
    for case, voice in zip(cases, voices, strict=True):
        name = case["name"]
        tokens = lm.generate(case["text"], case["settings"], voice.tokens)
        inputs = [
            part for x in (tokens, voice.tokens, voice.mel) for part in (torch.tensor(x)[None], torch.tensor([len(x)]))
        ]
        with mock.patch("torch.randn", lambda shape, **_: noise[..., : shape[2]]):
            mel = flow.inference(*inputs, torch.tensor(voice.speaker)[None], finalize=True)[0]
        audio, pitch = (
            vocoder.inference(mel)[0][0].numpy(),
            vocoder.f0_predictor(mel.to(vocoder.f0_predictor.classifier.weight)),
        )
        print(
            name, len(voice.tokens), "+", len(tokens), "tokens, RMS", audio.std(), "voiced", (pitch > 10).float().mean()
        )
        recorded |= {
            f"{name}.tokens": tokens,
            f"{name}.mel": mel[0, ::MEL_STEP].T,
            f"{name}.audio": audio[::SAMPLE_STEP],
        }
    np.savez_compressed(HERE / "cosyvoice3.npz", **recorded)


if __name__ == "__main__":
    main()
