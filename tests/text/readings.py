"""What the reading tests share."""

from talkwire.text.dictionary import Dictionary
from talkwire.text.reader import Reader
from talkwire.text.words import Break


def pop_all(reader):
    return list(iter(reader.pop, None))


def read(pieces, language="english", entries=None, **more):
    reader, words = Reader(True, language, Dictionary(entries or {}), **more), []
    for piece in [*pieces, Break.END]:
        reader.add(piece)
        words += pop_all(reader)
    return words


def said(text, language="english", entries=None, **more):
    """The text that reaches the model, which must be the same when it comes a character at a time."""
    words = read([text], language, entries, **more)
    assert read(list(text), language, entries, **more) == words
    for word in words:
        assert all(map(text.startswith, word.written.split(), word.places))
    return " ".join("".join(word.text + f"[{word.pause}]" * bool(word.pause) for word in words).split())


def table(text):
    return [tuple(part.strip().replace("⏎", "\n") for part in line.split(" ⇒")) for line in text.strip().splitlines()]
