"""Fits a model that has a causal code2wav to its memory: how many turns, KV pages and frames in a pass."""

import math
from typing import NamedTuple

import torch

from talkwire_engine.config.schema import TorchDeploy
from talkwire_engine.interface import PAGE_POSITIONS
from talkwire_engine.runtime.loader import ModelLoader, Sizes

MIB = 1 << 20
FEWEST_FRAMES = 16
FRAMES_FOR_FEW_TURNS = 128  # they have no use for longer passes, whose graphs take time to capture


class Footprint(NamedTuple):
    """The bytes that a model takes at full size, beside its talker's weights and KV cache.

    They are for a GPU without Hopper's kernels, where a pass keeps the most. `test_gpu_memory.py` checks them.
    """

    fixed: int  # code2wav's weights, the clip encoders and what they work in, and the graphs themselves
    turn: int  # its state, and its share of a step
    frame: int  # in the largest pass of code2wav, whose urgent and bulk graphs each keep their own memory

    def in_dtype(self, dtype: torch.dtype) -> "Footprint":
        """Return what a footprint that was given for bfloat16 comes to in `dtype`."""
        return Footprint(*(bytes_in_dtype(size, dtype) for size in self))

    def least(self, deploy: TorchDeploy, page_bytes: int) -> int:
        """Return the bytes with which `fit` finds room for one turn of the longest context."""
        pages = math.ceil(deploy.talker.max_model_len / PAGE_POSITIONS)
        return self.fixed + FEWEST_FRAMES * self.frame + self.turn + pages * page_bytes

    def fit(self, loader: ModelLoader, deploy: TorchDeploy, page_bytes: int, usual_positions: int) -> tuple[Sizes, int]:
        """Return the talker's sizes and the frames in a pass. Call it once the talker's weights are on the device.

        Where memory is short, a pass has a frame for each turn, which is the least that keeps up with the talker.
        """
        all_room = loader.room()
        room = all_room - self.fixed
        if loader.device.type == "cpu":  # there a pass gives its memory back
            sizes = loader.fit(room, self.turn, page_bytes, usual_positions)
            return sizes, _useful_frames(deploy, sizes.turns)
        bytes_a_turn = self.turn + self.frame + usual_positions // PAGE_POSITIONS * page_bytes
        one_for_each_turn = math.ceil(room / bytes_a_turn)
        # Any more frames than these would take the pages of the longest context.
        most = FEWEST_FRAMES + (all_room - self.least(deploy, page_bytes)) // self.frame
        affordable = max(min(one_for_each_turn, most), FEWEST_FRAMES)
        frames = min(_useful_frames(deploy, deploy.talker.max_num_seqs), affordable)
        return loader.fit(room - frames * self.frame, self.turn, page_bytes, usual_positions), frames


def bytes_in_dtype(bfloat16_bytes: int, dtype: torch.dtype) -> int:
    return bfloat16_bytes * dtype.itemsize // torch.bfloat16.itemsize


def _useful_frames(deploy: TorchDeploy, turns: int) -> int:
    return min(deploy.code2wav.decode_batch_frames, max(2 * turns, FRAMES_FOR_FEW_TURNS))
