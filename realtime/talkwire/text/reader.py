"""From a turn's text, cut anywhere, to the words that are spoken. Each stage holds only what is still in doubt."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from talkwire.text.dictionary import Dictionary, Pronouncer
from talkwire.text.identify import Identifier, load_classifier
from talkwire.text.markup.characters import visible
from talkwire.text.markup.hiding import Hider
from talkwire.text.markup.markdown import Markup
from talkwire.text.markup.scanner import Scanner, Token
from talkwire.text.notation import notation_of
from talkwire.text.notation.spans import REMEMBERED_WORDS, Notation
from talkwire.text.sentences import Breaks, GermanItems
from talkwire.text.skipping import Skipper
from talkwire.text.words import Break, Word

NOTHING = Word("", Break.WORD)
# Reading this loads the locale data, and compiles the patterns that are built at their first use.
_SAMPLE = (
    "On Sat, 3 May at 4:05 p.m. Dr. Lee of 12 N. Oak St. paid $2-3k, 2 CAD or 1,5 € for 6-7 of 8 x 9 in. at 9/10, "
    "5 mg/2 mL, 6m, ~70s, 8' or 4 - 2 = 2 * 1 < 3 / 4, code 1850 or AB123, x - 1, a/b, #1, II, 1:2 and -5."
)
_PHONEME_BRACKETS = str.maketrans("⟦⟧", "()")


class Reader:
    """Runs a turn's text through the scanner, markup, sentence breaks, the dictionary and notation."""

    def __init__(
        self,
        clean: bool = True,
        language: str | None = None,
        dictionary: Dictionary | None = None,
        sounds: Mapping[str, str] = {},
        offered: Sequence[str] = (),
        pronounceable: Callable[[str], tuple[str, list[str]]] | None = None,
    ) -> None:
        """With no `language`, it is identified among those `offered`. Until then, notation is left as it is."""
        self._scanner = Scanner(find_tags=clean, find_cues="cue" in sounds)
        self._skipper = Skipper(pronounceable)
        self._clean, self._hider, self._markup = clean, Hider(), Markup(sounds, self._skipper.report)
        self._takes_phonemes = "phonemes" in sounds
        self._ready: deque[Word] = deque()
        self._breaks = Breaks()
        self._stages: list[Callable[[Word], list[Word]]] = [self._breaks.feed]
        if dictionary:
            self._stages.append(Pronouncer(dictionary, partial(_count_as_reads, self._ready)).feed)
        self._identifier = Identifier(tuple(offered)) if clean and not language and len(offered) > 1 else None
        self._unidentified: deque[Word] = deque(maxlen=REMEMBERED_WORDS)
        self._language: str | None = None
        self._notation: Notation | None = None
        if language:
            self._use(language)
        self._last_written = ""
        self._last_place = -1  # where the last word that came in begins
        self._sentence_is_open = False

    def add(self, item: str | Break) -> None:
        """More text, or a break that ends the word in progress and lets go of all that is held."""
        self._scanner.add(item)

    def pop(self) -> Word | None:
        """The next word, or None if more text is needed. It reads one token at most, so the word may be `NOTHING`."""
        if not self._ready:
            if (token := self._scanner.pop()) is None:
                return None
            self._ready.extend(self._read(token) or [NOTHING])
        return self._skipper.feed(self._ready.popleft())

    @property
    def skipped(self) -> list[str]:
        """The first words so far that were left out, since the voice cannot pronounce them."""
        return self._skipper.skipped

    @property
    def language(self) -> str | None:
        """The language that was given or has been identified. For plain text it is identified only when asked for."""
        return (self._identifier and self._identifier.decide()) or self._language

    @property
    def unfinished(self) -> str:
        """The word in progress, once `pop` has returned all that it can."""
        return "" if self._ready else visible(self._scanner.unfinished or "").strip()

    @property
    def last_word(self) -> str:
        """The end of the text so far, if its sentence has not been seen to end. A line's end is "\\n"."""
        if self._ready or self._scanner.unfinished is None:
            return ""
        return self.unfinished or (self._last_written if self._sentence_is_open else "")

    def _read(self, token: Token) -> list[Word]:
        words = self._markup.feed(self._hider.feed(token)) if self._clean else [self._as_written(token)]
        for word in words:
            if word.places:
                self._last_written, self._last_place, self._sentence_is_open = word.written, word.places[-1], True
        if token.text.endswith("\n"):
            self._last_written = "\n"
        if identifier := self._identifier:
            words = identifier.feed(words, must_release=token.after is not None or (token.is_tag and _pauses(words)))
            if identifier.language and identifier.language != self._language:
                self._use(identifier.language)
            if identifier.is_sure:
                self._identifier = None
        for stage in self._stages:
            words = stage(words[0]) if len(words) == 1 else [result for word in words for result in stage(word)]
        if self._identifier:
            self._unidentified.extend(words)
        for word in words:
            if word.places and word.places[-1] == self._last_place:
                self._last_place = -1
        # A sentence's end may come out while the words after it are still held.
        if words and words[-1].after >= Break.SENTENCE and self._last_place < 0:
            self._sentence_is_open = False
        return words

    def _use(self, language: str) -> None:
        if self._notation:  # of a guess that has been overturned
            self._ready.extend(self._notation.release())
            self._stages.pop()
        self._language, self._notation = language, None
        self._breaks.use(language)
        if self._clean and (notation := notation_of(language)):
            self._markup.yes_and_no = notation.yes_and_no
            if language == "german":
                self._stages.insert(0, GermanItems().feed)
            self._notation = Notation(notation, self._unidentified)
            self._stages.append(self._notation.feed)

    def _as_written(self, token: Token) -> Word:
        text = token.text.translate(_PHONEME_BRACKETS) if self._takes_phonemes else token.text
        ends_line = Break.CLAUSE if text.endswith("\n") else Break.WORD
        return Word(text, token.after or ends_line, token.text.strip(), places=token.places)


def _count_as_reads(ready: deque[Word], characters: int) -> None:
    """Callers bound their work by counting what they pop, so a long pronunciation must count as its words would."""
    ready.extend([NOTHING] * (characters // 2))


def _pauses(words: list[Word]) -> bool:
    return any(word.pause for word in words)


def preload(offered: Sequence[str]) -> None:
    """Load all that reading is slow to load at its first use, for a model that offers these languages."""
    if len(offered) > 1:
        load_classifier(tuple(offered))
    for language in offered:
        reader = Reader(language=language)
        reader.add(_SAMPLE)
        reader.add(Break.END)
        while reader.pop():
            pass
