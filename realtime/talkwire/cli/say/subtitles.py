"""Writes subtitles, as SRT or WebVTT, while the words arrive."""

import html
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from talkwire.client import Word

ENDINGS = (".srt", ".vtt")
# What broadcasters allow a cue.
LINE_CHARACTERS = 42
MAX_CUE_CHARACTERS = 2 * LINE_CHARACTERS
MAX_CUE_SECONDS = 7.0
MAX_PAUSE_SECONDS = 1.0

_SENTENCE_END = re.compile(r"[.!?…。！？][\"'”’)\]」』]*$")
_ABBREVIATION = re.compile(r"(Mrs?|Ms|Dr|Prof|St|vs|[A-Z]|([A-Za-z]\.)+[A-Za-z])\.")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")  # Thai, Japanese and Chinese
# SRT has no escapes. An invisible word joiner keeps a player from reading these as a tag, a style or a time.
_SRT_MARKUP = re.compile(r"(?<=[<{\\])|(?<=--)(?=>)")


class Subtitles:
    """Gathers words into cues of a sentence or less. Only the open cue is kept in memory."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_vtt = path, path.suffix.lower() == ".vtt"
        self._file: TextIO | None = None
        self._cues = 0
        self._text, self._start, self._end = "", 0.0, 0.0

    def add(self, word: Word, turn_start: float) -> None:
        """Add a word of the turn that began `turn_start` seconds into the audio."""
        start, end, text = turn_start + word.start, turn_start + word.end, " ".join(word.text.split())
        longer = self._text + ("" if _UNSPACED.match(text) or _UNSPACED.match(self._text[-1:]) else " ") + text
        fits = len(longer) <= MAX_CUE_CHARACTERS and len(_lines(longer)) <= 2 and end - self._start <= MAX_CUE_SECONDS
        if self._text and fits and start - self._end <= MAX_PAUSE_SECONDS:
            self._text = longer
        else:
            self.end_cue()
            self._text, self._start = text, start
        self._end = end
        if _SENTENCE_END.search(text) and not _ABBREVIATION.fullmatch(text):
            self.end_cue()

    def end_cue(self) -> None:
        if not self._text:
            return
        self._cues += 1
        text = "\n".join(_lines(self._text))
        text = html.escape(text, quote=False) if self._is_vtt else _SRT_MARKUP.sub("\u2060", text)
        times = f"{self._timestamp(self._start)} --> {self._timestamp(max(self._end, self._start + 0.001))}"
        self.file().write(f"{self._cues}\n{times}\n{text}\n\n")
        self._text = ""

    def file(self) -> TextIO:
        """Return the file, which is opened only when it is needed, so that a refused turn leaves an older one alone."""
        if not self._file:
            self._file = self._path.open("w", encoding="utf-8")
            self._file.write("WEBVTT\n\n" if self._is_vtt else "")
        return self._file

    def close(self) -> None:
        self.end_cue()
        if self._file:
            self._file.close()

    def _timestamp(self, seconds: float) -> str:
        whole, milliseconds = divmod(round(1000 * seconds), 1000)
        return (
            f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{'.' if self._is_vtt else ','}{milliseconds:03}"
        )


@contextmanager
def open_subtitles(path: Path | None) -> Iterator[Subtitles | None]:
    if not path:
        yield None
        return
    subtitles = Subtitles(path)
    try:
        yield subtitles
        subtitles.file()  # a text with nothing to say still gets one
    finally:
        subtitles.close()


def _lines(text: str) -> list[str]:
    return textwrap.wrap(text, LINE_CHARACTERS, break_on_hyphens=False)
