"""Decides when a turn's text goes to the model, and where one generation ends and the next begins.

Text that a model has been given cannot be taken back. So past a good place to stop, words are held until a place as
good comes or the listener needs them: if the text then dries up, the segment can still end there.
"""

import math
import re
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from talkwire.text.long_words import halves
from talkwire.text.reader import NOTHING, Reader
from talkwire.text.words import CLOSERS, Break, Word, has_speech, mark_break

FAST_TOKENS_PER_SECOND = 16  # a growing segment uses 12.5
RATE_WINDOW_SECONDS = 0.5
# How long the text must be quiet before a last word's full stop is believed, and one that may be "4.75" or "Dr.".
SETTLE_SECONDS = 0.3
DOUBTFUL_SETTLE_SECONDS = 1.0
WHOLE_WORD_SETTLE_SECONDS = 2.0  # with no mark at all
SHORT_SEGMENT_SECONDS = 2.0  # of quiet, after which text is spoken even if it is shorter than the model likes
CHARACTERS_A_READ = 8  # a long word counts as several, since the dictionary may look for an entry at each character
WORDS_AT_A_TIME = 200  # read in one call, since long text may have nothing to say
DIGIT_BYTES = 5  # a digit that is left to the model takes as long as a word
WHOLE_WORD_BYTES = 100  # a word up to this size is never cut, however little room a segment has
_DIGIT = re.compile(r"\d")


class SegmentText(NamedTuple):
    """Words for the open segment, or for a new one, and whether they are its last."""

    words: list[Word]
    closes: bool

    @property
    def text(self) -> str:
        return "".join(word.text for word in self.words)

    @property
    def written(self) -> str:
        """The same text as the client wrote it, less its markup."""
        return "".join(word.written + (" " if word.text[-1:].isspace() else "") for word in self.words).strip()

    @property
    def opens_paragraph(self) -> bool:
        return next((word.opens_paragraph for word in self.words if word.written.strip()), False)

    @property
    def is_flushed(self) -> bool:
        return any(word.after == Break.FLUSH for word in self.words)


@dataclass(frozen=True)
class Rules:
    """How a turn's text may be cut, which depends on the model and the request."""

    grows: bool  # whether a segment may begin before its end is known
    cuts_freely: bool  # if not, only the end of the text or its size closes a segment
    target_bytes: float
    max_bytes: float
    short_start: bool = False  # whether the first segment is only a clause, for a model that needs all its text first
    split_at: Break | None = None  # if given, every break as strong as this closes a segment
    speed: float = 1.0
    min_bytes: int = 0  # that a segment begins with, unless the text ends, is flushed or falls quiet


class TextRate:
    """How fast text is arriving."""

    def __init__(self, speed: float) -> None:
        self._needed = FAST_TOKENS_PER_SECOND * speed
        self._recent: deque[tuple[float, float]] = deque(maxlen=32)  # (time, tokens)

    def add(self, text: str, now: float) -> None:
        size = len(text.encode())
        # A piece is usually one token, but may be a keystroke or a paragraph.
        self._recent.append((now, min(size / 3, 1 + size / 8)))

    def is_fast(self, now: float) -> bool:
        window = [entry for entry in self._recent if now - entry[0] <= RATE_WINDOW_SECONDS]
        if len(window) < 2:
            return len(self._recent) == 1 and self._recent[0][0] == now  # the very first piece is taken on trust
        return sum(tokens for _, tokens in window[1:]) >= self._needed * (now - window[0][0])


class Segmenter:
    """Takes a turn's text as it comes, and gives it out again in pieces for the model."""

    def __init__(self, rules: Rules, reader: Reader) -> None:
        self._rules = rules
        self._words = reader
        self._text_rate = TextRate(rules.speed)
        self._wants_short = rules.short_start and rules.cuts_freely
        self.lead_bytes = 0  # that a growing segment must begin with
        self.last_text_at = 0.0
        self._held: list[Word] = []
        self._seen = 0  # held words that are counted in `_size`
        self._size = 0  # of this segment so far, in bytes
        self._given: Break | None = None  # what follows the last word given out; None between segments
        self._has_speech = self._flushed = False
        self._reads_left = 0
        self.exhausted = False

    def add(self, item: str | Break, now: float) -> None:
        """Add text, a flush or the text's end."""
        self._words.add(item)
        if isinstance(item, str):
            self._text_rate.add(item, now)
            self.last_text_at = now

    def take(self, now: float, is_due: bool) -> SegmentText | None:
        """Return the next text for the model. `is_due` says that the listener is about to run out."""
        self._reads_left = WORDS_AT_A_TIME
        if piece := self._take_ending():
            return piece
        if self.is_busy:
            return None
        unfinished = self._words.unfinished
        if now >= self.settle_at:
            self._words.add(Break.SENTENCE)
        elif is_due and self._given is not None and not _is_doubtful(unfinished):
            self._words.add(mark_break(unfinished))  # better than ending the segment one word early
        if (piece := self._take_ending()) or self.is_busy:
            return piece
        return self._begin(now, is_due) if self._given is None else self._go_on(now, is_due)

    def restart(self) -> None:
        """The open segment is over; what is held begins the next."""
        self._given, self._seen, self._size = None, 0, 0
        self._has_speech = False

    @property
    def is_busy(self) -> bool:
        """Whether `take` stopped only to let others have the CPU."""
        return self._reads_left < 0

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    @property
    def settle_at(self) -> float:
        """When the word in progress counts as the end of its sentence, if no more text has come."""
        word = self._words.last_word
        if mark_break(word) == Break.SENTENCE and not _is_doubtful(word):
            return self.last_text_at + SETTLE_SECONDS
        if word.rstrip(CLOSERS).endswith((".", "!", "?", "\n")) or mark_break(word):
            return self.last_text_at + DOUBTFUL_SETTLE_SECONDS
        return self.last_text_at + WHOLE_WORD_SETTLE_SECONDS if word and not self._words.unfinished else math.inf

    @property
    def short_segment_at(self) -> float:
        """When held text that is under `min_bytes` is spoken all the same, if no more has come."""
        return self.last_text_at + SHORT_SEGMENT_SECONDS if self._rules.min_bytes else math.inf

    def _take_ending(self) -> SegmentText | None:
        while (count := self._find_ending()) is not None:
            is_open = self._given is not None
            piece = self._give(count, closes=True)
            if is_open or has_speech(piece.text):
                return piece
            if piece.words and piece.words[-1].pause:
                return SegmentText([piece.words[-1]._replace(text="")], closes=True)
        return None

    def _find_ending(self) -> int | None:
        """If the text itself ends the segment, whatever the timing: after how many held words."""
        rules = self._rules
        while True:
            if self._seen == len(self._held):
                self._reads_left -= 1
                if self.is_busy or (word := self._words.pop()) is None:
                    return None
                if word is NOTHING:
                    continue
                self._reads_left -= len(word.written) // CHARACTERS_A_READ
                # A segment that must not close can only hint at a pause.
                self._held.append(word._replace(text="… ", pause=0) if word.pause and not rules.cuts_freely else word)
            word = self._held[self._seen]
            size = _size(word)
            if size > rules.max_bytes and size > WHOLE_WORD_BYTES:
                self._held[self._seen : self._seen + 1] = halves(word)
                continue
            if self._size and self._size + size > rules.max_bytes:
                return self._stop_before_limit()
            if word.opens_paragraph and self._has_speech and rules.cuts_freely and self._size >= rules.min_bytes:
                return self._seen  # so that a pause can go between the two
            self._seen += 1
            self._size += size
            self._has_speech = self._has_speech or has_speech(word.text)
            if word.after == Break.FLUSH and not rules.cuts_freely:
                self._flushed = True
            elif self._ends_segment(word):
                return self._seen

    def _ends_segment(self, word: Word) -> bool:
        if word.after >= Break.FLUSH:
            return True
        if self._size < self._rules.min_bytes:
            return False
        if self._rules.split_at and word.after >= self._rules.split_at:
            return True
        if self._wants_short and mark_break(word.text) == Break.CLAUSE and not word.settled:
            return True
        return word.after == Break.SENTENCE and self._size >= self._rules.target_bytes

    def _begin(self, now: float, is_due: bool) -> SegmentText | None:
        rules = self._rules
        can_grow = rules.grows and (self._flushed or self._text_rate.is_fast(now))
        if not self._has_speech or not (can_grow or rules.cuts_freely):
            return None
        count, stop = self._best_stop(len(self._held)) if rules.cuts_freely else (len(self._held), Break.WORD)
        size = sum(map(_size, self._held[:count]))
        if size < rules.min_bytes and now < self.short_segment_at:
            return None
        if can_grow and (self._flushed or size >= self.lead_bytes):
            return self._give(count, closes=False)
        # Text that is slow or short would starve a growing segment, so it is spoken by whole clauses.
        if is_due and stop >= (Break.CLAUSE if rules.grows else Break.SENTENCE):
            return self._give(count, closes=True)
        return None

    def _go_on(self, now: float, is_due: bool) -> SegmentText | None:
        everything = len(self._held)
        count = self._best_stop(everything)[0] if self._rules.cuts_freely else everything
        if count:
            return self._give(count, closes=False)
        if not is_due or not self._rules.cuts_freely:
            return None
        if everything and self._text_rate.is_fast(now):
            return self._give(everything, closes=False)
        return self._give(0, closes=True)

    def _stop_before_limit(self) -> int:
        """Return the held words that a full segment closes after: at its best stop, unless that leaves too little."""
        count, _ = self._best_stop(self._seen)
        left_behind = sum(map(_size, self._held[count : self._seen]))
        return count if self._size - left_behind >= self._rules.min_bytes else self._seen

    def _best_stop(self, within: int) -> tuple[int, Break]:
        """The last of the best places to stop, as a count of held words. 0 is where the given text stops."""
        stops = [self._given or Break.WORD, *(word.after for word in self._held[:within])]
        best = max(stops[self._first_stop(within) :])
        return len(stops) - 1 - stops[::-1].index(best), best

    def _first_stop(self, within: int) -> int:
        """Return the fewest held words to stop after. The marks before a segment's first word are no place to stop."""
        if self._given is None:
            for count, word in enumerate(self._held[:within], 1):
                if has_speech(word.text):
                    return count
        return 0

    def _give(self, count: int, closes: bool) -> SegmentText:
        words, self._held = self._held[:count], self._held[count:]
        self._seen -= count
        if words:
            self._given = words[-1].after
            self.exhausted = self._given == Break.END
        piece = SegmentText(words, closes)
        if closes:
            self._wants_short = self._wants_short and not has_speech(piece.text)
            self.restart()
        return piece


def _size(word: Word) -> int:
    return len(word.text.encode()) + DIGIT_BYTES * len(_DIGIT.findall(word.text))


def _is_doubtful(word: str) -> bool:
    """Whether the word in progress may still go on: it has no closing mark, or the mark follows a digit."""
    return mark_break(word) == Break.WORD or word[-2:-1].isdigit()
