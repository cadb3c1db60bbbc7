"""Loads a checkpoint, and fits its turns to the memory that the talker's weights leave."""

from talkwire_engine.interface import Segment, Stages
from talkwire_engine.models.qwen3_tts.cloner import EncodedClips, QwenCloner
from talkwire_engine.models.qwen3_tts.codec_encoder import UNUSED_ENCODER_TENSORS, CodecEncoder
from talkwire_engine.models.qwen3_tts.codec_net import UNUSED_TENSORS, CodecNet
from talkwire_engine.models.qwen3_tts.config import ModelConfig, QwenDeploy
from talkwire_engine.models.qwen3_tts.speaker_encoder import SpeakerEncoder
from talkwire_engine.models.qwen3_tts.talker import QwenTalker
from talkwire_engine.models.qwen3_tts.talker_net import TalkerNet
from talkwire_engine.runtime.causal_code2wav import EXTRA_SLOTS, CausalCode2Wav, Origin
from talkwire_engine.runtime.footprint import MIB, Footprint, bytes_in_dtype
from talkwire_engine.runtime.graphs import DeviceStream
from talkwire_engine.runtime.loader import ModelLoader

USUAL_POSITIONS = 256  # a few sentences and their speech
FOOTPRINT = Footprint(fixed=750 * MIB, turn=7 * MIB, frame=11 * MIB)
CLONING_BYTES = 1550 * MIB  # the encoders, and a 30 s clip on its way through them
ENCODED_CLIP_BYTES = 5 * MIB  # of 30 s, in bfloat16
FEWEST_CACHED_CLIPS = 16
CLIP_CACHE_SHARE = 1 / 8  # of the spare memory, so that a small card keeps room for turns
NO_CLIP = Origin()


def least_gpu_bytes(loader: ModelLoader, config: ModelConfig, deploy: QwenDeploy) -> int:
    net, talker_bytes = loader.talker.measure(lambda build: TalkerNet(build, config.talker_config))
    return talker_bytes + _footprint(loader, config, FEWEST_CACHED_CLIPS).least(deploy, net.stack.page_bytes)


def _footprint(loader: ModelLoader, config: ModelConfig, cached_clips: int) -> Footprint:
    fixed, turn, frame = FOOTPRINT.in_dtype(loader.code2wav.dtype)
    if config.encoder:  # each turn may have a clip of its own, beside those that are cached
        fixed += CLONING_BYTES + cached_clips * _clip_bytes(loader)
        turn += _clip_bytes(loader)
    return Footprint(fixed, turn, frame)


def _clip_bytes(loader: ModelLoader) -> int:
    return bytes_in_dtype(ENCODED_CLIP_BYTES, loader.code2wav.dtype)


def _fit_clip_cache(
    loader: ModelLoader, config: ModelConfig, deploy: QwenDeploy, page_bytes: int
) -> tuple[int, Footprint]:
    """Return how many encoded clips may stay cached, and the footprint that has room for them."""
    wanted = deploy.talker.max_cached_voices
    if loader.device.type == "cpu":  # its room is no hard limit
        return wanted, _footprint(loader, config, 0)
    spare = loader.room() - _footprint(loader, config, FEWEST_CACHED_CLIPS).least(deploy, page_bytes)
    cached_clips = min(wanted, FEWEST_CACHED_CLIPS + int(max(spare, 0) * CLIP_CACHE_SHARE / _clip_bytes(loader)))
    return cached_clips, _footprint(loader, config, cached_clips)


def load(loader: ModelLoader, config: ModelConfig, deploy: QwenDeploy) -> Stages:
    clips: EncodedClips = {}
    talker_build = loader.builder(loader.talker, "model.safetensors")
    net = TalkerNet(talker_build / "talker", config.talker_config)
    codec_build = loader.builder(loader.code2wav, "speech_tokenizer/model.safetensors")
    cached_clips, footprint = _fit_clip_cache(loader, config, deploy, net.stack.page_bytes)
    sizes, max_frames = footprint.fit(loader, deploy, net.stack.page_bytes, USUAL_POSITIONS)
    max_chunk = min(deploy.connectors.codec_chunk_frames, max_frames)
    codec = CodecNet(codec_build / "decoder", config, sizes.turns + EXTRA_SLOTS, max_chunk, deploy.talker.max_model_len)
    cloner = None
    if config.encoder and config.speaker_encoder_config:
        speaker_encoder = SpeakerEncoder(talker_build / "speaker_encoder", config.speaker_encoder_config)
        codec_encoder = CodecEncoder(codec_build / "encoder", config.encoder, config.codec.num_quantizers)
        cloner = QwenCloner(
            speaker_encoder, codec_encoder, net, codec, DeviceStream(loader.device, graphs=False), clips
        )
    codec_build.weights.finish(UNUSED_TENSORS + (UNUSED_ENCODER_TENSORS if cloner else ("encoder.",)))
    talker_build.weights.finish()

    def origin(segment: Segment) -> Origin:
        return clips[segment.request.clip].origin if segment.request.clip else NO_CLIP

    talker = QwenTalker(net, loader.talker.stream, config, deploy.talker, sizes, clips)
    code2wav = CausalCode2Wav(
        codec, loader.code2wav.stream, sizes.turns, max_frames, origin, loader.talker.stream, net.latest_frames
    )
    warm_ups = talker.warm_ups() + code2wav.warm_ups()
    if cloner:
        warm_ups += loader.clip_warm_ups(cloner, config.sample_rate)
    stages = loader.finish(talker, code2wav, cloner, sizes.turns, warm_ups)
    return stages._replace(decode_unread=code2wav.decode_unread, max_cached_clips=cached_clips)
