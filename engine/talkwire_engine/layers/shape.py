"""A transformer's sizes, under the names that checkpoints' config files use. Read without torch."""

from typing import Self

from pydantic import AliasChoices, BaseModel, Field, PositiveInt, model_validator


class ExpertsShape(BaseModel):
    """The sizes of a mixture of experts."""

    num_experts: PositiveInt = Field(validation_alias=AliasChoices("num_experts", "num_local_experts"))
    num_experts_per_tok: PositiveInt
    moe_intermediate_size: PositiveInt
    shared_expert_intermediate_size: PositiveInt

    @model_validator(mode="after")
    def _shared_expert_has_whole_parts(self) -> Self:
        if self.shared_expert_intermediate_size % self.moe_intermediate_size:
            raise ValueError("shared_expert_intermediate_size must be a multiple of moe_intermediate_size")
        return self


class StackShape(BaseModel):
    """The sizes of one transformer."""

    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt
    head_dim: PositiveInt
    rms_norm_eps: float
    rope_theta: float
    rope_divisors: list[float] | None = None  # of each rotary frequency
    rounds_rotations: bool = False  # whether it was trained with cosines and sines in bfloat16
    experts: ExpertsShape | None = None  # in every layer, in place of the MLP
