"""The voices as Wyoming lists and names them.

Home Assistant never sends a language, and numbers are read properly only with one. So a model with several languages
lists each voice once for each, as `ryan@en`. Home Assistant shows only those of the language that it is set to.
"""

from functools import lru_cache
from importlib.metadata import version

from talkwire.dialects.common.vendors import VendorFields, language_code, listed_voices
from talkwire.dialects.wyoming.framing import encode_event
from talkwire.service.served_model import ServedModel
from talkwire.settings import Settings, parse

_INSTALLED = {"attribution": {"name": "talkwire", "url": ""}, "installed": True}


class Voice(VendorFields):
    """The voice that a request asks for."""

    name: str | None = None
    language: str | None = None

    def settings(self, model: ServedModel) -> Settings:
        name, _, code = (self.name or "").rpartition("@")
        if not name or code not in map(language_code, model.info.languages):
            name, code = self.name or "", ""
        fields = {"voice": name or None, "language": code or self.language}
        # Home Assistant takes any rate, so nothing is resampled.
        return parse(Settings, {**fields, "sample_rate": model.info.sample_rate, "word_timestamps": False})


async def info_event(model: ServedModel) -> bytes:
    """Return the answer to `describe`."""
    names = tuple(voice.name for voice in await listed_voices(model))
    return _encoded_info(model.name, names, tuple(model.info.languages))


@lru_cache(maxsize=1)  # Home Assistant asks every 30 s, and the list can be long
def _encoded_info(model_name: str, names: tuple[str, ...], languages: tuple[str, ...]) -> bytes:
    codes = dict.fromkeys(map(language_code, languages)) or ["en"]
    voices = [
        {"name": f"{name}@{code}" if len(codes) > 1 else name, "description": name, "languages": [code], **_INSTALLED}
        for name in names
        for code in codes
    ]
    program = {"name": "talkwire", "description": model_name, "version": version("talkwire"), **_INSTALLED}
    return encode_event("info", {"tts": [{**program, "voices": voices, "supports_synthesize_streaming": True}]})
