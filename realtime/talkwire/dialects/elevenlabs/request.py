"""ElevenLabs' requests, and the speech settings that they stand for."""

import re
from typing import Any

from pydantic import BaseModel, Field
from starlette.requests import HTTPConnection

from talkwire.dialects.common.http import caller_of
from talkwire.dialects.common.vendors import VendorFields, fitted
from talkwire.service.caller import Caller
from talkwire.service.models import Models
from talkwire.settings import Settings, parse
from talkwire_engine.errors import TurnError, quoted

SPEECH_PATH = "/v1/text-to-speech/{voice}"
_VOICE_ID = re.compile(r"[A-Za-z0-9]{20}|None")  # Pipecat writes `None` when it has been given no voice
_OUTPUT_FORMAT = re.compile(r"(pcm|wav|mp3|opus|ulaw|alaw)_([0-9]{4,5})(_[0-9]{2,3})?")  # the bit rate has no effect


class VoiceSettings(VendorFields):
    """Of ElevenLabs' voice settings, only the speed means anything here."""

    speed: float | None = None


class SpeechBody(VendorFields):
    """The body of ElevenLabs' speech routes."""

    text: str
    model_id: Any = None  # one of ours chooses that model, and the vendor's own choose nothing
    language_code: str | None = None
    voice_settings: VoiceSettings = VoiceSettings()
    seed: int | None = None

    def unused(self) -> list[str]:
        """Name the fields that were sent and have no effect."""
        return [*(self.model_extra or ()), *(self.voice_settings.model_extra or ())]


class SpeechQuery(BaseModel):
    """The query of ElevenLabs' speech routes."""

    output_format: str = Field("mp3_44100_128", description="Such as pcm_24000, ulaw_8000 or opus_48000_64.")


def speech_settings(connection: HTTPConnection, model_id: object, language: str | None, **fields: object) -> Settings:
    """Return the settings for the voice and the format in an address, with `fields` added."""
    models: Models = connection.app.state.service.models
    name = parse(SpeechQuery, dict(connection.query_params)).output_format
    if not (parts := _OUTPUT_FORMAT.fullmatch(name)):
        problem = f"output_format: {quoted(name)} is not a name like pcm_24000, mp3_44100_128 or ulaw_8000"
        raise TurnError(problem, param="output_format")
    audio = {"response_format": "mulaw" if parts[1] == "ulaw" else parts[1], "sample_rate": int(parts[2])}
    voice = voice_name(models, connection.path_params["voice"])
    return fitted(parse(Settings, {"voice": voice, "language": language, **audio, **fields}), models, model_id)


def voice_name(models: Models, voice_id: str) -> str:
    """One of ElevenLabs' own ids means the default voice, unless it is also a name or an alias here."""
    if not _VOICE_ID.fullmatch(voice_id) or voice_id.lower() in models.options.voice_aliases:
        return voice_id
    return voice_id if models.find_voice(voice_id, list(models)) else "default"


def caller_without_voice(connection: HTTPConnection) -> Caller:
    """Return the caller, with the voice taken out of its route: that is logged, and a voice's name never is."""
    caller = caller_of(connection)
    caller.route = re.sub("^/v1/text-to-speech/[^/]+", SPEECH_PATH, caller.route)
    return caller
