"""The `hotloop` command: argument parsing and printing only."""

from __future__ import annotations

import os
import sys
from typing import Annotated

import typer

import hotloop
from hotloop.cli import info, logs
from hotloop.extras import MissingExtra

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _refuse(context: typer.Context) -> None:
    """Needs Linux or macOS."""
    print(f"{context.command_path}: this command needs Linux or macOS. On Windows, run it in WSL.", file=sys.stderr)
    raise typer.Exit(2)


if hasattr(os, "fork"):
    from hotloop.cli import bench, bisect, compare, profile, run  # they need POSIX even to be imported

    # After the program's name, options are the script's, with or without `--`.
    app.command(context_settings={"allow_interspersed_args": False})(profile.profile)
    app.command(context_settings={"allow_interspersed_args": False})(run.run)
    app.command()(compare.compare)
    app.command()(bisect.bisect)
    app.add_typer(bench.app, name="bench")
else:
    for name in ("profile", "run", "compare", "bisect", "bench"):
        app.command(name, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(_refuse)
app.command()(logs.logs)
app.command()(info.info)

# Typer has exported Click's UsageError under no name that all its versions share.
_UsageError: type[Exception] = typer.BadParameter.__mro__[1]


@app.callback(invoke_without_command=True)
def root(context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print it.")] = False) -> None:
    """Take the overhead out of a training loop, and prove it.

    Example: hotloop profile --seconds 20 -- python train.py
    """
    if version:
        print(hotloop.__version__)
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main() -> None:
    try:
        sys.exit(app(prog_name="hotloop", standalone_mode=False))
    except _UsageError as error:
        context, message = getattr(error, "ctx", None), getattr(error, "format_message", error.__str__)()
        command = context.command_path if context else "hotloop"
        print(f"{command}: {' '.join(message.split())} (see '{command} --help')", file=sys.stderr)
        sys.exit(2)
    except MissingExtra as error:
        print(f"hotloop: {error}", file=sys.stderr)
        sys.exit(2)
    except (typer.Abort, KeyboardInterrupt):
        sys.exit(130)
