"""The index of a checkpoint whose tensors are spread over several safetensors files. Read without torch."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from talkwire_engine.validation import read_json

SHARD_INDEX = "model.safetensors.index.json"
UNSHARDED = "model.safetensors"


class _Index(BaseModel):
    weight_map: dict[str, Annotated[str, Field(pattern=r"^[\w.-]+\.safetensors$")]]  # never a path to elsewhere


def read_index(path: Path) -> dict[str, str]:
    """Return the file that holds each tensor."""
    return read_json(path, _Index).weight_map


def weights_file(folder: Path) -> str:
    """Name the file to open: the index, unless this is a fine-tune that was saved in one piece."""
    return SHARD_INDEX if (folder / SHARD_INDEX).exists() else UNSHARDED


def shards_with(folder: Path, prefixes: tuple[str, ...] = ("",)) -> list[str]:
    """Name the files that hold a tensor whose name begins with one of `prefixes`."""
    if weights_file(folder) == UNSHARDED:
        return [UNSHARDED]
    return sorted({file for name, file in read_index(folder / SHARD_INDEX).items() if name.startswith(prefixes)})
