"""Lays segments out as the talker's rows, and runs a step for all of them in one batch."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from talkwire_engine.graphs import Lane, Replay, ladder
from talkwire_engine.model import PAGE_POSITIONS, Made, Segment, Step
from talkwire_engine.models.qwen3_tts.config import NO_ID, ModelConfig, Prompt, Sampling, TalkerStage
from talkwire_engine.models.qwen3_tts.talker_net import LAST_FRAME, TalkerNet

# The talker sometimes misses its end token and babbles on.
MIN_BUDGET_FRAMES = 192
BUDGET_FRAMES_PER_TOKEN = 12
CHOICE_COLUMNS = 11


class QwenTalker:
    def __init__(self, net: TalkerNet, lane: Lane, config: ModelConfig, stage: TalkerStage, pages: int) -> None:
        self._lane, self._config, self._max_positions = lane, config, stage.max_model_len
        self.max_batch, self.max_prompt_positions, self.pages = stage.max_num_seqs, stage.max_num_batched_tokens, pages
        self._spare_slot = spare = stage.max_num_seqs  # with one more page, it takes what padding rows write
        net.allocate(spare + 1, pages + 1, stage.max_model_len)
        rows = ladder(self.max_batch + self.max_prompt_positions)
        self._advance = Replay(net.advance, lane, rows, idle=(spare, 0, pages, 0, NO_ID, spare))
        self._choose = Replay(net.choose, lane, ladder(self.max_batch), idle=(spare, *[0] * (CHOICE_COLUMNS - 1)))
        self._choices = np.zeros((CHOICE_COLUMNS, spare), np.int64)  # by slot, as `TalkerNet.choose` reads them

    def warm_ups(self) -> list[Callable[[], None]]:
        return self._advance.warm_ups() + self._choose.warm_ups()

    def context(self, segment: Segment) -> int | None:
        made = len(segment.frames)
        if not segment.closed and (made >= len(segment.tokens) or not segment.request.prompt.streamed):
            return None  # padding open text would make the talker stop early
        return _first_frame_row(segment) + made + 1

    def frame_budget(self, segment: Segment) -> int:
        request = segment.request
        budget: int = min(request.prompt.sampling.max_tokens, self._max_positions - _first_frame_row(segment))
        if request.guarded:
            return min(budget, max(MIN_BUDGET_FRAMES, BUDGET_FRAMES_PER_TOKEN * len(segment.tokens)))
        return budget

    def step(self, steps: Sequence[Step]) -> Callable[[], list[Made]]:
        rows, choosing = [], []
        for segment, count in steps:
            if not segment.filled:
                self._set_sampling(segment)
            last = _first_frame_row(segment) + len(segment.frames)
            for position in range(segment.filled, segment.filled + count):
                page = segment.pages[position // PAGE_POSITIONS]
                keep_in = segment.slot if position == last else self._spare_slot
                rows.append((segment.slot, position, page, *self._ids(segment, position), keep_in))
            if segment.filled + count > last:
                choosing.append(segment)
        choices = self._choices[:, [segment.slot for segment in choosing]]
        choices[1:3] = [len(segment.frames) for segment in choosing], [_may_end(segment) for segment in choosing]

        def work() -> Tensor:
            advanced = self._advance(np.array(rows).T)
            return self._choose(choices) if choosing else advanced

        wait = self._lane.submit(work)

        def collect() -> list[Made]:
            end = self._config.talker_config.codec_eos_token_id
            made = {
                segment: Made([], ended=True) if codes[0] == end else Made([codes], text_fed=_text_fed(segment))
                for segment, codes in zip(choosing, wait().tolist(), strict=False)
            }
            return [made.get(segment, Made([])) for segment, _ in steps]

        return collect

    def _ids(self, segment: Segment, position: int) -> tuple[int, int]:
        """The text id and the codec id whose embeddings add up to a row."""
        config, prompt, tokens = self._config, segment.request.prompt, segment.tokens
        index = position - len(prompt.head)
        if index < 0:
            row: tuple[int, int] = prompt.head[position]
            return row
        if index < len(tokens):
            text = tokens[index]
        else:
            text = config.tts_eos_token_id if index == len(tokens) else config.tts_pad_token_id
        frame = position - _first_frame_row(segment)
        if frame > 0:
            return text, LAST_FRAME
        return text, config.talker_config.codec_bos_id if frame == 0 else config.talker_config.codec_pad_id

    def _set_sampling(self, segment: Segment) -> None:
        prompt: Prompt = segment.request.prompt
        main, sub, seed = prompt.sampling, prompt.subtalker_sampling, segment.request.seed
        column = self._choices[:, segment.slot]
        column[:6] = segment.slot, 0, 0, zlib.crc32(seed.to_bytes(8)), main.top_k, sub.top_k
        floats = _temperature(main), main.top_p, _temperature(sub), sub.top_p, main.repetition_penalty
        column[6:] = np.array(floats, np.float64).view(np.int64)


def _first_frame_row(segment: Segment) -> int:
    """The position whose output chooses frame 0. The whole layout has the text and its end token before it."""
    prompt: Prompt = segment.request.prompt
    return len(prompt.head) + (0 if prompt.streamed else len(segment.tokens) + 1)


def _text_fed(segment: Segment) -> bool:
    """Whether the row that chooses the next frame has seen the text's end token."""
    return not segment.request.prompt.streamed or (segment.closed and len(segment.frames) >= len(segment.tokens))


def _may_end(segment: Segment) -> bool:
    request = segment.request
    if request.ignore_eos or len(segment.frames) < request.prompt.sampling.min_tokens:
        return False
    return not request.guarded or _text_fed(segment)


def _temperature(sampling: Sampling) -> float:
    return sampling.temperature if sampling.do_sample else 0.0
