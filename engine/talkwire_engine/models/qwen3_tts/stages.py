"""Loads a checkpoint onto its device and warms it up."""

from pathlib import Path

import torch

from talkwire_engine import kernels
from talkwire_engine.devices import find_device, find_dtype, platform_of, runs_triton
from talkwire_engine.errors import SetupError
from talkwire_engine.graphs import Lane
from talkwire_engine.layers.builder import Builder
from talkwire_engine.model import Report, Stages
from talkwire_engine.models.qwen3_tts.cloner import QwenCloner, References
from talkwire_engine.models.qwen3_tts.code2wav import QwenCode2Wav
from talkwire_engine.models.qwen3_tts.codec_encoder import UNUSED_ENCODER_TENSORS, CodecEncoder
from talkwire_engine.models.qwen3_tts.codec_net import UNUSED_TENSORS
from talkwire_engine.models.qwen3_tts.config import ModelConfig, QwenDeploy, TorchStage
from talkwire_engine.models.qwen3_tts.sizing import fit
from talkwire_engine.models.qwen3_tts.speaker_encoder import SpeakerEncoder
from talkwire_engine.models.qwen3_tts.talker import QwenTalker
from talkwire_engine.models.qwen3_tts.talker_net import TalkerNet
from talkwire_engine.weights import RandomWeights, StoredWeights


def platform(deploy: QwenDeploy) -> str:
    return platform_of(find_device(deploy.device))


def load(folder: Path, config: ModelConfig, deploy: QwenDeploy, report: Report) -> Stages:
    device = find_device(deploy.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        return _load(folder, config, deploy, device, report)
    except torch.OutOfMemoryError:
        raise SetupError(f"{device} is out of memory; free some, or lower max_num_seqs in a deploy file") from None


def _load(folder: Path, config: ModelConfig, deploy: QwenDeploy, device: torch.device, report: Report) -> Stages:
    def prepare(stage: TorchStage, file: str, urgent: bool) -> tuple[Builder, Lane]:
        weights = RandomWeights(device) if deploy.load_format == "dummy" else StoredWeights.open(folder / file, device)
        fused = stage.triton_kernels and runs_triton(device)
        build = Builder(
            weights, device, find_dtype(stage.dtype, device), kernels.load_fused() if fused else kernels.PLAIN
        )
        # The plain kernels look at their indices on the host, which a graph cannot do.
        return build, Lane(device, graphs=fused and not stage.enforce_eager, urgent=urgent)

    references: References = {}
    report("Loading weights", 0, 2)
    talker_build, talker_lane = prepare(deploy.talker, "model.safetensors", urgent=False)
    net = TalkerNet(talker_build / "talker", config.talker_config)
    report("Loading weights", 1, 2)
    codec_build, codec_lane = prepare(deploy.code2wav, "speech_tokenizer/model.safetensors", urgent=True)
    sizes = fit(config, deploy, net.stack.page_bytes, codec_build.dtype.itemsize, device)
    code2wav = QwenCode2Wav(codec_build / "decoder", codec_lane, config, deploy, sizes, references)
    cloner = None
    if config.encoder and config.speaker_encoder_config:
        speaker_encoder = SpeakerEncoder(talker_build / "speaker_encoder", config.speaker_encoder_config)
        codec_encoder = CodecEncoder(codec_build / "encoder", config.encoder, config.codec.num_quantizers)
        cloner = QwenCloner(speaker_encoder, codec_encoder, net, code2wav.net, Lane(device, graphs=False), references)
    codec_build.weights.finish(UNUSED_TENSORS + (UNUSED_ENCODER_TENSORS if cloner else ("encoder.",)))
    talker_build.weights.finish()
    talker = QwenTalker(net, talker_lane, config, deploy.talker, sizes, references)
    report("Loading weights", 2, 2)

    if device.type == "cuda":
        torch.cuda.synchronize()  # the lanes' streams do not wait for the one that loaded
    warm_ups = talker.warm_ups() + code2wav.warm_ups()
    if cloner and device.type != "cpu":
        warm_ups += cloner.warm_ups(config.sample_rate)
    for done, warm_up in enumerate(warm_ups):
        report("Warming up", done, len(warm_ups))
        warm_up()
    report("Warming up", len(warm_ups), len(warm_ups))
    how = f"the talker {_describe(talker_build, talker_lane)}, code2wav {_describe(codec_build, codec_lane)}"
    graphs = talker_lane.graphs, codec_lane.graphs
    return Stages(
        talker,
        code2wav,
        sizes.turns,
        overlap=all(graphs),
        summary=f"on {device}: {how}, for up to {sizes.turns} turns",
        uses_graphs=any(graphs),
        cloner=cloner,
    )


def _describe(build: Builder, lane: Lane) -> str:
    mode = "on CUDA graphs" if lane.graphs else "eager" if build.kernels is kernels.PLAIN else "eager with Triton"
    return f"{mode} in {str(build.dtype).removeprefix('torch.')}"
