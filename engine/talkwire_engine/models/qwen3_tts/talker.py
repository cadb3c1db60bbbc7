"""Lays segments out as the talker's rows, and runs a step for all of them in one batch."""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from talkwire_engine.interface import NAN_OUTPUT, NO_FRAME_YET, PAGE_POSITIONS, Segment, Step, StepOutput
from talkwire_engine.models.qwen3_tts.cloner import EncodedClips
from talkwire_engine.models.qwen3_tts.config import NO_ID, X_VECTOR, ModelConfig, Prompt, Sampling, TalkerStage
from talkwire_engine.models.qwen3_tts.talker_net import LAST_FRAME, TalkerNet
from talkwire_engine.runtime.graphs import DeviceStream
from talkwire_engine.runtime.loader import Sizes
from talkwire_engine.runtime.paged_talker import PagedTalker

# The talker sometimes misses its end token and babbles on. It is cut at three times a slow reading of its text,
# which takes 0.32 s a token and 0.64 s more.
BUDGET_FRAMES_PER_TOKEN = 12
SPARE_BUDGET_FRAMES = 24
SAMPLING_COLUMNS = 11


class Layout(NamedTuple):
    """The positions at which a segment's parts begin.

    After the head, the text side has the clip's transcript, the text and its end token. The codec side has a start
    token, the clip's frames and then the new ones. It begins with the text side, or in the whole layout after it.
    """

    text: int  # the segment's own first token
    codec: int  # the start token
    first_frame: int  # the row whose output chooses frame 0


class QwenTalker(PagedTalker):
    def __init__(
        self,
        net: TalkerNet,
        stream: DeviceStream,
        config: ModelConfig,
        stage: TalkerStage,
        sizes: Sizes,
        clips: EncodedClips,
    ) -> None:
        super().__init__(net, stream, stage, sizes, idle_input=(0, NO_ID), settings=SAMPLING_COLUMNS - 1)
        self._net, self._config, self._clips = net, config, clips
        self._choices = np.zeros((SAMPLING_COLUMNS, sizes.turns), np.int64)  # by slot, as `TalkerNet.sample` reads them
        self._layouts: dict[int, Layout] = {}  # by slot

    def context(self, segment: Segment) -> int | None:
        layout = self._layout(segment)
        position = layout.first_frame + len(segment.frames)
        if not segment.closed and position >= layout.text + len(segment.tokens):
            return None  # padding open text would make the talker stop early
        return position + 1

    def frame_budget(self, segment: Segment) -> int:
        request = segment.request
        budget: int = min(request.prompt.sampling.max_tokens, self._max_positions - self._layout(segment).first_frame)
        if request.guarded:
            return min(budget, BUDGET_FRAMES_PER_TOKEN * len(segment.tokens) + SPARE_BUDGET_FRAMES)
        return budget

    def step(self, steps: Sequence[Step]) -> Callable[[], list[StepOutput]]:
        rows: list[tuple[int, ...]] = []
        copies: list[tuple[int, Tensor]] = []  # a clip's rows, and where in `clip_rows` they go
        sampled: dict[Segment, bool] = {}  # and whether all the text has been fed
        for segment, count in steps:
            if not segment.filled:
                self._set_sampling(segment)
                self._layouts[segment.slot] = self._layout(segment)
            layout = self._layout(segment)
            last = layout.first_frame + len(segment.frames)
            if segment.frames:  # the usual case, in short
                text, page = self._text_id(segment, last - layout.text), segment.pages[last // PAGE_POSITIONS]
                rows.append((segment.slot, last, page, segment.slot, text, LAST_FRAME))
            else:
                self._add_prompt_rows(rows, copies, segment, layout, count)
            if segment.filled + count > last:
                sampled[segment] = segment.closed and last >= layout.text + len(segment.tokens)
        choices = self._choices[:, [segment.slot for segment in sampled]]
        choices[1:3] = [len(each.frames) for each in sampled], [_may_end(*each) for each in sampled.items()]

        def work() -> Tensor:
            for place, clip_rows in copies:
                self._net.clip_rows[place : place + len(clip_rows)] = clip_rows
            forwarded = self._forward(np.array(rows).T)
            return self._sample(choices) if sampled else forwarded

        wait = self._stream.submit(work)

        def collect() -> list[StepOutput]:
            endings = {self._config.talker_config.codec_eos_token_id: StepOutput([], ended=True), NO_ID: NAN_OUTPUT}
            made = {
                segment: endings.get(codes[0]) or StepOutput([codes], False, text_fed)
                for (segment, text_fed), codes in zip(sampled.items(), wait().tolist(), strict=False)
            }
            return [made.get(segment, NO_FRAME_YET) for segment, _ in steps]

        return collect

    def _layout(self, segment: Segment) -> Layout:
        if segment.filled:
            return self._layouts[segment.slot]
        request = segment.request
        prompt: Prompt = request.prompt
        text = len(prompt.head) + len(prompt.transcript)
        codec = len(prompt.head) if prompt.streamed else text + len(segment.tokens) + 1
        return Layout(text, codec, codec + (self._clips[request.clip].origin.frames if request.clip else 0))

    def _add_prompt_rows(
        self,
        rows: list[tuple[int, ...]],
        copies: list[tuple[int, Tensor]],
        segment: Segment,
        layout: Layout,
        count: int,
    ) -> None:
        start, end, clip = segment.filled, segment.filled + count, segment.request.clip
        clip_start = max(start, layout.codec + 1)
        for slot, position, page, keep_in in self._placements(Step(segment, count), layout.first_frame + 1):
            text, codec = self._prompt_ids(segment, layout, position)
            if clip and codec == X_VECTOR:
                copies.append((len(rows), self._clips[clip].rows[:1]))
            elif clip and codec == NO_ID and position == clip_start:
                copies.append((len(rows), self._clips[clip].rows[position - layout.codec : end - layout.codec]))
            if codec == X_VECTOR or (codec == NO_ID and position > layout.codec):
                codec = self._net.first_clip_id + len(rows)
            rows.append((slot, position, page, keep_in, text, codec))

    def _prompt_ids(self, segment: Segment, layout: Layout, position: int) -> tuple[int, int]:
        """The text id and the codec id whose embeddings add up to a row. A clip's frames have no id."""
        prompt: Prompt = segment.request.prompt
        if position < len(prompt.head):
            return prompt.head[position]
        text, talker = self._text_id(segment, position - layout.text), self._config.talker_config
        if position > layout.codec:
            return text, NO_ID
        return text, talker.codec_bos_id if position == layout.codec else talker.codec_pad_id

    def _text_id(self, segment: Segment, index: int) -> int:
        """`index` counts from the segment's first token, so the transcript's are negative."""
        if index < 0:
            return int(segment.request.prompt.transcript[index])
        if index < len(segment.tokens):
            return segment.tokens[index]
        return self._config.tts_eos_token_id if index == len(segment.tokens) else self._config.tts_pad_token_id

    def _set_sampling(self, segment: Segment) -> None:
        prompt: Prompt = segment.request.prompt
        main, sub, seed = prompt.sampling, prompt.subtalker_sampling, segment.request.seed
        column = self._choices[:, segment.slot]
        column[:6] = segment.slot, 0, 0, zlib.crc32(seed.to_bytes(8)), main.top_k, sub.top_k
        floats = _temperature(main), main.top_p, _temperature(sub), sub.top_p, main.repetition_penalty
        column[6:] = np.array(floats, np.float32).view(np.int32)


def _may_end(segment: Segment, text_fed: bool) -> bool:
    request = segment.request
    if request.ignore_eos or len(segment.frames) < request.prompt.sampling.min_tokens:
        return False
    return text_fed or not request.guarded


def _temperature(sampling: Sampling) -> float:
    return sampling.temperature if sampling.do_sample else 0.0
