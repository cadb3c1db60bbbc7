"""Stored voices. Each is a zip file of `voice.json` and the clip as it was given, so it outlives any model."""

import hashlib
import json
import os
import tempfile
import time
import unicodedata
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from talkwire_engine.errors import TurnError, first_problem, quoted

FORMAT = 1
MAX_VOICES = 1000
ABANDONED_SECONDS = 3600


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
    speaker_embedding: list[float] | None = None


class NameTakenError(Exception):
    """A voice was not stored, since one of its name is there and was not to be replaced."""


class Library:
    """Voices are read from disk each time, so servers that share the folder agree."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: tuple[set[tuple[str, int]], list[str]] = (set(), [])

    def get(self, name: str) -> Voice | None:
        try:
            return _read(self._path(name), with_clip=False)[0]
        except FileNotFoundError:
            return None

    def clip(self, voice: Voice) -> bytes:
        try:
            stored, clip = _read(self._path(voice.name), with_clip=True)
            if stored.clip_sha256 == voice.clip_sha256:
                return clip
        except FileNotFoundError:
            pass
        raise TurnError(f"the voice {quoted(voice.name)} has just been changed; try again", "unavailable", "voice")

    def scan(self) -> tuple[list[Voice], list[str]]:
        """The voices by name, and what is wrong with each entry that cannot be read."""
        voices, damaged = [], []
        for path in sorted(self._folder.glob("*.voice")):
            try:
                voices.append(_read(path, with_clip=False)[0])
            except FileNotFoundError:
                continue
            except TurnError as error:
                damaged.append(error.message)
        return sorted(voices, key=lambda voice: voice.name.casefold()), damaged

    def names(self) -> list[str]:
        """Cheap enough for each new connection: they are read again only when the folder has changed."""
        # By its files and not its time, which is coarse, and on a shared disk comes from another machine's clock.
        files = {(each.name, each.inode()) for each in os.scandir(self._folder)} if self._folder.is_dir() else set()
        known_files, names = self._names
        if files != known_files:
            voices, damaged = self.scan()
            names = [voice.name for voice in voices]
            if not damaged:  # one may be still being copied in
                self._names = files, names
        return names

    def put(self, voice: Voice, clip: bytes | None, replace: bool = True) -> None:
        """Once this returns, the voice survives a crash. Before that, an older one of its name does.

        Without `replace` it raises `NameTakenError`. Of several processes that race for a name, exactly one gets it.
        """
        path = self._path(voice.name)
        self._folder.mkdir(parents=True, exist_ok=True)
        if not path.exists() and len(list(self._folder.glob("*.voice"))) >= MAX_VOICES:
            raise TurnError(f"the library is full at {MAX_VOICES} voices; remove one first")
        for leftover in self._folder.glob("*.partial"):
            with suppress(FileNotFoundError):
                if leftover.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                    leftover.unlink()
        handle, partial = tempfile.mkstemp(".partial", dir=self._folder)
        try:
            with open(handle, "wb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    archive.writestr("voice.json", voice.model_dump_json(exclude_none=True))
                    archive.writestr("clip", clip or b"")
                file.flush()
                os.fsync(handle)
            if replace:
                os.replace(partial, path)
            else:
                _move_if_absent(partial, path)
        except FileExistsError:
            raise NameTakenError(f"a voice named “{self._stored_name(voice.name)}” is already stored") from None
        finally:
            Path(partial).unlink(missing_ok=True)
        self._sync_folder()

    def remove(self, name: str) -> bool:
        try:
            self._path(name).unlink()
        except FileNotFoundError:
            return False
        self._sync_folder()
        return True

    def _stored_name(self, name: str) -> str:
        """Return the name as the stored voice spells it, which may be "Weiß" for "WEISS"."""
        with suppress(TurnError):  # a damaged voice holds its name too
            if stored := self.get(name):
                return stored.name
        return name

    def _path(self, name: str) -> Path:
        """A name is never a path. The readable part is only for people who look in the folder."""
        folded = unicodedata.normalize("NFC", name).casefold()
        readable = "".join(each for each in folded[:40] if each.isascii() and each.isalnum())
        return self._folder / f"{readable}-{hashlib.sha256(folded.encode()).hexdigest()[:16]}.voice"

    def _sync_folder(self) -> None:
        if os.name == "posix":
            handle = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(handle)
            finally:
                os.close(handle)


def _move_if_absent(source: str, target: Path) -> None:
    """Give a file its name in one step, or raise `FileExistsError`. The caller removes `source` if it is left."""
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:
        # FAT and some network disks have no hard links. There an empty file holds the name for a moment.
        target.touch(exist_ok=False)
        try:
            os.replace(source, target)
        except OSError:
            target.unlink()
            raise


def _read(path: Path, with_clip: bool) -> tuple[Voice, bytes]:
    try:
        with zipfile.ZipFile(path) as archive:
            fields = json.loads(archive.read("voice.json"))
            if fields["format"] != FORMAT:
                raise TurnError(f"the stored voice {path.name} is in format {fields['format']}; upgrade talkwire")
            return Voice.model_validate(fields), archive.read("clip") if with_clip else b""
    except FileNotFoundError:
        raise
    except ValidationError as error:
        cause = first_problem(error)[1]
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = str(getattr(error, "strerror", error))
    raise TurnError(f"the stored voice {path.name} is damaged ({cause}); add it again or remove it", param="voice")
