"""Finds the language of a turn that names none, so that its notation can be read."""

import copy
import re
from collections import deque
from functools import cache
from typing import Any, NamedTuple

import regex

from talkwire.text.notation.english import ENGLISH
from talkwire.text.words import Word
from talkwire_engine.languages import english_names

CONFIDENCE = 0.95
GUESS_CONFIDENCE = 0.4
MIN_SHARE_OF_BEST = 0.3
MIN_WORDS = 3
MIN_COMMON_WORDS = 2
MIN_UNSPACED_CHARACTERS = 6
MAX_WAITED_WORDS = 4
MAX_WAITED_WITH_NOTATION = 12  # figures and code say nothing of the language, so they do not count among those four
MAX_EVIDENCE_WORDS = 60  # the latest, so that a long turn costs no more for each span

_SPAN = re.compile(
    r"[\d¼-¾⅐-⅞²³⁰-⁹$€£₹¥%°&@*#+=<>×÷±≤≥→⌘]|\w\.[a-z]{2}|^/$"
    r"|\b[A-Z]+[-−](?!\w)|^\.[A-Za-z]"  # O-, .NET
)
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_LETTERS = re.compile(r"[A-Za-z]+(?:[.'’][A-Za-z]+)*")
_DIGITS = re.compile(r"[\d²³]+")
_FOREIGN_LETTER = re.compile(r"[^\W\d_a-zµμ]")


class _Wait(NamedTuple):
    """A held span, and the counts of words at which its wait is over."""

    span: Word
    evidence_limit: int
    word_limit: int


class Identifier:
    """Passes on plain words at once, and holds a span for a few words while the language is in doubt."""

    def __init__(self, offered: tuple[str, ...]) -> None:
        """`offered` are the model's languages, by their English names."""
        self._offered = offered
        self._evidence: deque[str] = deque(maxlen=MAX_EVIDENCE_WORDS)
        self._held: list[Word] = []
        self._waits: deque[_Wait] = deque()
        self._evidence_count = self._word_count = 0
        self.language: str | None = None
        self.is_sure = False  # if not, `language` is a guess, which later words may overturn

    def feed(self, words: list[Word], must_release: bool) -> list[Word]:
        """Return the words that need wait no longer. They are in `language` if there is one by then."""
        if len(words) == 1 and not self._held and not words[0].code:  # the usual case, in short
            text = words[0].text.rstrip(" ,.!?")
            if text.isalpha() and ENGLISH.is_plain(text):
                self._evidence.append(text[:40])
                self._word_count += 1
                return words
        done = []
        for word in words:
            done += [word] if self.is_sure else self._feed(word)
        if must_release and self._held:
            self._guess()
            done, self._held = done + self._held, []
            self._waits.clear()
        return done

    def decide(self) -> str | None:
        """Return the language of the words so far, if they are enough to be sure of it."""
        text = " ".join(self._evidence)
        if len(self._evidence) < MIN_WORDS and len(_UNSPACED.findall(text)) < MIN_UNSPACED_CHARACTERS:
            return None
        # It knows most words best in lower case, but German nouns need their capitals.
        for evidence in (text, text.lower()):
            language, confidence = self._classify(evidence)
            if confidence >= CONFIDENCE:
                has_only_english_names = language == "english" and self._common_words_are_english() is False
                return None if has_only_english_names else language
        return None

    def _feed(self, word: Word) -> list[Word]:
        text = word.text.strip()
        if word.written:
            self._word_count += 1
            self._note(word.outside_code("").strip())
        is_span = self._is_span(word, text)
        if is_span and not self.language:
            limits = self._evidence_count + MAX_WAITED_WORDS, self._word_count + MAX_WAITED_WITH_NOTATION
            self._waits.append(_Wait(word, *limits))
        elif not self._held:
            if is_span:
                self._try_to_decide()
            return [word]
        self._held.append(word)
        if word.written:
            self._try_to_decide()
        while self._waits and self._is_over(self._waits[0]):
            self._guess()
            self._waits.popleft()
        first_waiting = self._waits[0].span if self._waits else None
        count = next((index for index, held in enumerate(self._held) if held is first_waiting), len(self._held))
        done, self._held = self._held[:count], self._held[count:]
        return done

    def _is_span(self, word: Word, text: str) -> bool:
        if word.settled and not word.say_as:
            return False
        if not text.isalpha() and (word.code or _SPAN.search(text)):
            return True
        # No abbreviation is worth delaying a turn's first word for.
        return self._word_count > 1 and not word.code and _may_be_abbreviation(text)

    def _is_over(self, wait: _Wait) -> bool:
        return bool(self.language) or self._evidence_count >= wait.evidence_limit or self._word_count >= wait.word_limit

    def _try_to_decide(self) -> None:
        if language := self.decide():
            self.language, self.is_sure = language, True

    def _guess(self) -> None:
        """Settle for less when a span can wait no longer: a short English reply is seldom enough to be sure of."""
        if self.language or _FOREIGN_LETTER.search("".join(self._common_words())):
            return
        if self._common_words_are_english() and _english_is_near_the_top(" ".join(self._common_words())):
            self.language = "english"

    def _common_words(self) -> list[str]:
        """Return the evidence less its names and acronyms, which are often English in any language."""
        words = [word.strip("\"'“”‘’()[]—–") for word in self._evidence]
        first = [word.lower() for word in words[:1] if word.istitle() and word.isascii()]
        return first + [word for word in words if word.islower()]

    def _common_words_are_english(self) -> bool | None:
        """Return None if there are too few to tell."""
        words = self._common_words()
        if len(words) < MIN_COMMON_WORDS:
            return None
        language, confidence = self._classify(" ".join(words))
        return language == "english" and confidence >= GUESS_CONFIDENCE

    def _classify(self, text: str) -> tuple[str | None, float]:
        classifier, names = load_classifier(self._offered)
        if not names:
            return None, 0.0
        code, confidence = classifier.classify(f" {text} ")  # it knows a word by the spaces around it
        return names[code], confidence

    def _note(self, text: str) -> None:
        if _DIGITS.search(text):
            text = _DIGITS.sub("", text) if _UNSPACED.search(text) else ""
        if any(map(str.isalpha, text)):
            self._evidence.append(text[:40])
            self._evidence_count += 1


def _english_is_near_the_top(text: str) -> bool:
    """Check against every language, since among a few English is also the nearest to Dutch or Swedish."""
    ranking = _full_classifier().rank(f" {text} ")
    return bool(dict(ranking)["en"] >= MIN_SHARE_OF_BEST * ranking[0][1])


def _may_be_abbreviation(text: str) -> bool:
    if len(text.rstrip(",.!?")) == 1 or text.rstrip(",!?") in ("no", "No"):  # far more often a plain word
        return False
    return "/" in text or not all(map(ENGLISH.is_plain, _LETTERS.findall(text)))


@cache
def load_classifier(offered: tuple[str, ...]) -> tuple[Any, dict[str, str]]:
    """Return a classifier that knows only these languages, and their names by its codes. The first call is slow."""
    classifier = copy.copy(_full_classifier())
    names = {code: name for code in classifier.labels for name in english_names(code) if name in offered}
    if names:
        classifier.set_languages(list(names))
    return classifier, names


@cache
def _full_classifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
