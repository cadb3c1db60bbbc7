"""The slow and fast transformers, as two functions of a table: `forward` reads rows, and `sample` makes frames."""

import math
from typing import Generic, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.interface import PAGE_POSITIONS
from talkwire_engine.kernels.operands import Rows, SamplingTensors
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.transformer import new_page_table
from talkwire_engine.models.fish_speech.config import ModelConfig
from talkwire_engine.models.fish_speech.stack import load_stack
from talkwire_engine.runtime.graphs import read_floats
from talkwire_engine.runtime.paged_talker import Column, split_placement

NO_ID = -1  # as a row's token: the row is a frame. As a frame's codes: the output was NaN


class SamplingColumns(NamedTuple, Generic[Column]):
    """The table for `sample`. The last six are floats, written by `float_bits`."""

    slot: Column
    frame: Column
    may_end: Column
    seed: Column
    top_k: Column
    subtalker_top_k: Column
    repetition_window: Column
    temperature: Column
    top_p: Column
    repetition_temperature: Column
    repetition_top_p: Column
    subtalker_temperature: Column
    subtalker_top_p: Column


class TalkerNet:
    """The slow transformer picks each frame's first code. From that and its output, the fast one picks the rest."""

    def __init__(self, build: Builder, config: ModelConfig) -> None:
        slow, fast = config.text_config, config.audio_decoder_config
        self._build, self._width, self.codes = build, slow.dim, fast.num_codebooks
        self.end_code = fast.vocab_size  # a first code that stands for the end token
        self._tokens = build.take("text_model.model.embeddings.weight", slow.vocab_size, slow.dim)
        self.stack = load_stack(build / "text_model.model", slow)
        self._first_codes = self._tokens[config.semantic_start_token_id :][: fast.vocab_size]
        # Only a first code or the end can come next. cuBLAS is slow unless its rows of output are aligned.
        head = torch.cat([self._first_codes, self._tokens[config.eos_token_id, None]])
        self._head = functional.pad(head, (0, 0, 0, -len(head) % 8))
        self._choices = torch.arange(len(self._head), device=build.device)

        build /= "audio_decoder"
        self._codebooks = build.take("codebook_embeddings.weight", self.codes * fast.vocab_size, slow.dim)
        self._offsets = torch.arange(self.codes, device=build.device)[:, None] * fast.vocab_size
        self._fast_inputs = build.take("embeddings.weight", fast.vocab_size, slow.dim)
        self._fast = load_stack(build, fast)
        self._fast_head = build.take("output.weight", fast.vocab_size, slow.dim)[: config.codec_config.codebook_size]

    def allocate(self, slots: int, pages: int, max_positions: int, max_rows: int) -> None:
        build = self._build
        self.page_table = new_page_table(slots, max_positions, build.device)
        self.stack.allocate(self.page_table, pages, max_positions)
        self._fast.allocate_rings(slots, self.codes, self.codes)
        self._hidden = build.state(slots, self._width).zero_()
        self._history = torch.zeros(slots, max_positions, dtype=torch.int32, device=build.device)  # of first codes
        self._frames = torch.arange(max_positions, dtype=torch.int32, device=build.device)
        self._code_positions = torch.arange(self.codes, device=build.device)[:, None].repeat(1, slots)

    def forward(self, table: Tensor) -> Tensor:
        """After its placement, a row has a token and then a frame's codes. One of the two is its input."""
        (slots, positions, pages, output_slots), inputs = split_placement(table)
        tokens, codes = inputs[0], inputs[1:]
        self.page_table[slots, positions // PAGE_POSITIONS] = pages
        frames = self._first_codes[codes[0]] + self._codebooks[codes + self._offsets].sum(0)
        x = torch.where(tokens[:, None] == NO_ID, frames / math.sqrt(self.codes + 1), self._tokens[tokens])
        self._hidden[output_slots] = self.stack(x, Rows(slots, positions))
        return table[0]  # nothing is wanted back; this is only something to wait for

    def sample(self, table: Tensor) -> Tensor:
        """Sample a frame for each slot from its kept output: [batch, codes]. A first code may be `end_code`."""
        columns, floats = SamplingColumns(*table), SamplingColumns(*read_floats(table))
        hidden = self._hidden[columns.slot]
        first = self._first_code(hidden, columns, floats)
        subtalker = SamplingTensors(
            floats.subtalker_temperature, columns.subtalker_top_k, floats.subtalker_top_p, columns.seed, columns.frame
        )
        codes = self._predict(hidden, first, columns.slot, subtalker)
        return codes.masked_fill_(hidden[:, :1].isnan(), NO_ID)  # a norm has spread any NaN over its row

    def _first_code(self, hidden: Tensor, columns: SamplingColumns[Tensor], floats: SamplingColumns[Tensor]) -> Tensor:
        """A code that was among the last few is replaced by a second draw, with settings of its own."""
        kernels, slots, frame = self._build.kernels, columns.slot, columns.frame
        scores = kernels.logits(hidden, self._head)
        scores.masked_fill_(self._choices >= self.end_code + columns.may_end[:, None], -torch.inf)
        usual = SamplingTensors(floats.temperature, columns.top_k, floats.top_p, columns.seed, frame)
        again = usual._replace(temperature=floats.repetition_temperature, top_p=floats.repetition_top_p)
        code = kernels.sample(scores, usual, 0)
        is_recent = (self._frames < frame[:, None]) & (self._frames >= (frame - columns.repetition_window)[:, None])
        repeats = (is_recent & (self._history[slots] == code[:, None])).any(1)
        code = torch.where(repeats, kernels.sample(scores, again, self.codes), code)
        self._history[slots, frame] = code.int()
        return code

    def _predict(self, hidden: Tensor, first: Tensor, slots: Tensor, sampling: SamplingTensors) -> Tensor:
        kernels, batch = self._build.kernels, len(slots)
        positions = self._code_positions[:, :batch]
        x = torch.cat([hidden, self._fast_inputs[first.clamp(max=self.end_code - 1)]])
        output = self._fast(x, Rows(slots.repeat(2), positions[:2].contiguous().flatten()))[batch:]
        codes = [first]
        for k in range(1, self.codes):
            codes.append(kernels.sample(kernels.logits(output, self._fast_head), sampling, k))
            if k + 1 < self.codes:
                x = functional.embedding(codes[k], self._fast_inputs)
                output = self._fast(x, Rows(slots, positions[k + 1], one_per_slot=True))
        return torch.stack(codes, 1)
