"""Mends the WAV and AIFF files of recorders that write as they go, and never go back to their header."""

import re
from itertools import islice, pairwise
from typing import Literal

from talkwire.audio.output import WAV_HEADER_BYTES

MAX_HEADER_CHUNKS = 100
MAX_TRAILER_BYTES = 1024  # so little after the samples is not worth taking for sound
MAX_PIECES = 3000  # 30 s in pieces of 10 ms
_UNKNOWN_SIZE = b"\xff" * 4
_HEADER = re.compile(rb"RIFF....WAVE", re.DOTALL)
_AIFF_HEADER = re.compile(rb"FORM....AIF[FC]", re.DOTALL)
# A chunk of odd size should be followed by a zero, and is not always.
_TAGS = re.compile(rb"\0?(?:LIST|id3 |ID3|TAG|APETAGEX)")
_CHUNK = re.compile(rb"\0?[ -~]{4}(....)", re.DOTALL)

ByteOrder = Literal["little", "big"]


def is_wav(data: bytes) -> bool:
    return bool(_HEADER.match(data))


def wav_files(data: bytes) -> list[bytes]:
    """Return files that together hold all the samples, each with a header that covers its own.

    Some recorders count only their first piece in the header, and others put a new header before each piece.
    """
    starts = [header.start() for header in islice(_HEADER.finditer(data), MAX_PIECES)]
    files = [_with_all_samples(data[start:end], b"data", "little") for start, end in pairwise([*starts, len(data)])]
    return [file for file in files if len(file) > WAV_HEADER_BYTES]  # the last may have been cut in its header


def whole_aiff(data: bytes) -> bytes:
    """Return an AIFF file with a header that covers all its samples, and any other file as it is."""
    return _with_all_samples(data, b"SSND", "big") if _AIFF_HEADER.match(data) else data


def _with_all_samples(file: bytes, sound_chunk: bytes, order: ByteOrder) -> bytes:
    at = 12
    for _ in range(MAX_HEADER_CHUNKS):
        end = at + 8 + int.from_bytes(file[at + 4 : at + 8], order)
        if file[at : at + 4] == sound_chunk:
            return file[: at + 4] + _UNKNOWN_SIZE + file[at + 8 :] if _is_sound(file[end:], order) else file
        at = end + end % 2
    return file


def _is_sound(rest: bytes, order: ByteOrder) -> bool:
    """Whether what follows the counted samples is more of them, and not tags, other chunks or padding."""
    if len(rest) - rest.count(0) <= MAX_TRAILER_BYTES or _TAGS.match(rest):
        return False
    chunk = _CHUNK.match(rest)
    return not chunk or int.from_bytes(chunk[1], order) > len(rest)
