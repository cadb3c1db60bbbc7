"""Loads a checkpoint, and fits its turns to the memory that the talker's weights leave."""

from talkwire_engine.interface import Segment, Stages
from talkwire_engine.models.voxcpm2.cloner import EncodedClips, VoxCloner
from talkwire_engine.models.voxcpm2.config import ModelConfig, VoxDeploy
from talkwire_engine.models.voxcpm2.talker import VoxTalker
from talkwire_engine.models.voxcpm2.talker_net import TalkerNet
from talkwire_engine.models.voxcpm2.vae import UNUSED_TENSORS, VaeDecoder, VaeEncoder
from talkwire_engine.runtime.causal_code2wav import EXTRA_SLOTS, CausalCode2Wav, Origin
from talkwire_engine.runtime.footprint import MIB, Footprint
from talkwire_engine.runtime.graphs import DeviceStream
from talkwire_engine.runtime.loader import ModelLoader

USUAL_POSITIONS = 192  # a voice, a few sentences and their speech
FOOTPRINT = Footprint(fixed=2800 * MIB, turn=2 * MIB, frame=23 * MIB)  # the VAE is always in float32
LOADING_GAPS = 0.02  # of the talker's weights: what their float32 copies leave unused between them


def least_gpu_bytes(loader: ModelLoader, config: ModelConfig, deploy: VoxDeploy) -> int:
    net, talker_bytes = loader.talker.measure(lambda build: TalkerNet(build, config, deploy.talker))
    return round((1 + LOADING_GAPS) * talker_bytes) + FOOTPRINT.least(deploy, net.page_bytes)


def load(loader: ModelLoader, config: ModelConfig, deploy: VoxDeploy) -> Stages:
    clips: EncodedClips = {}
    talker_build = loader.builder(loader.talker, "model.safetensors")
    net = TalkerNet(talker_build, config, deploy.talker)
    talker_build.weights.finish()
    sizes, max_frames = FOOTPRINT.fit(loader, deploy, net.page_bytes, USUAL_POSITIONS)
    vae_file = "audiovae.safetensors" if (loader.folder / "audiovae.safetensors").exists() else "audiovae.pth"
    vae = loader.builder(loader.code2wav, vae_file).in_float32().weight_normed("weight_g", "weight_v")
    decoder = VaeDecoder(vae / "decoder", config, sizes.turns + EXTRA_SLOTS)
    cloner = VoxCloner(VaeEncoder(vae / "encoder", config), decoder, DeviceStream(loader.device, graphs=False), clips)
    vae.weights.finish(UNUSED_TENSORS)

    def origin(segment: Segment) -> Origin:
        request = segment.request
        return clips[request.clip].origin if request.clip and request.prompt.continues else Origin()

    talker = VoxTalker(net, loader.talker.stream, config, deploy.talker, sizes, clips)
    code2wav = CausalCode2Wav(decoder, loader.code2wav.stream, sizes.turns, max_frames, origin, loader.talker.stream)
    warm_ups = (
        talker.warm_ups() + code2wav.warm_ups() + loader.clip_warm_ups(cloner, config.audio_vae_config.sample_rate)
    )
    return loader.finish(talker, code2wav, cloner, sizes.turns, warm_ups)
