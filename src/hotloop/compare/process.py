"""Runs one command in a process group of its own, with no shell, and leaves nothing of it running.

That includes children in groups or sessions of their own, as under `timeout` or `torchrun`. It does not include a
daemon, which is in a new session and whose parent has ended.
"""

from __future__ import annotations

import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hotloop.compare.child import small_parent
from hotloop.measure.text import redact

_ASK_EVERY_S = 0.1
_GRACE_S = 2.0  # between SIGTERM and SIGKILL, for a launcher such as torchrun to end its workers


class Outcome(NamedTuple):
    error: str | None
    wall_s: float = 0.0
    peak_memory_bytes: int = 0
    was_ended: bool = False  # because `is_done` said so


def run(
    command: Sequence[str],
    environ: Mapping[str, str],
    stdout: Path,
    stderr: Path,
    timeout_s: float | None = None,
    *,
    cwd: Path | None = None,
    is_done: Callable[[], bool] | None = None,
) -> Outcome:
    """The output goes to files, so that no reader competes with the command. Peak memory is its largest process's."""
    reading, writing = os.pipe()
    with open(reading, "rb", 0) as report, selectors.DefaultSelector() as selector:
        selector.register(report, selectors.EVENT_READ)
        with open(writing, "wb"), stdout.open("wb") as out, stderr.open("wb") as err:
            child = subprocess.Popen(
                [sys.executable, "-I", "-S", small_parent.__file__, str(writing), *command],
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                env=environ,
                cwd=cwd,
                pass_fds=[writing],
                start_new_session=True,
            )
        with child:
            try:
                was_ended = _wait(selector, timeout_s, is_done)
                fields = report.read(200).split() if selector.select(0) else None
            finally:
                groups = {child.pid}
                try:
                    groups = small_parent.groups(child.pid)  # now, while each process still has its parent
                    small_parent.send(signal.SIGTERM, groups)
                    selector.select(_GRACE_S)
                finally:
                    small_parent.send(signal.SIGKILL, groups)
        if was_ended:
            fields = fields or report.read(200).split() or [b"0"] * 3
            return Outcome(None, float(fields[1]), int(fields[2]), was_ended=True)
    if fields is None:
        return Outcome(f"timed out after {timeout_s:g} s")
    status = os.waitstatus_to_exitcode(int(fields[0])) if fields else child.returncode or 1
    error = f"exited with status {status}" if status else None
    if status < 0:
        error = f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return Outcome(error, float(fields[1]), int(fields[2])) if fields else Outcome(error)


def _wait(selector: selectors.BaseSelector, timeout_s: float | None, is_done: Callable[[], bool] | None) -> bool:
    """Until the command has ended, the time is up, or it is done. True only for the last."""
    if is_done is None:
        selector.select(timeout_s)
        return False
    start = time.monotonic()
    while not selector.select(_ASK_EVERY_S) and (timeout_s is None or time.monotonic() - start < timeout_s):
        if is_done():
            return not selector.select(0)
    return False


def end_of(path: Path, lines: int = 15) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 12_000))
        text = redact(file.read(12_000).decode(errors="replace"))  # first, since half an address is not recognised
    return "\n".join(text[-4000:].rstrip().splitlines()[-lines:])
