"""One Piper voice's three networks, loaded in onnxruntime.

Only the prior needs a segment's whole text. The flow and the vocoder are convolutions, so each runs on a window with
enough frames to either side, and gives exactly what it would have for the whole.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from numpy.typing import NDArray

from talkwire_engine.errors import SetupError
from talkwire_engine.interface import VoiceSettings
from talkwire_engine.models.piper.config import PiperDeploy, Prompt
from talkwire_engine.models.piper.frontend import PiperFrontend
from talkwire_engine.models.piper.split import DURATION_NOISE, FRAMES, LATENT_NOISE, MASK, split

Floats = NDArray[np.float32]

NOISE_FRAMES_PER_ID = 4  # speech takes about two
# A stream cannot be scaled to its own peak, so the gain is set once, from digits, which every language can read.
LEVEL_TEXT = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10."
LEVEL_PEAK = 0.5


@cache
def _share_one_arena() -> None:
    """Networks run one at a time, so one pool of working memory serves them all."""
    arena, default = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    onnxruntime.create_and_register_allocator(onnxruntime.OrtMemoryInfo("Cpu", arena, 0, default), None)


class Network:
    """One of the voice's three networks, in onnxruntime."""

    def __init__(self, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        # Idle threads that spin would take the CPU from the other networks and from the server.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.use_env_allocators", "1")
        _share_one_arena()
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        self._session._model_bytes = None  # a second copy of the weights, which it keeps for changing providers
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


class VoiceNetworks:
    """A voice that is loaded, warm, and set to its level."""

    def __init__(self, path: Path, deploy: PiperDeploy) -> None:
        frontend = PiperFrontend(path, deploy)
        try:
            parts = split(onnx.load(path))
        except (OSError, DecodeError, KeyError, ValueError) as error:
            raise SetupError(f"{path} is not a Piper voice: {error}") from None
        self.info, self._channels = frontend.info, parts.channels
        self._prior = Network(parts.prior)
        self.flow = Windowed(Network(parts.flow), parts.channels)
        self.vocoder = Windowed(Network(parts.vocoder), parts.channels)
        self.gain = self._measure_gain(frontend)

    def draw_prior(self, ids: list[int], prompt: Prompt, seed: int) -> tuple[Floats, list[int]]:
        """Return a whole segment's frames before the flow, and how many of them each id takes."""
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

    def _measure_gain(self, frontend: PiperFrontend) -> float:
        plan = frontend.prepare(VoiceSettings(), True)
        prompt = plan.prompt
        prior, _ = self.draw_prior(frontend.encoder(plan).push(LEVEL_TEXT, True) or [0], prompt, seed=0)
        samples = self.vocoder(self.flow(prior, 0, len(prior), prompt.speaker), 0, len(prior), prompt.speaker)
        return float(np.clip(LEVEL_PEAK / np.abs(samples).max(), 1, 2))
