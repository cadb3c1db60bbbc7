"""The folder of stored voices, which several servers may share."""

import asyncio
import os
import tempfile
import time
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from talkwire.voices.voice_file import Voice, bad_file, file_name, read_voice, write_voice
from talkwire_engine.errors import TurnError, quoted

MAX_VOICES = 1000
ABANDONED_SECONDS = 3600
LOCK_SECONDS = 10


class NameTakenError(Exception):
    """A voice was not stored, since one of its name is there and was not to be replaced."""


class Listing(NamedTuple):
    """What the folder held at one moment."""

    voices: list[Voice]  # by name
    damaged: list[str]  # what is wrong with each file that cannot be read, or with the folder


class _Known(NamedTuple):
    stamp: tuple[int, ...]  # changes whenever the file does
    content: Voice | TurnError


class Library:
    """Every use checks the disk, so servers that share the folder agree. A file is opened only if it has changed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, _Known] = {}  # by file name
        self._scanning = asyncio.Lock()
        self._asked = self._answered = 0  # calls of `listing`
        self._listing = Listing([], [])

    def get(self, name: str) -> Voice | None:
        """Raises `TurnError` if the voice's file, or the folder, cannot be read."""
        try:
            content = self._content(file_name(name))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise _unreadable_folder(error) from None
        if isinstance(content, TurnError):
            raise content.detached()
        return content

    def clip(self, voice: Voice) -> bytes:
        with _saying("the voice's clip could not be read"), suppress(FileNotFoundError):
            stored, clip = read_voice(self._folder / file_name(voice.name), with_clip=True)
            if stored.clip_sha256 == voice.clip_sha256:
                return clip
        raise TurnError(f"the voice {quoted(voice.name)} has just been changed; try again", "unavailable", "voice")

    async def listing(self) -> Listing:
        """Return the folder as it is now. All who ask during one scan share the next, so scans take one thread."""
        self._asked = number = self._asked + 1
        async with self._scanning:
            if self._answered < number:
                self._answered, self._listing = self._asked, await asyncio.to_thread(self._scan)
            return self._listing

    def put(self, voice: Voice, clip: bytes | None, replace: bool = True) -> None:
        """Once this returns, the voice survives a crash. Before that, an older one of its name does.

        Without `replace` it raises `NameTakenError`. Of several processes that race for a name, exactly one gets it.
        """
        with _saying("the voice could not be saved"):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._remove_abandoned()
            handle, partial = tempfile.mkstemp(".partial", dir=self._folder)
            try:
                with open(handle, "wb") as file:
                    write_voice(file, voice, clip)
                    file.flush()
                    os.fsync(handle)
                self._move_in(partial, self._folder / file_name(voice.name), replace)
            except FileExistsError:
                raise NameTakenError(f"a voice named “{self._stored_name(voice.name)}” is already stored") from None
            finally:
                Path(partial).unlink(missing_ok=True)
            self._sync_folder()
        with suppress(TurnError):
            self.get(voice.name)  # now, so that its first turn does not open it on the event loop

    def remove(self, name: str) -> bool:
        with _saying("the voice could not be removed"):
            try:
                (self._folder / file_name(name)).unlink()
            except FileNotFoundError:
                return False
            self._sync_folder()
        return True

    def _scan(self) -> Listing:
        contents = []
        try:
            files = self._files()
            for file in sorted(files):
                with suppress(FileNotFoundError):
                    contents.append(self._content(file))
        except FileNotFoundError:
            files = set()
        except OSError as error:
            return Listing([], [_unreadable_folder(error).message])
        for gone in self._known.copy().keys() - files:
            self._known.pop(gone, None)
        voices = sorted((each for each in contents if isinstance(each, Voice)), key=lambda voice: voice.name.casefold())
        return Listing(voices, [each.message for each in contents if isinstance(each, TurnError)])

    def _files(self) -> set[str]:
        """Hidden files are not voices: macOS puts a `._` one beside each that it copies."""
        return {file for file in os.listdir(self._folder) if file.endswith(".voice") and not file.startswith(".")}

    def _content(self, file: str) -> Voice | TurnError:
        """Return a file's voice, or what is wrong with it. Raises `OSError` if the file cannot even be found."""
        status = os.stat(os.path.join(self._folder, file))
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if (known := self._known.get(file)) and known.stamp == stamp:
            return known.content
        try:
            voice = read_voice(self._folder / file, with_clip=False)[0]
            if voice.speaker_embedding:
                voice.speaker_embedding = array("d", voice.speaker_embedding)  # a quarter of a list's memory
            known = _Known(stamp, voice)
        except TurnError as error:
            known = _Known(stamp, error.detached())
        except FileNotFoundError:
            raise
        except OSError as error:  # not kept, since the cause may pass while the file stays the same
            return bad_file(file, f"cannot be read ({error.strerror})")
        self._known[file] = known
        return known.content

    def _move_in(self, partial: str, path: Path, replace: bool) -> None:
        with FileLock(self._folder / ".lock", timeout=LOCK_SECONDS):  # so that the count holds until the move
            if not path.exists() and len(self._files()) >= MAX_VOICES:
                raise TurnError(f"the library is full at {MAX_VOICES} voices; remove one first")
            if replace:
                os.replace(partial, path)
            else:
                _move_if_absent(partial, path)  # on some shared disks, a lock holds only within one machine

    def _remove_abandoned(self) -> None:
        for leftover in self._folder.glob("*.partial"):
            with suppress(FileNotFoundError):
                if leftover.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                    leftover.unlink()

    def _stored_name(self, name: str) -> str:
        """Return the name as the stored voice spells it, which may be "Weiß" for "WEISS"."""
        with suppress(TurnError):  # a damaged voice holds its name too
            if stored := self.get(name):
                return stored.name
        return name

    def _sync_folder(self) -> None:
        if os.name == "posix":
            handle = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(handle)
            finally:
                os.close(handle)


def _unreadable_folder(error: OSError) -> TurnError:
    return TurnError(f"the server's --voices-dir cannot be read: {error.strerror}", "engine_error", "voice")


@contextmanager
def _saying(failure: str) -> Iterator[None]:
    """Turn a fault of the disk into a message for the client, which names the cause and no path."""
    try:
        yield
    except OSError as error:
        raise TurnError(f"{failure}: {error.strerror or 'the folder is busy'}", "engine_error") from None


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
