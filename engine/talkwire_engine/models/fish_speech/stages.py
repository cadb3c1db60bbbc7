"""Loads a checkpoint, and fits its turns to the memory that the transformers' weights leave."""

from talkwire_engine.interface import Stages
from talkwire_engine.layers.shard_index import weights_file
from talkwire_engine.models.fish_speech.cloner import EncodedClips, FishCloner
from talkwire_engine.models.fish_speech.codec import CodecDecoder, CodecEncoder, load_codebooks, unused_tensors
from talkwire_engine.models.fish_speech.config import CODEC_FILE, FishDeploy, ModelConfig
from talkwire_engine.models.fish_speech.talker import FishTalker
from talkwire_engine.models.fish_speech.talker_net import TalkerNet
from talkwire_engine.runtime.causal_code2wav import EXTRA_SLOTS, CausalCode2Wav, Origin
from talkwire_engine.runtime.footprint import MIB, Footprint
from talkwire_engine.runtime.graphs import DeviceStream
from talkwire_engine.runtime.loader import ModelLoader

USUAL_POSITIONS = 512  # a voice of 10 s, a few sentences and their speech
FOOTPRINT = Footprint(fixed=1100 * MIB, turn=7 * MIB, frame=10 * MIB)
CLONING_BYTES = 900 * MIB  # the encoder, and a piece of a clip on its way through
LOADING_GAPS = 0.11  # of the talker's weights: what their float32 copies leave unused between them


def least_gpu_bytes(loader: ModelLoader, config: ModelConfig, deploy: FishDeploy) -> int:
    net, talker_bytes = loader.talker.measure(lambda build: TalkerNet(build, config))
    return round((1 + LOADING_GAPS) * talker_bytes) + _footprint(loader).least(deploy, net.stack.page_bytes)


def _footprint(loader: ModelLoader) -> Footprint:
    fixed, turn, frame = FOOTPRINT.in_dtype(loader.code2wav.dtype)
    return Footprint(fixed + CLONING_BYTES, turn, frame)


def load(loader: ModelLoader, config: ModelConfig, deploy: FishDeploy) -> Stages:
    clips: EncodedClips = {}
    talker_build = loader.builder(loader.talker, weights_file(loader.folder))
    net = TalkerNet(talker_build, config)
    talker_build.weights.finish()
    sizes, max_frames = _footprint(loader).fit(loader, deploy, net.stack.page_bytes, USUAL_POSITIONS)
    max_chunk = min(deploy.connectors.codec_chunk_frames, max_frames)

    codec_build, shape = loader.builder(loader.code2wav, CODEC_FILE), config.codec_config
    codebooks, slots = load_codebooks(codec_build, config), sizes.turns + EXTRA_SLOTS
    decoder = CodecDecoder(codec_build, shape, codebooks, slots, max_chunk, deploy.talker.max_model_len)
    encoder = CodecEncoder(codec_build.in_float32(), shape, codebooks)
    codec_build.weights.finish(unused_tensors(shape))

    talker = FishTalker(net, loader.talker.stream, deploy.talker, sizes, clips)
    code2wav = CausalCode2Wav(
        decoder, loader.code2wav.stream, sizes.turns, max_frames, lambda segment: Origin(), loader.talker.stream
    )
    cloner = FishCloner(encoder, DeviceStream(loader.device, graphs=False), clips)
    warm_ups = talker.warm_ups() + code2wav.warm_ups() + loader.clip_warm_ups(cloner, shape.sample_rate)
    return loader.finish(talker, code2wav, cloner, sizes.turns, warm_ups)
