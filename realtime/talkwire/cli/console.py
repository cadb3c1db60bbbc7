"""What the subcommands print. It goes to standard error, which leaves standard output for data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, NoReturn
from urllib.parse import urlsplit

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TaskID, TimeElapsedColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https", "ws", "wss") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise typer.BadParameter("it must look like http://127.0.0.1:8000")


Url = Annotated[str, typer.Option(help="The server's address.", callback=_checked_url)]
ApiKey = Annotated[str | None, typer.Option(envvar="TALKWIRE_API_KEY", help="The server's key.", show_default=False)]
ServedName = Annotated[str | None, typer.Option(help="One of the server's models.", show_default=False)]
Voice = Annotated[str | None, typer.Option(help="One of the server's voices.", show_default=False)]
Language = Annotated[str | None, typer.Option(help="The text's language, such as English.", show_default=False)]
RefAudio = Annotated[str | None, typer.Option(help="A clip to clone: a file here, or a URL.", show_default=False)]
RefText = Annotated[str | None, typer.Option(help="Exactly what that clip says.", show_default=False)]
Instructions = Annotated[str | None, typer.Option(help="A style, or a voice to design.", show_default=False)]


def progress_bars() -> Progress:
    columns = (SpinnerColumn(), "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def loading_progress() -> Iterator[Callable[[str, int, int], None]]:
    with progress_bars() as bars:
        tasks: dict[str, TaskID] = {}

        def report(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task)
                if bars.disable:
                    console.print(f"{task}…")
            bars.update(tasks[task], completed=done, total=total)

        yield report


def stop(problem: object) -> NoReturn:
    console.print(f"error: {problem}", style="red")
    raise typer.Exit(1)
