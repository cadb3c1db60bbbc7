"""`--model-args`: flags for one of several models, as a string that begins with that model."""

import os
import shlex
from typing import Any

import typer

from talkwire.config import ModelFlags
from talkwire_engine.errors import SetupError


def model_entries(context: typer.Context, models: list[str], model_args: list[str]) -> list[dict[str, Any]]:
    """Return each model with its own flags, as `Config` takes them. Raises `SetupError`."""
    entries: list[dict[str, Any]] = [{"model": model} for model in models]
    for given in model_args:
        try:
            # The shell has not looked inside the quotes.
            name, *words = map(os.path.expanduser, shlex.split(given) or [""])
        except ValueError as error:
            raise SetupError(f"--model-args: {error}") from None
        entries[_place_of(name, models)] |= _flags(context, words)
    return entries


def _place_of(name: str, models: list[str]) -> int:
    """A model is named whole, or by any part of its name that no other has."""
    expanded = list(map(os.path.expanduser, models))
    places = [place for place, model in enumerate(expanded) if model == name]
    places = places or [place for place, model in enumerate(expanded) if name and name.lower() in model.lower()]
    if len(places) != 1:
        raise SetupError(
            f"--model-args must begin with one of {', '.join(models)}, or a part of just one; not {name!r}"
        )
    return places[0]


def _flags(context: typer.Context, words: list[str]) -> dict[str, Any]:
    """Parse the words as the command itself does, and return the flags that they give."""
    parsed = context.command.make_context(context.command_path, words)
    sources = {name: parsed.get_parameter_source(name) for name in parsed.params}
    given = [name for name, source in sources.items() if source and source.name == "COMMANDLINE"]
    for name in given:
        if name not in ModelFlags.model_fields:
            what = "a second model" if name == "model" else f"--{name.replace('_', '-')}, which is for the whole server"
            raise SetupError(f"--model-args cannot take {what}")
    return {name: parsed.params[name] for name in given}
