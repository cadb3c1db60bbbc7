"""Lays segments out as the slow transformer's rows, and runs a step for all of them in one batch."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from talkwire_engine.interface import NAN_OUTPUT, NO_FRAME_YET, PAGE_POSITIONS, Prefix, Segment, Step, StepOutput
from talkwire_engine.models.fish_speech.cloner import EncodedClips
from talkwire_engine.models.fish_speech.config import Prompt, TalkerStage
from talkwire_engine.models.fish_speech.talker_net import NO_ID, SamplingColumns, TalkerNet
from talkwire_engine.runtime.graphs import DeviceStream, Table, float_bits, table_of
from talkwire_engine.runtime.loader import Sizes
from talkwire_engine.runtime.paged_talker import PagedTalker, enter_filled_pages

# A segment that misses its end token is cut at three times a slow reading of its text, which takes 0.32 s a token and
# 0.64 s more.
BUDGET_FRAMES_PER_TOKEN = 21
SPARE_BUDGET_FRAMES = 42
HELD_VOICE_FRAMES = 215  # with no clip, the turn's first messages stay in the context until they make these 10 s


class FishTalker(PagedTalker):
    """Fish Speech's first stage. All of a segment's text is in the context before its first frame."""

    def __init__(
        self, net: TalkerNet, stream: DeviceStream, stage: TalkerStage, sizes: Sizes, clips: EncodedClips
    ) -> None:
        super().__init__(net, stream, stage, sizes, [0] * (1 + net.codes), len(SamplingColumns._fields))
        self._net, self._clips = net, clips
        self._prompts: dict[int, Table] = {}  # by slot, once its text is closed: [rows, a token and a frame's codes]

    def begin(self, segment: Segment) -> None:
        prompt: Prompt = segment.request.prompt
        main, subtalker = prompt.sampling, prompt.subtalker_sampling
        self._sampling[:, segment.slot] = SamplingColumns(
            slot=segment.slot,
            frame=0,
            may_end=0,
            seed=zlib.crc32(segment.request.seed.to_bytes(8)),
            top_k=main.top_k,
            subtalker_top_k=subtalker.top_k,
            repetition_window=main.repetition_window if main.effective_temperature else 0,  # greedy stays greedy
            temperature=float_bits(main.effective_temperature),
            top_p=float_bits(main.top_p),
            repetition_temperature=float_bits(main.repetition_temperature),
            repetition_top_p=float_bits(main.repetition_top_p),
            subtalker_temperature=float_bits(subtalker.effective_temperature),
            subtalker_top_p=float_bits(subtalker.top_p),
        )

    def release(self, segment: Segment) -> None:
        self._prompts.pop(segment.slot, None)

    def prefix(self, segment: Segment) -> Prefix | None:
        clip, system = segment.request.clip, segment.request.prompt.system
        return Prefix((clip, *system), len(system) + len(self._clips[clip])) if clip else None

    def context(self, segment: Segment) -> int | None:
        if not segment.closed:
            return None
        if segment.slot not in self._prompts:
            self._prompts[segment.slot] = self._lay_out(segment)
        return len(self._prompts[segment.slot]) + len(segment.frames)

    def frame_budget(self, segment: Segment) -> int:
        request, room = segment.request, self._max_positions - len(self._prompts[segment.slot]) + 1
        budget: int = min(request.prompt.sampling.max_tokens, room)
        if request.guarded:
            return min(budget, BUDGET_FRAMES_PER_TOKEN * len(segment.tokens) + SPARE_BUDGET_FRAMES)
        return budget

    def step(self, steps: Sequence[Step]) -> Callable[[], list[StepOutput]]:
        frame_rows, prompt_parts, prompts, sampled = [], [], [], []
        for step in steps:
            segment, slot = step.segment, step.segment.slot
            prompt, filled = self._prompts[slot], segment.filled
            if segment.frames:  # nearly every row is one of these, so its placement is written out
                page = segment.pages[filled // PAGE_POSITIONS]
                frame_rows.append((slot, filled, page, slot, NO_ID, *segment.frames[-1]))
            else:
                inputs = prompt[filled : filled + step.positions].T
                prompt_parts.append(np.vstack([self._placement_columns(step, len(prompt)), inputs]))
                prompts.append(segment)
            if filled + step.positions >= len(prompt):
                sampled.append(segment)
        rows = np.hstack([table_of(frame_rows), *prompt_parts] if frame_rows else prompt_parts)
        table = self._sampling_table(sampled, list(map(_may_end, sampled)))

        def work() -> Tensor:
            enter_filled_pages(self._net.page_table, prompts)
            forwarded = self._forward(rows)
            return self._sample(table) if sampled else forwarded

        wait = self._stream.submit(work)

        def collect() -> list[StepOutput]:
            outputs = {segment: self._output(codes) for segment, codes in zip(sampled, wait().tolist(), strict=False)}
            return [outputs.get(segment, NO_FRAME_YET) for segment, _ in steps]

        return collect

    def _output(self, codes: list[int]) -> StepOutput:
        if codes[0] == NO_ID:
            return NAN_OUTPUT
        return StepOutput([], ended=True) if codes[0] == self._net.end_code else StepOutput([codes], text_fed=True)

    def _lay_out(self, segment: Segment) -> Table:
        request = segment.request
        prompt: Prompt = request.prompt
        parts = [self._token_rows(prompt.system)]
        if request.clip:
            parts.append(_frame_rows(self._clips[request.clip]))
        room, held_frames = prompt.history_positions, 0
        for tokens, span in request.utterances:
            text, frames = [*prompt.before_text, *tokens, *prompt.after_text], request.inherited[span]
            room -= len(text) + len(frames)
            if held_frames >= HELD_VOICE_FRAMES or room < 0:
                break
            parts += [self._token_rows(text), _frame_rows(np.array(frames))]
            held_frames += len(frames)
        return np.vstack([*parts, self._token_rows([*prompt.before_text, *segment.tokens, *prompt.after_text])])

    def _token_rows(self, tokens: list[int]) -> Table:
        return np.column_stack([tokens, np.zeros((len(tokens), self._net.codes), np.int64)])


def _frame_rows(frames: Table) -> Table:
    return np.column_stack([np.full(len(frames), NO_ID), frames])


def _may_end(segment: Segment) -> bool:
    return not segment.request.ignore_eos and len(segment.frames) >= segment.request.prompt.sampling.min_tokens
