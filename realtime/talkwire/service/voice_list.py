"""The voices of all the models as one list, in which each name chooses its model."""

from collections import Counter
from typing import Any, NamedTuple

from talkwire.service.models import Models, able_to_clone
from talkwire.service.served_model import ServedModel
from talkwire.voices.voice_file import Voice
from talkwire_engine.errors import TurnError, quoted


class ListedVoice(NamedTuple):
    """A name that a request may give as its voice, and the model that then speaks."""

    name: str
    is_stored: bool
    model: ServedModel


async def listed_voices(models: Models) -> list[ListedVoice]:
    """Return `all_voices`, with those that are stored now."""
    stored = (await models.options.library.listing()).voices if models.cloners else []
    return all_voices(models, stored)


async def find_listed(models: Models, name: str) -> ListedVoice:
    """Return the voice that a name means, whether or not that is its name in the list. Raises `TurnError`."""
    for voice in await listed_voices(models):
        if voice.name.casefold() == name.casefold():
            return voice
    choices = models.find_voice(name, list(models))
    if len(choices) != 1:
        raise TurnError(f"there is no voice {quoted(name)}", "not_found", "id")
    return ListedVoice(name, choices[0].is_stored, choices[0].model)


def all_voices(models: Models, stored: list[Voice]) -> list[ListedVoice]:
    """Return the default voice, each model's own voices, and then the stored ones."""
    default = models.likely()
    has_default = not default.info.needs_clip or "default" in models.options.voice_aliases
    listed = [ListedVoice("default", False, default)] if has_default else []
    for model in models:
        if not (_own_names(model) or model.info.needs_clip or model is default):  # it has no other name to go by
            listed.append(ListedVoice(models.distinct_name(model, "default"), False, model))
    return listed + _named_voices(models, stored)


def _own_names(model: ServedModel) -> list[str]:
    """A Piper voice may call itself "default", which in a request means the server's default."""
    return [voice for voice in model.info.voices if voice != "default"]


def _named_voices(models: Models, stored: list[Voice]) -> list[ListedVoice]:
    """Return the built-in and stored voices. One whose name is ambiguous is listed by a longer one."""
    voices = [ListedVoice(voice, False, model) for model in models for voice in _own_names(model)]
    meanings = Counter(name for model in models for name in model.own_voices)
    for each in stored:
        cloners = [model for model in models.cloners if each.name.lower() not in model.own_voices]
        if able := able_to_clone(cloners, each.speaker_embedding, each.ref_text):
            voices.append(ListedVoice(each.name, True, able[0]))
            meanings[each.name.lower()] += 1
    taken = {each.name.lower() for each in stored}
    return [
        voice._replace(name=models.distinct_name(voice.model, voice.name, taken))
        if meanings[voice.name.lower()] > 1
        else voice
        for voice in voices
    ]


def described_models(models: Models, voices: list[ListedVoice]) -> list[dict[str, Any]]:
    """Say what each model can do, and which of `voices` it has. Every model that clones has the stored ones."""
    own: dict[ServedModel, list[str]] = {model: [] for model in models}
    stored: list[str] = []
    for voice in voices:
        (stored if voice.is_stored else own[voice.model]).append(voice.name)
    return [
        {"id": model.name, "voices": own[model] + (stored if model.info.clones else []), **abilities(model)}
        for model in models
    ]


def abilities(model: ServedModel) -> dict[str, Any]:
    """Return what clients are told of a model, beside its name and its voices."""
    info = model.info
    return {
        "languages": info.languages,
        "task_type": info.task_type,
        "instructions": info.instructions,
        "growing_text": info.growing_text,
        "clones": info.clones,
        "needs_clip": info.needs_clip,
        "needs_instructions": info.needs_instructions,
    }
