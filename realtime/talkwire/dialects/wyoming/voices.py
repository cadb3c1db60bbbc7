"""The voices as Wyoming lists and names them.

Home Assistant never sends a language, and numbers are read properly only with one. So a model with several languages
lists each voice once for each, as `ryan@en`. Home Assistant shows only those of the language that it is set to.
"""

from functools import lru_cache
from importlib.metadata import version

from talkwire.dialects.common.vendors import VendorFields, language_code
from talkwire.dialects.wyoming.framing import encode_event
from talkwire.service.models import Models
from talkwire.service.voice_list import listed_voices
from talkwire.settings import Settings, parse

_INSTALLED = {"attribution": {"name": "talkwire", "url": ""}, "installed": True}


class Voice(VendorFields):
    """The voice that a request asks for."""

    name: str | None = None
    language: str | None = None
    speaker: str | None = None  # of a voice that has several

    def settings(self, models: Models) -> Settings:
        name, _, code = (self.name or "").rpartition("@")
        if not name or code not in map(language_code, models.languages):
            name, code = self.name or "", ""
        settings = parse(Settings, {"voice": name or None, "language": code or self.language, "word_timestamps": False})
        model = models.likely(settings)
        # Home Assistant takes any rate, so nothing is resampled.
        changes: dict[str, object] = {"sample_rate": model.info.sample_rate}
        if self.speaker and self.speaker.lower() in model.info.voices:
            changes |= {"model": model.name, "voice": self.speaker}
        return settings.model_copy(update=changes)


async def info_event(models: Models) -> bytes:
    """Return the answer to `describe`."""
    voices = tuple((voice.name, tuple(voice.model.info.languages)) for voice in await listed_voices(models))
    return _encoded_info(", ".join(model.name for model in models), voices)


@lru_cache(maxsize=1)  # Home Assistant asks every 30 s, and the list can be long
def _encoded_info(description: str, languages_of_voices: tuple[tuple[str, tuple[str, ...]], ...]) -> bytes:
    voices = []
    for name, languages in languages_of_voices:
        codes = list(dict.fromkeys(map(language_code, languages))) or ["en"]
        for code in codes:
            listed_name = f"{name}@{code}" if len(codes) > 1 else name
            voices.append({"name": listed_name, "description": name, "languages": [code], **_INSTALLED})
    program = {"name": "talkwire", "description": description, "version": version("talkwire"), **_INSTALLED}
    return encode_event("info", {"tts": [{**program, "voices": voices, "supports_synthesize_streaming": True}]})
