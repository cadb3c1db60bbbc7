"""Fits the number of turns and the KV cache to the memory that the talker's weights leave."""

from typing import NamedTuple

import torch

from talkwire_engine.errors import SetupError
from talkwire_engine.model import PAGE_POSITIONS
from talkwire_engine.models.qwen3_tts.config import ModelConfig, QwenDeploy

USUAL_POSITIONS = 256  # of a turn, on average over its life: a few sentences and their speech
HOST_BYTES = 5 << 30  # which a CPU touches only as far as it is used
# At full size. In bfloat16: code2wav's weights and the graphs, and a turn's decoder state and share of a batch.
FIXED_BYTES, TURN_BYTES = 1400 << 20, 8 << 20
CLONING_BYTES = 1500 << 20  # the encoders, a 30 s clip on its way through them, and some studied clips
CUDA_CONTEXT_BYTES = 700 << 20


class Sizes(NamedTuple):
    turns: int
    pages: int
    talker_batch: int
    decode_frames: int


def fit(config: ModelConfig, deploy: QwenDeploy, page_bytes: int, number_bytes: int, device: torch.device) -> Sizes:
    stage = deploy.talker
    share = stage.gpu_memory_utilization and stage.gpu_memory_utilization + (
        deploy.code2wav.gpu_memory_utilization or 0
    )
    room = _room(device, share) - FIXED_BYTES * number_bytes // 2
    room -= CLONING_BYTES * bool(config.encoder)
    turn_bytes, usual_pages = TURN_BYTES * number_bytes // 2, USUAL_POSITIONS // PAGE_POSITIONS
    one_context = -(-stage.max_model_len // PAGE_POSITIONS)
    fitting = min(room // (turn_bytes + usual_pages * page_bytes), (room - one_context * page_bytes) // turn_bytes)
    if fitting < 1:
        raise SetupError(
            f"{device} has too little memory left after the weights; free some, or raise gpu_memory_utilization"
        )
    turns = min(stage.max_num_seqs, fitting)
    # A few turns may all be long, while many average out.
    wanted = max(turns * usual_pages, min(turns, 64) * one_context)
    pages = min(wanted, (room - turns * turn_bytes) // page_bytes)
    decode_frames = min(deploy.code2wav.decode_batch_frames, max(2 * turns, 128))
    return Sizes(turns, pages, min(stage.max_batch_size, turns), decode_frames)


def _room(device: torch.device, utilization: float | None) -> int:
    if device.type != "cuda":
        return HOST_BYTES
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(device)
    allowed = (utilization or 1) * total - torch.cuda.memory_reserved(device) - CUDA_CONTEXT_BYTES
    return int(min(free, allowed))
