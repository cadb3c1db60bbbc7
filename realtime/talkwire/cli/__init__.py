"""The `talkwire` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import typer

from talkwire.cli import bench, check, say, serve

app = typer.Typer(
    help="A streaming speech server for voice agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(serve.serve)
app.command()(say.say)
app.command()(check.check)
app.command(cls=bench.ListOptionsCommand)(bench.bench)
