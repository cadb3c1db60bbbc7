"""Finds the language of a turn that names none, so that its notation can be read."""

import copy
import re
from collections import deque
from functools import cache
from typing import Any

import regex

from talkwire.text.notation.english import ENGLISH
from talkwire.text.words import Word
from talkwire_engine.languages import english_names

CONFIDENCE = 0.95
MIN_WORDS = 3
MIN_UNSPACED_CHARACTERS = 6
MAX_WAITED_WORDS = 4
MAX_EVIDENCE_WORDS = 60  # the latest, so that a long turn costs no more for each span

_SPAN = re.compile(r"[\d¼-¾⅐-⅞²³⁰-⁹$€£₹¥%°&@*#+=<>×÷±≤≥]|\w\.[a-z]{2}|^/$")
_ORDINARY = re.compile(r" ?[A-Za-z']{1,40}[,.!?]? ")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_DIGITS = re.compile(r"\d+")


class Identifier:
    """Passes on plain words at once, and holds a span for a few words while the language is in doubt."""

    def __init__(self, offered: tuple[str, ...]) -> None:
        """`offered` are the model's languages, by their English names."""
        self._offered = offered
        self._evidence: deque[str] = deque(maxlen=MAX_EVIDENCE_WORDS)
        self._held: list[Word] = []
        self._waits: deque[tuple[Word, int]] = deque()  # each held span, and the count of words at which it came
        self._count = 0
        self.language: str | None = None

    def feed(self, words: list[Word], must_release: bool) -> list[Word]:
        """Return the words that need wait no longer. They are in `language` if it has been found by then."""
        if len(words) == 1 and not self._held and _is_ordinary(words[0].text):  # the usual case, in short
            self._evidence.append(words[0].text.strip())
            return words
        done = []
        for word in words:
            done += [word] if self.language else self._feed(word)
        if must_release:
            done, self._held = done + self._held, []
            self._waits.clear()
        return done

    def decide(self) -> str | None:
        """Return the language of the words so far, if they are enough to be sure of it."""
        text = " ".join(self._evidence)
        if len(self._evidence) < MIN_WORDS and len(_UNSPACED.findall(text)) < MIN_UNSPACED_CHARACTERS:
            return None
        classifier, names = load_classifier(self._offered)
        if not names:
            return None
        # It knows a word by the spaces around it, and most words best in lower case. German nouns need their capitals.
        for evidence in (f" {text} ", f" {text.lower()} "):
            code, confidence = classifier.classify(evidence)
            if confidence >= CONFIDENCE:
                return names[code]
        return None

    def _feed(self, word: Word) -> list[Word]:
        text = word.text.strip()
        is_letters = text.isalpha()
        if word.written:
            self._count += 1
            self._note(text, is_letters)
        if not is_letters and _SPAN.search(text) and not (word.settled and not word.say_as):
            self._waits.append((word, self._count))
        elif not self._held:
            # An abbreviation is not worth a wait, but it is read if the language is already plain.
            if text != "I" and not ENGLISH.is_plain(text.rstrip(",.!?;:")):
                self.language = self.decide()
            return [word]
        self._held.append(word)
        self.language = self.decide() if word.written else None
        while self._waits and (self.language or self._count - self._waits[0][1] >= MAX_WAITED_WORDS):
            self._waits.popleft()
        first_waiting = self._waits[0][0] if self._waits else None
        count = next((index for index, held in enumerate(self._held) if held is first_waiting), len(self._held))
        done, self._held = self._held[:count], self._held[count:]
        return done

    def _note(self, text: str, is_letters: bool) -> None:
        if not is_letters and _DIGITS.search(text):
            text = _DIGITS.sub("", text) if _UNSPACED.search(text) else ""
        if is_letters or any(map(str.isalpha, text)):
            self._evidence.append(text[:40])


def _is_ordinary(text: str) -> bool:
    return bool(_ORDINARY.fullmatch(text)) and (text == "I " or ENGLISH.is_plain(text.strip(" ,.!?")))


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
