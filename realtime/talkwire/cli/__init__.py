"""The `talkwire` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

from typing import Annotated

import typer

from talkwire.cli import bench, chat, check, say, serve, voices
from talkwire.cli.arguments import VllmStyleCommand

app = typer.Typer(
    help="A streaming speech server for voice agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich's tables cut long flags short at 80 columns
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"talkwire {version('talkwire')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Take the options that come before a subcommand."""


app.command(cls=VllmStyleCommand)(serve.serve)
app.command()(say.say)
app.command()(chat.chat)
app.command(short_help="Check a model's speech on this machine.")(check.check)
app.command(cls=VllmStyleCommand)(bench.bench)
app.add_typer(voices.app, name="voices")
