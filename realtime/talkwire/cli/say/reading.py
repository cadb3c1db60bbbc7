"""Reads the text to say, and cuts one of any length into turns that the server accepts."""

import asyncio
import codecs
import os
import re
import stat
import sys
import threading
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import chain

from talkwire.limits import MAX_TURN_CHARACTERS
from talkwire.text.markup.hiding import Hider
from talkwire.text.markup.scanner import Scanner
from talkwire.text.words import Break

# A long turn ends at the first of these that comes once it has so many characters.
_ENDINGS = [
    (MAX_TURN_CHARACTERS * 80 // 100, re.compile(r"\n[ \t\r]*\n")),
    (MAX_TURN_CHARACTERS * 90 // 100, re.compile(r"[.!?]\s|[。！？\n]")),
    (MAX_TURN_CHARACTERS * 98 // 100, re.compile(r"\s")),
    (MAX_TURN_CHARACTERS - 1, re.compile(r".", re.DOTALL)),
]


def standard_input() -> str | AsyncIterator[str]:
    """Return a file's whole text, or the pieces of a pipe as they arrive."""
    if stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode):
        return sys.stdin.buffer.read().decode("utf-8-sig")
    return _piped()


async def turn_texts(text: str | AsyncIterator[str]) -> AsyncIterator[str | AsyncIterator[str]]:
    """Yield each turn's text, in the form that `text` has. One turn's pieces must be read before the next turn's."""
    if isinstance(text, str):
        while (end := _turn_end(text, 0)) is not None and end < len(text):
            yield text[:end]
            text = _reopening(text[:end]) + text[end:]
        yield text
        return
    pieces = text
    rest: str | None = ""  # what the last turn left over; None once the pipe has ended

    async def one_turn() -> AsyncIterator[str]:
        nonlocal rest
        length, given = 0, list[str]()
        while rest is not None:
            if (end := _turn_end(rest, length)) is not None:
                piece = rest[:end]
                rest = _reopening("".join([*given, piece])) + rest[end:]
                yield piece
                return
            yield rest
            length += len(rest)
            given.append(rest)
            rest = await anext(pieces, None)

    while rest is not None:
        yield one_turn()


def _reopening(turn_text: str) -> str:
    """Return what the next turn must begin with, if this one ends inside a block of code or reasoning."""
    scanner, hider = Scanner(find_tags=True), Hider()
    scanner.add(turn_text)
    scanner.add(Break.END)
    while token := scanner.pop():
        hider.feed(token)
    return hider.reopening


def _turn_end(piece: str, length: int) -> int | None:
    """Return where in `piece` a turn that already has `length` characters ends, if it ends there."""
    matches = (ending.search(piece, max(after - length, 0), MAX_TURN_CHARACTERS - length) for after, ending in _ENDINGS)
    return min((match.end() for match in matches if match), default=None)


async def _piped() -> AsyncIterator[str]:
    loop = asyncio.get_running_loop()
    blocks: asyncio.Queue[bytes] = asyncio.Queue(16)

    def read() -> None:
        with suppress(RuntimeError, CancelledError):  # the turn may end before the pipe does
            for block in chain(iter(lambda: os.read(sys.stdin.fileno(), 16384), b""), [b""]):
                asyncio.run_coroutine_threadsafe(blocks.put(block), loop).result()

    # A daemon, so that Ctrl-C need not wait for the pipe.
    threading.Thread(target=read, daemon=True).start()
    decoder = codecs.getincrementaldecoder("utf-8-sig")()
    while block := await blocks.get():
        yield decoder.decode(block)
    yield decoder.decode(b"", final=True)
