"""Reads a Piper voice's .onnx.json, and checks that its phonemiser is installed."""

import importlib.util
from pathlib import Path
from typing import Any

from piper import PhonemeType, PiperConfig
from pydantic import RootModel

from talkwire_engine.errors import SetupError
from talkwire_engine.validation import read_json

# For each phonemiser that a plain piper-tts lacks: the extra that brings it, and the modules that it imports.
EXTRAS = {
    PhonemeType.PINYIN: ("zh", ["unicode_rbnf", "sentence_stream", "transformers"]),
    PhonemeType.JAPANESE: ("ja", ["pyopenjtalk"]),
    PhonemeType.THAI: ("th", ["tltk", "unicode_rbnf"]),
}


def read_voice_config(path: Path) -> tuple[PiperConfig, dict[str, Any]]:
    """Return the config of the voice whose network is at `path`, and the file's fields as they are."""
    config_path = path.with_name(path.name + ".json")
    fields = read_json(config_path, RootModel[dict[str, Any]]).root
    # Some published configs hold Python's name for the type, such as "PhonemeType.ESPEAK".
    phoneme_type = str(fields.get("phoneme_type", "espeak")).removeprefix("PhonemeType.").lower()
    try:
        config = PiperConfig.from_dict(fields | {"phoneme_type": phoneme_type})
    except (KeyError, TypeError, ValueError) as error:
        raise SetupError(f"{config_path} is not a Piper voice's config: {error!r}") from None
    extra, modules = EXTRAS.get(config.phoneme_type, ("", []))
    if not all(map(importlib.util.find_spec, modules)):
        raise SetupError(f"{path.stem} needs the {phoneme_type} phonemiser. Run `pip install 'piper-tts[{extra}]'`")
    return config, fields
