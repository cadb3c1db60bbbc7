"""Finds the chat model's server, or starts one."""

import os
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from talkwire.chat.vllm import Vllm
from talkwire.config import Config
from talkwire.service.specs import ModelSpec
from talkwire.service.supervisor import supervised
from talkwire.startup.access import is_loopback
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Report


class ChatServer(NamedTuple):
    """Where the chat model is."""

    url: str
    name: str | None
    api_key: str | None
    is_local: bool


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
