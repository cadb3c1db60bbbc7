"""Turns a clip into frames of codes. It runs beside the engine's loop, on a thread of its own."""

import torch

from talkwire_engine.messages import Clip
from talkwire_engine.models.fish_speech.codec import CodecEncoder
from talkwire_engine.runtime.graphs import DeviceStream, Table

EncodedClips = dict[str, Table]  # [frames, codes] each


class FishCloner:
    """Encodes clips, and keeps their codes for the talker."""

    def __init__(self, encoder: CodecEncoder, stream: DeviceStream, clips: EncodedClips) -> None:
        self._encoder, self._stream, self._clips = encoder, stream, clips

    def encode_clip(self, key: str, clip: Clip) -> int:
        with self._stream.active():
            codes = self._encoder(torch.tensor(clip.values, device=self._stream.device)).cpu().numpy()
        self._clips[key] = codes
        return len(codes)

    def evict_clip(self, key: str) -> None:
        self._clips.pop(key, None)
