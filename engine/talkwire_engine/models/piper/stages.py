"""Piper voices as two stages. Each segment names its voice, so any number of them share one engine."""

import ctypes
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from talkwire_engine.interface import (
    NOT_A_NUMBER,
    Chunk,
    Code2Wav,
    Report,
    Samples,
    Segment,
    Stages,
    Step,
    StepOutput,
    Talker,
)
from talkwire_engine.models.piper.config import PiperDeploy
from talkwire_engine.models.piper.networks import Floats, VoiceNetworks

Voices = Mapping[str, VoiceNetworks]  # by `Prompt.voice`

FLOW_BLOCK_FRAMES = 256  # after the first block; larger ones waste less on context, but hold up other turns


class PiperTalker(Talker):
    """Runs the prior over a segment's whole text, and then the flow a block at a time."""

    max_batch = 1
    max_prompt_positions = 0
    pages = 0

    def __init__(self, voices: Voices, first_block: int) -> None:
        self._voices, self._first_block = voices, first_block
        self._highest_cost = max(voice.info.relative_cost for voice in voices.values())
        self._priors: dict[int, Floats] = {}  # by slot

    def release(self, segment: Segment) -> None:
        self._priors.pop(segment.slot, None)

    def context(self, segment: Segment) -> int | None:
        return 0 if segment.closed else None

    def frame_budget(self, segment: Segment) -> int:
        return sys.maxsize  # durations are predicted, so it cannot run away

    def step(self, steps: Sequence[Step]) -> Callable[[], list[StepOutput]]:
        return lambda: [self._next_block(segment) for segment, _ in steps]

    def _next_block(self, segment: Segment) -> StepOutput:
        request, made = segment.request, len(segment.frames)
        voice = self._voices[request.prompt.voice]
        durations: list[int] = []
        if not made:
            self._priors[segment.slot], durations = voice.draw_prior(segment.tokens, request.prompt, request.seed)
        prior = self._priors[segment.slot]
        count = FLOW_BLOCK_FRAMES if made or segment.underrun_at else self._first_block
        latents = voice.flow(prior, made, count, request.prompt.speaker)
        cost = voice.info.relative_cost / self._highest_cost
        return StepOutput(list(latents), ended=made + count >= len(prior), token_frames=durations, cost=cost)


class PiperVocoder(Code2Wav):
    """Decodes one chunk at a time, with the frames on either side that it depends on."""

    max_batch = 1
    max_frames = sys.maxsize

    def __init__(self, voices: Voices) -> None:
        self.voices = voices
        self.lookahead_frames = max(voice.vocoder.reach for voice in voices.values())
        # The engine's load is measured as if all frames were the shortest, which errs on the safe side.
        shortest = min((voice.info for voice in voices.values()), key=lambda info: info.frame_seconds)
        self.sample_rate, self.frame_seconds = shortest.sample_rate, shortest.frame_seconds

    def timing(self, segment: Segment) -> tuple[int, float]:
        info = self.voices[segment.request.prompt.voice].info
        return info.sample_rate, info.frame_seconds

    def decode(self, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        return lambda: [self._decode(*chunk) for chunk in chunks]

    def _decode(self, segment: Segment, start: int, frames: int) -> Samples:
        voice = self.voices[segment.request.prompt.voice]
        samples = voice.vocoder(segment.frames, start, frames, segment.request.prompt.speaker)
        levels = np.rint(np.clip(samples * voice.gain, -1, 1) * 32767)
        return np.asarray(np.nan_to_num(levels, nan=NOT_A_NUMBER), np.int16)


def load(paths: Sequence[Path], deploy: PiperDeploy, report: Report) -> Stages:
    task, voices = "Loading the voice" if len(paths) == 1 else "Loading the voices", {}
    for done, path in enumerate(paths):
        report(task, done, len(paths))
        voices[str(path)] = VoiceNetworks(path, deploy)
        _return_freed_memory()
    report(task, len(paths), len(paths))
    vocoder, chunks = PiperVocoder(voices), deploy.connectors
    first_chunk = chunks.initial_codec_chunk_frames or chunks.codec_chunk_frames
    talker = PiperTalker(voices, first_chunk + vocoder.lookahead_frames)
    return Stages(talker, vocoder, deploy.talker.max_num_seqs, overlap=False, summary="on the CPU with onnxruntime")


def _return_freed_memory() -> None:
    """Loading a voice makes and frees several copies of its weights, and glibc would keep their memory."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
