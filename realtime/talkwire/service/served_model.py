"""One model as the server offers it: its names, its frontend, and its link to the engine."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from talkwire.service.admission import Admission
from talkwire.service.counters import Counters
from talkwire.service.engine.link import EngineLink
from talkwire.settings import Settings, naming_ignored
from talkwire.text.languages import offered_language
from talkwire.voices.clip_cache import ClipCache
from talkwire.voices.library import Library
from talkwire.voices.references import Reference, find_reference
from talkwire.voices.sources import Sources
from talkwire_engine.errors import TurnError, quoted
from talkwire_engine.interface import Frontend, TurnPlan

# Other vendors' names, which their clients send unless told otherwise. They mean this model and its default voice.
OPENAI_MODEL = re.compile(r"(tts-1(-hd)?|gpt-4o-mini-tts)(-[0-9-]+)?")
OPENAI_VOICES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split()
CARTESIA_VOICE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class ModelOptions:
    """What the operator has said about a model and its voices."""

    names: tuple[str, ...]
    library: Library
    sources: Sources = field(default_factory=Sources)
    voice_aliases: Mapping[str, str] = field(default_factory=dict)  # by names in lower case
    max_instructions: int = 500  # characters
    language: str | None = None  # of requests that name none


class Resolved(NamedTuple):
    """How a turn with some settings will be spoken."""

    plan: TurnPlan
    reference: Reference | None  # the voice to clone


class ServedModel:
    """Turns a request's names into a plan, and holds all that stands for the state of its engine."""

    def __init__(self, options: ModelOptions, frontend: Frontend, link: EngineLink, counters: Counters) -> None:
        self.options, self.frontend, self.info = options, frontend, frontend.info
        self._front_ends = counters.front_ends
        self.admission = Admission(link.ready.result().max_turns, counters)
        self.attach(link)

    @property
    def name(self) -> str:
        return self.options.names[0]

    def attach(self, link: EngineLink) -> None:
        """Begin afresh with a new run of the engine."""
        options, ready = self.options, link.ready.result()
        self.link, self.ready = link, ready
        self.admission.max_turns = ready.max_turns
        capacity = -(-ready.deploy.talker.max_cached_voices // self._front_ends)  # all hold theirs in one engine
        self.clips = ClipCache(link.send, options.sources, options.library, self.info, capacity)

    def resolve(self, settings: Settings, text_is_complete: bool = True) -> Resolved:
        """Find what the model, voice and language in `settings` mean. Every dialect's names are read in this one way.

        Raises `TurnError` if no turn could be spoken with these settings.
        """
        try:
            return self._resolve(settings, text_is_complete)
        except TurnError as error:
            raise naming_ignored(error, settings.ignored) from None

    def _resolve(self, settings: Settings, text_is_complete: bool) -> Resolved:
        self.check_name(settings.model)
        if len(settings.instructions or "") > self.options.max_instructions:
            raise TurnError(f"instructions: at most {self.options.max_instructions} characters", param="instructions")
        voice = self._voice_name(settings.voice)
        language = settings.language or self.options.language
        language = language and (offered_language(language, self.info.languages) or language)
        if (voice, language) != (settings.voice, settings.language):
            settings = settings.model_copy(update={"voice": voice, "language": language})
        reference = find_reference(settings, self.info, self.options.library)
        plan = self.frontend.prepare(settings, text_is_complete, reference.clone if reference else None)
        return Resolved(plan, reference)

    def check_name(self, name: object) -> None:
        if name is not None and name not in self.options.names and not self.is_openai_name(name):
            raise TurnError(f"this server has {self.name!r}, not {quoted(name)}", "not_found", "model")

    def is_openai_name(self, name: object) -> bool:
        return isinstance(name, str) and bool(OPENAI_MODEL.fullmatch(name)) and name not in self.options.names

    def follows(self, instructions: str) -> bool:
        """Whether the model takes these instructions. Another vendor's client has them dropped if it does not."""
        is_short = len(instructions) <= self.options.max_instructions
        return self.info.instructions and is_short and self.info.follows(instructions)

    def _voice_name(self, asked: str | None) -> str | None:
        aliases, name = self.options.voice_aliases, (asked or "default").lower()
        if name in aliases:
            return aliases[name]
        is_a_vendors = name in OPENAI_VOICES or CARTESIA_VOICE.fullmatch(name)
        if not is_a_vendors or name in self.info.voices or (self.info.clones and self.options.library.get(name)):
            return asked
        # A model with no voice of its own refuses it by name, rather than speak as whoever happens to be stored.
        return aliases.get("default", asked if self.info.needs_clip else None)
