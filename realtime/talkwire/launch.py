"""From a `Config` to a running service: for `talkwire serve`, and for any other ASGI server."""

import os
import re
import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from starlette.applications import Starlette

from talkwire.chat.model import connect_chat
from talkwire.chat.vllm import Vllm
from talkwire.config import Config
from talkwire.logs import logger, logging_to_stderr
from talkwire.server.app import build_app
from talkwire.server.auth import Access, is_loopback
from talkwire.service.counters import Counters
from talkwire.service.served_model import ModelOptions
from talkwire.service.service import Options, Service, start_service
from talkwire.service.supervisor import supervised
from talkwire.text.dictionary import read_dictionary
from talkwire.voices.library import Library
from talkwire.voices.sources import Sources
from talkwire_engine.config.merge import DeployLayers, deep_merge, read_deploy, read_stage_overrides
from talkwire_engine.core.gc_tuning import tune_gc
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Checkpoint, Report
from talkwire_engine.models.registry import find_model


def create_app(**options: Any) -> Starlette:
    """An app that loads its model in its lifespan. `options` are those of `Config`; `host` is where it is served."""
    config = Config.checked(options)
    access = read_access(config)
    if not (access.keys or access.loopback or config.no_auth):
        raise SetupError(f"{config.host} is open to other machines: set TALKWIRE_API_KEY, api_key_file or no_auth")

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        with logging_to_stderr(config.log_turns):
            async with launch(config, *find_checkpoint(config, logger.info), lambda *progress: None, access) as service:
                logger.info("%s is running %s.", config.model, service.model.ready.summary)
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


def find_checkpoint(config: Config, tell: Callable[[str], object]) -> tuple[Checkpoint, DeployLayers]:
    """Find the model and its deploy config, and download what is missing."""
    flags = deep_merge(config.deploy_flags(), read_stage_overrides(config.stage_overrides))
    checkpoint = find_model(config.model)
    layers = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, config.deploy_config, flags)
    if layers.ignored:
        tell(f"No effect on this model: {', '.join(layers.ignored)}")
    checkpoint.download_weights(layers)
    return checkpoint, layers


class ChatServer(NamedTuple):
    """Where the chat model is."""

    url: str
    name: str | None
    api_key: str | None
    is_local: bool


@asynccontextmanager
async def launch(
    config: Config, checkpoint: Checkpoint, layers: DeployLayers, report: Report, access: Access
) -> AsyncIterator[Service]:
    """Start all that a server of one process needs."""
    async with chat_server(config, layers, report) as chat, service_options(config, chat) as options:
        counters = Counters(keys=len(access.keys))
        async with start_service(options, checkpoint, layers, report, counters) as service:
            check_model_flags(config, service)
            tune_gc()
            yield service


@asynccontextmanager
async def service_options(config: Config, chat: ChatServer | None) -> AsyncIterator[Options]:
    """Read the files that the flags name, and connect to the chat model."""
    options = Options(
        model=ModelOptions(
            names=config.served_model_name or (config.model,),
            library=Library(config.voices_dir),
            sources=Sources(config.allowed_local_media_path, config.allowed_media_domains),
            voice_aliases=_read_aliases(config.voice_alias),
            max_instructions=config.tts_max_instructions_length,
        ),
        dictionary=read_dictionary(config.pronunciations) if config.pronunciations else None,
        stream_as_sse=config.stream_as_sse,
        max_turns_per_key=config.max_turns_per_key,
        shutdown_seconds=config.shutdown_timeout,
        paced=config.pace_audio,
    )
    if not chat:
        yield options
        return
    async with connect_chat(chat.url, chat.name, chat.api_key, direct=chat.is_local) as model:
        yield replace(options, chat=model)


def may_use_gpu(layers: DeployLayers) -> bool:
    return bool(layers.resolve().model_dump().get("device", "cpu") != "cpu")


@asynccontextmanager
async def chat_server(config: Config, layers: DeployLayers, report: Report) -> AsyncIterator[ChatServer | None]:
    """Start vLLM if --llm asks. It goes first: it takes a fixed share of the GPU, and the engine the rest."""
    if config.llm_args and (config.llm_url or not config.llm):
        raise SetupError("--llm-args is for the vLLM that --llm starts, with no --llm-url")
    if url := config.llm_url:
        key = config.llm_api_key or os.environ.get("TALKWIRE_LLM_API_KEY")
        yield ChatServer(str(url), config.llm, key, is_loopback((url.host or "").strip("[]")))
    elif config.llm:
        try:
            vllm = Vllm(config.llm, shlex.split(config.llm_args), may_use_gpu(layers))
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


def check_model_flags(config: Config, service: Service) -> None:
    """Raise `SetupError` for a flag that the loaded model contradicts."""
    info = service.model.info
    if config.task_type not in (None, info.task_type):
        raise SetupError(f"--task-type is {config.task_type}, but this is a {info.task_type} model")
    for voice in service.model.options.voice_aliases.values():
        if not info.clones and voice.lower() not in ("default", *info.voices):  # a clone may be stored later
            raise SetupError(f"--voice-alias: this model has no voice {voice!r}")
