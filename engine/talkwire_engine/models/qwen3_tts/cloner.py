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
from talkwire_engine.runtime.graphs import DeviceStream


class EncodedClip(NamedTuple):
    """All that Qwen3-TTS takes from a clip."""

    rows: Tensor  # for the talker: the x-vector, then each frame's embedding
    origin: Origin


EncodedClips = dict[str, EncodedClip]


class QwenCloner:
    """Encodes clips, and keeps the results for the two stages."""

    def __init__(
        self,
        speaker_encoder: SpeakerEncoder,
        codec_encoder: CodecEncoder,
        talker: TalkerNet,
        decoder: CodecNet,
        stream: DeviceStream,
        clips: EncodedClips,
    ) -> None:
        self.speaker_encoder, self.codec_encoder = speaker_encoder, codec_encoder
        self._talker, self._decoder, self._stream, self._clips = talker, decoder, stream, clips

    def encode_clip(self, key: str, clip: Clip) -> int:
        with self._stream.active():
            given = torch.tensor(clip.values, device=self._stream.device)
            rows, origin = (given if clip.is_embedding else self.speaker_encoder(given))[None], Origin()
            if clip.in_context:
                codes = self.codec_encoder(given)
                rows = torch.cat([rows, self._talker.embed_frames(codes)])
                origin = self._decoder.origin_after(codes)
            reference = EncodedClip(rows.to(self._talker.dtype), origin)
            rows[0, 0].item()  # waits for this stream, whose results the others are about to read
        self._clips[key] = reference
        return origin.frames

    def evict_clip(self, key: str) -> None:
        self._clips.pop(key, None)
