"""One model as the server offers it: its names, its frontend, and the engine that runs it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from talkwire.service.admission import Admission
from talkwire.service.engine.link import EngineLink
from talkwire.service.metrics import TurnMetrics
from talkwire.service.served_engine import ServedEngine
from talkwire.service.specs import short_name
from talkwire.settings import Settings
from talkwire.text.languages import offered_language
from talkwire.voices.clip_cache import ClipCache
from talkwire.voices.library import Library
from talkwire.voices.references import Reference, find_reference
from talkwire.voices.sources import Sources
from talkwire_engine.errors import TurnError
from talkwire_engine.interface import Frontend, TurnPlan
from talkwire_engine.messages import Ready


@dataclass(frozen=True)
class ModelOptions:
    """What the operator has said about voices and languages. It holds for all the models."""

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
    """Knows the names of one model and of its voices, and turns a request's settings into its plan."""

    def __init__(
        self,
        names: tuple[str, ...],
        options: ModelOptions,
        frontend: Frontend,
        engine: ServedEngine,
        metrics: TurnMetrics,
    ) -> None:
        self.names, self.name, self.short_name = names, names[0], short_name(names[0])
        self.options, self.frontend, self.info = options, frontend, frontend.info
        self.engine, self.metrics = engine, metrics
        # From each name of a built-in voice, in lower case, to what the frontend calls that voice.
        self.own_voices = dict.fromkeys(map(str.lower, self.info.default_voice_names), "default")
        self.own_voices |= {voice: voice for voice in self.info.voices}

    @property
    def link(self) -> EngineLink:
        return self.engine.link

    @property
    def ready(self) -> Ready:
        return self.engine.ready

    @property
    def admission(self) -> Admission:
        return self.engine.admission

    @property
    def clips(self) -> ClipCache:
        return self.engine.clips

    def resolve(self, settings: Settings, voice: str | None, text_is_complete: bool = True) -> Resolved:
        """Plan a turn in `voice`, as `Models.choose` named it. Raises `TurnError` for a wrong setting."""
        if len(settings.instructions or "") > self.options.max_instructions:
            raise TurnError(f"instructions: at most {self.options.max_instructions} characters", param="instructions")
        language = self.language(settings.language or self.options.language) or settings.language
        if (voice, language) != (settings.voice, settings.language):
            settings = settings.model_copy(update={"voice": voice, "language": language})
        reference = find_reference(settings, self.info, self.options.library)
        plan = self.frontend.prepare(settings, text_is_complete, reference.clone if reference else None)
        return Resolved(plan, reference)

    def language(self, asked: str | None) -> str | None:
        """Return this model's name for a language's code or name, or None if it does not speak it."""
        return offered_language(asked, self.info.languages) if asked else None

    def follows(self, instructions: str) -> bool:
        """Whether the model takes these instructions. Another vendor's client has them dropped if it does not."""
        is_short = len(instructions) <= self.options.max_instructions
        return self.info.instructions and is_short and self.info.follows(instructions)
