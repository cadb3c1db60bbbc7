"""`talkwire voices`"""

import mimetypes
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from talkwire.cli.console import ApiKey, Url, console, stop
from talkwire_engine.errors import SetupError

if TYPE_CHECKING:
    import httpx

URL = "http://127.0.0.1:8000"

app = typer.Typer(help="Manage stored voices, or list Piper's on the hub.", no_args_is_help=True)


@app.command()
def add(
    name: str,
    clip: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="1 to 30 s of one speaker.")],
    consent: Annotated[str, typer.Option(help="A record that the speaker agreed to be cloned.")],
    ref_text: Annotated[str, typer.Option(help="Exactly what the clip says. It makes a closer likeness.")] = "",
    description: str = "",
    replace: Annotated[
        bool | None, typer.Option(help="Whether to replace a voice of that name. At a terminal, the default is to ask.")
    ] = None,
    url: Url = URL,
    api_key: ApiKey = None,
) -> None:
    """Store a voice."""
    fields = {"name": name, "consent": consent, "ref_text": ref_text, "speaker_description": description}
    file = (clip.name, clip.read_bytes(), mimetypes.guess_type(clip)[0])

    def upload(replace: bool) -> "httpx.Response":
        return _call("POST", url, "", api_key, data=fields | {"replace": replace}, files={"audio_sample": file})

    asks = replace is None and sys.stdin.isatty()
    response = upload(replace=not asks and replace is not False)  # a script has nobody to ask
    if asks and response.status_code == 409:
        taken = response.json()["error"]["message"]
        if not typer.confirm(f"{taken[0].upper()}{taken[1:]}. Replace it?", err=True):
            stop("nothing was stored; choose another name")
        response = upload(replace=True)
    _reply(response)
    console.print(f"Stored {name}.")


@app.command("list")
def list_voices(url: Url = URL, api_key: ApiKey = None) -> None:
    """Print the voices that can be used."""
    listing = _reply(_call("GET", url, "", api_key))
    print(*listing["voices"], sep="\n")
    for problem in listing["damaged"]:
        console.print(problem, style="yellow")


@app.command()
def remove(name: str, url: Url = URL, api_key: ApiKey = None) -> None:
    """Delete a stored voice."""
    _reply(_call("DELETE", url, f"/{quote(name, safe='')}", api_key))
    console.print(f"Removed {name}.")


@app.command()
def available(
    language: Annotated[str | None, typer.Argument(help="Such as de, en-GB or French.", show_default=False)] = None,
) -> None:
    """Print the Piper voices that `talkwire serve` can download. It needs no server."""
    from talkwire_engine.models.registry import downloadable_voices

    try:
        voices = downloadable_voices()
    except SetupError as error:
        stop(error)
    chosen = {name: voice for name, voice in voices.items() if not language or voice.speaks(language)}
    if not chosen:
        offered = ", ".join(sorted({voice.language.code for voice in voices.values()}))
        stop(f"no Piper voice speaks {language!r}; there are voices for: {offered}")
    width = max(map(len, chosen))
    for name, voice in sorted(chosen.items()):
        megabytes = sum(file.size_bytes for file in voice.files.values()) / 1e6
        speakers = f", {voice.num_speakers} speakers" if voice.num_speakers > 1 else ""
        spoken = f"{voice.language.name_english} ({voice.language.country_english})"
        print(f"{name:{width}}  {megabytes:4.0f} MB  {spoken}{speakers}")


def _call(method: str, url: str, path: str, api_key: str | None, **body: Any) -> "httpx.Response":
    import httpx

    address = f"{re.sub('^ws', 'http', url).rstrip('/').removesuffix('/v1')}/v1/audio/voices{path}"
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        response = httpx.request(method, address, headers=headers, timeout=300, **body)
        response.json()  # any other answer is not from talkwire
    except (httpx.HTTPError, ValueError) as error:
        stop(f"no answer from {url}: {error}\nIs `talkwire serve` running?")
    return response


def _reply(response: "httpx.Response") -> Any:
    return response.json() if response.is_success else stop(response.json()["error"]["message"])
