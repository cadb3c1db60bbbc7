"""Runs a step of the speech LM for all segments in one batch."""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from talkwire_engine.interface import NAN_OUTPUT, NO_FRAME_YET, Segment, Step, StepOutput
from talkwire_engine.models.cosyvoice3.cloning.cloner import EncodedClips, voice_of
from talkwire_engine.models.cosyvoice3.config import SPEECH_IDS, Sampling, TalkerStage
from talkwire_engine.models.cosyvoice3.layout import GROUP_TEXT, Layout
from talkwire_engine.models.cosyvoice3.talker_net import NO_ID, SamplingColumns, TalkerNet
from talkwire_engine.runtime.graphs import DeviceStream, float_bits
from talkwire_engine.runtime.loader import Sizes
from talkwire_engine.runtime.paged_talker import PagedTalker

BUDGET_FRAMES_PER_TOKEN = 20  # upstream's limit
MIN_BUDGET_FRAMES = 75  # since that would cut a slow word short


class _Generation(NamedTuple):
    layout: Layout
    sampling: SamplingColumns[int]


class CosyTalker(PagedTalker):
    """CosyVoice3's first stage. Each segment's `Layout` says which ids the LM reads."""

    def __init__(
        self,
        net: TalkerNet,
        stream: DeviceStream,
        stage: TalkerStage,
        sizes: Sizes,
        clips: EncodedClips,
        max_stream: int,
    ) -> None:
        """`max_stream` is the most tokens, with its clip's, that the flow can hold of one segment."""
        super().__init__(net, stream, stage, sizes, idle_input=[0], sampling_columns=len(SamplingColumns._fields))
        self._clips, self._max_stream = clips, max_stream
        self._generations: dict[int, _Generation] = {}  # by slot

    def begin(self, segment: Segment) -> None:
        request = segment.request
        sampling: Sampling = request.prompt.sampling
        columns = SamplingColumns(
            slot=segment.slot,
            drawn=0,
            may_end=0,
            seed=zlib.crc32(request.seed.to_bytes(8)),
            top_k=sampling.top_k,
            temperature=float_bits(sampling.temperature),
            top_p=float_bits(sampling.top_p),
        )
        layout = Layout(request.prompt, voice_of(segment, self._clips).tokens)
        self._generations[segment.slot] = _Generation(layout, columns)

    def release(self, segment: Segment) -> None:
        self._generations.pop(segment.slot, None)

    def context(self, segment: Segment) -> int | None:
        layout = self._generations[segment.slot].layout
        return len(layout.ids) if layout.is_ready(segment.tokens, segment.closed) else None

    def frame_budget(self, segment: Segment) -> int:
        request, layout = segment.request, self._generations[segment.slot].layout
        draws: int = request.prompt.sampling.max_tokens
        if request.guarded:
            draws = min(draws, max(MIN_BUDGET_FRAMES, BUDGET_FRAMES_PER_TOKEN * len(segment.tokens)))
        in_context = len(segment.frames) + self._max_positions - len(layout.ids) - GROUP_TEXT
        in_flow = self._max_stream - len(voice_of(segment, self._clips).tokens)
        return min(in_context, in_flow, draws if request.ignore_eos else draws - layout.dropped)

    def step(self, steps: Sequence[Step]) -> Callable[[], list[StepOutput]]:
        places, ids, choices = [], [], {}
        for step in steps:
            segment = step.segment
            layout, sampling = self._generations[segment.slot]
            places += self._placements(step, len(layout.ids))
            ids += layout.ids[segment.filled : segment.filled + step.positions]
            if segment.filled + step.positions == len(layout.ids):
                choices[segment] = sampling._replace(drawn=layout.drawn, may_end=_may_end(segment, layout))

        def work() -> Tensor:
            forwarded = self._forward(np.column_stack([places, ids]).T)
            return self._sample(np.array(list(choices.values())).T) if choices else forwarded

        wait = self._stream.submit(work)

        def collect() -> list[StepOutput]:
            made = {
                segment: self._take(segment, *draws) for segment, draws in zip(choices, wait().tolist(), strict=False)
            }
            return [made.get(segment, NO_FRAME_YET) for segment, _ in steps]

        return collect

    def _take(self, segment: Segment, first: int, second: int) -> StepOutput:
        if not segment.is_live:  # it ended while the step ran
            return NO_FRAME_YET
        if first == NO_ID:
            return NAN_OUTPUT
        layout = self._generations[segment.slot].layout
        token = second if layout.is_repeat(first) else first
        if token >= SPEECH_IDS:
            return StepOutput([], ended=True)
        is_heard = layout.add(token) or segment.request.ignore_eos
        return StepOutput([token] if is_heard else [], text_fed=layout.text_fed)


def _may_end(segment: Segment, layout: Layout) -> bool:
    sampling: Sampling = segment.request.prompt.sampling
    least = max(sampling.min_tokens, sampling.min_tokens_per_text_token * len(segment.tokens))
    return layout.text_fed and layout.drawn >= least and not segment.request.ignore_eos
