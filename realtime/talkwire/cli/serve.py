"""`talkwire serve`"""

import secrets
import signal
import ssl
import sys
from contextlib import AsyncExitStack, nullcontext
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from talkwire.cli.console import console, loading_progress, stop
from talkwire.cli.model_args import model_entries
from talkwire.config import Config
from talkwire.event_loop import run_loop
from talkwire_engine.errors import SetupError

DEFAULTS = Config.checked({})
DEFAULT_MODEL, DEFAULT_VOICES_DIR = DEFAULTS.model[0].model, DEFAULTS.voices_dir


def _option(description: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=description, show_default=False, **more)


_engine = partial(_option, rich_help_panel="Engine")
_chat = partial(_option, rich_help_panel="Chat")
_access = partial(_option, rich_help_panel="Access")

Model = Annotated[str, typer.Argument(help="A hub id, a folder, piper:VOICE or a Piper .onnx.")]
Models = Annotated[
    list[str] | None,
    typer.Argument(
        help="Each is a hub id, a folder, piper:VOICE, a Piper .onnx or a folder of those. The first is the default.",
        show_default=DEFAULT_MODEL,
    ),
]
DeployConfig = Annotated[Path | None, _engine("A YAML file to merge over the model's defaults.")]
Device = Annotated[str | None, _engine("auto, cpu, cuda, cuda:1, ...")]


def serve(
    context: typer.Context,
    model: Models = None,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a key.")] = DEFAULTS.host,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    wyoming_port: Annotated[int | None, _option("Also serve Home Assistant; 10200 is usual.", min=0, max=65535)] = None,
    wyoming_host: Annotated[str, typer.Option(help="Where that listens. Wyoming has no keys.")] = "127.0.0.1",
    served_model_name: Annotated[list[str] | None, _option("What clients call the model; MODEL if not given.")] = None,
    task_type: Annotated[str | None, _option("Stop unless the model is of this type.")] = None,
    language: Annotated[str | None, _option("The language of requests that name none.")] = None,
    pronunciations: Annotated[Path | None, _option("A YAML or JSON map of words to what is said for them.")] = None,
    voices_dir: Annotated[Path, typer.Option(help="Where voices are stored.")] = DEFAULT_VOICES_DIR,
    voice_alias: Annotated[list[str] | None, _option("NAME=VOICE, such as alloy=ryan. Repeatable.")] = None,
    tts_max_instructions_length: Annotated[
        int, _option("The most characters in `instructions`.")
    ] = DEFAULTS.tts_max_instructions_length,
    stream_as_sse: Annotated[bool, _option("Answer a bare `stream: true` with events.", "--stream-as-sse")] = False,
    pace_audio: Annotated[bool, _option("Deliver audio no faster than it plays.", "--pace-audio")] = False,
    min_turns: Annotated[
        int, typer.Option(envvar="TALKWIRE_MIN_TURNS", help="Speak so many turns at once even if they would stall.")
    ] = DEFAULTS.min_turns,
    shutdown_timeout: Annotated[
        float, typer.Option(help="Seconds for live turns to finish after SIGTERM.")
    ] = DEFAULTS.shutdown_timeout,
    log_turns: Annotated[bool, typer.Option(help="Log a line of JSON for each turn.")] = DEFAULTS.log_turns,
    api_server_count: Annotated[
        int | None, _option("Front-end processes. By default 1 on a CPU, and up to 8 with a GPU.", min=1, max=64)
    ] = None,
    model_args: Annotated[
        list[str] | None, _engine("Flags for one of several models: 'Base --max-num-seqs 64'. Repeatable.")
    ] = None,
    deploy_config: DeployConfig = None,
    stage_overrides: Annotated[str | None, _engine('Deploy keys by stage: {"0": {"max_num_seqs": 8}}')] = None,
    device: Device = None,
    dtype: Annotated[str | None, _engine("auto, bfloat16 or float32, for both stages.")] = None,
    enforce_eager: Annotated[bool | None, _engine("Use no CUDA graphs in either stage.")] = None,
    async_chunk: Annotated[bool | None, _engine("Send audio while a segment is still being made.")] = None,
    load_format: Annotated[Literal["auto", "dummy"] | None, _engine("dummy: random weights, for timing.")] = None,
    distributed_executor_backend: Annotated[
        Literal["uni", "mp"] | None, _engine("Run the engine on a thread (uni) or in a child process (mp).")
    ] = None,
    max_num_seqs: Annotated[int | None, _engine("The most turns open at once.")] = None,
    max_model_len: Annotated[int | None, _engine("One segment's context.")] = None,
    gpu_memory_utilization: Annotated[float | None, _engine("The share of the GPU's memory to use.")] = None,
    llm: Annotated[str | None, _chat("A chat model to run on vLLM, or the one to ask for at --llm-url.")] = None,
    llm_url: Annotated[str | None, _chat("An OpenAI-style server to use instead: http://127.0.0.1:8001/v1")] = None,
    llm_api_key: Annotated[str | None, _chat("That server's key, or set TALKWIRE_LLM_API_KEY.")] = None,
    llm_args: Annotated[str | None, _chat("Flags for vLLM, as one string: '--max-model-len 8192'")] = None,
    api_key: Annotated[list[str] | None, _access("A key for clients, or set TALKWIRE_API_KEY. Repeatable.")] = None,
    api_key_file: Annotated[Path | None, _access("A file of keys, one a line.")] = None,
    max_turns_per_key: Annotated[int | None, _access("The most turns that one key and its tokens have open.")] = None,
    no_auth: Annotated[bool, _access("Ask for no key, on any address.", "--no-auth")] = False,
    allowed_origins: Annotated[list[str] | None, _access("A web page's origin to accept. Repeatable.")] = None,
    allowed_hosts: Annotated[list[str] | None, _access("A Host name to accept on loopback. Repeatable.")] = None,
    allowed_media_domains: Annotated[list[str] | None, _access("The only hosts that ref_audio may name.")] = None,
    allowed_local_media_path: Annotated[Path | None, _access("A folder for file: URIs.", exists=True)] = None,
    ssl_certfile: Annotated[Path | None, _access("Serve TLS with this certificate.", exists=True)] = None,
    ssl_keyfile: Annotated[Path | None, _access("Its private key.", exists=True)] = None,
) -> None:
    """Serve one speech model, or several."""
    from talkwire.front_ends.pool import front_end_count, start_pool
    from talkwire.front_ends.setup import Setup
    from talkwire.logs import logging_to_stderr
    from talkwire.service.specs import describe
    from talkwire.startup.access import read_access
    from talkwire.startup.listener import accepting, bind
    from talkwire.startup.models import find_models

    _check_tls(ssl_certfile, ssl_keyfile)
    _allow_many_sockets()

    async def run(setup: Setup) -> None:
        count = front_end_count(api_server_count, setup.specs)
        async with AsyncExitStack() as stack:
            with loading_progress() as report:
                if count > 1:
                    pool = await stack.enter_async_context(start_pool(count, setup, report))
                    summary, serving = pool.summary, pool.serve()
                else:
                    from talkwire.dialects.wyoming import serving_wyoming
                    from talkwire.launch import launch
                    from talkwire.server.uvicorn_server import build_server

                    service = await stack.enter_async_context(launch(config, setup.specs, report, access))
                    if setup.wyoming:
                        await stack.enter_async_context(serving_wyoming(service, setup.wyoming))
                    server = build_server(service, access, ssl_certfile, ssl_keyfile)
                    summary = describe(setup.specs, [engine.ready.summary for engine in service.engines])
                    serving = server.serve(accepting(setup.listener))
            url = _url(*setup.listener.getsockname()[:2], secure=bool(ssl_certfile))
            if setup.wyoming:
                console.print("Wyoming is on tcp://{}:{}, and asks for no key.".format(*setup.wyoming.getsockname()))
            console.print(f"talkwire {version('talkwire')}: {summary}.\nReady on {url}", style="green")
            await serving

    try:
        flags = {name: value for name, value in context.params.items() if name in Config.model_fields}
        config = Config.checked(flags | {"model": model_entries(context, model or [DEFAULT_MODEL], model_args or [])})
        access = read_access(config)
        if not (access.keys or access.loopback or no_auth):
            access = replace(access, keys=(secrets.token_urlsafe(24),))
            console.print(f"{host} is open to other machines, so clients need this key: {access.keys[0]}")
        with (
            bind(host, port) as listener,
            nullcontext() if wyoming_port is None else bind(wyoming_host, wyoming_port) as wyoming,
            logging_to_stderr(log_turns),
        ):
            specs = find_models(config, console.print)
            # uvicorn raises the signal again once it has stopped. As an exception, it lets the engine stop too.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            run_loop(run(Setup(config, access, specs, listener, ssl_certfile, ssl_keyfile, wyoming)))
    except SetupError as error:
        stop(error)


def _url(host: str, port: int, *, secure: bool) -> str:
    scheme = "https" if secure else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _allow_many_sockets() -> None:
    if sys.platform == "linux":  # where the usual soft limit is 1,024
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _check_tls(certfile: Path | None, keyfile: Path | None) -> None:
    if keyfile and not certfile:
        stop("--ssl-keyfile needs --ssl-certfile")
    try:
        if certfile:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certfile, keyfile)
    except OSError as error:
        stop(f"cannot use {certfile} and its key: {error}")
