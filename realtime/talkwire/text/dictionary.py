"""A pronunciation dictionary: words and phrases, and what to say in their place."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import regex
import yaml
from pydantic import Field, StringConstraints, TypeAdapter, ValidationError

from talkwire.text.markup.characters import straight, tidy
from talkwire.text.words import Break, Word, joined
from talkwire_engine.errors import SetupError, first_problem, quoted

MAX_REQUEST_ENTRIES = 1000
Entries = dict[
    Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=64)],
    Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)],
]
RequestEntries = Annotated[Entries, Field(max_length=MAX_REQUEST_ENTRIES)]

# Where an entry may begin or end: anywhere but inside a word of a script that has spaces.
_SPACED = r"[\p{L}\p{N}\p{M}--\p{Han}--\p{Hiragana}--\p{Katakana}--\p{Thai}]"
_EDGE = regex.compile(rf"(?<!{_SPACED})|(?!{_SPACED})", regex.V1)


class Dictionary:
    """An entry in lower case matches in any case. One with a capital matches only as it is written."""

    def __init__(self, entries: Mapping[str, str], under: "Dictionary | None" = None) -> None:
        self._entries = {_key(written): " ".join(spoken.split()) for written, spoken in entries.items()}
        self._under = under
        self._longest: int = max(under._longest if under else 0, *map(len, self._entries), 0)
        phrases = [written.lower().split() for written in self._entries]
        self._openings = {" ".join(words[:count]) for words in phrases for count in range(1, len(words))}

    def __bool__(self) -> bool:
        return self._longest > 0

    def opens_phrase(self, text: str) -> bool:
        return straight(text).lower() in self._openings or bool(self._under and self._under.opens_phrase(text))

    def lookup(self, text: str) -> str | None:
        found = self._entries.get(text) or self._entries.get(text.lower())
        return found or (self._under.lookup(text) if self._under else None)

    def apply(self, text: str) -> str:
        """Replace entries, from the left and the longest first."""
        edges = [edge.start() for edge in _EDGE.finditer(text)]
        result, done, plain = [], 0, straight(text)
        for index, start in enumerate(edges):
            ends = [end for end in edges[index + 1 : index + 1 + self._longest] if end - start <= self._longest]
            for end in reversed(ends) if start >= done else ():
                if spoken := self.lookup(plain[start:end]):
                    result += [text[done:start], spoken]
                    done = end
                    break
        return "".join(result) + text[done:]


def _key(written: str) -> str:
    return " ".join(straight(tidy(written)).split())


class Pronouncer:
    """Applies a dictionary to a stream of words. A word is held only while it may open one of the phrases."""

    def __init__(self, dictionary: Dictionary) -> None:
        self._dictionary = dictionary
        self._held: list[Word] = []

    def feed(self, word: Word) -> list[Word]:
        self._held.append(word)
        done: list[Word] = []
        while self._held and not (word.after == Break.WORD and self._dictionary.opens_phrase(self._bare())):
            count = next((count for count in range(len(self._held), 1, -1) if self._is_phrase(count)), 1)
            unit, self._held = joined(self._held[:count]), self._held[count:]
            done.append(unit if unit.settled else unit._replace(text=self._dictionary.apply(unit.text)))
        return done

    def _bare(self) -> str:
        return joined(self._held).text.lstrip(" \"'(“‘").rstrip()

    def _is_phrase(self, count: int) -> bool:
        """Whether an entry reaches from the first held word into the last of these."""
        apply, words = self._dictionary.apply, self._held[:count]
        whole = apply(joined(words).text)
        return all(whole != apply(joined(words[:cut]).text) + apply(joined(words[cut:]).text) for cut in (1, count - 1))


def read_dictionary(path: Path) -> Dictionary:
    """A YAML or JSON map. Every value is read as text, so NO and 1.10 stay as they are written."""
    try:
        with path.open("rb") as stream:
            root = yaml.compose(stream, yaml.BaseLoader)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise SetupError(f"{path} is not valid YAML or JSON in UTF-8: {error}") from None
    if root and not isinstance(root, yaml.MappingNode):
        raise SetupError(f"{path} must be a map, with lines such as `SQL: sequel`")
    entries: dict[str, str] = {}
    for key, value in root.value if root else []:
        where = f"{path}, line {key.start_mark.line + 1}"
        if not isinstance(key.value, str) or not isinstance(value.value, str):
            raise SetupError(f"{where}: an entry is a word and its pronunciation, both plain text")
        # JSON may write a rare character as two escapes, which YAML leaves apart.
        written, spoken = (
            node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for node in (key, value)
        )
        if spoken in ("null", "~") and not value.style:
            raise SetupError(f"{where}: {quoted(written)} has no pronunciation; put quotes around the word null")
        if entries.setdefault(written, spoken) != spoken:
            raise SetupError(f"{where}: {quoted(written)} already has another pronunciation")
    try:
        return Dictionary(TypeAdapter(Entries).validate_python(entries))
    except ValidationError as error:
        raise SetupError(f"{path}: {first_problem(error)[1]}") from None
