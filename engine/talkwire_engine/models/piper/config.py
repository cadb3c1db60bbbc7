"""The schema of `deploy/piper.yaml`, and what a turn hands to the stages."""

from typing import NamedTuple

from pydantic import Field

from talkwire_engine.config.schema import Deploy, SamplingParams, TalkerConfig
from talkwire_engine.validation import Seed, Strict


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
    """The speaker and the sampling values of a turn."""

    speaker: int
    scales: tuple[float, float, float]  # noise, length, duration noise: the graph's own order
