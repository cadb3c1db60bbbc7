"""The speech settings: one set, the same on every route."""

from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from talkwire.audio.output import FORMATS
from talkwire.text.dictionary import RequestEntries
from talkwire_engine.config import Seed
from talkwire_engine.errors import TurnError, first_problem, quoted, suggestion
from talkwire_engine.model import VoiceSettings

AudioFormat = Literal["pcm", "wav", "flac", "mp3", "opus", "aac", "mulaw", "alaw"]

DEFAULT_SAMPLE_RATE = 24_000
CLONING_FIELDS = ("ref_audio", "ref_text", "references", "x_vector_only_mode", "speaker_embedding")


class Settings(VoiceSettings):
    model: str | None = None
    response_format: AudioFormat = "pcm"
    sample_rate: int = Field(DEFAULT_SAMPLE_RATE, ge=8000, le=48_000)
    speed: float = Field(1.0, ge=0.25, le=4)
    seed: Seed | None = None
    max_new_tokens: int | None = Field(None, ge=1, le=4096)
    initial_codec_chunk_frames: int | None = Field(None, ge=0, le=4096)
    clean_text: bool = True
    pronunciations: RequestEntries | None = None
    word_timestamps: bool = True

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, given: dict[str, Any]) -> dict[str, Any]:
        fields = {name: value for name, value in given.items() if value is not None}  # null means "not set"
        for name in CLONING_FIELDS:
            if fields.pop(name, None):
                raise TurnError(f"{name} cannot take effect: this model does not clone voices", param=name)
        if "speaker" in fields and fields.setdefault("voice", fields["speaker"]) != fields.pop("speaker"):
            raise TurnError("speaker is another name for voice, and the two differ", param="speaker")
        extra, sampling = fields.pop("extra_params", {}), fields.get("sampling", {})
        if not isinstance(extra, dict):
            raise TurnError("extra_params must be a map", param="extra_params")
        if extra and isinstance(sampling, dict):
            fields["sampling"] = extra | sampling
        return fields

    @field_validator("voice", mode="before")
    @classmethod
    def _voice_by_id(cls, voice: object) -> object:
        return voice.get("id", voice) if isinstance(voice, dict) else voice

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (rates := FORMATS[self.response_format].sample_rates) and self.sample_rate not in rates:
            offered = ", ".join(map(str, rates))
            raise TurnError(f"sample_rate: {self.response_format} takes only {offered}", param="sample_rate")
        if self.verbatim and self.pronunciations:
            raise TurnError("pronunciations cannot take effect with verbatim", param="pronunciations")
        if self.ignore_eos and not self.max_new_tokens:
            raise TurnError("ignore_eos needs max_new_tokens", param="ignore_eos")
        return self

    @classmethod
    def names(cls) -> set[str]:
        return {*cls.model_fields, *CLONING_FIELDS, "speaker", "extra_params"}

    @property
    def as_is(self) -> bool:
        """Whether the text goes to the model as one segment, with no guard on its ending."""
        return self.verbatim or self.ignore_eos


Parsed = TypeVar("Parsed", bound=BaseModel)


def parse(schema: type[Parsed], fields: dict[str, Any]) -> Parsed:
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        field, problem = first_problem(error)
        if error.errors()[0]["type"] == "extra_forbidden":
            problem = f"unknown field {quoted(field)}{suggestion(field, schema.model_fields)}"
        raise TurnError(problem, param=field or None) from None
