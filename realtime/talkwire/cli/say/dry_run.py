"""`talkwire say --dry-run`"""

import re
import sys
from typing import Any

from talkwire.cli.console import console, stop


def print_preview(text: str | None, url: str, api_key: str | None, settings: dict[str, Any]) -> None:
    """Print the segments that the model would get, one to a line. With no `text`, standard input is read."""
    import httpx

    address = f"{re.sub('^ws', 'http', url).rstrip('/').removesuffix('/v1')}/v1/audio/speech/preview"
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig") if text is None else text
        if not text.strip():
            return console.print("The text has nothing to say.", style="yellow")
        response = httpx.post(address, headers=headers, json=settings | {"input": text}, timeout=300)
        reply = response.json()
    except UnicodeError:
        stop("the text is not UTF-8")
    except (httpx.HTTPError, ValueError) as error:
        stop(f"no answer from {url}: {error}\nIs `talkwire serve` running?")
    if not response.is_success:
        stop(reply["error"]["message"])
    for segment in reply["segments"]:
        print(" ".join(segment.split()))
    console.print(f"Language: {reply['language'] or 'not identified'}")
    print_skipped(reply.get("skipped", []))
    if not reply["segments"]:
        console.print("The text has nothing to say.", style="yellow")


def print_skipped(words: list[str]) -> None:
    if words:
        console.print(f"Skipped, since the voice cannot pronounce it: {' '.join(words)}", style="yellow", markup=False)
