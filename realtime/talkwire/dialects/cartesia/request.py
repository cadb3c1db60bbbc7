"""Cartesia's request, and the speech settings that it stands for."""

from typing import Any, Literal

from pydantic import Field, field_validator

from talkwire.dialects.common.vendors import VendorFields, fitted
from talkwire.service.models import Models
from talkwire.settings import Settings, parse

_FORMATS = {"pcm_s16le": "pcm", "pcm_f32le": "f32", "pcm_mulaw": "mulaw", "pcm_alaw": "alaw"}
_SPEEDS = {"slow": 0.85, "normal": 1.0, "fast": 1.15}


class _OutputFormat(VendorFields):
    container: Literal["raw", "wav", "mp3"] = "raw"
    encoding: Literal["pcm_s16le", "pcm_f32le", "pcm_mulaw", "pcm_alaw"] = "pcm_s16le"
    sample_rate: int | None = None


class _GenerationConfig(VendorFields):
    speed: float | None = None
    volume: float | None = None
    emotion: str | None = Field(default=None, max_length=100)


class Request(VendorFields):
    """The fields that Cartesia's socket and its HTTP routes share."""

    model_id: Any = None  # one of ours chooses that model, and the vendor's own choose nothing
    transcript: str
    voice: str | None = None
    language: str | None = None
    locale: str | None = None  # another name for `language`
    output_format: _OutputFormat = _OutputFormat()
    generation_config: _GenerationConfig = _GenerationConfig()
    speed: Literal["slow", "normal", "fast"] = "normal"

    @field_validator("voice", mode="before")
    @classmethod
    def _by_id(cls, voice: object) -> object:
        return voice.get("id") if isinstance(voice, dict) else voice  # an embedding of theirs means nothing here

    def settings(self, models: Models, word_timestamps: bool) -> Settings:
        audio, config = self.output_format, self.generation_config
        fields = {
            "voice": self.voice,
            "language": self.locale or self.language,
            "response_format": "mp3" if audio.container == "mp3" else _FORMATS[audio.encoding],
            "sample_rate": audio.sample_rate,
            "speed": _SPEEDS[self.speed] if config.speed is None else config.speed,
            "volume": config.volume,
            "word_timestamps": word_timestamps,
        }
        settings = parse(Settings, fields).ignoring(self.model_extra or ())
        return fitted(settings, models, self.model_id, config.emotion and f"Sound {config.emotion}.")

    def unused(self, settings: Settings) -> list[str]:
        """Name the fields that were sent and have no effect."""
        names = [name for part in (self, self.output_format, self.generation_config) for name in part.model_extra or ()]
        if self.generation_config.emotion and not settings.instructions:
            names.append("emotion")
        return names
