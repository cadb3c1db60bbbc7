"""A pronunciation dictionary: words and phrases, and what to say in their place."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated

import regex
import yaml
from pydantic import BeforeValidator, Field, StringConstraints, TypeAdapter, ValidationError

from talkwire.text.markup.characters import straight, tidy
from talkwire.text.words import Break, Word, joined
from talkwire_engine.config.yaml_file import not_valid, read_yaml_text
from talkwire_engine.errors import SetupError, TurnError, first_problem, quoted

MAX_REQUEST_ENTRIES = 1000
MAX_WRITTEN_CHARACTERS = 64
MAX_SPOKEN_CHARACTERS = 500  # of one word; each of its characters could be an entry
MAX_HELD_WORDS = 128  # blank ones add nothing to a phrase, so its length alone does not bound them


def _few_enough(entries: object) -> object:
    """Count the entries first, since pydantic would describe the fault of each before it did."""
    if isinstance(entries, dict) and len(entries) > MAX_REQUEST_ENTRIES:
        raise ValueError(f"it may have at most {MAX_REQUEST_ENTRIES} entries")
    return entries


Entries = dict[
    Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_WRITTEN_CHARACTERS)],
    Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)],
]
RequestEntries = Annotated[Entries, Field(max_length=MAX_REQUEST_ENTRIES), BeforeValidator(_few_enough)]

# Where an entry may begin or end: anywhere but inside a word of a script that has spaces.
_SPACED = r"[\p{L}\p{N}\p{M}--\p{Han}--\p{Hiragana}--\p{Katakana}--\p{Thai}]"
_EDGE = regex.compile(rf"(?<!{_SPACED})|(?!{_SPACED})", regex.V1)
_PASTED = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")  # unseen, and no part of any spelling
_INNER_SPACE = re.compile(r"(?<=\S)\s+(?=\S)")


class Dictionary:
    """An entry in lower case matches in any case. One with a capital matches only as it is written."""

    def __init__(self, entries: Mapping[str, str], under: "Dictionary | None" = None) -> None:
        self._entries = {_key(written): spoken for written, spoken in entries.items()}
        self._entries.pop("", None)
        self._in_any_case = {_folded(key): spoken for key, spoken in self._entries.items() if key == key.lower()}
        self._sorted = sorted(set(map(_folded, self._entries)))
        self._prefixes = list(_prefixes(self._sorted))
        self._phrases = [key for key in self._sorted if " " in key]
        self._under = under

    def __bool__(self) -> bool:
        return bool(self._entries or self._under)

    def opens_phrase(self, text: str, starts_before: int) -> bool:
        """Whether more words could make a phrase of this tidy text, from a place before `starts_before`."""
        if self._phrases:
            folded = _folded(_straight(text.rstrip())) + " "
            for edge in _EDGE.finditer(text, max(len(folded) - MAX_WRITTEN_CHARACTERS, 0)):
                if edge.start() >= starts_before:
                    break
                opening = folded[edge.start() :]
                at = bisect_left(self._phrases, opening)
                if at < len(self._phrases) and self._phrases[at].startswith(opening):
                    return True
        return bool(self._under and self._under.opens_phrase(text, starts_before))

    def matches(self, text: str, starts_before: int) -> Iterator[tuple[int, int, str]]:
        """Yield the start, end and pronunciation of entries in tidy text, from the left and the longest first."""
        plain = _straight(text)
        folded, done = _folded(plain), 0
        for edge in _EDGE.finditer(text):
            if (start := edge.start()) >= starts_before:
                return
            if start >= done and (found := self._longest_at(plain, folded, start)):
                done, spoken = found
                yield start, done, spoken

    def apply(self, text: str) -> str:
        """Replace the entries in a text. One with none is returned as it is, untidy or not."""
        tidied, result, done = _tidied(text), [], 0
        for start, end, spoken in self.matches(tidied, len(tidied)):
            result += [tidied[done:start], spoken]
            done = end
        if not result:
            return text
        if len(said := "".join(result) + tidied[done:]) > MAX_SPOKEN_CHARACTERS:
            problem = f"pronunciations make {quoted(text)} longer than {MAX_SPOKEN_CHARACTERS:,} characters"
            raise TurnError(problem, "too_large", "pronunciations")
        return said

    def _longest_at(self, plain: str, folded: str, start: int) -> tuple[int, str] | None:
        under = self._under._longest_at(plain, folded, start) if self._under else None
        # Any entry that the text begins with also begins the last one that sorts before that text.
        at = bisect_right(self._sorted, folded[start : start + MAX_WRITTEN_CHARACTERS])
        keys = self._prefixes[at - 1] if at else ()
        for key in reversed(keys[: bisect_left(keys, True, key=lambda key: not folded.startswith(key, start))]):
            end = start + len(key)
            spoken = self._entries.get(plain[start:end]) or self._in_any_case.get(key)
            if spoken and _EDGE.match(plain, end):
                return under if under and under[0] > end else (end, " ".join(spoken.split()))
        return under


def _prefixes(keys: list[str]) -> Iterator[tuple[str, ...]]:
    """For each of these sorted keys, yield those that it begins with: the shortest first, and last itself."""
    chain: list[str] = []
    for key in keys:
        while chain and not key.startswith(chain[-1]):
            chain.pop()
        chain.append(key)
        yield tuple(chain)


def _tidied(text: str) -> str:
    """With `clean_text` off, nothing before the dictionary has composed accents or evened out spaces."""
    return _INNER_SPACE.sub(" ", tidy(_PASTED.sub("", text)))


def _straight(text: str) -> str:
    """Keyboards with no handy apostrophe offer an accent or a prime."""
    return straight(text).replace("´", "'").replace("′", "'")


def _folded(text: str) -> str:
    """Return the text in lower case, with each character still in its place."""
    return text.replace("İ", "i").lower().replace("ς", "σ")


def _key(written: str) -> str:
    return " ".join(_straight(tidy(_PASTED.sub("", written))).split())


class Pronouncer:
    """Applies a dictionary to a stream of words. A word is held only while it may open one of the phrases."""

    def __init__(self, dictionary: Dictionary, on_growth: Callable[[int], None]) -> None:
        """`on_growth` is told how many characters each replacement adds."""
        self._dictionary, self._on_growth = dictionary, on_growth
        self._held: list[Word] = []

    def feed(self, word: Word) -> list[Word]:
        self._held.append(word)
        done: list[Word] = []
        while self._held:
            text, first_end = self._text(len(self._held)), len(self._text(1))
            may_wait = word.after == Break.WORD and len(self._held) < MAX_HELD_WORDS
            if may_wait and self._dictionary.opens_phrase(text, first_end):
                break
            count = self._phrase_words(text, first_end) if len(self._held) > 1 else 1
            unit, self._held = joined(self._held[:count]), self._held[count:]
            if not unit.settled and (spoken := self._dictionary.apply(unit.text)) is not unit.text:
                self._on_growth(len(spoken) - len(unit.text))
                unit = unit._replace(text=spoken)
            done.append(unit)
        return done

    def _text(self, count: int) -> str:
        return _tidied("".join([word.text for word in self._held[:count]]).strip())

    def _phrase_words(self, text: str, first_end: int) -> int:
        """Return how many of the held words the first one's entries reach into."""
        reach = max((end for _, end, _ in self._dictionary.matches(text, first_end)), default=0)
        if reach <= first_end:
            return 1
        return bisect_left(range(len(self._held)), reach, key=lambda count: len(self._text(count)))


def read_dictionary(path: Path) -> Dictionary:
    """A YAML or JSON map. Every value is read as text, so NO and 1.10 stay as they are written."""
    try:
        root = yaml.compose(read_yaml_text(path, has_levels=False), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise not_valid(path, error) from None
    if root and not isinstance(root, yaml.MappingNode):
        raise SetupError(f"{path} must be a map, with lines such as `SQL: sequel`")
    entries: dict[str, str] = {}
    for key, value in root.value if root else []:
        where = f"{path}, line {key.start_mark.line + 1}"
        if not isinstance(key.value, str) or not isinstance(value.value, str):
            raise SetupError(f"{where}: an entry is a word and its pronunciation, both plain text")
        written, spoken = _key(_scalar(key)), _scalar(value)
        if spoken in ("null", "~") and not value.style:
            raise SetupError(f"{where}: {quoted(written)} has no pronunciation; put quotes around the word null")
        if entries.setdefault(written, spoken) != spoken:
            raise SetupError(f"{where}: {quoted(written)} already has another pronunciation")
    try:
        return Dictionary(TypeAdapter(Entries).validate_python(entries))
    except ValidationError as error:
        raise SetupError(f"{path}: {first_problem(error)[1]}") from None


def _scalar(node: yaml.ScalarNode) -> str:
    # JSON may write a rare character as two escapes, which YAML leaves apart.
    text: str = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    # An editor may have curled the quotes, which YAML then takes for a part of the text.
    return text if node.style else re.sub("^[“”„‘](.*)[“”’]$", r"\1", text)
