"""The checkpoint's config files, the schema of `deploy/cosyvoice3.yaml`, and what a turn hands to the stages."""

from pathlib import Path
from typing import Literal, NamedTuple, Self

import yaml
from pydantic import AliasPath, BaseModel, Field, PositiveInt, ValidationError

from talkwire_engine.config.schema import Lengths, Nucleus, TorchCode2Wav, TorchDeploy, TorchTalker
from talkwire_engine.errors import SetupError, first_problem
from talkwire_engine.layers.shape import StackShape
from talkwire_engine.validation import Seed, read_json

RECIPE, TEXT_FOLDER = "cosyvoice3.yaml", "CosyVoice-BlankEN"
CLIP_MODELS = ("speech_tokenizer_v3.onnx", "campplus.onnx")

SAMPLE_RATE = 24_000
MEL_BINS, MEL_HOP, MELS_PER_TOKEN = 80, 480, 2
TOKEN_SAMPLES = MEL_HOP * MELS_PER_TOKEN
SPEAKER_SIZE = 192
SPEECH_IDS = 6561  # any id from here up ends a generation
START, TASK, FILL = 6561, 6563, 6564
FIRST_TEXT_ID = 6761  # the text's table follows that of speech and control


class LanguageShape(StackShape):
    head_dim: int = Field(default_factory=lambda shape: shape["hidden_size"] // shape["num_attention_heads"])
    vocab_size: int


class FlowShape(BaseModel):
    dim: PositiveInt
    depth: PositiveInt
    heads: PositiveInt
    dim_head: PositiveInt
    ff_mult: PositiveInt


class _RecipeLoader(yaml.SafeLoader):
    """Upstream's tags name Python to call. Here they are dropped, and what they tag is read as data."""


_RecipeLoader.add_multi_constructor(
    "!", lambda loader, _, node: loader.construct_mapping(node, True) if isinstance(node, yaml.MappingNode) else None
)


class ModelConfig(BaseModel):
    """The sizes of all of a checkpoint's networks."""

    lm: LanguageShape
    flow: FlowShape = Field(validation_alias=AliasPath("flow", "decoder", "estimator"))
    lookahead_channels: int = Field(validation_alias=AliasPath("flow", "pre_lookahead_layer", "channels"))
    vocoder_channels: int = Field(validation_alias=AliasPath("hift", "base_channels"))
    pitch_channels: int = Field(validation_alias=AliasPath("hift", "f0_predictor", "cond_channels"))

    @classmethod
    def read(cls, folder: Path) -> Self:
        lm, path = read_json(folder / TEXT_FOLDER / "config.json", LanguageShape), folder / RECIPE
        try:
            return cls.model_validate(yaml.load(path.read_bytes(), _RecipeLoader) | {"lm": lm})
        except ValidationError as error:
            raise SetupError(f"{path}: {first_problem(error)[1]}") from None
        except (OSError, yaml.YAMLError, TypeError) as error:
            raise SetupError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


class Sampling(Nucleus, Lengths):
    repetition_window: int = Field(ge=0, le=1000)
    repetition_limit: PositiveInt
    min_tokens_per_text_token: float = Field(ge=0, le=20)


class TalkerStage(TorchTalker):
    weights_file: Literal["llm.pt", "llm.rl.pt"]
    default_sampling_params: Sampling


class Code2WavStage(TorchCode2Wav):
    decode_batch_frames: int = Field(ge=50, le=2048)
    inference_timesteps: int = Field(ge=1, le=50)
    inference_cfg_rate: float = Field(ge=0, le=10)
    noise_seed: Seed


class CosyDeploy(TorchDeploy):
    talker: TalkerStage
    code2wav: Code2WavStage


class Prompt(NamedTuple):
    """What each of a turn's segments begins with."""

    head: list[int]  # the instruction, and the token that ends it
    transcript: list[int]  # with none, the LM is not shown the clip
    interleaves: bool  # whether text and speech may alternate
    sampling: Sampling


class FlowSizes(NamedTuple):
    """How much the flow's cache and its batches hold."""

    turns: int
    pages: int  # a block each
    stream_blocks: int  # the most of one segment, with its clip's
    batch_blocks: int
