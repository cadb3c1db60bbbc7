"""Shares the memory that the weights leave between the LM and the flow."""

from talkwire_engine.interface import MAX_CLIP_SECONDS
from talkwire_engine.models.cosyvoice3.code2wav.flow import NOISE_FRAMES
from talkwire_engine.models.cosyvoice3.code2wav.flow_net import BLOCK_MELS
from talkwire_engine.models.cosyvoice3.config import CosyDeploy, FlowSizes
from talkwire_engine.models.cosyvoice3.layout import BLOCK_TOKENS
from talkwire_engine.runtime.loader import ModelLoader, Sizes

USUAL_POSITIONS = 512  # a clip, a few sentences and their speech
FIXED_BYTES, BATCH_BLOCK_BYTES = 900 << 20, 200 << 20  # the graphs, and what they work in
BATCH_SHARE = 0.1  # of the memory, at most
TURN_BYTES = 2 << 20  # its mel
TALKER_SHARE = 0.05  # of the memory: a second of speech takes the flow 300 times as much as it takes the LM
# A block is a second.
SEGMENT_BLOCKS, SHORT_CLIP_BLOCKS = 30, 10  # there must be room for a long segment after a short clip
USUAL_BLOCKS, FEWEST_BLOCKS = 10, 5  # for each turn: where there is room, and where turns are cut to fit


def least_working_bytes(block_bytes: int) -> int:
    """Return the least memory beside the weights with which `fit` can succeed."""
    return FIXED_BYTES + 2 * BATCH_BLOCK_BYTES + (SEGMENT_BLOCKS + SHORT_CLIP_BLOCKS) * block_bytes


def fit(loader: ModelLoader, deploy: CosyDeploy, page_bytes: int, block_bytes: int) -> tuple[Sizes, FlowSizes]:
    room = loader.room() - FIXED_BYTES
    affordable = max(int(BATCH_SHARE * room) // BATCH_BLOCK_BYTES, 2)
    batch_blocks = min(deploy.code2wav.decode_batch_frames // BLOCK_TOKENS, affordable)
    room -= batch_blocks * BATCH_BLOCK_BYTES
    sizes = loader.fit(int(TALKER_SHARE * room), TURN_BYTES, page_bytes, USUAL_POSITIONS)
    longest = MAX_CLIP_SECONDS + -(-deploy.talker.default_sampling_params.max_tokens // BLOCK_TOKENS)
    fitting = int((1 - TALKER_SHARE) * room) // block_bytes
    if loader.device.type != "cuda":  # where memory that is not used costs nothing
        fitting = max(fitting, SEGMENT_BLOCKS + MAX_CLIP_SECONDS)
    if (missing := (SEGMENT_BLOCKS + SHORT_CLIP_BLOCKS - fitting) * block_bytes) > 0:
        raise loader.out_of_memory(round(missing / (1 - TALKER_SHARE)))
    blocks = min(fitting, max(longest, SEGMENT_BLOCKS + MAX_CLIP_SECONDS) + sizes.turns * USUAL_BLOCKS)
    sizes = sizes._replace(turns=min(sizes.turns, blocks // FEWEST_BLOCKS))
    stream_blocks = min(longest, blocks, NOISE_FRAMES // BLOCK_MELS)
    return sizes, FlowSizes(sizes.turns, blocks, stream_blocks, batch_blocks)
