"""Lays segments out as the talker's rows, and runs a step for all of them in one batch."""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from talkwire_engine.interface import NAN_OUTPUT, NO_FRAME_YET, PAGE_POSITIONS, Prefix, Segment, Step, StepOutput
from talkwire_engine.models.qwen3_tts.cloner import EncodedClips
from talkwire_engine.models.qwen3_tts.config import NO_ID, X_VECTOR, Prompt, Sampling, TalkerFile, TalkerStage
from talkwire_engine.models.qwen3_tts.talker_net import LAST_FRAME, Embedded, SamplingColumns, TalkerNet
from talkwire_engine.runtime.graphs import DeviceStream, float_bits, table_of
from talkwire_engine.runtime.loader import Sizes
from talkwire_engine.runtime.paged_talker import PagedTalker, enter_filled_pages

# The talker sometimes misses its end token and babbles on. It is cut at three times a slow reading of its text,
# which takes 0.32 s a token and 0.64 s more.
BUDGET_FRAMES_PER_TOKEN = 12
SPARE_BUDGET_FRAMES = 24

Row = tuple[int, ...]  # a `Placement`, and then `Embedded`
ClipCopy = tuple[int, Tensor]  # a place in `TalkerNet.clip_rows`, and the rows of a clip that go there


class Layout(NamedTuple):
    """The positions at which a segment's parts begin.

    After the head, the text side has the clip's transcript, the text and its end token. The codec side has a start
    token, the clip's frames and then the new ones. It begins with the text side, or in the whole layout after it.
    """

    text: int  # the segment's own first token
    codec: int  # the start token
    first_frame: int  # the row whose output chooses frame 0


class QwenTalker(PagedTalker):
    """Qwen3-TTS's first stage. Each row is the sum of a text token's embedding and a frame's."""

    def __init__(
        self,
        net: TalkerNet,
        stream: DeviceStream,
        config: TalkerFile,
        stage: TalkerStage,
        sizes: Sizes,
        clips: EncodedClips,
    ) -> None:
        super().__init__(net, stream, stage, sizes, Embedded(0, NO_ID), len(SamplingColumns._fields))
        self._net, self._config, self._clips = net, config, clips
        self._end_code = config.talker_config.codec_eos_token_id
        self._layouts: dict[int, Layout] = {}  # by slot, from a segment's first step on

    def begin(self, segment: Segment) -> None:
        prompt: Prompt = segment.request.prompt
        main, subtalker = prompt.sampling, prompt.subtalker_sampling
        self._layouts.pop(segment.slot, None)
        self._sampling[:, segment.slot] = SamplingColumns(
            slot=segment.slot,
            frame=0,
            may_end=0,
            seed=zlib.crc32(segment.request.seed.to_bytes(8)),
            top_k=main.top_k,
            subtalker_top_k=subtalker.top_k,
            temperature=float_bits(_temperature(main)),
            top_p=float_bits(main.top_p),
            subtalker_temperature=float_bits(_temperature(subtalker)),
            subtalker_top_p=float_bits(subtalker.top_p),
            repetition_penalty=float_bits(main.repetition_penalty),
        )

    def prefix(self, segment: Segment) -> Prefix | None:
        """A clip's later frames share their rows with the segment's text, so only those up to that can be kept."""
        prompt: Prompt = segment.request.prompt
        if not prompt.transcript:
            return None
        layout = self._layout(segment)
        key = segment.request.clip, prompt.streamed, *prompt.head, *prompt.transcript
        return Prefix(key, min(layout.text, layout.first_frame))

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
        rows: list[Row] = []
        copies: list[ClipCopy] = []
        prompts: list[Segment] = []
        sampled: dict[Segment, bool] = {}  # those that get a frame, and whether all their text has been fed
        for step in steps:
            segment = step.segment
            slot = segment.slot
            layout = self._layouts[slot] = self._layout(segment)
            last = layout.first_frame + len(segment.frames)
            if segment.frames:  # nearly every row is one of these, so its placement is written out
                page = segment.pages[last // PAGE_POSITIONS]
                rows.append((slot, last, page, slot, self._text_id(segment, last - layout.text), LAST_FRAME))
            else:
                self._add_prompt_rows(rows, copies, step, layout)
                prompts.append(segment)
            if segment.filled + step.positions > last:
                sampled[segment] = segment.closed and last >= layout.text + len(segment.tokens)

        def work() -> Tensor:
            for place, clip_rows in copies:
                self._net.clip_rows[place : place + len(clip_rows)] = clip_rows
            enter_filled_pages(self._net.page_table, prompts)
            forwarded = self._forward(table_of(rows))
            if not sampled:
                return forwarded
            may_end = [_may_end(segment, text_fed) for segment, text_fed in sampled.items()]
            return self._sample(self._sampling_table(list(sampled), may_end))

        wait = self._stream.submit(work)

        def collect() -> list[StepOutput]:
            outputs = dict(zip(sampled, map(self._output, wait().tolist(), sampled.values()), strict=True))
            return [outputs.get(segment, NO_FRAME_YET) for segment, _ in steps]

        return collect

    def _output(self, codes: list[int], text_fed: bool) -> StepOutput:
        if codes[0] == NO_ID:
            return NAN_OUTPUT
        if codes[0] == self._end_code:
            return StepOutput([], ended=True)
        return StepOutput([codes], text_fed=text_fed)

    def _layout(self, segment: Segment) -> Layout:
        """The whole layout depends on the text's length, so a layout is fixed only by its segment's first step."""
        if layout := self._layouts.get(segment.slot):
            return layout
        request = segment.request
        prompt: Prompt = request.prompt
        text = len(prompt.head) + len(prompt.transcript)
        codec = len(prompt.head) if prompt.streamed else text + len(segment.tokens) + 1
        clip_frames = self._clips[request.clip].origin.frames if request.clip else 0
        return Layout(text, codec, codec + clip_frames)

    def _add_prompt_rows(self, rows: list[Row], copies: list[ClipCopy], step: Step, layout: Layout) -> None:
        """A burst has thousands of these rows, so they are written a column at a time."""
        segment, clip = step.segment, step.segment.request.clip
        start, end = segment.filled, segment.filled + step.positions
        text_ids, codec_ids = (ids[start:end] for ids in self._prompt_ids(segment, layout))
        first_id = self._net.first_clip_id + len(rows)
        if clip and X_VECTOR in codec_ids:
            index = codec_ids.index(X_VECTOR)
            copies.append((len(rows) + index, self._clips[clip].rows[:1]))
            codec_ids[index] = first_id + index
        if clip and (clip_start := max(start, layout.codec + 1)) < end:
            index = clip_start - start
            copies.append((len(rows) + index, self._clips[clip].rows[clip_start - layout.codec : end - layout.codec]))
            codec_ids[index:] = range(first_id + index, first_id + step.positions)
        rows += zip(*self._placement_columns(step, layout.first_frame + 1), text_ids, codec_ids, strict=True)

    def _prompt_ids(self, segment: Segment, layout: Layout) -> tuple[list[int], list[int]]:
        """Return the text ids and the codec ids of the rows up to the first frame. A clip's frames have no id."""
        prompt: Prompt = segment.request.prompt
        config, talker = self._config, self._config.talker_config
        text_ids = [*(text_id for text_id, _ in prompt.head), *prompt.transcript, *segment.tokens]
        text_ids += [config.tts_eos_token_id] + [config.tts_pad_token_id] * (layout.first_frame - len(text_ids))
        codec_ids = [codec_id for _, codec_id in prompt.head]
        codec_ids += [talker.codec_pad_id] * (layout.codec - len(codec_ids)) + [talker.codec_bos_id]
        return text_ids, codec_ids + [NO_ID] * (layout.first_frame - layout.codec)

    def _text_id(self, segment: Segment, index: int) -> int:
        """`index` counts from the segment's first token, so the transcript's are negative."""
        if index < 0:
            return int(segment.request.prompt.transcript[index])
        if index < len(segment.tokens):
            return segment.tokens[index]
        return self._config.tts_eos_token_id if index == len(segment.tokens) else self._config.tts_pad_token_id


def _may_end(segment: Segment, text_fed: bool) -> bool:
    request = segment.request
    if request.ignore_eos or len(segment.frames) < request.prompt.sampling.min_tokens:
        return False
    return text_fed or not request.guarded


def _temperature(sampling: Sampling) -> float:
    return sampling.temperature if sampling.do_sample else 0.0
