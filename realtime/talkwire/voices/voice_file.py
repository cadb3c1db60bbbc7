"""One stored voice's file: a zip of `voice.json` and the clip as it was given, so it outlives any model."""

import hashlib
import json
import unicodedata
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel, ValidationError

from talkwire_engine.errors import TurnError, first_problem, quoted

FORMAT = 1


class Voice(BaseModel):
    """A stored voice's voice.json."""

    format: int = FORMAT
    name: str
    consent: str
    created_at: int
    ref_text: str | None = None
    speaker_description: str | None = None
    # Either a clip or an embedding, which fits only the model that made it.
    clip_sha256: str | None = None
    file_size: int = 0
    mime_type: str | None = None
    speaker_embedding: Sequence[float] | None = None


def file_name(name: str) -> str:
    """A name is never a path. The readable part is only for people who look in the folder."""
    folded = unicodedata.normalize("NFC", name).casefold()
    readable = "".join(each for each in folded[:40] if each.isascii() and each.isalnum())
    return f"{readable}-{hashlib.sha256(folded.encode()).hexdigest()[:16]}.voice"


def write_voice(file: BinaryIO, voice: Voice, clip: bytes | None) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("voice.json", voice.model_dump_json(exclude_none=True))
        archive.writestr("clip", clip or b"")


def read_voice(path: Path, with_clip: bool) -> tuple[Voice, bytes]:
    """Raises `TurnError` for a fault in the file's content, and `OSError` if it cannot be opened."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                fields = json.loads(archive.read("voice.json"))
                if fields["format"] != FORMAT:
                    raise bad_file(path.name, f"is in format {quoted(fields['format'])}; upgrade talkwire")
                voice, clip = Voice.model_validate(fields), archive.read("clip") if with_clip else b""
            if path.name != file_name(voice.name):  # it could be neither spoken in nor removed
                raise bad_file(path.name, f"has been renamed; name it {file_name(voice.name)} again")
            return voice, clip
        except ValidationError as error:
            cause = first_problem(error)[1]
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError) as error:
            cause = str(error)
    raise bad_file(path.name, f"is damaged ({cause}); add it again or remove it")


def bad_file(name: str, problem: str) -> TurnError:
    printable = name.encode(errors="replace").decode()  # a file's name need not be UTF-8
    return TurnError(f"the stored voice {printable} {problem}", param="voice")
