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
_NEW_BLOCK = re.compile(r"\n\s*([\n#|]|[-*+]\s|\d+[.)]\s)")  # a paragraph, heading, table row or list item begins
_EDGES = re.compile(r"^[\W_]+|(?<![\W_])[\W_]+$")
# SRT has no escapes. An invisible word joiner keeps a player from reading these as a tag, a style or a time.
_SRT_MARKUP = re.compile(r"(?<=[<{\\])|(?<=--)(?=>)")


class Subtitles:
    """Gathers words into cues of a sentence or less. Only the open cue and its turn's text are kept in memory."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_vtt = path, path.suffix.lower() == ".vtt"
        self._file: TextIO | None = None
        self._cues = 0
        self._text, self._start, self._end = "", 0.0, 0.0  # of the open cue
        self._turn_start, self._source, self._read = 0.0, "", 0

    def begin_turn(self, seconds: float) -> None:
        """Go on with a turn that begins so far into the audio."""
        self.end_cue()
        self._turn_start, self._source, self._read = seconds, "", 0

    def add_text(self, text: str) -> None:
        """Take the turn's text, ahead of its words. What lies between two words says how they are joined."""
        self._source += text

    def add_word(self, word: Word) -> None:
        start, end, text = self._turn_start + word.start, self._turn_start + word.end, _without_markdown(word.text)
        between, self._read = self._source[self._read : word.text_end - len(word.text)], word.text_end
        if _NEW_BLOCK.search(between):
            self.end_cue()
        longer = self._text + (" " if between else "") + text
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


def _without_markdown(word: str) -> str:
    """Remove the marks of emphasis, code and links from a word's ends. Those within it, as in a_b or a[0], stay."""
    marks = dict.fromkeys(map(ord, "*_`~" if "[" in word[1:] and "]" in word else "*_`~[]"))
    return " ".join((_EDGES.sub(lambda edge: edge[0].translate(marks), word) or word).split())


def _lines(text: str) -> list[str]:
    return textwrap.wrap(text, LINE_CHARACTERS, break_on_hyphens=False)
