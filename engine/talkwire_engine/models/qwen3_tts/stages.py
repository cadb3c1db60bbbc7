"""Loads a checkpoint, and fits its turns to the memory that the talker's weights leave."""

from talkwire_engine.interface import Segment, Stages
from talkwire_engine.models.qwen3_tts.cloner import QwenCloner, References
from talkwire_engine.models.qwen3_tts.codec_encoder import UNUSED_ENCODER_TENSORS, CodecEncoder
from talkwire_engine.models.qwen3_tts.codec_net import UNUSED_TENSORS, CodecNet
from talkwire_engine.models.qwen3_tts.config import ModelConfig, QwenDeploy
from talkwire_engine.models.qwen3_tts.speaker_encoder import SpeakerEncoder
from talkwire_engine.models.qwen3_tts.talker import QwenTalker
from talkwire_engine.models.qwen3_tts.talker_net import TalkerNet
from talkwire_engine.runtime.causal_code2wav import EXTRA_SLOTS, CausalCode2Wav, Origin
from talkwire_engine.runtime.graphs import Lane
from talkwire_engine.runtime.loader import Staging

USUAL_POSITIONS = 256  # a few sentences and their speech
# At full size, for each byte of a number: code2wav's weights and the graphs, and a turn's state and share of a batch.
FIXED_BYTES, TURN_BYTES = 700 << 20, 4 << 20
CLONING_BYTES = 1500 << 20  # the encoders, a 30 s clip on its way through them, and some studied clips
NO_CLIP = Origin()


def least_gpu_bytes(staging: Staging, config: ModelConfig) -> int:
    _, talker_bytes = staging.talker.measure(lambda build: TalkerNet(build, config.talker_config))
    return talker_bytes + _fixed_bytes(staging, config)


def _fixed_bytes(staging: Staging, config: ModelConfig) -> int:
    return FIXED_BYTES * staging.code2wav.dtype.itemsize + (CLONING_BYTES if config.encoder else 0)


def load(staging: Staging, config: ModelConfig, deploy: QwenDeploy) -> Stages:
    references: References = {}
    talker_build = staging.builder(staging.talker, "model.safetensors")
    net = TalkerNet(talker_build / "talker", config.talker_config)
    codec_build = staging.builder(staging.code2wav, "speech_tokenizer/model.safetensors")
    number_bytes = codec_build.dtype.itemsize
    room = staging.room() - _fixed_bytes(staging, config)
    sizes = staging.fit(room, TURN_BYTES * number_bytes, net.stack.page_bytes, USUAL_POSITIONS)
    max_frames = min(deploy.code2wav.decode_batch_frames, max(2 * sizes.turns, 128))
    max_chunk = min(deploy.connectors.codec_chunk_frames, max_frames)
    codec = CodecNet(codec_build / "decoder", config, sizes.turns + EXTRA_SLOTS, max_chunk, deploy.talker.max_model_len)
    cloner = None
    if config.encoder and config.speaker_encoder_config:
        speaker_encoder = SpeakerEncoder(talker_build / "speaker_encoder", config.speaker_encoder_config)
        codec_encoder = CodecEncoder(codec_build / "encoder", config.encoder, config.codec.num_quantizers)
        cloner = QwenCloner(speaker_encoder, codec_encoder, net, codec, Lane(staging.device, graphs=False), references)
    codec_build.weights.finish(UNUSED_TENSORS + (UNUSED_ENCODER_TENSORS if cloner else ("encoder.",)))
    talker_build.weights.finish()

    def origin(segment: Segment) -> Origin:
        return references[segment.request.clip].origin if segment.request.clip else NO_CLIP

    talker = QwenTalker(net, staging.talker.lane, config, deploy.talker, sizes, references)
    code2wav = CausalCode2Wav(codec, staging.code2wav.lane, sizes.turns, max_frames, origin)
    warm_ups = talker.warm_ups() + code2wav.warm_ups()
    if cloner:
        warm_ups += staging.clip_warm_ups(cloner, config.sample_rate)
    return staging.finish(talker, code2wav, cloner, sizes.turns, warm_ups)
