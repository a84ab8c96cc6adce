"""What all commands print alike."""

from __future__ import annotations

import errno
import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated, Any, cast

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from hotloop.extras import require
from hotloop.measure import load
from hotloop.measure.text import duration as duration
from hotloop.measure.text import one_line, printable
from hotloop.measure.text import three_digits as three_digits


def _check_report(path: Path | None) -> Path | None:
    """Runs while the arguments are parsed, so that no measurement is lost to a page that cannot be written."""
    if path is not None:
        if not os.path.isdir(path.parent):
            raise typer.BadParameter(f"there is no folder {one_line(path.parent)}; create it first.")
        try:
            existed = os.path.lexists(path)
            path.open("a").close()
            if not existed:
                path.unlink()
        except OSError as error:
            raise typer.BadParameter(f"cannot write {one_line(path)}: {error.strerror}.") from None
        require("matplotlib", "measure")
    return path


JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
ReportOption = Annotated[
    Path | None,
    typer.Option("--report", metavar="OUT.html", callback=_check_report, help="Also write one self-contained page."),
]


class _Outlet:
    """A stream that falls silent when its reader has gone: `head` has ended, or the terminal was closed.

    The command goes on to its report and its own exit status. Rich would exit with 1, which is a verdict. A result
    that cannot be written for another reason, such as a full disk, is an error.
    """

    def __init__(self, stream: IO[str] | None) -> None:
        self._stream = stream or io.StringIO()  # None if it was closed before the start

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if error.errno not in (errno.EPIPE, errno.EIO) and self._stream is not sys.stderr:
                say(f"hotloop: cannot write the result to standard output: {error.strerror}.", stderr=True)
                raise typer.Exit(2) from None


def _console(*, stderr: bool = False, width: int | None = None) -> Console:
    return Console(file=cast(IO[str], _Outlet(sys.stderr if stderr else sys.stdout)), width=width)


def print_json(document: Any) -> None:
    _Outlet(sys.stdout).write(f"{json.dumps(document, indent=2, allow_nan=False)}\n")


def say(text: object = "", style: str = "", *, stderr: bool = False) -> None:
    """Prints any text as text: no markup, no terminal escapes, no wrapping."""
    _console(stderr=stderr).print(_text(printable(text), style), soft_wrap=True)


def warn_if_busy(facts: Mapping[str, Any]) -> None:
    for warning in load.warnings(facts):
        say(f"Warning: {warning}", "yellow")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, words: int = 1) -> None:
    """Cells stay text, and a narrow terminal cuts none. The first `words` columns are set left, the rest right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for at, name in enumerate(header):
        table.add_column(_text(one_line(name)), justify="left" if at < words else "right", no_wrap=True)
    for row in rows:
        table.add_row(*(_text(one_line(cell)) for cell in row))
    _console(width=100_000).print(table)


def _text(text: str, style: str = "") -> Text:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return Text(text.encode(encoding, "replace").decode(encoding), style)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float, float | None], None]]:
    """Gives `show(doing, done, total)`. It draws only when called, so that no thread runs beside a timing."""
    console = _console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    hidden = not (console.is_terminal and console.file.isatty())
    if hidden:
        yield lambda doing, done, total: None
        return
    with Progress(*columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        yield lambda doing, done, total: bar.update(
            task, description=f"{one_line(doing, 44):44}", completed=done, total=total, refresh=True
        )


@contextmanager
def as_bad_use(context: typer.Context) -> Iterator[None]:
    """Turns a ValueError into one line and exit status 2."""
    try:
        yield
    except ValueError as error:
        context.fail(printable(error))
