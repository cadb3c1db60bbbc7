"""Lists Piper voices: those on the model hub, and those in a folder."""

from pathlib import Path

from pydantic import BaseModel, RootModel

from talkwire_engine.errors import SetupError
from talkwire_engine.validation import read_json

REPO = "rhasspy/piper-voices"
INDEX = "voices.json"


class _Language(BaseModel):
    code: str  # such as en_US
    name_english: str
    name_native: str = ""
    country_english: str = ""


class _File(BaseModel):
    size_bytes: int = 0


class HubVoice(BaseModel):
    """A voice's entry in the hub's index."""

    key: str  # its full name
    language: _Language
    num_speakers: int = 1
    files: dict[str, _File] = {}

    def speaks(self, language: str) -> bool:
        """Whether a code, with or without its region, or a language's name, means this voice's language."""
        own = self.language
        names = (own.code, own.code.partition("_")[0], own.name_english, own.name_native)
        return language.replace("-", "_").casefold() in (name.casefold() for name in names)


def hub_voices() -> list[HubVoice]:
    """Read the newest index, or the last one that was fetched if the hub cannot be reached. Raises `SetupError`."""
    import huggingface_hub  # slow to import, and a local model needs none of it

    try:
        # Apart from the voices, so that listing them does not move the revision that they are served from.
        path = huggingface_hub.hf_hub_download(REPO, INDEX, cache_dir=huggingface_hub.cached_assets_path("talkwire"))
    except Exception as error:  # the hub client raises its own errors, its HTTP library's and the system's
        cause = " ".join(str(error.__cause__ or error).split())
        raise SetupError(
            f"cannot get the list of voices ({INDEX} of {REPO}) from the model hub: {cause}\n"
            f"They are also listed at https://huggingface.co/{REPO}"
        ) from None
    return list(read_json(Path(path), RootModel[dict[str, HubVoice]]).root.values())


def voices_in(folder: Path) -> list[Path]:
    """Return the voices in a folder and below it, by name. Another model's .onnx files have no .onnx.json."""
    if not any(folder.rglob("*.onnx.json")):
        return []
    networks = (path for path in folder.rglob("*.onnx") if not path.name.startswith("."))  # macOS leaves ._ files
    return sorted(networks, key=lambda path: path.name)
