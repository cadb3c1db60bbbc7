"""Finds each span of notation by its shape, and has one form say it. No form ever reads another's output."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from talkwire.text.notation.context import Context, Undecided
from talkwire.text.words import THIN_SPACE, Break, Word, joined

MAX_HELD_WORDS = 10
LONG_WORD_CHARACTERS = 50  # a longer one is not held, since ten of them could have 500 spans to read at once
REMEMBERED_WORDS = 16

Match = re.Match[str]
Say = Callable[[Match, Context], str | None]

DIGIT, LETTER, MARK = "digit", "letter", "mark"
# A span may begin wherever one of these does, which leaves out a word's closing punctuation.
_ATOM = re.compile(r"(?P<digit>\d+)|(?P<letter>[A-Za-zÀ-ÖØ-öø-ÿ]+)|(?P<mark>[^\s.,;:!?]|[.,;:!?](?=\S))")
_LOOSE_THIN_SPACE = re.compile(rf"{THIN_SPACE}(?!\d{{3}}(?!\d))")
_NO_SPACE_AFTER = frozenset(" \n([{\"'“‘«¿¡-—–")


class Form(NamedTuple):
    """One class of notation: its shape, and how it is said. `say` returns None if the context rules it out."""

    starts: tuple[str, ...]  # the kinds of character that it can begin with
    shape: re.Pattern[str]
    say: Say


def form(shape: str, *starts: str) -> Callable[[Say], Form]:
    """Make a `Form` of the function that says it."""
    return lambda say: Form(starts, re.compile(shape), say)


def one_of(texts: Iterable[str]) -> str:
    """Return a pattern for any of these texts, which prefers the longest."""
    return f"(?:{'|'.join(map(re.escape, sorted(texts, key=lambda text: (-len(text), text))))})"


class Language:
    """One language's notation.

    Args:
        forms: Tried in order. The first that has a reading says the span.
        unfinished: Matches the end of a text whose last span may take in the next word.
        is_plain: Whether a word, less its closing punctuation, can begin no span.
        yes_and_no: What is said for a table's ticks and crosses.
        adjoins: Whether readings touch the text around them, as in scripts without spaces.
        say_code: Says a word of inline code, given whether more code stands on both sides. With none, the forms do.
    """

    def __init__(
        self,
        forms: Sequence[Form],
        unfinished: str,
        is_plain: Callable[[str], bool],
        yes_and_no: tuple[str, str],
        adjoins: bool = False,
        say_code: Callable[[str, bool], str] | None = None,
    ) -> None:
        self.forms = {kind: [each for each in forms if kind in each.starts] for kind in (DIGIT, LETTER, MARK)}
        self.unfinished = re.compile(rf"(?:{unfinished}) \Z")
        self.is_plain, self.yes_and_no, self.adjoins, self.say_code = is_plain, yes_and_no, adjoins, say_code


class Notation:
    """Replaces a stream's spans with their readings. A word is held only while a later one could change its reading."""

    def __init__(self, language: Language, earlier: Iterable[Word] = ()) -> None:
        """`earlier` are the words that went by before the language was known, which may hold a cue."""
        self._language = language
        self._held: list[Word] = []
        self._earlier: deque[str] = deque(maxlen=REMEMBERED_WORDS)  # of this sentence, as they were written
        for word in earlier:
            self._remember(word)

    def feed(self, word: Word) -> list[Word]:
        if word.settled and not word.say_as:
            return [*self.release(), word]
        if word.code and (say_code := self._language.say_code):
            done = self.release()
            self._remember(word._replace(text=word.outside_code("…")))
            spoken = say_code(word.text[word.code], "`" not in word.written)
            is_cut = word.code.stop is None  # by a tag, which must not run into the last mark's name
            return [*done, word._replace(text=word.outside_code(spoken) + " " * is_cut, code=None)]
        if not self._held and self._is_plain(word):
            self._remember(word)
            return [word]
        self._held.append(word)
        ends_clause = word.after == Break.CLAUSE and not word.text.rstrip().endswith((",", "–", "—"))
        is_last = ends_clause or word.after >= Break.SENTENCE or word.settled
        return self._read_held(is_closed=is_last or len(word.text) > LONG_WORD_CHARACTERS)

    def release(self) -> list[Word]:
        """Read all that is held, as if the sentence ended here."""
        return self._read_held(is_closed=True)

    def _is_plain(self, word: Word) -> bool:
        return self._language.is_plain(word.text.lstrip().rstrip(" \n,.!?;:"))

    def _read_held(self, is_closed: bool) -> list[Word]:
        done: list[Word] = []
        while self._held:
            try:
                count, spoken = self._read_first(is_closed or len(self._held) >= MAX_HELD_WORDS)
            except Undecided:
                break
            unit = joined(self._held[:count])
            del self._held[:count]
            self._remember(unit)
            if done and spoken.startswith(", ") and done[-1].text.endswith(" "):
                done[-1] = done[-1]._replace(text=done[-1].text.rstrip())
            done.append(unit._replace(text=spoken))
        return done

    def _read_first(self, is_closed: bool) -> tuple[int, str]:
        """Read the first held word, with any that its spans reach into. Return how many that is, and their reading."""
        if self._is_plain(self._held[0]):
            return 1, self._held[0].text
        text = "".join([word.text for word in self._held])
        if THIN_SPACE in text:
            text = _LOOSE_THIN_SPACE.sub(" ", text)
        if not is_closed and self._may_go_on(text):
            raise Undecided
        ends = list(accumulate([len(word.text) for word in self._held]))
        context = Context(self._earlier, text, is_closed, self._held[0].say_as)
        spoken, at, last = "", 0, 0
        while atom := _ATOM.search(text, at, ends[last]):
            spoken += text[at : atom.start()]
            at, reading = self._say(atom, context)
            if reading is None or reading == text[atom.start() : at]:
                spoken += text[atom.start() : at]
            else:
                spoken = self._spaced(spoken, reading, text[at : at + 1])
            while at > ends[last]:
                last += 1
        return last + 1, (spoken + text[at : ends[last]]).replace(THIN_SPACE, " ")

    def _may_go_on(self, text: str) -> bool:
        if not text[-1:].isspace():  # a tag has cut the word
            return not self._language.adjoins
        return bool(self._language.unfinished.search(text, max(len(text) - 24, 0)))

    def _say(self, atom: Match, context: Context) -> tuple[int, str | None]:
        """Return where the span that begins here ends, and its reading. With no span, pass over the atom."""
        text, start = context.text, atom.start()
        for _, shape, say in self._language.forms[atom.lastgroup or MARK]:
            if match := shape.match(text, start):
                context.move_to(start, match.end())
                if (reading := say(match, context)) is not None:
                    return match.end(), reading
        return atom.end(), None

    def _spaced(self, spoken: str, reading: str, following: str) -> str:
        """Add a reading, and keep it apart from letters that its notation touched: MP3, 4K, x=5."""
        if self._language.adjoins:
            return spoken + reading
        previous = spoken[-1:] or (self._earlier[-1][-1:] if self._earlier else "")
        if reading.startswith((",", ".", "!", "?")):
            spoken = spoken.rstrip(" ")
        elif reading and previous and previous not in _NO_SPACE_AFTER:
            spoken += " "
        return spoken + reading + (" " if following.isalnum() and not reading.endswith((" ", "(")) else "")

    def _remember(self, word: Word) -> None:
        if word.after >= Break.SENTENCE and word.text.rstrip().endswith((".", "!", "?", "。")):
            self._earlier.clear()
        elif word.text:
            # A line's end parts a number from the one before, but a label still names it.
            self._earlier.append(word.text + "\n" if word.after and word.text[-2:-1].isalnum() else word.text)
