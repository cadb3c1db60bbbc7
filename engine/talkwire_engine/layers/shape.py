"""A transformer's sizes, under the names that checkpoints' config files use. Read without torch."""

from pydantic import BaseModel, PositiveInt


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
