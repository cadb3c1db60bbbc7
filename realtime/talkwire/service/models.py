"""The served models, and which of them speaks a request. Every dialect's names are read in this one way."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from talkwire.service.served_model import ModelOptions, Resolved, ServedModel
from talkwire.settings import Settings, naming_ignored
from talkwire.voices.voice_file import Voice
from talkwire_engine.errors import TurnError, quoted
from talkwire_engine.models.common.choices import MAX_LISTED

# Other vendors' names, which their clients send unless told otherwise. They ask for no model or voice in particular.
OPENAI_MODEL = re.compile(r"(tts-1(-hd)?|gpt-4o-mini-tts)(-[0-9-]+)?")
OPENAI_VOICES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split()
CARTESIA_VOICE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
NOTHING_ASKED = Settings.model_validate({})


class Choice(NamedTuple):
    """A model, and its own name for the voice that was asked for."""

    model: ServedModel
    voice: str | None
    is_stored: bool = False

    def resolve(self, settings: Settings, text_is_complete: bool = True) -> Resolved:
        """Plan the turn. Raises `TurnError` for a wrong setting."""
        try:
            return self.model.resolve(settings, self.voice, text_is_complete)
        except TurnError as error:
            raise naming_ignored(error, settings.ignored) from None


class Models:
    """The models in the order in which they were given. The first is the default."""

    def __init__(self, models: Sequence[ServedModel], options: ModelOptions) -> None:
        self._models, self.options, self.default = models, options, models[0]
        self._by_name = {name: model for model in models for name in model.names}
        self._by_short_name = {model.short_name.lower(): model for model in models}
        self.names = list(self._by_name)
        self.languages = list(dict.fromkeys(language for model in models for language in model.info.languages))
        self.cloners = [model for model in models if model.info.clones]

    def __iter__(self) -> Iterator[ServedModel]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def choose(self, settings: Settings) -> Choice:
        """Choose by `model`, else by the clip or `voice`, else by `task_type` and `language`, else the first.

        Raises `TurnError` if a name is unknown or ambiguous. Where only one model is in question, a wrong setting is
        left for that model to refuse.
        """
        models = self.named(settings.model)
        if settings.ref_audio or settings.speaker_embedding:  # a clip beats a voice's name
            cloners = able_to_clone(models, settings.speaker_embedding, settings.ref_text)
            return Choice(self._best(cloners or models[:1], settings), settings.voice)
        asked = settings.voice or "default"
        voice = asked if asked.lower() == "default" else self.options.voice_aliases.get(asked.lower(), asked)
        if voice.lower() == "default":
            return self._default_voice(models, settings)
        if choices := self.find_voice(voice, models):
            return self._only(choices, voice, settings)
        if voice == asked and (voice.lower() in OPENAI_VOICES or CARTESIA_VOICE.fullmatch(voice.lower())):
            choice = self._default_voice(models, settings)
            # A model with no voice of its own refuses it by name, rather than speak as whoever happens to be stored.
            return choice if choice.voice or not choice.model.info.needs_clip else Choice(choice.model, voice)
        return self._unknown_voice(voice, models)

    def likely(self, settings: Settings = NOTHING_ASKED) -> ServedModel:
        """Return the model for a dialect to fit its settings to. It never raises: opening the turn does that."""
        try:
            return self.choose(settings).model
        except TurnError:
            return self.get(settings.model) or self.default

    def get(self, name: object) -> ServedModel | None:
        """Return the model with this name, whole or short."""
        if not isinstance(name, str):
            return None
        return self._by_name.get(name) or self._by_short_name.get(name.lower())

    def named(self, name: object) -> Sequence[ServedModel]:
        """Return the models that a request's `model` leaves to choose from. Raises `TurnError` if it is unknown."""
        if model := self.get(name):
            return [model]
        if name is None or self.is_openai_name(name):
            return self._models
        raise self.unknown_model(name)

    def unknown_model(self, name: object) -> TurnError:
        names = _listed(repr(model.name) for model in self._models)
        return TurnError(f"this server has {names}, not {quoted(name)}", "not_found", "model")

    def is_openai_name(self, name: object) -> bool:
        return isinstance(name, str) and bool(OPENAI_MODEL.fullmatch(name)) and not self.get(name)

    def owners(self, voice: str) -> list[ServedModel]:
        """Return the models that have a built-in voice of this name."""
        return [model for model in self._models if voice.lower() in model.own_voices]

    def find_voice(self, name: str, models: Sequence[ServedModel]) -> list[Choice]:
        """Return all that a name can mean among `models`: a built-in voice, a stored one, or `MODEL:VOICE`."""
        lower = name.lower()
        choices = [Choice(model, model.own_voices[lower]) for model in models if lower in model.own_voices]
        cloners = [model for model in models if model.info.clones and lower not in model.own_voices]
        if cloners and (stored := self._stored(name, is_built_in=bool(choices))):
            able = able_to_clone(cloners, stored.speaker_embedding, stored.ref_text)
            choices += [Choice(model, name, is_stored=True) for model in able]
        prefix, _, voice = name.partition(":")
        model = self._by_short_name.get(prefix.lower())
        if choices or not (voice and model and model in models):
            return choices
        return [Choice(model, None)] if voice.lower() == "default" else self.find_voice(voice, [model])

    def distinct_name(self, model: ServedModel, voice: str, stored: Container[str] = ()) -> str:
        """Return a name for one of a model's voices that no other model has, nor `stored`, which is in lower case."""
        if model.info.voices == [voice]:
            for name in model.info.default_voice_names:
                if self.owners(name) == [model] and name.lower() != voice and name.lower() not in stored:
                    return name
        return f"{model.short_name}:{voice}"

    def _stored(self, name: str, is_built_in: bool) -> Voice | None:
        """A library that cannot be read must not silence the built-in voices."""
        try:
            return self.options.library.get(name)
        except TurnError:
            if is_built_in:
                return None
            raise

    def _default_voice(self, models: Sequence[ServedModel], settings: Settings) -> Choice:
        fitting = self._fitting(models, settings)
        if (alias := self.options.voice_aliases.get("default", "default")).lower() != "default":
            if choices := self.find_voice(alias, fitting):
                return choices[0]
            if not self.find_voice(alias, self._models):  # a clone that has not been stored yet
                return self._unknown_voice(alias, fitting)
        with_a_voice = [model for model in fitting if not model.info.needs_clip]
        return Choice(self._best(with_a_voice or fitting, settings), None)

    def _only(self, choices: list[Choice], voice: str, settings: Settings) -> Choice:
        """Return the one choice that the other settings leave. A stored voice is the same whichever model clones it."""
        fitting = self._fitting([choice.model for choice in choices], settings)
        choices = [choice for choice in choices if choice.model in fitting]
        if len(choices) > 1 and not all(choice.is_stored for choice in choices):
            names = _listed(self.distinct_name(choice.model, voice.lower()) for choice in choices)
            raise TurnError(f"several models have a voice {quoted(voice)}; ask for one of: {names}", param="voice")
        return choices[0]

    def _unknown_voice(self, voice: str, models: Sequence[ServedModel]) -> Choice:
        if len(models) > 1:
            own = [(model, each) for model in models for each in model.info.voices]
            names = (each if len(self.owners(each)) == 1 else self.distinct_name(model, each) for model, each in own)
            stored = "; GET /v1/audio/voices also lists the stored ones" if self.cloners else ""
            problem = f"unknown voice {quoted(voice)}; this server has: {_listed(['default', *names])}{stored}"
            raise TurnError(problem, param="voice")
        if elsewhere := self.find_voice(voice, self._models):
            others = _listed(repr(choice.model.name) for choice in elsewhere)
            raise TurnError(f"{quoted(voice)} is a voice of {others}, not of {models[0].name!r}", param="voice")
        return Choice(models[0], voice)

    def _best(self, models: Sequence[ServedModel], settings: Settings) -> ServedModel:
        """Return the first model that fits the settings, or the first that also speaks the server's own language."""
        fitting = self._fitting(models, settings)
        if settings.language or not self.options.language:
            return fitting[0]
        return (_speaking(fitting, self.options.language) or fitting)[0]

    def _fitting(self, models: Sequence[ServedModel], settings: Settings) -> Sequence[ServedModel]:
        """Return those of the task type and language that were asked for. Raises `TurnError` if several have none."""
        if settings.x_vector_only_mode:
            models = [model for model in models if model.info.clones_sound_alone] or models
        if len(models) > 1 and (task_type := settings.task_type):
            offered = _listed(dict.fromkeys(model.info.task_type for model in models))
            if not (models := _doing(models, task_type)):
                raise TurnError(f"task_type is {task_type}, but the choices are: {offered}", param="task_type")
        if len(models) > 1 and (language := settings.language or "auto").lower() != "auto":
            if speaking := _speaking(models, language):
                return speaking
            offered = _listed(sorted({name for model in models for name in model.info.languages}))
            raise TurnError(f"unknown language {quoted(language)}; the choices are: auto, {offered}", param="language")
        return models


def _doing(models: Sequence[ServedModel], task_type: str) -> list[ServedModel]:
    """Return the models that were made for a task, or else those that do every task."""
    made_for_it = [model for model in models if model.info.task_type == task_type]
    return made_for_it or [model for model in models if model.info.does_every_task]


def _speaking(models: Sequence[ServedModel], language: str) -> list[ServedModel]:
    """Return the models that speak a language, or only those with its region's accent, as for `en-GB`."""
    speaking = [model for model in models if model.language(language)]
    locale = language.replace("-", "_").lower()
    return [model for model in speaking if model.info.locale.lower() == locale] or speaking


def able_to_clone(
    models: Sequence[ServedModel], embedding: Sequence[float] | None, transcript: str | None
) -> list[ServedModel]:
    """Return the models that can use an embedding, or else a clip. If none can, return all that clone, to say why."""
    cloners = [model for model in models if model.info.clones]
    if embedding:
        return [model for model in cloners if model.info.embedding_size == len(embedding)] or cloners
    has_transcript = bool(transcript and transcript.strip())
    return [model for model in cloners if has_transcript or model.info.clones_sound_alone] or cloners


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    return ", ".join(every[:MAX_LISTED]) + (", …" if len(every) > MAX_LISTED else "")
