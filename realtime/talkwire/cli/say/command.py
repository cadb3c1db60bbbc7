"""The command: it speaks each turn in order, into one sink."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn

from talkwire.cli.arguments import clip_uri
from talkwire.cli.console import (
    ApiKey,
    Instructions,
    Language,
    RefAudio,
    RefText,
    ServedName,
    Url,
    Voice,
    console,
    stop,
)
from talkwire.cli.say.dry_run import print_preview, print_skipped
from talkwire.cli.say.reading import standard_input, turn_texts
from talkwire.cli.say.subtitles import ENDINGS, Subtitles, open_subtitles
from talkwire.cli.sinks import FileFormat, Sink, open_sink, usual_rate
from talkwire.client import DEFAULT_URL, Chunk, TalkwireError, Word, connect


def say(
    text: Annotated[str | None, typer.Argument(help="With none, standard input is spoken as it arrives.")] = None,
    url: Url = DEFAULT_URL,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Save, in the format that the name ends in; - is PCM on standard output."),
    ] = None,
    audio_format: Annotated[
        FileFormat | None, typer.Option("--format", help="Save in this format, whatever the name.")
    ] = None,
    sample_rate: Annotated[
        int | None, typer.Option(min=8000, max=48_000, help="In hertz: 24000, or 8000 for mulaw and alaw.")
    ] = None,
    subtitles: Annotated[Path | None, typer.Option(help="Also write subtitles, to an .srt or .vtt file.")] = None,
    model: ServedName = None,
    voice: Voice = None,
    language: Language = None,
    instructions: Instructions = None,
    ref_audio: RefAudio = None,
    ref_text: RefText = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**63, help="The same seed gives the same speech.")] = None,
    speed: Annotated[float, typer.Option(min=0.25, max=4, help="The pitch is kept.")] = 1.0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print what would be said, and make no audio.")] = False,
    api_key: ApiKey = None,
) -> None:
    """Speak text of any length through a running server."""
    if subtitles and subtitles.suffix.lower() not in ENDINGS:
        stop(f"cannot write {subtitles}: its name must end in {' or '.join(ENDINGS)}")
    if audio_format and not output:
        stop("--format needs --output")
    sample_rate = sample_rate or usual_rate(output, audio_format)
    settings = {"voice": voice, "language": language, "instructions": instructions, "seed": seed, "speed": speed}
    settings |= {"model": model, "ref_audio": clip_uri(ref_audio), "ref_text": ref_text, "sample_rate": sample_rate}
    if dry_run:
        return print_preview(text, url, api_key, settings)
    try:
        with open_sink(output, sample_rate, audio_format) as sink, open_subtitles(subtitles) as cues:
            source = standard_input() if text is None else text
            with _progress(is_shown=output is not None and str(output) != "-") as progress:
                asyncio.run(_say(source, url, api_key, settings, sink, cues, progress))
    except UnicodeError:
        stop("the text is not UTF-8")
    except TalkwireError as error:
        stop(f"{error}\nIs `talkwire serve` running?" if error.code == "connection" else error)
    except OSError as error:
        stop(error)


def _progress(is_shown: bool) -> Progress:
    columns = (BarColumn(), TaskProgressColumn(), "{task.description}", TimeElapsedColumn(), TimeRemainingColumn())
    return Progress(*columns, console=console, transient=True, disable=not (is_shown and console.is_terminal))


async def _say(
    text: str | AsyncIterator[str],
    url: str,
    api_key: str | None,
    settings: dict[str, Any],
    sink: Sink,
    subtitles: Subtitles | None,
    progress: Progress,
) -> None:
    bar = progress.add_task("", total=len(text) if isinstance(text, str) else None)  # a pipe's length is not known
    seconds, characters, was_cut = 0.0, 0, False
    async with connect(url, api_key=api_key) as client:
        async for turn_text in turn_texts(text):
            if subtitles:
                subtitles.begin_turn(seconds)
            speech = client.speak(_shown_to(subtitles, turn_text) if subtitles else turn_text, **settings)
            async for event in speech.events():
                if isinstance(event, Chunk):
                    sink(event.data)
                    seconds += len(event.data) / 2 / event.sample_rate
                    progress.update(bar, description=f"{seconds // 60:.0f} min {int(seconds % 60)} s of speech")
                elif isinstance(event, Word):
                    progress.update(bar, completed=characters + event.text_end)
                    if subtitles:
                        subtitles.add_word(event)
            characters += len(turn_text) if isinstance(turn_text, str) else 0
            was_cut |= speech.reason == "length"
            print_skipped(speech.skipped)
    if was_cut:
        console.print("Part of the speech ran past its length limit and was cut.", style="yellow")
    elif not seconds:
        console.print("The text has nothing to say.", style="yellow")


def _shown_to(subtitles: Subtitles, text: str | AsyncIterator[str]) -> str | AsyncIterator[str]:
    """Return the same text, which is given to `subtitles` as it is read."""
    if isinstance(text, str):
        subtitles.add_text(text)
        return text

    async def pieces() -> AsyncIterator[str]:
        async for piece in text:
            subtitles.add_text(piece)
            yield piece

    return pieces()
