"""`talkwire serve`"""

import secrets
import signal
import socket
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from talkwire.cli.console import console, loading_progress, run_loop, stop

if TYPE_CHECKING:
    from talkwire.access import Access
    from talkwire.text.dictionary import Dictionary
    from talkwire_engine.config import DeployLayers
    from talkwire_engine.model import Checkpoint

DEFAULT_MODEL = "piper:en_US-ljspeech-medium"


def _option(description: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=description, show_default=False, **more)


Model = Annotated[str, typer.Argument(help="A hub id, a folder, piper:VOICE or a Piper .onnx.")]
DeployConfig = Annotated[Path | None, _option("A YAML file to merge over the model's defaults.")]
Device = Annotated[str | None, _option("auto, cpu, cuda, cuda:1, ...")]


def serve(
    model: Model = DEFAULT_MODEL,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    deploy_config: DeployConfig = None,
    device: Device = None,
    dtype: Annotated[Literal["auto", "bfloat16", "float32"] | None, _option("For both stages.")] = None,
    enforce_eager: Annotated[bool | None, _option("Use no CUDA graphs in either stage.")] = None,
    async_chunk: Annotated[bool | None, _option("Send audio while a segment is still being made.")] = None,
    load_format: Annotated[Literal["auto", "dummy"] | None, _option("dummy: random weights, for timing.")] = None,
    distributed_executor_backend: Annotated[
        Literal["uni", "mp"] | None, _option("Run the engine on a thread (uni) or in a child process (mp).")
    ] = None,
    api_key: Annotated[str | None, _option("The key that clients must send.", envvar="TALKWIRE_API_KEY")] = None,
    no_auth: Annotated[bool, _option("Ask for no key, on any address.", "--no-auth")] = False,
    pronunciations: Annotated[Path | None, _option("A YAML or JSON map of words to what is said for them.")] = None,
    allowed_origins: Annotated[list[str] | None, _option("A web page's origin to accept. Repeatable.")] = None,
    allowed_hosts: Annotated[list[str] | None, _option("A Host name to accept on loopback. Repeatable.")] = None,
) -> None:
    """Serve a speech model."""
    from talkwire.access import Access, is_loopback
    from talkwire.server import bind
    from talkwire.text.dictionary import read_dictionary
    from talkwire_engine.config import read_deploy
    from talkwire_engine.errors import SetupError
    from talkwire_engine.models.registry import find_model

    given = {
        "device": device,
        "dtype": dtype,
        "enforce_eager": enforce_eager,
        "async_chunk": async_chunk,
        "load_format": load_format,
        "distributed_executor_backend": distributed_executor_backend,
    }
    flags = {name: value for name, value in given.items() if value is not None}
    if no_auth and api_key:
        stop("--no-auth contradicts the key in --api-key or TALKWIRE_API_KEY")
    if not (api_key or no_auth or is_loopback(host)):
        api_key = secrets.token_urlsafe(24)
        console.print(f"{host} is open to other machines, so clients need this key: {api_key}")
    access = Access(api_key, is_loopback(host), tuple(allowed_origins or ()), tuple(allowed_hosts or ()))
    try:
        with bind(host, port) as listener:
            dictionary = read_dictionary(pronunciations) if pronunciations else None
            checkpoint = find_model(model, with_weights=load_format != "dummy")
            layers = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, deploy_config, flags)
            if layers.ignored:
                console.print(f"No effect on this model: {', '.join(layers.ignored)}")
            # uvicorn raises the signal again once it has stopped. As an exception, it lets the engine stop too.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            run_loop(_serve(model, checkpoint, layers, dictionary, access, listener))
    except SetupError as error:
        stop(error)


async def _serve(
    model: str,
    checkpoint: "Checkpoint",
    layers: "DeployLayers",
    dictionary: "Dictionary | None",
    access: "Access",
    listener: socket.socket,
) -> None:
    from talkwire.server import build_server
    from talkwire.service import start_service

    async with AsyncExitStack() as stack:
        with loading_progress() as report:
            service = await stack.enter_async_context(start_service(model, checkpoint, layers, report, dictionary))
        server = build_server(service, access)
        host, port = listener.getsockname()[:2]
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        console.print(f"{model} is running {service.summary}.\nReady on http://{address}", style="green")
        await server.serve([listener])
