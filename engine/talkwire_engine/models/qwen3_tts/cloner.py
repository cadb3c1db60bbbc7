"""Works out all that depends on a voice's clip alone. It runs beside the engine's loop, on a thread of its own."""

from typing import NamedTuple

import torch
from torch import Tensor

from talkwire_engine.messages import Clip
from talkwire_engine.models.qwen3_tts.codec_encoder import CodecEncoder
from talkwire_engine.models.qwen3_tts.codec_net import CodecNet
from talkwire_engine.models.qwen3_tts.speaker_encoder import SpeakerEncoder
from talkwire_engine.models.qwen3_tts.talker_net import TalkerNet
from talkwire_engine.runtime.causal_code2wav import Origin
from talkwire_engine.runtime.graphs import Lane


class Reference(NamedTuple):
    rows: Tensor  # for the talker: the x-vector, then each frame's embedding
    origin: Origin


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

    def study(self, key: str, clip: Clip) -> int:
        with self._lane.active():
            given = torch.tensor(clip.values, device=self._lane.device)
            rows, origin = (given if clip.is_embedding else self.speaker_encoder(given))[None], Origin()
            if clip.in_context:
                codes = self.codec_encoder(given)
                rows = torch.cat([rows, self._talker.embed_frames(codes)])
                origin = self._decoder.origin_after(codes)
            reference = Reference(rows.to(self._talker.dtype), origin)
            rows[0, 0].item()  # waits for this lane, whose results the others are about to read
        self._references[key] = reference
        return origin.frames

    def forget(self, key: str) -> None:
        self._references.pop(key, None)
