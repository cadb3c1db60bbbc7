"""What the subcommands print. It goes to standard error, which leaves standard output for data."""

from typing import Annotated, NoReturn

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

Url = Annotated[str, typer.Option(help="The server's address.")]
ApiKey = Annotated[str | None, typer.Option(envvar="TALKWIRE_API_KEY", help="The server's key.", show_default=False)]
Voice = Annotated[str | None, typer.Option(help="One of the model's voices.", show_default=False)]
Language = Annotated[str | None, typer.Option(help="The text's language, such as English.", show_default=False)]
Instructions = Annotated[str | None, typer.Option(help="A style, or a voice to design.", show_default=False)]


def progress_bars() -> Progress:
    columns = (SpinnerColumn(), "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def stop(problem: object) -> NoReturn:
    console.print(f"error: {problem}", style="red")
    raise typer.Exit(1)
