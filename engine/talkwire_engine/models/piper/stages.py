"""A Piper voice as two stages. The first makes a whole segment's frames at once; only the vocoder streams."""

import math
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
from talkwire_engine.model import Chunk, Made, Report, Samples, Segment, Stages, Step, VoiceSettings
from talkwire_engine.models.piper.config import PiperDeploy, Prompt
from talkwire_engine.models.piper.frontend import PiperFrontend
from talkwire_engine.models.piper.split import DURATION_NOISE, LATENT_NOISE, LATENTS, split

Floats = NDArray[np.float32]

NOISE_FRAMES_PER_ID = 4  # speech takes about two
# A stream cannot be scaled to its own peak, so the gain is set once, from digits, which every language can read.
LEVEL_TEXT = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10."
LEVEL_PEAK = 0.5


class Network:
    def __init__(self, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        # Idle threads that spin would take the CPU from the other stage and from the server.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        self._inputs = [value.name for value in self._session.get_inputs()]

    def __call__(self, speaker: int, inputs: dict[str, Any]) -> Floats:
        inputs = inputs | {"sid": np.array([speaker])}
        output: Floats = self._session.run(None, {name: inputs[name] for name in self._inputs})[0]
        return output


class PiperTalker:
    max_batch = 1
    max_prompt_positions = 0
    pages = 0

    def __init__(self, network: Network, channels: int) -> None:
        self._network, self._channels = network, channels

    def context(self, segment: Segment) -> int | None:
        return 0 if segment.closed else None

    def frame_budget(self, segment: Segment) -> int:
        return sys.maxsize  # durations are predicted, so it cannot run away

    def step(self, steps: Sequence[Step]) -> Callable[[], list[Made]]:
        def speak(segment: Segment) -> Made:
            return Made(list(self.latents(segment.tokens, segment.request.prompt, segment.request.seed)), ended=True)

        return lambda: [speak(step.segment) for step in steps]

    def latents(self, ids: list[int], prompt: Prompt, seed: int) -> Floats:
        """[frames, channels]"""
        random = np.random.default_rng(seed)
        inputs = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.array(prompt.scales, np.float32),
            DURATION_NOISE: random.standard_normal((1, 2, len(ids)), np.float32),
            LATENT_NOISE: random.standard_normal((1, self._channels, NOISE_FRAMES_PER_ID * len(ids)), np.float32),
        }
        latents: Floats = self._network(prompt.speaker, inputs)[0].T
        return latents


class PiperVocoder:
    """Convolutions only: a chunk decoded with enough frames on each side equals that part of the whole."""

    max_batch = 1
    max_frames = sys.maxsize
    chunk_multiple = 1

    def __init__(self, network: Network, channels: int, frame_samples: int, frame_seconds: float) -> None:
        self._network, self._frame_samples = network, frame_samples
        self.frame_seconds = frame_seconds
        self.gain = 1.0
        self.lookahead_frames = self._measure_reach(channels)

    def decode(self, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        return lambda: [self._decode(*chunk) for chunk in chunks]

    def waveform(self, latents: Floats, speaker: int) -> Floats:
        return self._network(speaker, {LATENTS: latents.T[None]}).ravel()

    def _decode(self, segment: Segment, start: int, frames: int) -> Samples:
        before = min(start, self.lookahead_frames)
        window = np.stack(segment.frames[start - before : start + frames + self.lookahead_frames])
        samples = self.waveform(window, segment.request.prompt.speaker)
        kept = samples[before * self._frame_samples : (before + frames) * self._frame_samples]
        return np.asarray(np.rint(np.clip(kept * self.gain, -1, 1) * 32767), np.int16)

    def _measure_reach(self, channels: int) -> int:
        """How many frames to each side one frame affects, seen by how far a NaN spreads."""
        middle = 32
        probe = np.zeros((2 * middle + 1, channels), np.float32)
        probe[middle] = np.nan
        touched = np.flatnonzero(np.isnan(self.waveform(probe, 0))) / self._frame_samples
        return math.ceil(float(max(middle - touched[0], touched[-1] - middle - 1)))


def load(path: Path, deploy: PiperDeploy, report: Report) -> Stages:
    report("Loading the voice", 0, 3)
    frontend = PiperFrontend(path, deploy)
    try:
        first, second = split(onnx.load(path))
    except (OSError, DecodeError, ValueError) as error:
        raise SetupError(f"{path} is not a Piper voice: {error}") from None
    channels = _latent_channels(second)
    report("Loading the voice", 1, 3)
    card = frontend.card
    talker = PiperTalker(Network(first), channels)
    vocoder = PiperVocoder(Network(second), channels, card.frame_samples, card.frame_seconds)
    report("Loading the voice", 2, 3)
    prompt = frontend.prepare(VoiceSettings(), True).prompt
    latents = talker.latents(frontend.push(LEVEL_TEXT, True) or [0], prompt, seed=0)
    vocoder.gain = float(np.clip(LEVEL_PEAK / np.abs(vocoder.waveform(latents, prompt.speaker)).max(), 1, 2))
    report("Loading the voice", 3, 3)
    return Stages(talker, vocoder, overlap=False, summary="on the CPU with onnxruntime")


def _latent_channels(vocoder: onnx.ModelProto) -> int:
    cut = vocoder.graph.node[0].output[0]
    weight = next(node.input[1] for node in vocoder.graph.node if node.op_type == "Conv" and node.input[0] == cut)
    return int(next(tensor.dims[1] for tensor in vocoder.graph.initializer if tensor.name == weight))
