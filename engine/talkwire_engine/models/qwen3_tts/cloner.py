"""Works out all that depends on a voice's clip alone. It runs beside the engine's loop, on a thread of its own."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from talkwire_engine.graphs import Lane
from talkwire_engine.messages import Clip
from talkwire_engine.model import MAX_CLIP_SECONDS
from talkwire_engine.models.qwen3_tts.codec_encoder import CodecEncoder
from talkwire_engine.models.qwen3_tts.codec_net import CodecNet
from talkwire_engine.models.qwen3_tts.speaker_encoder import SpeakerEncoder
from talkwire_engine.models.qwen3_tts.talker_net import TalkerNet


class Reference(NamedTuple):
    rows: Tensor  # for the talker: the x-vector, then each frame's embedding
    decoder_state: list[Tensor]  # after those frames

    @property
    def frames(self) -> int:
        return len(self.rows) - 1


References = dict[str, Reference]


class QwenCloner:
    def __init__(
        self,
        speaker_encoder: SpeakerEncoder,
        codec_encoder: CodecEncoder,
        talker: TalkerNet,
        decoder: CodecNet,
        lane: Lane,
        references: References,
    ) -> None:
        self.speaker_encoder, self.codec_encoder = speaker_encoder, codec_encoder
        self._talker, self._decoder, self._lane, self._references = talker, decoder, lane, references

    def warm_ups(self, sample_rate: int) -> list[Callable[[], None]]:
        """A GPU loads each kernel when it is first used, and which are used depends on a clip's length."""

        def try_clip(seconds: float) -> None:
            noise = np.random.default_rng(0).standard_normal(int(seconds * sample_rate), np.float32)
            self.study("", Clip(0.1 * noise, in_context=True))
            self.forget("")

        return [partial(try_clip, seconds) for seconds in (MAX_CLIP_SECONDS + 0.5, 20, 14, 10, 7, 5, 3, 1.3)]

    def study(self, key: str, clip: Clip) -> int:
        with self._lane.active():
            given = torch.tensor(clip.values, device=self._lane.device)
            rows, state = (given if clip.is_embedding else self.speaker_encoder(given))[None], []
            if clip.in_context:
                codes = self.codec_encoder(given)
                rows = torch.cat([rows, self._talker.embed_frames(codes)])
                state = self._decoder.state_after(codes)
            reference = Reference(rows.to(self._talker.dtype), state)
            rows[0, 0].item()  # waits for this lane, whose results the others are about to read
        self._references[key] = reference
        return reference.frames

    def forget(self, key: str) -> None:
        self._references.pop(key, None)
