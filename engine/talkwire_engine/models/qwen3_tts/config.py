"""The checkpoint's config files, the schema of `deploy/qwen3_tts.yaml`, and what a turn hands to the stages."""

import math
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, Field

from talkwire_engine.config.schema import Lengths, Nucleus, TorchDeploy, TorchTalker
from talkwire_engine.errors import SetupError
from talkwire_engine.layers.shape import StackShape
from talkwire_engine.validation import read_json

NO_ID = -1  # on either side of a talker row: nothing is added
X_VECTOR = -3  # on the codec side: the cloned voice's


class PredictorShape(StackShape):
    vocab_size: int


class TalkerShape(StackShape):
    vocab_size: int
    text_vocab_size: int
    text_hidden_size: int
    num_code_groups: int
    code_predictor_config: PredictorShape
    codec_pad_id: int
    codec_bos_id: int
    codec_eos_token_id: int
    codec_think_id: int
    codec_nothink_id: int
    codec_think_bos_id: int
    codec_think_eos_id: int
    codec_language_id: dict[str, int]
    spk_id: dict[str, int] = {}
    spk_is_dialect: dict[str, str | Literal[False]] = {}


class CodecShape(StackShape):
    latent_dim: int
    codebook_dim: int
    codebook_size: int
    decoder_dim: int
    num_quantizers: int
    sliding_window: int
    upsample_rates: list[int]
    upsampling_ratios: list[int]

    @property
    def frame_samples(self) -> int:
        return math.prod(self.upsample_rates + self.upsampling_ratios)


class EncoderShape(BaseModel):
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    head_dim: int
    norm_eps: float
    rope_theta: float
    sliding_window: int
    num_filters: int
    compress: int
    kernel_size: int
    residual_kernel_size: int
    last_kernel_size: int
    upsampling_ratios: list[int]
    codebook_size: int
    codebook_dim: int


class SpeakerShape(BaseModel):
    """The real configs give only the first two."""

    enc_dim: int
    sample_rate: int
    mel_dim: int = 128
    enc_channels: list[int] = [512, 512, 512, 512, 1536]
    enc_kernel_sizes: list[int] = [5, 3, 3, 3, 1]
    enc_dilations: list[int] = [1, 2, 3, 4, 1]
    enc_res2net_scale: int = 8
    enc_se_channels: int = 128
    enc_attention_channels: int = 128


class CodecFile(BaseModel):
    output_sample_rate: int
    decoder_config: CodecShape
    encoder_config: EncoderShape | None = None


class TalkerFile(BaseModel):
    """The part of config.json that the talker needs. Qwen3-Omni has it too."""

    im_start_token_id: int
    im_end_token_id: int
    tts_pad_token_id: int
    tts_bos_token_id: int
    tts_eos_token_id: int
    talker_config: TalkerShape


class MainFile(TalkerFile):
    tts_model_type: Literal["base", "custom_voice", "voice_design"]
    tts_model_size: str
    speaker_encoder_config: SpeakerShape | None = None


class ModelConfig(MainFile):
    """A checkpoint's two config files together."""

    codec: CodecShape
    encoder: EncoderShape | None  # only if the model clones
    sample_rate: int

    @classmethod
    def read(cls, folder: Path) -> Self:
        main = read_json(folder / "config.json", MainFile)
        codec = read_json(folder / "speech_tokenizer" / "config.json", CodecFile)
        encoder = codec.encoder_config if main.tts_model_type == "base" else None
        if main.tts_model_type == "base" and not (encoder and main.speaker_encoder_config):
            raise SetupError(f"{folder} is a Base model, but its configs lack encoder_config or speaker_encoder_config")
        return cls(**dict(main), codec=codec.decoder_config, encoder=encoder, sample_rate=codec.output_sample_rate)


class Sampling(Nucleus):
    do_sample: bool


class TalkerSampling(Sampling, Lengths):
    repetition_penalty: float = Field(ge=0.01, le=100)


class TalkerStage(TorchTalker):
    default_sampling_params: TalkerSampling
    subtalker_sampling_params: Sampling


class QwenDeploy(TorchDeploy):
    talker: TalkerStage


class Prompt(NamedTuple):
    """What each of a turn's segments begins with, and how it is sampled."""

    head: list[tuple[int, int]]  # the rows before the text, each a text id and a codec id
    transcript: list[int]  # of a clip that the speech goes on from
    streamed: bool  # the layout: one text token with each frame, or all of the text first
    sampling: TalkerSampling
    subtalker_sampling: Sampling
