"""Checks that every model's frontend makes on a turn's settings."""

from talkwire_engine.errors import TurnError, quoted
from talkwire_engine.interface import ModelInfo, VoiceSettings

MAX_LISTED = 30


def choose(setting: str, value: str | None, offered: list[str], unset: str) -> str | None:
    """The offered name that `value` means, in any case, or None if it is not given or is the word `unset`."""
    if not value or value.lower() == unset:
        return None
    if value.lower() not in offered:
        names = ", ".join([unset, *offered[:MAX_LISTED]]) + (", …" if len(offered) > MAX_LISTED else "")
        raise TurnError(f"unknown {setting} {quoted(value)}; this model has: {names}", param=setting)
    return value.lower()


def refuse(settings: VoiceSettings, *names: str, because: str) -> None:
    for name in names:
        if getattr(settings, name):
            raise TurnError(f"{name} cannot take effect: {because}", param=name)


def check_task(settings: VoiceSettings, info: ModelInfo) -> None:
    if settings.task_type not in (None, info.task_type):
        raise TurnError(f"task_type is {settings.task_type}, but this is a {info.task_type} model", param="task_type")
