"""The talker and its code predictor, as two functions of a table: `forward` reads rows, and `sample` makes frames."""

from typing import Generic, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.interface import PAGE_POSITIONS
from talkwire_engine.kernels.operands import Rows, SamplingTensors
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.transformer import Transformer, new_page_table
from talkwire_engine.models.qwen3_tts.config import NO_ID, TalkerShape
from talkwire_engine.runtime.graphs import read_floats
from talkwire_engine.runtime.paged_talker import Column, split_placement

LAST_FRAME = -2  # as a row's codec id: the sum of the embeddings of the slot's last frame
CONTROL_IDS = 1024  # the end of the talker's vocabulary


class Embedded(NamedTuple, Generic[Column]):
    """The input of a row for `forward`: the two ids whose embeddings add up to it."""

    text_id: Column
    codec_id: Column


class SamplingColumns(NamedTuple, Generic[Column]):
    """The table for `sample`. The last five are floats, written by `float_bits`."""

    slot: Column
    frame: Column
    may_end: Column
    seed: Column
    top_k: Column
    subtalker_top_k: Column
    temperature: Column
    top_p: Column
    subtalker_temperature: Column
    subtalker_top_p: Column
    repetition_penalty: Column


class TalkerNet:
    """The talker picks each frame's first code. From that and the talker's output, the predictor picks the rest."""

    def __init__(self, build: Builder, shape: TalkerShape) -> None:
        self._build, self._shape, self.dtype = build, shape, build.dtype
        width, text_width, small = shape.hidden_size, shape.text_hidden_size, shape.code_predictor_config
        self._text_embedding = build.take("model.text_embedding.weight", shape.text_vocab_size, text_width)
        self._text_fc1 = build.linear("text_projection.linear_fc1", text_width, text_width)
        self._text_fc2 = build.linear("text_projection.linear_fc2", text_width, width)
        self.stack = Transformer(build / "model", shape, head_norms=True)
        self._head = build.take("codec_head.weight", shape.vocab_size, width)

        sub, later_codes = build / "code_predictor", range(shape.num_code_groups - 1)
        self._predictor = Transformer(sub / "model", small, head_norms=True)
        self._predictor_heads = [
            sub.take(f"lm_head.{k}.weight", small.vocab_size, small.hidden_size) for k in later_codes
        ]
        tables = [build.take("model.codec_embedding.weight", shape.vocab_size, width)]
        tables += [sub.take(f"model.codec_embedding.{k}.weight", small.vocab_size, width) for k in later_codes]
        # One table for all codebooks, so that a frame is one lookup.
        self._codec_embedding = torch.cat(tables)
        self._offsets = torch.tensor([0, *(shape.vocab_size + k * small.vocab_size for k in later_codes)]).to(
            build.device
        )
        self._narrowing = None
        if width != small.hidden_size:
            self._narrowing = sub.linear("small_to_mtp_projection", width, small.hidden_size)
        # Narrowed now, which saves a product for each code.
        self._predictor_inputs = self._narrow(self._codec_embedding).split([len(table) for table in tables])

        self._codebook_size = small.vocab_size
        ids = torch.arange(shape.vocab_size, device=build.device)
        self._is_control = ids >= shape.vocab_size - CONTROL_IDS
        self._is_end = ids == shape.codec_eos_token_id

    def allocate(self, slots: int, pages: int, max_positions: int, max_rows: int) -> None:
        build, shape, groups = self._build, self._shape, self._shape.num_code_groups
        self.page_table = new_page_table(slots, max_positions, build.device)
        self.stack.allocate(self.page_table, pages, max_positions)
        self._predictor.allocate_rings(slots, groups, groups)
        # A clip's rows are copied to the table's end for the step that reads them, and so have ids like any other.
        self.first_clip_id = len(self._codec_embedding)
        self._codec_embedding = functional.pad(self._codec_embedding, (0, 0, 0, max_rows))
        self.clip_rows = self._codec_embedding[self.first_clip_id :]
        self._hidden = build.state(slots, shape.hidden_size).zero_()
        self._last_frame = build.state(slots, shape.hidden_size).zero_()
        self.latest_frames = torch.zeros(slots, groups, dtype=torch.int64, device=build.device)
        self._used = torch.zeros(slots, shape.vocab_size, dtype=torch.bool, device=build.device)
        self._code_positions = torch.arange(groups, device=build.device)[:, None].repeat(1, slots)

    def forward(self, table: Tensor) -> Tensor:
        (slots, positions, pages, output_slots), inputs = split_placement(table)
        text_ids, codec_ids = Embedded(*inputs)
        self.page_table[slots, positions // PAGE_POSITIONS] = pages
        text = self._text_embedding[text_ids]
        text = functional.linear(functional.silu(functional.linear(text, *self._text_fc1)), *self._text_fc2)
        codec_ids = codec_ids[:, None]
        codec = torch.where(codec_ids == LAST_FRAME, self._last_frame[slots], self._codec_embedding[codec_ids[:, 0]])
        x = torch.where(codec_ids == NO_ID, text, text + codec)
        self._hidden[output_slots] = self.stack(x, Rows(slots, positions))
        return table[0]  # nothing is wanted back; this is only something to wait for

    def sample(self, table: Tensor) -> Tensor:
        """Sample a frame for each slot from its kept output: [batch, codes]. A first code may be the end token.

        They are all `NO_ID` where that output is NaN.
        """
        columns = SamplingColumns(*table)
        floats = SamplingColumns(*read_floats(table))
        slots, frame, may_end, penalty = columns.slot, columns.frame, columns.may_end, floats.repetition_penalty
        main = SamplingTensors(floats.temperature, columns.top_k, floats.top_p, columns.seed, frame)
        subtalker = SamplingTensors(
            floats.subtalker_temperature, columns.subtalker_top_k, floats.subtalker_top_p, columns.seed, frame
        )
        kernels, hidden = self._build.kernels, self._hidden[slots]

        scores = kernels.logits(hidden, self._head)
        used = self._used[slots] & (frame > 0)[:, None]
        penalty = torch.where(used, penalty[:, None], 1)
        scores = torch.where(scores > 0, scores / penalty, scores * penalty)
        scores.masked_fill_(torch.where(self._is_end, may_end[:, None] == 0, self._is_control), -torch.inf)
        first = kernels.sample(scores, main, 0)
        self._used[slots] = used.scatter_(1, first[:, None], True)

        codes = self._predict(hidden, first, slots, subtalker)
        self.latest_frames[slots] = codes.clamp(max=self._codebook_size - 1)  # an end token is no code
        self._last_frame[slots] = self.embed_frames(codes)
        return codes.masked_fill_(hidden[:, :1].isnan(), NO_ID)  # a norm has spread any NaN over its row

    def embed_frames(self, codes: Tensor) -> Tensor:
        return self._codec_embedding[codes + self._offsets].sum(1)

    def _predict(self, hidden: Tensor, first: Tensor, slots: Tensor, sampling: SamplingTensors) -> Tensor:
        kernels, batch = self._build.kernels, len(slots)
        positions = self._code_positions[:, :batch]
        x = torch.cat([self._narrow(hidden), self._predictor_inputs[0][first]])
        output = self._predictor(x, Rows(slots.repeat(2), positions[:2].contiguous().flatten()))[batch:]
        codes = [first]
        for k, head in enumerate(self._predictor_heads, 1):
            codes.append(kernels.sample(kernels.logits(output, head), sampling, k))
            if k < len(self._predictor_heads):
                x = functional.embedding(codes[k], self._predictor_inputs[k])
                output = self._predictor(x, Rows(slots, positions[k + 1], one_per_slot=True))
        return torch.stack(codes, 1)

    def _narrow(self, x: Tensor) -> Tensor:
        return functional.linear(x, *self._narrowing) if self._narrowing else x
