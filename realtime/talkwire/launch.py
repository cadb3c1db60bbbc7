"""From a `Config` to a running service: for `talkwire serve`, and for any other ASGI server."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from starlette.applications import Starlette

from talkwire.chat.model import connect_chat
from talkwire.config import Config
from talkwire.logs import logger, logging_to_stderr
from talkwire.server.app import build_app
from talkwire.server.collector import collect_only_when_needed
from talkwire.service.models import Models
from talkwire.service.served_model import ModelOptions
from talkwire.service.service import Options, Service, start_service
from talkwire.service.specs import ModelSpec, describe
from talkwire.startup.access import Access, read_access
from talkwire.startup.chat import ChatServer, chat_server
from talkwire.startup.models import find_models, sharing_gpus
from talkwire.text.dictionary import read_dictionary
from talkwire.text.languages import offered_language
from talkwire.voices.library import Library
from talkwire.voices.sources import Sources
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Report


def create_app(**options: Any) -> Starlette:
    """An app that loads its models in its lifespan. `options` are those of `Config`; `host` is where it is served."""
    config = Config.checked(options)
    access = read_access(config)
    if not (access.keys or access.loopback or config.no_auth):
        raise SetupError(f"{config.host} is open to other machines: set TALKWIRE_API_KEY, api_key_file or no_auth")

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        with logging_to_stderr(config.log_turns):
            specs = find_models(config, logger.info)
            async with launch(config, specs, lambda *progress: None, access) as service:
                logger.info("%s.", describe(specs, [engine.ready.summary for engine in service.engines]))
                app.state.service = service
                yield
                await service.drain()

    return build_app(None, access, lifespan)


@asynccontextmanager
async def launch(config: Config, specs: Sequence[ModelSpec], report: Report, access: Access) -> AsyncIterator[Service]:
    """Start all that a server of one process needs."""
    async with (
        chat_server(config, specs, report) as chat,
        service_options(config, chat) as options,
        start_service(options, await sharing_gpus(config, specs, report), report, len(access.keys)) as service,
    ):
        check_model_flags(specs, service.models)
        collect_only_when_needed(service.totals)
        yield service


@asynccontextmanager
async def service_options(config: Config, chat: ChatServer | None) -> AsyncIterator[Options]:
    """Read the files that the flags name, and connect to the chat model."""
    options = Options(
        model=ModelOptions(
            library=Library(config.voices_dir),
            sources=Sources(config.allowed_local_media_path, config.allowed_media_domains),
            voice_aliases=_read_aliases(config.voice_alias),
            language=config.language,
            max_instructions=config.tts_max_instructions_length,
        ),
        dictionary=read_dictionary(config.pronunciations) if config.pronunciations else None,
        stream_as_sse=config.stream_as_sse,
        max_turns_per_key=config.max_turns_per_key,
        min_turns=config.min_turns,
        shutdown_seconds=config.shutdown_timeout,
        paced=config.pace_audio,
    )
    if not chat:
        yield options
        return
    async with connect_chat(chat.url, chat.name, chat.api_key, direct=chat.is_local) as model:
        yield replace(options, chat=model)


def _read_aliases(given: tuple[str, ...]) -> dict[str, str]:
    pairs = [each.partition("=") for each in given]
    if not all(name and voice for name, _, voice in pairs):
        raise SetupError("--voice-alias takes NAME=VOICE, such as alloy=ryan")
    return {name.lower(): voice for name, _, voice in pairs}


def check_model_flags(specs: Sequence[ModelSpec], models: Models) -> None:
    """Raise `SetupError` for a flag that the loaded models contradict."""
    options, whose = models.options, "this model" if len(models) == 1 else "this server"
    for spec, model in zip(specs, models, strict=True):
        if spec.task_type not in (None, model.info.task_type):
            which = "this" if len(models) == 1 else model.name
            raise SetupError(f"--task-type is {spec.task_type}, but {which} is a {model.info.task_type} model")
    if options.language not in (None, "auto") and not offered_language(options.language or "", models.languages):
        raise SetupError(f"--language: {whose} has {', '.join(models.languages)}, not {options.language!r}")
    for voice in options.voice_aliases.values():
        if len(owners := models.owners(voice)) > 1:
            names = ", ".join(models.distinct_name(model, voice.lower()) for model in owners)
            raise SetupError(f"--voice-alias: several models have a voice {voice!r}; name one of: {names}")
        # A clone may be stored later.
        if not (models.cloners or voice.lower() == "default" or models.find_voice(voice, list(models))):
            raise SetupError(f"--voice-alias: {whose} has no voice {voice!r}")
