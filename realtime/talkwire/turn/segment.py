"""The one generation that a turn has in progress, and the limits on its size."""

import sys
from dataclasses import dataclass, field
from itertools import accumulate

from talkwire.settings import Settings
from talkwire.text.long_words import halves
from talkwire.text.segmenter import SegmentText
from talkwire.text.timing import Timeline
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import TextEncoder, TurnPlan
from talkwire_engine.messages import Open

MAX_CHARACTERS_A_TOKEN = 8  # on average, in any text that can be spoken
TOO_LONG = "the text is too long to be spoken as one segment"


@dataclass
class OpenSegment:
    """A segment as its turn knows it."""

    encoder: TextEncoder
    timeline: Timeline
    opened_at: float
    tokens: list[int] = field(default_factory=list)
    request: Open | None = None  # the engine knows of the segment from its first token on
    closed: bool = False
    frames: int = 0
    allowed_frames: int = 0
    is_retry: bool = False


def check_text(text: str, plan: TurnPlan) -> None:
    """Refuse what is plainly too long before it is tokenised, which would hold up the event loop."""
    characters_a_token = MAX_CHARACTERS_A_TOKEN if plan.pass_tokens == sys.maxsize else 1  # those are phonemes
    if len(text) > plan.max_tokens and len("".join(text.split())) > characters_a_token * plan.max_tokens:
        raise TurnError(TOO_LONG, "too_large")


def check_tokens(count: int, plan: TurnPlan, settings: Settings) -> None:
    """Raise `TurnError` if a segment of so many tokens, and the frames that it must make, do not fit the model."""
    if count > plan.max_tokens:
        raise TurnError(TOO_LONG, "too_large")
    room = min(plan.max_tokens - count, plan.max_frames)
    if settings.ignore_eos and (settings.max_new_tokens or 0) > room:
        raise TurnError(f"max_new_tokens: one segment holds at most {room} frames here", param="max_new_tokens")


def in_two(piece: SegmentText) -> tuple[SegmentText, SegmentText]:
    """Cut a segment's text at the best stop near its middle, or inside a word that is most of it."""
    words, size = piece.words, len(piece.text)
    ends = list(accumulate(len(word.text) for word in words))
    if near := [index for index, end in enumerate(ends[:-1]) if size / 4 <= end <= 3 * size / 4]:
        count = 1 + max(near, key=lambda index: (words[index].after, -abs(2 * ends[index] - size)))
        return SegmentText(words[:count], closes=True), SegmentText(words[count:], closes=True)
    index = next(index for index, end in enumerate(ends) if end > size // 2)
    head, tail = halves(words[index])
    return SegmentText([*words[:index], head], closes=True), SegmentText([tail, *words[index + 1 :]], closes=True)
