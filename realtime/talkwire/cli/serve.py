"""`talkwire serve`"""

import secrets
import signal
import socket
import ssl
import sys
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from talkwire.cli.console import console, loading_progress, stop
from talkwire.event_loop import run_loop

DEFAULT_MODEL = "piper:en_US-ljspeech-medium"
DEFAULT_VOICES_DIR = Path(typer.get_app_dir("talkwire")) / "voices"


def _option(description: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=description, show_default=False, **more)


_engine = partial(_option, rich_help_panel="Engine")
_access = partial(_option, rich_help_panel="Access")

Model = Annotated[str, typer.Argument(help="A hub id, a folder, piper:VOICE or a Piper .onnx.")]
DeployConfig = Annotated[Path | None, _engine("A YAML file to merge over the model's defaults.")]
Device = Annotated[str | None, _engine("auto, cpu, cuda, cuda:1, ...")]


def serve(
    model: Model = DEFAULT_MODEL,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    served_model_name: Annotated[list[str] | None, _option("What clients call the model; MODEL if not given.")] = None,
    task_type: Annotated[str | None, _option("Stop unless the model is of this type.")] = None,
    pronunciations: Annotated[Path | None, _option("A YAML or JSON map of words to what is said for them.")] = None,
    voices_dir: Annotated[Path, typer.Option(help="Where voices are stored.")] = DEFAULT_VOICES_DIR,
    tts_max_instructions_length: Annotated[int, typer.Option(min=0, max=4000)] = 500,
    stream_as_sse: Annotated[bool, _option("Answer a bare `stream: true` with events.", "--stream-as-sse")] = False,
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
    api_key: Annotated[str | None, _access("The key that clients must send.", envvar="TALKWIRE_API_KEY")] = None,
    no_auth: Annotated[bool, _access("Ask for no key, on any address.", "--no-auth")] = False,
    allowed_origins: Annotated[list[str] | None, _access("A web page's origin to accept. Repeatable.")] = None,
    allowed_hosts: Annotated[list[str] | None, _access("A Host name to accept on loopback. Repeatable.")] = None,
    allowed_media_domains: Annotated[list[str] | None, _access("The only hosts that ref_audio may name.")] = None,
    allowed_local_media_path: Annotated[Path | None, _access("A folder for file: URIs.", exists=True)] = None,
    ssl_certfile: Annotated[Path | None, _access("Serve TLS with this certificate.", exists=True)] = None,
    ssl_keyfile: Annotated[Path | None, _access("Its private key.", exists=True)] = None,
) -> None:
    """Serve a speech model."""
    from talkwire.access import Access, is_loopback
    from talkwire.server import accepting, bind, build_server
    from talkwire.service import Options, start_service
    from talkwire.text.dictionary import read_dictionary
    from talkwire.voices.library import Library
    from talkwire.voices.sources import Sources
    from talkwire_engine.collector import calm_collector
    from talkwire_engine.config import deep_merge, read_deploy, read_stage_overrides
    from talkwire_engine.errors import SetupError
    from talkwire_engine.models.registry import find_model

    flags = _given(
        device=device,
        dtype=dtype,
        enforce_eager=enforce_eager,
        async_chunk=async_chunk,
        load_format=load_format,
        distributed_executor_backend=distributed_executor_backend,
        talker=_given(
            max_num_seqs=max_num_seqs, max_model_len=max_model_len, gpu_memory_utilization=gpu_memory_utilization
        ),
    )
    if no_auth and api_key:
        stop("--no-auth contradicts the key in --api-key or TALKWIRE_API_KEY")
    if not (api_key or no_auth or is_loopback(host)):
        api_key = secrets.token_urlsafe(24)
        console.print(f"{host} is open to other machines, so clients need this key: {api_key}")
    access = Access(
        (api_key,) if api_key else (), is_loopback(host), tuple(allowed_origins or ()), tuple(allowed_hosts or ())
    )
    _check_tls(ssl_certfile, ssl_keyfile)
    _allow_many_sockets()

    async def run(listener: socket.socket) -> None:
        async with AsyncExitStack() as stack:
            with loading_progress() as report:
                service = await stack.enter_async_context(start_service(options, checkpoint, layers, report))
            if task_type not in (None, service.card.task_type):
                raise SetupError(f"--task-type is {task_type}, but this is a {service.card.task_type} model")
            bound, number = listener.getsockname()[:2]
            url = f"http{'s' * bool(ssl_certfile)}://{f'[{bound}]' if ':' in bound else bound}:{number}"
            console.print(f"{model} is running {service.summary}.\nReady on {url}", style="green")
            calm_collector()
            await build_server(service, access, ssl_certfile, ssl_keyfile).serve(accepting(listener))

    try:
        with bind(host, port) as listener:
            options = Options(
                tuple(served_model_name or [model]),
                Library(voices_dir),
                Sources(allowed_local_media_path, tuple(allowed_media_domains or ())),
                read_dictionary(pronunciations) if pronunciations else None,
                tts_max_instructions_length,
                stream_as_sse,
            )
            flags = deep_merge(flags, read_stage_overrides(stage_overrides or "{}"))
            checkpoint = find_model(model, with_weights=load_format != "dummy")
            layers = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, deploy_config, flags)
            if layers.ignored:
                console.print(f"No effect on this model: {', '.join(layers.ignored)}")
            # uvicorn raises the signal again once it has stopped. As an exception, it lets the engine stop too.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            run_loop(run(listener))
    except SetupError as error:
        stop(error)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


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
