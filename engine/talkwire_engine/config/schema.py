"""The keys of a deploy file that models share. Each model's own `config.py` adds to them."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationError

from talkwire_engine.errors import TurnError, first_problem, quoted
from talkwire_engine.validation import Seed, Strict

Tree = dict[str, Any]


class SamplingParams(Strict):
    """Sampling values, which a deploy file sets and a request may override."""

    def overridden(self, values: Tree | None, setting: str) -> Self:
        """Return these parameters with a request's own on top."""
        if not values:
            return self
        known = type(self).model_fields
        if unknown := values.keys() - known.keys():
            key = min(unknown)
            raise TurnError(f"{setting}: this model has no {quoted(key)}; it takes {', '.join(known)}", param=setting)
        try:
            given = {key: value for key, value in values.items() if value is not None}
            return self.model_validate(self.model_dump() | given, strict=False)
        except ValidationError as error:
            raise TurnError(f"{setting}.{first_problem(error)[1]}", param=setting) from None


class Chunking(Strict):
    """The sizes of audio chunks, in frames: the first, and the largest."""

    initial_codec_chunk_frames: int = Field(ge=0)
    codec_chunk_frames: PositiveInt


class TalkerConfig(Strict):
    """The keys of stage 0 that every model has."""

    max_num_seqs: int = Field(ge=1, le=8192)
    max_cached_voices: int = Field(0, ge=0)  # for a model that clones


class Deploy(Strict):
    """What every model's file has. A model's own schema adds to it."""

    async_chunk: bool
    distributed_executor_backend: Literal["uni", "mp"]
    connectors: Chunking
    talker: TalkerConfig


class Lengths(SamplingParams):
    """The shortest and longest segment, in frames, and the seed."""

    min_tokens: int = Field(ge=0, le=1 << 30)
    max_tokens: PositiveInt
    seed: Seed | None


class Nucleus(SamplingParams):
    """Temperature, top-k and top-p sampling."""

    temperature: float = Field(ge=0, le=100)
    top_k: int = Field(ge=-1, le=1 << 30)  # -1 or 0: no limit
    top_p: float = Field(gt=0, le=1)


class TorchStage(Strict):
    """How one stage of a torch model runs."""

    dtype: Literal["auto", "bfloat16", "float32"]
    enforce_eager: bool
    triton_kernels: bool
    gpu_memory_utilization: float | None = Field(gt=0, le=1)


class TorchTalker(TalkerConfig, TorchStage):
    """The keys of stage 0 for a torch model."""

    max_batch_size: PositiveInt
    max_num_batched_tokens: int = Field(ge=2)
    max_model_len: int = Field(ge=64, le=32768)


class TorchCode2Wav(TorchStage):
    """The keys of stage 1 for a torch model."""

    decode_batch_frames: int = Field(ge=1, le=2048)


class TorchDeploy(Deploy):
    """The deploy file of a torch model."""

    device: str
    load_format: Literal["auto", "dummy"]
    talker: TorchTalker
    code2wav: TorchCode2Wav
