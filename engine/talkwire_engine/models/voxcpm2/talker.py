"""Lays segments out as rows of tokens and patches, and runs a step for all of them in one batch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from talkwire_engine.interface import NAN_OUTPUT, NO_FRAME_YET, Prefix, Segment, Step, StepOutput
from talkwire_engine.models.voxcpm2.cloner import EncodedClips
from talkwire_engine.models.voxcpm2.config import (
    AUDIO_START,
    REFERENCE_END,
    REFERENCE_START,
    ModelConfig,
    Prompt,
    TalkerStage,
)
from talkwire_engine.models.voxcpm2.talker_net import GUIDANCE, NOISE, PATCH, TalkerNet
from talkwire_engine.runtime.graphs import DeviceStream, Table, as_integers
from talkwire_engine.runtime.loader import Sizes
from talkwire_engine.runtime.paged_talker import PagedTalker, enter_filled_pages

# Upstream's limit.
BUDGET_FRAMES_PER_TOKEN = 6
SPARE_BUDGET_FRAMES = 10


@dataclass
class _Generation:
    tokens: list[int]  # of the prompt's rows
    patches: list[Table]
    voice_rows: int  # at the front: the reference, and the transcript of a clip that is continued
    random: np.random.Generator
    noise: NDArray[np.float32] | None = None  # the latest that was drawn
    noise_frame: int = -1

    def noise_for(self, frame: int, size: int) -> NDArray[np.float32]:
        """Return a frame's noise. It is drawn once, so that a step that is tried again gets the same."""
        if self.noise is None or frame != self.noise_frame:
            self.noise, self.noise_frame = self.random.standard_normal(size, np.float32), frame
        return self.noise


class VoxTalker(PagedTalker):
    """VoxCPM2's first stage. All of a segment's text comes before its first patch."""

    def __init__(
        self,
        net: TalkerNet,
        stream: DeviceStream,
        config: ModelConfig,
        stage: TalkerStage,
        sizes: Sizes,
        clips: EncodedClips,
    ) -> None:
        self._no_patch = np.zeros(config.patch_columns, np.int64)
        super().__init__(
            net,
            stream,
            stage,
            sizes,
            (0, *self._no_patch.tolist()),
            sampling_columns=1 + NOISE // 2 + config.patch_columns,
        )
        self._net, self._clips = net, clips
        self._generations: dict[int, _Generation] = {}  # by slot

    def prefix(self, segment: Segment) -> Prefix | None:
        """The speech that is continued comes after the text, so it cannot be kept."""
        clip, generation = segment.request.clip, self._generations[segment.slot]
        return Prefix((clip, *generation.tokens[: generation.voice_rows]), generation.voice_rows) if clip else None

    def context(self, segment: Segment) -> int:
        return len(self._generations[segment.slot].tokens) + len(segment.frames)

    def frame_budget(self, segment: Segment) -> int:
        prompt: Prompt = segment.request.prompt
        budget = min(prompt.sampling.max_tokens, self._max_positions - len(self._generations[segment.slot].tokens))
        for_text = BUDGET_FRAMES_PER_TOKEN * max(len(segment.tokens) - prompt.preface_tokens, 1) + SPARE_BUDGET_FRAMES
        return min(budget, for_text) if segment.request.guarded else budget

    def step(self, steps: Sequence[Step]) -> Callable[[], list[StepOutput]]:
        places, tokens, patches, sampled = [], [], list[Table](), []
        for step in steps:
            segment, context = step.segment, self.context(step.segment)
            generation, rows = self._generations[segment.slot], slice(segment.filled, segment.filled + step.positions)
            places += self._placements(step, context)
            tokens += [PATCH] if segment.frames else generation.tokens[rows]
            patches += segment.frames[-1:] or generation.patches[rows]
            if rows.stop == context:
                sampled.append(segment)
        settings = np.zeros((len(sampled), NOISE + 2 * len(self._no_patch)), np.float32)
        for row, segment in zip(settings, sampled, strict=True):
            sampling = segment.request.prompt.sampling
            noise = self._generations[segment.slot].noise_for(len(segment.frames), len(row) - NOISE)
            row[GUIDANCE], row[NOISE:] = sampling.cfg_value, sampling.noise_scale * noise

        def work() -> Tensor:
            enter_filled_pages(self._net.page_table, (segment for segment, _ in steps if not segment.frames))
            forwarded = self._forward(np.column_stack([np.array(places), tokens, np.array(patches)]).T)
            slots = [segment.slot for segment in sampled]
            return self._sample(np.column_stack([slots, as_integers(settings)]).T) if sampled else forwarded

        wait = self._stream.submit(work)

        def collect() -> list[StepOutput]:
            results = wait()
            made = dict(zip(sampled, _outcomes(sampled, results), strict=True)) if sampled else {}
            return [made.get(segment, NO_FRAME_YET) for segment, _ in steps]

        return collect

    def release(self, segment: Segment) -> None:
        self._generations.pop(segment.slot, None)

    def begin(self, segment: Segment) -> None:
        """The text is complete, since this model's encoder gives no token sooner."""
        request = segment.request
        reference, continued = list(request.inherited), []
        if request.clip:
            reference = self._clips[request.clip].to_imitate
            continued = self._clips[request.clip].to_continue if request.prompt.continues else []
        if 0 < len(reference) < request.prompt.min_reference_patches:
            reference = reference * math.ceil(request.prompt.min_reference_patches / len(reference))
        rows: list[int | Table] = [REFERENCE_START, *reference, REFERENCE_END] if reference else []
        # The transcript's last token is left out, since the text's first word may have joined it.
        transcript = segment.tokens[: request.prompt.preface_tokens][:-1] if continued else []
        voice_rows = len(rows) + len(transcript)
        rows += [*segment.tokens, AUDIO_START, *continued]
        tokens = [row if isinstance(row, int) else PATCH for row in rows]
        patches = [self._no_patch if isinstance(row, int) else row for row in rows]
        self._generations[segment.slot] = _Generation(tokens, patches, voice_rows, np.random.default_rng(request.seed))


def _outcomes(segments: list[Segment], results: NDArray[np.float32]) -> list[StepOutput]:
    stops, are_finite = (results[:, -1] > 0).tolist(), np.isfinite(results.sum(1)).tolist()
    # A patch is copied, or it would keep the whole batch's memory.
    return [
        StepOutput([patch.copy()], stop and _may_end(segment), text_fed=True) if is_finite else NAN_OUTPUT
        for segment, patch, stop, is_finite in zip(
            segments, as_integers(results[:, :-1]), stops, are_finite, strict=True
        )
    ]


def _may_end(segment: Segment) -> bool:
    """With the frame that is being made."""
    request = segment.request
    return not request.ignore_eos and len(segment.frames) + 1 >= request.prompt.sampling.min_tokens
