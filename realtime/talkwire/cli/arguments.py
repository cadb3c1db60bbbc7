"""Reads command lines as vLLM's users write them."""

import base64
import re
from itertools import islice
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from talkwire.cli.console import console, stop

# These take several values after one flag.
LIST_OPTIONS = ("--max-concurrency", "--request-rate", "--saved", "--served-model-name", "--allowed-media-domains")
# vLLM-Omni's, with no effect here, and whether each takes a value.
FOREIGN_FLAGS = {
    "--omni": False,
    "--trust-remote-code": False,
    "--log-stats": False,
    "--disable-log-stats": False,
    "--tensor-parallel-size": True,
    "--uvicorn-log-level": True,
    "--forced-aligner": True,
    "--forced-aligner-config": True,
    "--forced-aligner-device": True,
    "--init-timeout": True,
    "--stage-init-timeout": True,
}


class VllmStyleCommand(TyperCommand):
    """A command that also takes its arguments as vLLM's users write them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        kept: list[str] = []
        ignored = []
        arguments = iter(args)
        for argument in arguments:
            name, equals, value = argument.partition("=")
            if argument.startswith("--"):
                name = name.replace("_", "-")
                argument = name + equals + value
            if name == "--stage-configs-path":
                stop("--stage-configs-path takes vLLM-Omni's legacy files; give a deploy file with --deploy-config")
            if argument == "--llm-args":  # its value looks like a flag, and is vLLM's to read
                kept += [argument, *islice(arguments, 1)]
            elif name in FOREIGN_FLAGS:
                ignored.append(name)
                if FOREIGN_FLAGS[name] and not equals:
                    next(arguments, None)
            elif len(kept) > 1 and kept[-2] in LIST_OPTIONS and not argument.startswith("-"):
                kept += [kept[-2], argument]
            else:
                kept += [name, value] if equals and name in LIST_OPTIONS else [argument]
        if ignored:
            console.print(f"Not needed here: {', '.join(ignored)}")
        return super().parse_args(ctx, kept)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the flags under their headings, which typer's plain help leaves out."""
        sections: dict[str, list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if record := param.get_help_record(ctx):
                heading = getattr(param, "rich_help_panel", None) or f"{param.param_type_name.title()}s"
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def clip_uri(given: str | None) -> str | None:
    """A URI as it is, and a file on this machine as a data: URI."""
    if given is None or re.match("(https?|data|file):", given):
        return given
    try:
        return "data:application/octet-stream;base64," + base64.b64encode(Path(given).read_bytes()).decode()
    except OSError as error:
        stop(f"cannot read {given}: {error.strerror}")
