"""From a turn's text, cut anywhere, to the words that are spoken. Each stage holds only what is still in doubt."""

from collections import deque
from collections.abc import Callable, Mapping

from talkwire.text.dictionary import Dictionary, Pronouncer
from talkwire.text.markup.hiding import Hider
from talkwire.text.markup.markdown import Markup, visible
from talkwire.text.markup.scanner import Scanner, Token
from talkwire.text.notation.chinese import CHINESE
from talkwire.text.notation.english import ENGLISH
from talkwire.text.notation.spans import Notation
from talkwire.text.words import Break, Breaks, Word

LANGUAGES = {"english": ENGLISH, "chinese": CHINESE}
DOTTED_ORDINALS = frozenset("german danish norwegian finnish czech polish hungarian turkish".split())
NOTHING = Word("", Break.WORD)


class Reader:
    """Runs a turn's text through the scanner, markup, sentence breaks, the dictionary and notation."""

    def __init__(
        self,
        clean: bool = True,
        language: str | None = None,
        dictionary: Dictionary | None = None,
        sounds: Mapping[str, str] = {},
    ) -> None:
        """`language` must be known, never guessed: French digits are not to get English words."""
        self._scanner = Scanner(find_tags=clean)
        self._clean, self._hider = clean, Hider()
        self._markup = Markup(sounds, *LANGUAGES[language].yes_and_no if language in LANGUAGES else ())
        self._stages: list[Callable[[Word], list[Word]]] = [Breaks(language in DOTTED_ORDINALS).feed]
        if dictionary:
            self._stages.append(Pronouncer(dictionary).feed)
        if clean and language in LANGUAGES:
            self._stages.append(Notation(LANGUAGES[language]).feed)
        self._ready: deque[Word] = deque()
        self._last_written = ""
        self._sentence_is_open = False

    def add(self, item: str | Break) -> None:
        """More text, or a break that ends the word in progress and lets go of all that is held."""
        self._scanner.add(item)

    def pop(self) -> Word | None:
        """The next word, or None if more text is needed. It reads one token at most, so the word may be `NOTHING`."""
        if not self._ready:
            if (token := self._scanner.pop()) is None:
                return None
            words = self._markup.feed(self._hider.feed(token)) if self._clean else _as_written(token)
            self._last_written = next((word.written for word in reversed(words) if word.written), self._last_written)
            if token.text.endswith("\n"):
                self._last_written = "\n"
            self._sentence_is_open |= any(word.written for word in words)
            for stage in self._stages:
                words = [result for word in words for result in stage(word)]
            if words and words[-1].after >= Break.SENTENCE:
                self._sentence_is_open = False
            self._ready.extend(words or [NOTHING])
        return self._ready.popleft()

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


def _as_written(token: Token) -> list[Word]:
    ends_line = Break.CLAUSE if token.text.endswith("\n") else Break.WORD
    return [Word(token.text, token.after or ends_line, token.text.strip(), places=token.places)]
