"""How a turn's text is read and cut, given its request, its model and its dialect."""

import math
from dataclasses import dataclass

from talkwire.settings import Settings
from talkwire.text.dictionary import Dictionary
from talkwire.text.reader import Reader
from talkwire.text.segmenter import Rules
from talkwire.text.words import Break
from talkwire_engine.interface import ModelInfo, TurnPlan


@dataclass(frozen=True)
class TurnOptions:
    """What a turn must know of the server and the dialect around it."""

    async_chunk: bool = True
    streamed: bool = True
    has_listener: bool = True  # if not, it is made on spare capacity
    held_seconds: float = 0.0  # of audio, inside the output's filters
    dictionary: Dictionary | None = None
    waits_for_clip: bool = False
    parts: Break | None = None  # if given, the audio comes in parts that end at such breaks; `END` makes one part


def make_reader(settings: Settings, plan: TurnPlan, info: ModelInfo, options: TurnOptions) -> Reader:
    """Return the reader of a turn's text."""
    dictionary = None if settings.verbatim else Dictionary(settings.pronunciations or {}, options.dictionary)
    cleans = settings.clean_text and not settings.verbatim
    pronounceable = None if settings.verbatim else info.pronounceable
    return Reader(cleans, plan.language, dictionary, info.sounds, info.languages, pronounceable)


def segment_rules(settings: Settings, plan: TurnPlan, options: TurnOptions) -> Rules:
    """Return how a turn's text may be cut."""
    # A model that invents a voice for each generation keeps its text in one, whatever parts were asked for.
    splits = options.parts in (Break.CLAUSE, Break.SENTENCE)
    return Rules(
        # With no audio until a segment ends, an early start gains nothing. A part must know its text at its start.
        grows=plan.grows and options.async_chunk and not splits,
        cuts_freely=plan.keeps_voice and not settings.as_is,
        target_bytes=math.inf if settings.as_is else plan.target_bytes,
        max_bytes=math.inf if settings.as_is else plan.max_bytes,
        short_start=plan.short_start and not splits,
        split_at=options.parts if splits and plan.keeps_voice else None,
        speed=settings.speed,
        min_bytes=0 if settings.as_is else plan.min_bytes,
    )
