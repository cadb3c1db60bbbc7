"""A Piper voice as two stages.

Only the prior needs a segment's whole text. The flow and the vocoder are convolutions, so each runs on a window with
enough frames to either side, and gives exactly what it would have for the whole.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from numpy.typing import NDArray

from talkwire_engine.errors import SetupError
from talkwire_engine.interface import (
    NOT_A_NUMBER,
    Chunk,
    Code2Wav,
    ModelInfo,
    Report,
    Samples,
    Segment,
    Stages,
    Step,
    StepOutput,
    Talker,
    VoiceSettings,
)
from talkwire_engine.models.piper.config import PiperDeploy, Prompt
from talkwire_engine.models.piper.frontend import PiperFrontend
from talkwire_engine.models.piper.split import DURATION_NOISE, FRAMES, LATENT_NOISE, MASK, split

Floats = NDArray[np.float32]

NOISE_FRAMES_PER_ID = 4  # speech takes about two
FLOW_BLOCK_FRAMES = 256  # after the first block; larger ones waste less on context, but hold up other turns
# A stream cannot be scaled to its own peak, so the gain is set once, from digits, which every language can read.
LEVEL_TEXT = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10."
LEVEL_PEAK = 0.5


class Network:
    """One of the voice's three networks, in onnxruntime."""

    def __init__(self, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        # Idle threads that spin would take the CPU from the other networks and from the server.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        self._inputs = [value.name for value in self._session.get_inputs()]

    def __call__(self, speaker: int, inputs: dict[str, Any]) -> list[Floats]:
        inputs = inputs | {"sid": np.array([speaker])}
        return list(self._session.run(None, {name: inputs[name] for name in self._inputs}))


class Windowed:
    """A network of convolutions, from frames to a row of output for each."""

    def __init__(self, network: Network, channels: int) -> None:
        self._network = network
        # How many frames to each side one frame affects, seen by how far a NaN spreads.
        probe = np.zeros((129, channels), np.float32)
        probe[64] = np.nan
        self.reach = int(np.abs(np.flatnonzero(np.isnan(self._run(probe, 0)).any(1)) - 64).max())

    def __call__(self, frames: Sequence[Floats] | Floats, start: int, count: int, speaker: int) -> Floats:
        before = min(start, self.reach)
        return self._run(np.asarray(frames[start - before : start + count + self.reach]), speaker)[before:][:count]

    def _run(self, frames: Floats, speaker: int) -> Floats:
        [output] = self._network(speaker, {FRAMES: frames.T[None], MASK: np.ones((1, 1, len(frames)), np.float32)})
        return output.reshape(-1, output.shape[-1]).T.reshape(len(frames), -1)


class PiperTalker(Talker):
    """Runs the prior over a segment's whole text, and then the flow a block at a time."""

    max_batch = 1
    max_prompt_positions = 0
    pages = 0

    def __init__(self, prior: Network, flow: Windowed, channels: int, first_block: int) -> None:
        self._prior, self._flow, self._channels, self._first_block = prior, flow, channels, first_block
        self._priors: dict[int, Floats] = {}  # by slot

    def release(self, segment: Segment) -> None:
        self._priors.pop(segment.slot, None)

    def context(self, segment: Segment) -> int | None:
        return 0 if segment.closed else None

    def frame_budget(self, segment: Segment) -> int:
        return sys.maxsize  # durations are predicted, so it cannot run away

    def step(self, steps: Sequence[Step]) -> Callable[[], list[StepOutput]]:
        return lambda: [self._next_block(segment) for segment, _ in steps]

    def draw_prior(self, ids: list[int], prompt: Prompt, seed: int) -> tuple[Floats, list[int]]:
        """A whole segment's frames before the flow, and how many of them each id takes."""
        random = np.random.default_rng(seed)
        inputs = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.array(prompt.scales, np.float32),
            DURATION_NOISE: random.standard_normal((1, 2, len(ids)), np.float32),
            LATENT_NOISE: random.standard_normal((1, self._channels, NOISE_FRAMES_PER_ID * len(ids)), np.float32),
        }
        prior, durations = self._prior(prompt.speaker, inputs)
        return prior[0].T, durations.ravel().astype(int).tolist()

    def _next_block(self, segment: Segment) -> StepOutput:
        request, made = segment.request, len(segment.frames)
        durations: list[int] = []
        if not made:
            self._priors[segment.slot], durations = self.draw_prior(segment.tokens, request.prompt, request.seed)
        prior = self._priors[segment.slot]
        count = FLOW_BLOCK_FRAMES if made or segment.underrun_at else self._first_block
        latents = self._flow(prior, made, count, request.prompt.speaker)
        return StepOutput(list(latents), ended=made + count >= len(prior), token_frames=durations)


class PiperVocoder(Code2Wav):
    """Decodes one chunk at a time, with the frames on either side that it depends on."""

    max_batch = 1
    max_frames = sys.maxsize

    def __init__(self, network: Windowed, info: ModelInfo) -> None:
        self._network, self.lookahead_frames = network, network.reach
        self.sample_rate, self.frame_seconds = info.sample_rate, info.frame_seconds
        self.gain = 1.0

    def decode(self, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        return lambda: [self._decode(*chunk) for chunk in chunks]

    def _decode(self, segment: Segment, start: int, frames: int) -> Samples:
        samples = self._network(segment.frames, start, frames, segment.request.prompt.speaker)
        levels = np.rint(np.clip(samples * self.gain, -1, 1) * 32767)
        return np.asarray(np.nan_to_num(levels, nan=NOT_A_NUMBER), np.int16)


def load(path: Path, deploy: PiperDeploy, report: Report) -> Stages:
    report("Loading the voice", 0, 3)
    frontend = PiperFrontend(path, deploy)
    try:
        parts = split(onnx.load(path))
    except (OSError, DecodeError, KeyError, ValueError) as error:
        raise SetupError(f"{path} is not a Piper voice: {error}") from None
    report("Loading the voice", 1, 3)
    flow, waveform = (Windowed(Network(part), parts.channels) for part in (parts.flow, parts.vocoder))
    chunks = deploy.connectors
    first_block = (chunks.initial_codec_chunk_frames or chunks.codec_chunk_frames) + waveform.reach
    talker = PiperTalker(Network(parts.prior), flow, parts.channels, first_block)
    vocoder = PiperVocoder(waveform, frontend.info)
    report("Loading the voice", 2, 3)
    plan = frontend.prepare(VoiceSettings(), True)
    prompt = plan.prompt
    prior, _ = talker.draw_prior(frontend.encoder(plan).push(LEVEL_TEXT, True) or [0], prompt, seed=0)
    samples = waveform(flow(prior, 0, len(prior), prompt.speaker), 0, len(prior), prompt.speaker)
    vocoder.gain = float(np.clip(LEVEL_PEAK / np.abs(samples).max(), 1, 2))
    report("Loading the voice", 3, 3)
    return Stages(talker, vocoder, deploy.talker.max_num_seqs, overlap=False, summary="on the CPU with onnxruntime")
