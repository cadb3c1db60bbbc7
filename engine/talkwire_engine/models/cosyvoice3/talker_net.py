"""The speech LM, a Qwen2 with a table and a head for speech tokens, as two functions of a table."""

from typing import Generic, NamedTuple

import torch
from torch import Tensor

from talkwire_engine.interface import PAGE_POSITIONS
from talkwire_engine.kernels.operands import Rows, SamplingTensors
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.transformer import Transformer, new_page_table
from talkwire_engine.models.cosyvoice3.config import FIRST_TEXT_ID, SPEECH_IDS, LanguageShape
from talkwire_engine.runtime.graphs import read_floats
from talkwire_engine.runtime.paged_talker import Column, split_placement

UNUSED_TENSORS = ("llm.model.lm_head.",)  # it would predict textfrom talkwire_engine.runtime.graphs import read_floats

NO_ID = -1


class SamplingColumns(NamedTuple, Generic[Column]):
    """The table for `sample`. The last two are floats, written by `float_bits`."""

    slot: Column
    drawn: Column  # tokens so far
    may_end: Column
    seed: Column
    top_k: Column
    temperature: Column
    top_p: Column


class TalkerNet:
    """The speech LM: a Qwen2 whose one embedding table holds speech, control and text ids."""

    def __init__(self, build: Builder, shape: LanguageShape) -> None:
        self._build, width = build, shape.hidden_size
        speech = build.take("speech_embedding.weight", FIRST_TEXT_ID, width)
        self._embedding = torch.cat(
            [speech, build.take("llm.model.model.embed_tokens.weight", shape.vocab_size, width)]
        )
        self.stack = Transformer(build / "llm.model.model", shape, qkv_bias=True)
        self._head = build.take("llm_decoder.weight", FIRST_TEXT_ID, width)
        self._is_control = torch.arange(FIRST_TEXT_ID, device=build.device) >= SPEECH_IDS

    def allocate(self, slots: int, pages: int, max_positions: int, max_rows: int) -> None:
        self._page_table = new_page_table(slots, max_positions, self._build.device)
        self.stack.allocate(self._page_table, pages, max_positions)
        self._hidden = self._build.state(slots, self._head.shape[1]).zero_()

    def forward(self, table: Tensor) -> Tensor:
        (slots, positions, pages, output_slots), [ids] = split_placement(table)
        self._page_table[slots, positions // PAGE_POSITIONS] = pages
        self._hidden[output_slots] = self.stack(self._embedding[ids], Rows(slots, positions))
        return table[0]  # nothing is wanted back; this is only something to wait for

    def sample(self, table: Tensor) -> Tensor:
        """Sample one of the likeliest ids (`NO_ID` after a NaN), and one of all the others to replace a repeat."""
        columns = SamplingColumns(*table)
        slots, may_end, top_k = columns.slot, columns.may_end, columns.top_k
        temperature, top_p = read_floats(columns.temperature), read_floats(columns.top_p)
        kernels, hidden = self._build.kernels, self._hidden[slots]
        scores = kernels.logits(hidden, self._head).masked_fill_(self._is_control & (may_end == 0)[:, None], -torch.inf)
        sampling = SamplingTensors(temperature, top_k, top_p, columns.seed, columns.drawn, p_of_whole=True)
        first = kernels.sample(scores, sampling, 0)
        unlimited = sampling._replace(top_k=torch.zeros_like(top_k), top_p=torch.ones_like(top_p))
        second = kernels.sample(scores.scatter_(1, first[:, None], -torch.inf), unlimited, 1)
        return torch.stack([first.masked_fill_(hidden[:, 0].isnan(), NO_ID), second], 1)
