"""Word times as ElevenLabs gives them: a start and an end for each character."""

from collections.abc import AsyncIterator
from typing import NamedTuple

import regex

from talkwire.dialects.common.vendors import base64_pieces
from talkwire.service.live_turn import LiveTurn
from talkwire.text.gapless_words import GaplessWords
from talkwire.text.timing import TimedWord
from talkwire.turn.events import AudioChunk, Words

_UNSPACED_SCRIPT = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")


class Character(NamedTuple):
    """One character, with its times in milliseconds from the turn's start."""

    text: str
    start: int
    end: int


def milliseconds(seconds: float) -> int:
    return round(1000 * seconds)


def spread(text: str, start: int, end: int) -> list[Character]:
    """Share a stretch of time evenly among a text's characters."""
    edges = [start + (end - start) * index // len(text) for index in range(len(text))]
    return list(map(Character, text, edges, [*edges[1:], end]))


def spaced_characters(words: list[TimedWord], space_every_word: bool = True) -> list[Character]:
    """Follow each word with a space, since Pipecat releases a word only at one.

    Without `space_every_word`, scripts that are written with no spaces get none.
    """
    characters = []
    for word in words:
        end = milliseconds(word.end)
        characters += spread(word.text, milliseconds(word.start), end)
        if space_every_word or not _UNSPACED_SCRIPT.search(word.text):
            characters.append(Character(" ", end, end))
    return characters


def exact_characters(text: str, words: list[TimedWord], audio_seconds: float) -> list[Character]:
    """Time every character of `text`, so that the two can share an index. What lies between words takes the pauses."""
    characters: list[Character] = []
    reached, audio_end = 0, milliseconds(audio_seconds)
    for word in words:
        start, end = (min(milliseconds(seconds), audio_end) for seconds in (word.start, word.end))
        characters += spread(text[len(characters) : max(word.text_end - len(word.text), 0)], reached, start)
        characters += spread(text[len(characters) : word.text_end], start, end)
        reached = end
    return characters + spread(text[len(characters) :], reached, audio_end)


async def timed_audio(turn: LiveTurn, gapless: GaplessWords) -> AsyncIterator[tuple[str, list[TimedWord]]]:
    """Yield audio in base64, with the words that begin in it. Raises `TurnError` if the turn fails or is cut."""
    words: list[TimedWord] = []
    async for event in turn.events():
        if isinstance(event, Words):
            words += gapless.words(event.words)
        elif isinstance(event, AudioChunk):
            for piece in base64_pieces(event.data):
                yield piece, words
                words = []
    if words:
        yield "", words
    turn.raise_for_runaways()


def in_seconds(characters: list[Character]) -> dict[str, object]:
    """Return an alignment for HTTP."""
    return {
        "characters": [each.text for each in characters],
        "character_start_times_seconds": [each.start / 1000 for each in characters],
        "character_end_times_seconds": [each.end / 1000 for each in characters],
    }


def counted_from(origin: int, characters: list[Character]) -> dict[str, object]:
    """Return an alignment for the sockets, with its times counted from `origin`."""
    return {
        "chars": [each.text for each in characters],
        "charStartTimesMs": [each.start - origin for each in characters],
        "charDurationsMs": [each.end - each.start for each in characters],
    }
