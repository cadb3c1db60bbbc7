"""The schema of `deploy/piper.yaml`, and what a turn hands to the stages."""

import re
from typing import NamedTuple

from pydantic import Field

from talkwire_engine.config.schema import Deploy, SamplingParams, TalkerConfig
from talkwire_engine.validation import Seed, Strict

VOICE_NAME = re.compile(r"(?P<locale>(?P<language>[a-z]+)_[A-Z]+)-(?P<speaker>\w+)-(?P<quality>\w+)")


class PiperSampling(SamplingParams):
    noise_scale: float | None = Field(ge=0, le=2)
    noise_w_scale: float | None = Field(ge=0, le=2)
    length_scale: float | None = Field(ge=0.25, le=4)
    seed: Seed | None


class PiperTalkerConfig(TalkerConfig):
    default_sampling_params: PiperSampling


class PiperDeploy(Deploy):
    talker: PiperTalkerConfig
    code2wav: Strict


class Prompt(NamedTuple):
    """The voice, the speaker and the sampling values of a turn."""

    voice: str  # the path of its network
    speaker: int
    scales: tuple[float, float, float]  # noise, length, duration noise: the graph's own order
