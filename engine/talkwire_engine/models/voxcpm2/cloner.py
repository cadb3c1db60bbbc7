"""Turns a clip into patches. It runs beside the engine's loop, on a thread of its own."""

from typing import NamedTuple

import numpy as np
import torch

from talkwire_engine.messages import Clip
from talkwire_engine.models.voxcpm2.vae import VaeDecoder, VaeEncoder
from talkwire_engine.runtime.causal_code2wav import Origin, origin_in_last_slot
from talkwire_engine.runtime.graphs import DeviceStream, Table, as_integers

WARMING_PATCHES = 3  # upstream decodes so many of a clip's last before the speech that goes on from it


class EncodedClip(NamedTuple):
    """All that VoxCPM2 takes from a clip."""

    to_imitate: list[Table]
    to_continue: list[Table]  # the same clip, but ending on a patch's edge
    origin: Origin  # of speech that continues it


EncodedClips = dict[str, EncodedClip]


class VoxCloner:
    """Encodes clips, and keeps the results for the two stages."""

    def __init__(self, encoder: VaeEncoder, decoder: VaeDecoder, stream: DeviceStream, clips: EncodedClips) -> None:
        self._encoder, self._decoder, self._stream, self._clips = encoder, decoder, stream, clips

    def encode_clip(self, key: str, clip: Clip) -> int:
        with self._stream.active():
            samples = torch.tensor(clip.values, device=self._stream.device)
            to_imitate, to_continue, origin = self._patches(samples, padded_in_front=False), [], Origin()
            if clip.in_context:
                to_continue = self._patches(samples, padded_in_front=True)
                origin = self._origin_after([*to_imitate, *to_continue][-WARMING_PATCHES:])
        self._clips[key] = EncodedClip(to_imitate, to_continue, origin)
        return len(to_imitate)

    def evict_clip(self, key: str) -> None:
        self._clips.pop(key, None)

    def _patches(self, samples: torch.Tensor, padded_in_front: bool) -> list[Table]:
        return list(as_integers(self._encoder(samples, padded_in_front).cpu().numpy()))

    def _origin_after(self, patches: list[Table]) -> Origin:
        slot = len(self._decoder.states[0]) - 1
        table = np.hstack([[(slot, position, 0, len(patches)) for position in range(len(patches))], patches]).T
        samples = self._decoder.decode(torch.tensor(table.copy(), device=self._stream.device))
        origin = origin_in_last_slot(self._decoder, len(patches))
        samples.cpu()  # waits for this stream, whose results another is about to read
        return origin
