"""From a `Config` to a running service: for `talkwire serve`, and for any other ASGI server."""

import asyncio
import os
import re
import shlex
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from starlette.applications import Starlette

from talkwire.chat.model import connect_chat
from talkwire.chat.vllm import Vllm
from talkwire.config import Config, ModelEntry, ModelFlags
from talkwire.logs import logger, logging_to_stderr
from talkwire.server.app import build_app
from talkwire.server.auth import Access, is_loopback
from talkwire.server.collector import collect_only_when_needed
from talkwire.service.models import Models
from talkwire.service.served_model import ModelOptions
from talkwire.service.service import Options, Service, start_service
from talkwire.service.specs import ModelSpec, check_names, describe
from talkwire.service.supervisor import supervised
from talkwire.text.dictionary import read_dictionary
from talkwire.text.languages import offered_language
from talkwire.voices.library import Library
from talkwire.voices.sources import Sources
from talkwire_engine.config.merge import deep_merge, read_deploy, read_stage_overrides
from talkwire_engine.config.schema import Tree
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Report
from talkwire_engine.models.common.checkpoint import TorchCheckpoint
from talkwire_engine.models.common.gpu_shares import with_shares
from talkwire_engine.models.registry import find_model, models_in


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


def read_access(config: Config) -> Access:
    keys = [key.strip() for key in config.api_key or filter(None, [os.environ.get("TALKWIRE_API_KEY")])]
    if path := config.api_key_file:
        try:
            lines = [re.sub(r"(^|\s)#.*", "", line).strip() for line in path.read_text("utf-8-sig").splitlines()]
        except (OSError, UnicodeError) as error:
            raise SetupError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}") from None
        if not (listed := list(filter(None, lines))):
            raise SetupError(f"{path} holds no key")
        keys += listed
    if not all(keys):  # such as an unset variable in a script, which must not leave the server open
        raise SetupError("a key in --api-key or TALKWIRE_API_KEY is empty")
    if config.no_auth and keys:
        raise SetupError("--no-auth contradicts the key in --api-key, --api-key-file or TALKWIRE_API_KEY")
    return Access(tuple(keys), is_loopback(config.host), config.allowed_origins, config.allowed_hosts)


def find_models(config: Config, tell: Callable[[str], object]) -> list[ModelSpec]:
    """Find the models and their deploy configs, and download what is missing once all have been found."""
    specs: list[ModelSpec] = []
    for entry in config.model:
        for name, source in models_in(entry.model).items():
            specs.append(_find_model(config, entry, name, source, is_default=not specs))
    check_names(specs)
    families = {spec.checkpoint.deploy_file for spec in specs}
    if len(families) > 1 and (config.deploy_config or config.stage_overrides != "{}"):
        flag = "--deploy-config" if config.deploy_config else "--stage-overrides"
        raise SetupError(f"{flag} is for one family of models, so give it as --model-args 'MODEL {flag} …'")
    for spec in specs:
        if spec.layers.ignored:
            tell(f"No effect on {spec.names[0] if len(specs) > 1 else 'this model'}: {', '.join(spec.layers.ignored)}")
        spec.checkpoint.download_weights(spec.layers)
    return specs


def _find_model(config: Config, entry: ModelEntry, name: str, source: str, is_default: bool) -> ModelSpec:
    """A model's own flags beat the server's. The server's name and task type are those of the default model."""
    if len(config.model) > 1:  # the server's is then for all the models together
        config = config.model_copy(update={"gpu_memory_utilization": None})
    checkpoint = find_model(source)
    read = partial(read_deploy, checkpoint.deploy_file, checkpoint.deploy_schema)
    layers = read(entry.deploy_config or config.deploy_config, _deploy_flags(config))
    own = read(None, _deploy_flags(entry))
    layers = replace(layers, flags=deep_merge(layers.flags, own.flags), ignored=sorted({*layers.ignored, *own.ignored}))
    general = config if is_default else entry
    names = entry.served_model_name or general.served_model_name or (name,)
    return ModelSpec(names, checkpoint, layers, entry.task_type or general.task_type)


def _deploy_flags(given: ModelFlags) -> Tree:
    return given.deploy_flags() | read_stage_overrides(given.stage_overrides)


async def sharing_gpus(config: Config, specs: Sequence[ModelSpec], report: Report) -> Sequence[ModelSpec]:
    """Give each model that shares a GPU its part of the memory that is free now."""
    models = {
        spec.names[0]: (spec.checkpoint, spec.layers)
        for spec in specs
        if spec.may_use_gpu and isinstance(spec.checkpoint, TorchCheckpoint)
    }
    utilization = config.gpu_memory_utilization if len(config.model) > 1 else None
    if len(models) < (1 if utilization else 2):
        return specs
    report("Measuring the models", 0, 1)
    shared = await asyncio.to_thread(with_shares, models, utilization)
    report("Measuring the models", 1, 1)
    return [replace(spec, layers=shared.get(spec.names[0], spec.layers)) for spec in specs]


class ChatServer(NamedTuple):
    """Where the chat model is."""

    url: str
    name: str | None
    api_key: str | None
    is_local: bool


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


@asynccontextmanager
async def chat_server(config: Config, specs: Sequence[ModelSpec], report: Report) -> AsyncIterator[ChatServer | None]:
    """Start vLLM if --llm asks. It goes first: it takes a fixed share of the GPU, and the engines the rest."""
    if config.llm_args and (config.llm_url or not config.llm):
        raise SetupError("--llm-args is for the vLLM that --llm starts, with no --llm-url")
    if url := config.llm_url:
        key = config.llm_api_key or os.environ.get("TALKWIRE_LLM_API_KEY")
        yield ChatServer(str(url), config.llm, key, is_loopback((url.host or "").strip("[]")))
    elif config.llm:
        try:
            vllm = Vllm(config.llm, shlex.split(config.llm_args), any(spec.may_use_gpu for spec in specs))
        except ValueError as error:
            raise SetupError(f"--llm-args: {error}") from None
        report("Starting vLLM", 0, 1)
        async with supervised(vllm):
            report("Starting vLLM", 1, 1)
            yield ChatServer(vllm.url, config.llm, vllm.api_key, is_local=True)
    else:
        yield None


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
