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
from talkwire_engine.models.cosyvoice3.talker_net import NO_ID, TalkerNet
from talkwire_engine.runtime.graphs import DeviceStream
from talkwire_engine.runtime.loader import Sizes
from talkwire_engine.runtime.paged_talker import PagedTalker

BUDGET_FRAMES_PER_TOKEN = 20  # upstream's limit
MIN_BUDGET_FRAMES = 75  # since that would cut a slow word short


class _Generation(NamedTuple):
    segment: Segment
    layout: Layout
    settings: tuple[int, ...]  # the last of `TalkerNet.sample`'s


class CosyTalker(PagedTalker):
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
        super().__init__(net, stream, stage, sizes, idle_input=[0], settings=6)
        self._clips, self._max_stream = clips, max_stream
        self._generations: dict[int, _Generation] = {}  # by slot

    def context(self, segment: Segment) -> int | None:
        layout = self._generation(segment).layout
        return len(layout.ids) if layout.is_ready(segment.tokens, segment.closed) else None

    def frame_budget(self, segment: Segment) -> int:
        request, layout = segment.request, self._generation(segment).layout
        draws: int = request.prompt.sampling.max_tokens
        if request.guarded:
            draws = min(draws, max(MIN_BUDGET_FRAMES, BUDGET_FRAMES_PER_TOKEN * len(segment.tokens)))
        in_context = len(segment.frames) + self._max_positions - len(layout.ids) - GROUP_TEXT
        in_flow = self._max_stream - len(voice_of(segment, self._clips).tokens)
        return min(in_context, in_flow, draws if request.ignore_eos else draws - layout.dropped)

    def step(self, steps: Sequence[Step]) -> Callable[[], list[StepOutput]]:
        places, ids, choices = [], [], {}
        for step in steps:
            segment, layout, settings = self._generation(step.segment)
            places += self._placements(step, len(layout.ids))
            ids += layout.ids[segment.filled : segment.filled + step.positions]
            if segment.filled + step.positions == len(layout.ids):
                choices[segment] = (segment.slot, layout.drawn, _may_end(segment, layout), *settings)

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
        if first == NO_ID:
            return NAN_OUTPUT
        layout = self._generation(segment).layout
        token = second if layout.is_repeat(first) else first
        if token >= SPEECH_IDS:
            return StepOutput([], ended=True)
        return StepOutput([token] if layout.add(token) or segment.request.ignore_eos else [], False, layout.text_fed)

    def _generation(self, segment: Segment) -> _Generation:
        known = self._generations.get(segment.slot)
        if not known or known.segment is not segment:
            request = segment.request
            sampling: Sampling = request.prompt.sampling
            floats = np.array([sampling.temperature, sampling.top_p], np.float32).view(np.int32).tolist()
            layout = Layout(request.prompt, voice_of(segment, self._clips).tokens)
            known = _Generation(segment, layout, (zlib.crc32(request.seed.to_bytes(8)), sampling.top_k, *floats))
            self._generations[segment.slot] = known
        return known


def _may_end(segment: Segment, layout: Layout) -> bool:
    sampling: Sampling = segment.request.prompt.sampling
    least = max(sampling.min_tokens, sampling.min_tokens_per_text_token * len(segment.tokens))
    return layout.text_fed and layout.drawn >= least and not segment.request.ignore_eos
