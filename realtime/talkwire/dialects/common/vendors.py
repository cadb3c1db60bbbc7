"""What other vendors' APIs have in common: lenient requests, language codes, and audio in JSON."""

import base64
import re
from functools import cache
from typing import Any

from babel import Locale
from pydantic import BaseModel, ConfigDict, model_validator

from talkwire.service.live_turn import ReplyShape
from talkwire.service.models import Models
from talkwire.settings import Settings
from talkwire_engine.languages import english_names

# Neither Pipecat nor LiveKit always says that it has left a context, so the limits bound what a forgotten one costs.
CONTEXT_SHAPE = ReplyShape(max_ahead_seconds=10.0, silence_if_empty=True, abandoned_after=20.0)
MAX_AUDIO_BYTES = 192 << 10  # in one message: Pipecat fails on a line of 512 KiB, and many sockets on 1 MiB
VENDOR_MODEL_PREFIXES = ("sonic", "eleven", "gpt-", "tts-")


class VendorFields(BaseModel):
    """Part of another vendor's request. Unknown fields are kept in `model_extra`, and null means "not set"."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {name: value for name, value in given.items() if value is not None} if isinstance(given, dict) else given


def fitted(settings: Settings, models: Models, model_id: object = None, style: str | None = None) -> Settings:
    """Fit what another vendor's client asks for to the models here, where it would otherwise be refused.

    Such a client always names a model, so its vendor's names choose nothing. It sends "en" unless told otherwise, so
    that cannot be held against a model with no English. `style` becomes the instructions of a model that follows it.

    With several models, any other unknown name raises `TurnError`, or a slip would be spoken by the wrong model.
    """
    if models.get(model_id):
        settings = settings.model_copy(update={"model": model_id})
    elif len(models) > 1 and model_id and not str(model_id).lower().startswith(VENDOR_MODEL_PREFIXES):
        raise models.unknown_model(model_id)
    if settings.language == "en" and not models.likely(settings).language("en"):
        settings = settings.model_copy(update={"language": None})
    if style and models.likely(settings).follows(style):
        settings = settings.model_copy(update={"instructions": style})
    return settings


@cache
def language_code(name: str) -> str:
    """Return the ISO 639 code for one of a model's languages, or its name if it has no code."""
    base = re.split("[-_]", name.lower())[0]
    codes = sorted((code for code in map(str, Locale("en").languages) if "_" not in code), key=len)
    return next((code for code in codes if base == code or base in english_names(code)), name)


def base64_pieces(audio: bytes) -> list[str]:
    """Encode audio for JSON, in as many messages as its size needs. Each piece holds whole samples."""
    starts = range(0, len(audio), MAX_AUDIO_BYTES)
    return [base64.b64encode(audio[start : start + MAX_AUDIO_BYTES]).decode() for start in starts]
