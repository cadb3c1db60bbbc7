"""The checkpoint's config.json, read as the Qwen3-TTS talker that it is, and the schema of `deploy/qwen3_omni.yaml`."""

import math
from typing import Any

from pydantic import Field, PositiveInt, model_validator

from talkwire_engine.config.schema import TorchDeploy, Tree
from talkwire_engine.layers.shape import StackShape
from talkwire_engine.models.qwen3_tts.config import TalkerFile, TalkerStage

SAMPLE_RATE = 24_000
TEXT_EMBEDDING = "thinker.model.embed_tokens.weight"  # all that the talker needs of the thinker


class CodecShape(StackShape):
    codebook_size: PositiveInt
    decoder_dim: PositiveInt
    num_quantizers: PositiveInt
    sliding_window: PositiveInt
    upsample_rates: list[PositiveInt]
    upsampling_ratios: list[PositiveInt]

    @property
    def frame_samples(self) -> int:
        return math.prod(self.upsample_rates + self.upsampling_ratios)


class ModelConfig(TalkerFile):
    """The talker's and code2wav's parts of config.json."""

    code2wav_config: CodecShape

    @model_validator(mode="before")
    @classmethod
    def _in_the_layout_of_qwen3_tts(cls, file: Any) -> Tree:
        if not file.get("enable_audio_output", True):
            raise ValueError("this checkpoint has no talker, as Thinking and Captioner have none; serve Instruct")
        try:
            talker, codec = file["talker_config"], file["code2wav_config"]
            talker = talker | _with_theta(talker["text_config"])
            talker |= {
                "experts": talker["text_config"],
                "code_predictor_config": _with_theta(talker["code_predictor_config"]),
                "text_vocab_size": file["thinker_config"]["text_config"]["vocab_size"],
                "text_hidden_size": talker["thinker_hidden_size"],
                "spk_id": {name.lower(): id for name, id in talker["speaker_id"].items()},
                # It has no tags for languages, so the token that would open one is never used.
                "codec_language_id": {},
                "codec_think_id": talker["codec_nothink_id"],
            }
            codec = {"head_dim": codec["hidden_size"] // codec["num_attention_heads"]} | _with_theta(codec)
        except KeyError as error:
            raise ValueError(f"{error} is missing") from None
        except (TypeError, AttributeError, ZeroDivisionError):
            raise ValueError("talker_config or code2wav_config is not that of Qwen3-Omni") from None
        return {**file, "talker_config": talker, "code2wav_config": codec}


def _with_theta(stack: Tree) -> Tree:
    """transformers 5 saves `rope_theta` under `rope_parameters`."""
    return (stack.get("rope_parameters") or {}) | stack


class OmniTalkerStage(TalkerStage):
    user_message: str = Field(min_length=1)


class OmniDeploy(TorchDeploy):
    talker: OmniTalkerStage
