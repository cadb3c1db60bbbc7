"""The `talkwire` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import typer

from talkwire.cli import bench, chat, check, say, serve, voices
from talkwire.cli.arguments import VllmStyleCommand

app = typer.Typer(
    help="A streaming speech server for voice agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command(cls=VllmStyleCommand)(serve.serve)
app.command()(say.say)
app.command()(chat.chat)
app.command()(check.check)
app.command(cls=VllmStyleCommand)(bench.bench)
app.add_typer(voices.app, name="voices")
