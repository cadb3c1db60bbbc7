"""Loads the talker and code2wav from a checkpoint's shards, and fits its turns to the memory that is left."""

from dataclasses import replace

from talkwire_engine.interface import Stages
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.shard_index import weights_file
from talkwire_engine.layers.weights import Renamed
from talkwire_engine.models.qwen3_omni.codec_net import CodecNet
from talkwire_engine.models.qwen3_omni.config import TEXT_EMBEDDING, ModelConfig, OmniDeploy
from talkwire_engine.models.qwen3_tts.talker import QwenTalker
from talkwire_engine.models.qwen3_tts.talker_net import TalkerNet
from talkwire_engine.runtime.causal_code2wav import EXTRA_SLOTS, CausalCode2Wav, Origin
from talkwire_engine.runtime.footprint import MIB, Footprint
from talkwire_engine.runtime.loader import ModelLoader

# The projection of the thinker's hidden states, which only a user's audio, images and video go through.
UNUSED_TENSORS = ("thinker.", "talker.hidden_projection.")
USUAL_POSITIONS = 256  # the user's message, a few sentences and their speech
FOOTPRINT = Footprint(fixed=1100 * MIB, turn=6 * MIB, frame=11 * MIB)


def least_gpu_bytes(loader: ModelLoader, config: ModelConfig, deploy: OmniDeploy) -> int:
    net, talker_bytes = loader.talker.measure(lambda build: _talker_net(build, config))
    return talker_bytes + FOOTPRINT.in_dtype(loader.code2wav.dtype).least(deploy, net.stack.page_bytes)


def _talker_net(build: Builder, config: ModelConfig) -> TalkerNet:
    weights = Renamed(build.weights, {"talker.model.text_embedding.weight": TEXT_EMBEDDING})
    return TalkerNet(replace(build, weights=weights) / "talker", config.talker_config)


def load(loader: ModelLoader, config: ModelConfig, deploy: OmniDeploy) -> Stages:
    talker_build = loader.builder(loader.talker, weights_file(loader.folder))
    net = _talker_net(talker_build, config)
    talker_build.weights.finish((*UNUSED_TENSORS, "code2wav."))
    codec_build = loader.builder(loader.code2wav, weights_file(loader.folder)) / "code2wav"
    footprint = FOOTPRINT.in_dtype(loader.code2wav.dtype)
    sizes, max_frames = footprint.fit(loader, deploy, net.stack.page_bytes, USUAL_POSITIONS)
    max_chunk = min(deploy.connectors.codec_chunk_frames, max_frames)
    slots = sizes.turns + EXTRA_SLOTS
    codec = CodecNet(codec_build, config.code2wav_config, slots, max_chunk, deploy.talker.max_model_len)
    codec_build.weights.finish(("thinker.", "talker."))

    talker = QwenTalker(net, loader.talker.stream, config, deploy.talker, sizes, clips={})
    code2wav = CausalCode2Wav(
        codec, loader.code2wav.stream, sizes.turns, max_frames, lambda segment: Origin(), loader.talker.stream
    )
    return loader.finish(talker, code2wav, None, sizes.turns, talker.warm_ups() + code2wav.warm_ups())
