"""`talkwire say`"""

import asyncio
import codecs
import os
import sys
import threading
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from talkwire.cli.arguments import clip_uri
from talkwire.cli.console import ApiKey, Instructions, Language, RefAudio, RefText, Url, Voice, console, stop
from talkwire.cli.dry_run import print_preview
from talkwire.cli.sinks import Sink, file_format, open_sink
from talkwire.client import DEFAULT_URL, TalkwireError, Text, connect

SAMPLE_RATE = 24_000


def say(
    text: Annotated[str | None, typer.Argument(help="With none, standard input is spoken as it arrives.")] = None,
    url: Url = DEFAULT_URL,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Save, in the format that the name ends in; - is PCM on standard output."),
    ] = None,
    voice: Voice = None,
    language: Language = None,
    instructions: Instructions = None,
    ref_audio: RefAudio = None,
    ref_text: RefText = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**63, help="The same seed gives the same speech.")] = None,
    speed: Annotated[float, typer.Option(min=0.25, max=4)] = 1.0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print what would be said, and make no audio.")] = False,
    api_key: ApiKey = None,
) -> None:
    """Speak text through a running server."""
    settings = {"voice": voice, "language": language, "instructions": instructions, "seed": seed, "speed": speed}
    settings |= {"ref_audio": clip_uri(ref_audio), "ref_text": ref_text, "response_format": file_format(output)}
    if dry_run:
        return print_preview(text, url, api_key, settings)
    try:
        with open_sink(output, SAMPLE_RATE) as sink:
            asyncio.run(_say(_standard_input() if text is None else text, url, api_key, settings, sink))
    except UnicodeError:
        stop("the text is not UTF-8")
    except TalkwireError as error:
        stop(f"{error}\nIs `talkwire serve` running?" if error.code == "connection" else error)
    except OSError as error:
        stop(error)


async def _say(text: Text, url: str, api_key: str | None, settings: dict[str, Any], sink: Sink) -> None:
    async with connect(url, api_key=api_key) as client:
        speech = client.speak(text, sample_rate=SAMPLE_RATE, **settings)
        heard = False
        async for chunk in speech:
            sink(chunk.data)
            heard = True
    if speech.reason == "length":
        console.print("Part of the speech ran past its length limit and was cut.", style="yellow")
    elif not heard:
        console.print("The text has nothing to say.", style="yellow")


async def _standard_input() -> AsyncIterator[str]:
    loop = asyncio.get_running_loop()
    blocks: asyncio.Queue[bytes] = asyncio.Queue(16)

    def read() -> None:
        with suppress(RuntimeError, CancelledError):  # the turn may end before the pipe does
            for block in chain(iter(lambda: os.read(sys.stdin.fileno(), 16384), b""), [b""]):
                asyncio.run_coroutine_threadsafe(blocks.put(block), loop).result()

    # A daemon, so that Ctrl-C need not wait for the pipe.
    threading.Thread(target=read, daemon=True).start()
    decoder = codecs.getincrementaldecoder("utf-8-sig")()
    while block := await blocks.get():
        yield decoder.decode(block)
    yield decoder.decode(b"", final=True)
