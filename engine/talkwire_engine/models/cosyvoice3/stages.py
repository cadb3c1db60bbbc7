"""Loads a checkpoint onto its device."""

from talkwire_engine.interface import Stages
from talkwire_engine.models.cosyvoice3.cloning.cloner import CosyCloner, EncodedClips, random_listener, stored_listener
from talkwire_engine.models.cosyvoice3.code2wav.flow import Flow
from talkwire_engine.models.cosyvoice3.code2wav.stage import CosyCode2Wav
from talkwire_engine.models.cosyvoice3.code2wav.vocoder import Vocoder
from talkwire_engine.models.cosyvoice3.config import SAMPLE_RATE, CosyDeploy, ModelConfig
from talkwire_engine.models.cosyvoice3.layout import BLOCK_TOKENS
from talkwire_engine.models.cosyvoice3.sizing import SEGMENT_BLOCKS, fit, least_working_bytes
from talkwire_engine.models.cosyvoice3.talker import CosyTalker
from talkwire_engine.models.cosyvoice3.talker_net import UNUSED_TENSORS, TalkerNet
from talkwire_engine.runtime.loader import ModelLoader


def least_gpu_bytes(loader: ModelLoader, config: ModelConfig, deploy: CosyDeploy) -> int:
    _, talker_bytes = loader.talker.measure(lambda build: TalkerNet(build, config.lm))
    flow, flow_bytes = loader.code2wav.measure(lambda build: Flow(build, config, deploy.code2wav))
    return talker_bytes + flow_bytes + least_working_bytes(flow.block_bytes)


def load(loader: ModelLoader, config: ModelConfig, deploy: CosyDeploy) -> Stages:
    talker_build = loader.builder(loader.talker, deploy.talker.weights_file)
    net = TalkerNet(talker_build, config.lm)
    talker_build.weights.finish(UNUSED_TENSORS)
    flow_build = loader.builder(loader.code2wav, "flow.pt")
    flow = Flow(flow_build, config, deploy.code2wav)
    flow_build.weights.finish()
    vocoder_build = loader.builder(loader.code2wav, "hift.pt").in_float32()
    vocoder = Vocoder(vocoder_build, config)
    vocoder_build.weights.finish()

    sizes, flow_sizes = fit(loader, deploy, net.stack.page_bytes, flow.block_bytes)
    clips: EncodedClips = {}
    listener = random_listener if deploy.load_format == "dummy" else stored_listener(loader.folder)
    cloner = CosyCloner(listener, clips, max_seconds=flow_sizes.pages - SEGMENT_BLOCKS)
    talker = CosyTalker(net, loader.talker.stream, deploy.talker, sizes, clips, flow_sizes.stream_blocks * BLOCK_TOKENS)
    code2wav = CosyCode2Wav(flow, vocoder, loader.code2wav.stream, flow_sizes, clips)
    warm_ups = talker.warm_ups() + code2wav.warm_ups() + loader.clip_warm_ups(cloner, SAMPLE_RATE)[-1:]
    stages = loader.finish(talker, code2wav, cloner, sizes.turns, warm_ups)
    return stages._replace(is_decoding=loader.code2wav.stream.is_busy)
