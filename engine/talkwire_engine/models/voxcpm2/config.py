"""The checkpoint's config file, the schema of `deploy/voxcpm2.yaml`, and what a turn hands to the stages."""

import math
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, Field, PositiveInt, model_validator

from talkwire_engine.config.schema import Lengths, TorchDeploy, TorchTalker
from talkwire_engine.layers.shape import StackShape

AUDIO_START, REFERENCE_START, REFERENCE_END = 101, 103, 104
MIN_REFERENCE_SECONDS = 5  # upstream advises references of 5 to 30 s


class RopeScaling(BaseModel):
    short_factor: list[float]
    original_max_position_embeddings: int


class LanguageShape(BaseModel):
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt
    kv_channels: PositiveInt
    rms_norm_eps: float
    rope_theta: float
    rope_scaling: RopeScaling
    vocab_size: int
    use_mup: Literal[False]
    max_position_embeddings: int

    @model_validator(mode="after")
    def _is_not_stretched(self) -> Self:
        """Where the two lengths differ, upstream scales its rotary tables and may use `long_factor`."""
        if self.max_position_embeddings != self.rope_scaling.original_max_position_embeddings:
            raise ValueError("max_position_embeddings must equal original_max_position_embeddings (no long_factor)")
        return self


class LocalShape(BaseModel):
    hidden_dim: PositiveInt
    ffn_dim: PositiveInt
    num_heads: PositiveInt
    num_layers: PositiveInt


class VaeShape(BaseModel):
    encoder_dim: int
    encoder_rates: list[int]
    latent_dim: int
    decoder_dim: int
    decoder_rates: list[int]
    sr_bin_boundaries: list[int]
    sample_rate: int
    out_sample_rate: int


class ModelConfig(BaseModel):
    """A checkpoint's config.json."""

    lm_config: LanguageShape
    encoder_config: LocalShape
    dit_config: LocalShape
    audio_vae_config: VaeShape
    patch_size: int
    feat_dim: int
    scalar_quantization_latent_dim: int
    scalar_quantization_scale: int
    residual_lm_num_layers: int
    residual_lm_no_rope: Literal[True]

    @property
    def frame_samples(self) -> int:
        return self.patch_size * math.prod(self.audio_vae_config.decoder_rates)

    @property
    def patch_columns(self) -> int:
        """That a patch takes in a table, at two floats each."""
        return self.patch_size * self.feat_dim // 2

    @property
    def base_stack(self) -> StackShape:
        lm = self.lm_config
        return StackShape(**dict(lm), head_dim=lm.kv_channels, rope_divisors=lm.rope_scaling.short_factor)

    @property
    def residual_stack(self) -> StackShape:
        # It has no rotary positions.
        changes = {"num_hidden_layers": self.residual_lm_num_layers, "rope_divisors": [math.inf]}
        return self.base_stack.model_copy(update=changes)

    def local_stack(self, shape: LocalShape) -> StackShape:
        widths = {"hidden_size": shape.hidden_dim, "intermediate_size": shape.ffn_dim}
        counts = {"num_attention_heads": shape.num_heads, "num_hidden_layers": shape.num_layers}
        return self.base_stack.model_copy(update=widths | counts)


class Sampling(Lengths):
    cfg_value: float = Field(ge=0, le=10)
    noise_scale: float = Field(ge=0, le=10)


class TalkerStage(TorchTalker):
    inference_timesteps: int = Field(ge=2, le=50)
    sway_sampling_coef: float = Field(ge=0, le=1)
    default_sampling_params: Sampling


class VoxDeploy(TorchDeploy):
    async_chunk: bool = True
    talker: TalkerStage


class Prompt(NamedTuple):
    """How each of a turn's segments uses its voice, and how it is sampled."""

    continues: bool  # whether speech goes on from the clip, or takes it only as a reference
    min_reference_patches: int  # a shorter reference is repeated
    preface_tokens: int  # of the transcript or the description, at the front of a segment's tokens
    sampling: Sampling
