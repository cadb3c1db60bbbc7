"""Turns a clip into speech tokens, a speaker vector and a mel spectrogram. It runs on a CPU thread of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray

from talkwire_engine.errors import SetupError, TurnError
from talkwire_engine.interface import MAX_CLIP_SECONDS, Segment
from talkwire_engine.layers.spectrum import LogMel
from talkwire_engine.messages import Clip
from talkwire_engine.models.cosyvoice3.cloning.features import FEATURE_RATE, kaldi_fbank, whisper_mel
from talkwire_engine.models.cosyvoice3.cloning.resampling import resample
from talkwire_engine.models.cosyvoice3.config import (
    CLIP_MODELS,
    MEL_BINS,
    MEL_HOP,
    MELS_PER_TOKEN,
    SAMPLE_RATE,
    SPEAKER_SIZE,
    SPEECH_IDS,
)

Floats = NDArray[np.float32]
Listener = Callable[[Floats, Floats], tuple[NDArray[Any], Floats]]  # the two kinds of features, to tokens and speaker

MEL_WINDOW = 1920
THREADS = 4  # of the clip models, which must leave the engine and the server a core each


@dataclass(eq=False)
class Voice:
    """All that CosyVoice3 takes from a clip."""

    tokens: list[int]
    mel: Floats  # two frames a token
    speaker: Floats


EncodedClips = dict[str, Voice]


def voice_of(segment: Segment, clips: EncodedClips) -> Voice:
    assert segment.request.clip  # `ModelInfo.needs_clip` ensures it
    return clips[segment.request.clip]


def stored_listener(folder: Path) -> Listener:
    tokenizer, speaker_encoder = (_session(folder / name) for name in CLIP_MODELS)

    def listen(mel: Floats, fbank: Floats) -> tuple[NDArray[Any], Floats]:
        return _run(tokenizer, mel.T[None].copy(), np.array([len(mel)], np.int32)), _run(speaker_encoder, fbank[None])

    return listen


def random_listener(mel: Floats, fbank: Floats) -> tuple[NDArray[Any], Floats]:
    """For timing with random weights, which the clip models' files cannot be given."""
    random = np.random.default_rng(len(mel))
    return random.integers(SPEECH_IDS, size=len(mel) // 4), random.standard_normal(SPEAKER_SIZE, np.float32)


class CosyCloner:
    """Encodes clips, and keeps their voices for the two stages."""

    def __init__(self, listener: Listener, clips: EncodedClips, max_seconds: int = MAX_CLIP_SECONDS) -> None:
        self._listener, self._clips, self._max_seconds = listener, clips, max_seconds
        self._mel = LogMel(MEL_BINS, MEL_WINDOW, MEL_HOP, SAMPLE_RATE, torch.device("cpu"))

    def encode_clip(self, key: str, clip: Clip) -> int:
        samples = torch.tensor(clip.values[: MAX_CLIP_SECONDS * clip.sample_rate])  # the tokenizer's limit
        if len(samples) > self._max_seconds * clip.sample_rate:
            problem = f"the clip is too long for this server's memory: it must be under {self._max_seconds} s"
            raise TurnError(problem, "too_large", "ref_audio")
        narrow = resample(samples, clip.sample_rate, FEATURE_RATE)
        tokens, speaker = self._listener(whisper_mel(narrow).numpy(), kaldi_fbank(narrow).numpy())
        mel = self._mel(resample(samples, clip.sample_rate, SAMPLE_RATE)).numpy()
        count = min(len(tokens), len(mel) // MELS_PER_TOKEN)
        self._clips[key] = Voice(tokens[:count].tolist(), mel[: count * MELS_PER_TOKEN], speaker)
        return count

    def evict_clip(self, key: str) -> None:
        self._clips.pop(key, None)


def _session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        # In onnxruntime 1.21 to 1.28 that optimiser makes a last, short pooling window divide by its full size.
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], disabled_optimizers=["Pad_Fusion"])
    except Exception as error:  # the library's errors share no narrower type
        raise SetupError(f"cannot read {path}: {error}") from None


def _run(session: onnxruntime.InferenceSession, *inputs: NDArray[Any]) -> Any:
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))[0].ravel()
