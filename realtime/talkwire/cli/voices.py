"""`talkwire voices`"""

import mimetypes
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from talkwire.cli.console import ApiKey, Url, console, stop

URL = "http://127.0.0.1:8000"

app = typer.Typer(help="Manage a running server's stored voices.", no_args_is_help=True)


@app.command()
def add(
    name: str,
    clip: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="1 to 30 s of one speaker.")],
    consent: Annotated[str, typer.Option(help="A record that the speaker agreed to be cloned.")],
    ref_text: Annotated[str, typer.Option(help="Exactly what the clip says. It makes a closer likeness.")] = "",
    description: str = "",
    url: Url = URL,
    api_key: ApiKey = None,
) -> None:
    """Store a voice, in place of any of that name."""
    fields = {"name": name, "consent": consent, "ref_text": ref_text, "speaker_description": description}
    file = (clip.name, clip.read_bytes(), mimetypes.guess_type(clip)[0])
    _call("POST", url, "", api_key, data=fields, files={"audio_sample": file})
    console.print(f"Stored {name}.")


@app.command("list")
def list_voices(url: Url = URL, api_key: ApiKey = None) -> None:
    """Print the voices that can be used."""
    listing = _call("GET", url, "", api_key)
    print(*listing["voices"], sep="\n")
    for problem in listing["damaged"]:
        console.print(problem, style="yellow")


@app.command()
def remove(name: str, url: Url = URL, api_key: ApiKey = None) -> None:
    """Delete a stored voice."""
    _call("DELETE", url, f"/{quote(name, safe='')}", api_key)
    console.print(f"Removed {name}.")


def _call(method: str, url: str, path: str, api_key: str | None, **body: Any) -> Any:
    import httpx

    address = f"{re.sub('^ws', 'http', url).rstrip('/').removesuffix('/v1')}/v1/audio/voices{path}"
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        response = httpx.request(method, address, headers=headers, timeout=300, **body)
        reply = response.json()
    except (httpx.HTTPError, ValueError) as error:
        stop(f"no answer from {url}: {error}\nIs `talkwire serve` running?")
    return reply if response.is_success else stop(reply["error"]["message"])
