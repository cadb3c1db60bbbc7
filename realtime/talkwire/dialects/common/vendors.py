"""What other vendors' APIs have in common: lenient requests, lists of voices and languages, and audio in JSON."""

import base64
import re
from functools import cache
from typing import Any, NamedTuple

from babel import Locale
from pydantic import BaseModel, ConfigDict, model_validator

from talkwire.service.live_turn import ReplyShape
from talkwire.service.served_model import ServedModel
from talkwire.text.languages import offered_language
from talkwire_engine.languages import english_names

# Neither Pipecat nor LiveKit always says that it has left a context, so the limits bound what a forgotten one costs.
CONTEXT_SHAPE = ReplyShape(max_ahead_seconds=10.0, silence_if_empty=True, abandoned_after=20.0)
MAX_AUDIO_BYTES = 192 << 10  # in one message: Pipecat fails on a line of 512 KiB, and many sockets on 1 MiB


class VendorFields(BaseModel):
    """Part of another vendor's request. Unknown fields are kept in `model_extra`, and null means "not set"."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {name: value for name, value in given.items() if value is not None} if isinstance(given, dict) else given


class ListedVoice(NamedTuple):
    """A name that a request may give as its voice."""

    name: str
    is_stored: bool


async def listed_voices(model: ServedModel) -> list[ListedVoice]:
    """Return the voices that this model can speak in: the default, its own, and then the stored ones."""
    has_default = not model.info.needs_clip or "default" in model.options.voice_aliases
    own = ["default"] * has_default + model.info.voices
    stored = await model.options.library.names() if model.info.clones else []
    return [ListedVoice(name, is_stored=name not in own) for name in dict.fromkeys(own + stored)]


def asked_language(model: ServedModel, language: str | None) -> str | None:
    """Clients send "en" unless told otherwise, so that cannot be held against a model with no English."""
    return None if language == "en" and not offered_language("en", model.info.languages) else language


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
