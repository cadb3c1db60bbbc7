"""What each of a turn's segments is opened with: the turn's settings, a seed of its own, and the voice so far."""

import secrets
from typing import Any

from talkwire.settings import Settings
from talkwire.turn.options import TurnOptions
from talkwire.turn.segment import OpenSegment
from talkwire_engine.interface import TurnPlan
from talkwire_engine.messages import Finished, Open, Utterance

MAX_TRIMMED_SECONDS = 0.5
SEGMENT_SEED_STEP = 0x9E3779B97F4A7C15  # odd and large, so that nearby seeds share no segment


class Openings:
    """Writes one turn's `Open` commands, and keeps from each segment what the later ones inherit."""

    def __init__(self, number: int, settings: Settings, plan: TurnPlan, options: TurnOptions, now: float) -> None:
        self._number, self._settings, self._options, self._began_at = number, settings, options, now
        self._seed = next(seed for seed in (settings.seed, plan.seed, secrets.randbits(64)) if seed is not None)
        self._inherited: list[Any] = []  # frames that hold the voice
        self._utterances: list[Utterance] = []
        self.clip: str | None = None  # its key, once the engine has encoded it

    def command(self, segment: OpenSegment, plan: TurnPlan, frames_so_far: int, underrun_at: float) -> Open:
        """Return the command that begins a segment. Each call takes a new seed."""
        settings, seed = self._settings, self._seed
        self._seed += SEGMENT_SEED_STEP
        return Open(
            self._number,
            plan.prompt,
            seed % 2**64,
            list(segment.tokens),
            segment.closed,
            segment.allowed_frames,
            underrun_at,
            max_frames=settings.max_new_tokens and settings.max_new_tokens - frames_so_far,
            first_chunk_frames=settings.initial_codec_chunk_frames,
            guarded=not settings.as_is,
            ignore_eos=settings.ignore_eos,
            clip=self.clip,
            speed=settings.speed,
            held_seconds=self._options.held_seconds,
            trim_seconds=0 if settings.as_is else MAX_TRIMMED_SECONDS,
            inherited=tuple(self._inherited),
            utterances=tuple(self._utterances),
            wanted_frames=plan.inherited_frames - len(self._inherited),
            began_at=self._began_at,
            has_listener=self._options.has_listener,
        )

    def inherit(self, segment: OpenSegment, event: Finished) -> None:
        """Keep the frames that a finished segment has passed on."""
        if event.ending == "complete" and event.frames and len(event.frames) == segment.frames:
            first = len(self._inherited)
            self._utterances.append(Utterance(segment.tokens, slice(first, first + segment.frames)))
        # A budget is about three times what the text needs, and the rest of a runaway is babble.
        self._inherited += event.frames[: segment.frames // 3] if event.ending == "budget" else event.frames
