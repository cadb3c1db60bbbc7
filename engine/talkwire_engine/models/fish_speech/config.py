"""The checkpoint's config.json, the schema of `deploy/fish_speech.yaml`, and what a turn hands to the stages."""

import math
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field, PositiveInt

from talkwire_engine.config.schema import Lengths, Nucleus, TorchDeploy, TorchTalker
from talkwire_engine.layers.shape import StackShape

CODEC_FILE = "codec.pth"


class FishStack(BaseModel):
    """One transformer's sizes, under Fish Speech's names."""

    dim: PositiveInt
    intermediate_size: PositiveInt
    n_layer: PositiveInt
    n_head: PositiveInt
    n_local_heads: PositiveInt
    head_dim: PositiveInt
    norm_eps: float
    rope_base: float
    attention_qk_norm: bool = False
    use_moe: Literal[False] = False

    @property
    def shape(self) -> StackShape:
        return StackShape(
            hidden_size=self.dim,
            intermediate_size=self.intermediate_size,
            num_hidden_layers=self.n_layer,
            num_attention_heads=self.n_head,
            num_key_value_heads=self.n_local_heads,
            head_dim=self.head_dim,
            rms_norm_eps=self.norm_eps,
            rope_theta=self.rope_base,
            rounds_rotations=True,
        )


class SlowShape(FishStack):
    vocab_size: PositiveInt


class FastShape(FishStack):
    vocab_size: PositiveInt  # that of the first codebook, which is the largest
    num_codebooks: PositiveInt


class CodecShape(BaseModel):
    """The published checkpoint has these sizes in no file, so they are the defaults."""

    sample_rate: PositiveInt = 44_100
    encoder_dim: PositiveInt = 64
    encoder_rates: list[PositiveInt] = [2, 4, 8, 8]
    encoder_layers: PositiveInt = 4  # of the transformer after its last convolution with a stride
    encoder_window: PositiveInt = 512
    downsample_factor: list[PositiveInt] = [2, 2]
    quantizer_layers: PositiveInt = 8  # of each transformer beside the codebooks
    quantizer_window: PositiveInt = 128
    head_dim: PositiveInt = 64
    codebook_size: PositiveInt = 1024  # of all but the first
    codebook_dim: PositiveInt = 8
    decoder_dim: PositiveInt = 1536
    decoder_rates: list[PositiveInt] = [8, 8, 4, 2]

    @property
    def latent_dim(self) -> int:
        return self.encoder_dim << len(self.encoder_rates)

    @property
    def frame_samples(self) -> int:
        return math.prod(self.decoder_rates + self.downsample_factor)

    def stack(self, layers: int) -> FishStack:
        width, heads = self.latent_dim, self.latent_dim // self.head_dim
        return FishStack(
            dim=width,
            intermediate_size=3 * width,
            n_layer=layers,
            n_head=heads,
            n_local_heads=heads,
            head_dim=self.head_dim,
            norm_eps=1e-5,
            rope_base=10_000,
        )


class ModelConfig(BaseModel):
    """A checkpoint's config.json."""

    text_config: SlowShape
    audio_decoder_config: FastShape
    codec_config: CodecShape = CodecShape()
    eos_token_id: int
    semantic_start_token_id: int  # the token of a frame whose first code is 0

    @property
    def codebook_sizes(self) -> list[int]:
        fast = self.audio_decoder_config
        return [fast.vocab_size] + [self.codec_config.codebook_size] * (fast.num_codebooks - 1)


class Sampling(Nucleus):
    do_sample: bool

    @property
    def effective_temperature(self) -> float:
        return self.temperature if self.do_sample else 0.0


class SlowSampling(Sampling, Lengths):
    repetition_window: int = Field(ge=0, le=1 << 30)
    repetition_temperature: float = Field(ge=0, le=100)
    repetition_top_p: float = Field(gt=0, le=1)


class TalkerStage(TorchTalker):
    default_sampling_params: SlowSampling
    subtalker_sampling_params: Sampling


class FishDeploy(TorchDeploy):
    talker: TalkerStage


class Prompt(NamedTuple):
    """The tokens around a segment's text, and how its frames are sampled.

    A context is `system`, a clip's frames, and then for each message `before_text`, its text, `after_text`, its frames.
    """

    system: list[int]
    before_text: list[int]  # ends the message before it, and opens the user's
    after_text: list[int]  # ends that, and opens the reply
    history_positions: int  # the room for the turn's earlier messages, which hold its voice if it has no clip
    sampling: SlowSampling
    subtalker_sampling: Sampling
