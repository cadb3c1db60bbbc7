"""What a turn gives its dialect, in the order in which it is to be sent."""

from typing import NamedTuple

from talkwire.text.timing import TimedWord


class AudioChunk(NamedTuple):
    """Audio in the format that the client asked for."""

    data: bytes
    seconds: float  # that it adds; 0 for a file's header or trailer alone


class Words(NamedTuple):
    """The words that begin in the audio which follows."""

    words: list[TimedWord]


class PartStart(NamedTuple):
    """In a turn that is delivered in parts, a file of its own begins. Word times count from here."""

    text: str


class PartEnd(NamedTuple):
    """All the audio of that part has been given."""

    ran_on: bool  # whether the model missed the end of its text, and was cut


class Flushed(NamedTuple):
    """All the audio for the text before an acknowledged flush has been given."""


Marker = PartStart | PartEnd | Flushed
TurnEvent = AudioChunk | Words | Marker
