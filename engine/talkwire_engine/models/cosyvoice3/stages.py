"""Loads a checkpoint, and shares the memory that its weights leave between the LM and the flow."""

from talkwire_engine.errors import SetupError
from talkwire_engine.model import MAX_CLIP_SECONDS, Stages
from talkwire_engine.models.cosyvoice3.cloner import CosyCloner, References, random_listener, stored_listener
from talkwire_engine.models.cosyvoice3.code2wav import CosyCode2Wav, FlowSizes
from talkwire_engine.models.cosyvoice3.config import SAMPLE_RATE, CosyDeploy, ModelConfig
from talkwire_engine.models.cosyvoice3.flow import NOISE_FRAMES, Flow
from talkwire_engine.models.cosyvoice3.flow_net import BLOCK_MELS
from talkwire_engine.models.cosyvoice3.layout import BLOCK_TOKENS
from talkwire_engine.models.cosyvoice3.talker import CosyTalker
from talkwire_engine.models.cosyvoice3.talker_net import UNUSED_TENSORS, TalkerNet
from talkwire_engine.models.cosyvoice3.vocoder import Vocoder
from talkwire_engine.staging import Staging

USUAL_POSITIONS = 512  # a clip, a few sentences and their speech
FIXED_BYTES, BATCH_BLOCK_BYTES = 900 << 20, 200 << 20  # the graphs, and what they work in
BATCH_SHARE = 0.1  # of the memory, at most
TURN_BYTES = 2 << 20  # its mel
TALKER_SHARE = 0.05  # of the memory: a second of speech takes the flow 300 times as much as it takes the LM
# A block is a second.
SEGMENT_BLOCKS, SHORT_CLIP_BLOCKS = 30, 10  # there must be room for a long segment after a short clip
USUAL_BLOCKS, FEWEST_BLOCKS = 10, 5  # for each turn: where there is room, and where turns are cut to fit


def load(staging: Staging, config: ModelConfig, deploy: CosyDeploy) -> Stages:
    talker_build = staging.builder(staging.talker, "llm.pt")
    net = TalkerNet(talker_build, config.lm)
    talker_build.weights.finish(UNUSED_TENSORS)
    flow_build = staging.builder(staging.code2wav, "flow.pt")
    flow = Flow(flow_build, config, deploy.code2wav)
    flow_build.weights.finish()
    vocoder_build = staging.builder(staging.code2wav, "hift.pt").in_float32()
    vocoder = Vocoder(vocoder_build, config)
    vocoder_build.weights.finish()

    room = staging.room() - FIXED_BYTES
    affordable = max(int(BATCH_SHARE * room) // BATCH_BLOCK_BYTES, 2)
    batch_blocks = min(deploy.code2wav.decode_batch_frames // BLOCK_TOKENS, affordable)
    room -= batch_blocks * BATCH_BLOCK_BYTES
    sizes = staging.fit(int(TALKER_SHARE * room), TURN_BYTES, net.stack.page_bytes, USUAL_POSITIONS)
    longest = MAX_CLIP_SECONDS + -(-deploy.talker.default_sampling_params.max_tokens // BLOCK_TOKENS)
    fitting = int((1 - TALKER_SHARE) * room) // flow.block_bytes
    if staging.device.type != "cuda":  # where memory that is not used costs nothing
        fitting = max(fitting, SEGMENT_BLOCKS + MAX_CLIP_SECONDS)
    if (missing := (SEGMENT_BLOCKS + SHORT_CLIP_BLOCKS - fitting) * flow.block_bytes) > 0:
        problem = f"{staging.device} needs {missing / (1 - TALKER_SHARE) / 2**30:.1f} GiB more for the flow"
        raise SetupError(f"{problem}; free some, or raise gpu_memory_utilization")
    blocks = min(fitting, max(longest, SEGMENT_BLOCKS + MAX_CLIP_SECONDS) + sizes.turns * USUAL_BLOCKS)
    sizes = sizes._replace(turns=min(sizes.turns, blocks // FEWEST_BLOCKS))
    stream_blocks = min(longest, blocks, NOISE_FRAMES // BLOCK_MELS)
    flow_sizes = FlowSizes(sizes.turns, blocks, stream_blocks, batch_blocks)

    references: References = {}
    listener = random_listener if deploy.load_format == "dummy" else stored_listener(staging.folder)
    cloner = CosyCloner(listener, references, max_seconds=blocks - SEGMENT_BLOCKS)
    talker = CosyTalker(net, staging.talker.lane, deploy.talker, sizes, references, stream_blocks * BLOCK_TOKENS)
    code2wav = CosyCode2Wav(flow, vocoder, staging.code2wav.lane, flow_sizes, references)
    warm_ups = talker.warm_ups() + code2wav.warm_ups() + staging.clip_warm_ups(cloner, SAMPLE_RATE)[-1:]
    stages = staging.finish(talker, code2wav, cloner, sizes.turns, warm_ups)
    return stages._replace(is_decoding=staging.code2wav.lane.is_busy)
