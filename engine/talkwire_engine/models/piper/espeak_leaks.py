"""Frees what piper's bridge to espeak keeps of each text: about 1.5 KB, which with word times is for each word."""

import ctypes
import sys
from typing import Any

from piper import espeakbridge

Clauses = list[tuple[str, str, bool]]

_get_phonemes = espeakbridge.get_phonemes
# It is called with the GIL held, as the bridge's own functions are. A build for Windows does not export it.
_synthesise = getattr(ctypes.PyDLL(espeakbridge.__file__), "espeak_Synth", None)


def stop_leaks() -> None:
    """Put `get_phonemes` in the place of the bridge's own. Calling it again is harmless."""
    espeakbridge.get_phonemes = get_phonemes


def get_phonemes(text: str) -> Clauses:
    clauses: Clauses = _get_phonemes(text)
    # piper sets the voice for each text, and espeak queues a copy of it that only synthesis frees. Setting it once
    # would not do: a text would then be read by the grammar of the one before.
    if _synthesise:
        _synthesise(b"", ctypes.c_size_t(1), 0, 1, 0, 0, None, None)
    # The bridge keeps a reference to each clause that it returns. Counting them first makes this safe once it does not.
    [usual] = _references([object()])
    for clause, references in zip(clauses, _references(clauses), strict=True):
        if references == usual + 1:
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(clause))
    return clauses


def _references(items: list[Any]) -> list[int]:
    return [sys.getrefcount(item) for item in items]
