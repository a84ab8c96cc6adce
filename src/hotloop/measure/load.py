"""Whether other programs were using the cores while something was timed. Only Linux tells."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hotloop.measure import machine

BUSY_SHARE = 0.2
_PAUSE_S, _BETWEEN_PAUSES_S = 0.1, 5.0  # Linux counts in hundredths of a second, so a shorter look says nothing


class Load:
    """The share of this process's cores that went to other programs, or to other guests of the same host."""

    def __init__(self) -> None:
        self._others_s = self._cores_s = self._watched_s = 0.0
        self._next_pause = 0.0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around work in this process, or in children that it waits for."""
        before, own_before, start = _core_seconds(), _own_seconds(), time.monotonic()
        try:
            yield
        finally:
            if before and (after := _core_seconds()):
                self._others_s += after[0] - before[0] - (_own_seconds() - own_before)
                self._cores_s += after[1] - before[1]
                self._watched_s += time.monotonic() - start

    def pause(self) -> None:
        """Between the runs of a command, whose own time is not known once it is killed. Looks every few seconds."""
        if time.monotonic() >= self._next_pause and _core_seconds():
            with self.watching():
                time.sleep(_PAUSE_S)
            self._next_pause = time.monotonic() + _BETWEEN_PAUSES_S

    @property
    def share(self) -> float | None:
        if self._watched_s < _PAUSE_S or self._cores_s <= 0:
            return None
        return min(max(self._others_s / self._cores_s, 0.0), 1.0)

    def machine(self) -> dict[str, Any]:
        """The `machine` of a JSON document."""
        return {**machine.describe(), "other_load": self.share}


def warnings(facts: Mapping[str, Any]) -> list[str]:
    """From the `machine` of a JSON document."""
    if (share := facts.get("other_load") or 0) < BUSY_SHARE:
        return []
    return [f"The machine was busy: other programs took {share:.0%} of the CPU. Measure again when it is idle."]


def _own_seconds() -> float:
    return sum(os.times()[:4])


def _core_seconds() -> tuple[float, float] | None:
    """The time in use, and all the time, of the cores that this process may run on."""
    try:
        lines, ours = Path("/proc/stat").read_text().splitlines(), {f"cpu{each}" for each in os.sched_getaffinity(0)}
    except (OSError, AttributeError):  # not Linux
        return None
    # user, nice, system, idle, iowait, irq, softirq, steal
    cores = [[int(ticks) for ticks in fields[1:9]] for fields in map(str.split, lines) if fields[0] in ours]
    whole, idle = sum(map(sum, cores)), sum(core[3] + core[4] for core in cores)
    return (whole - idle) / os.sysconf("SC_CLK_TCK"), whole / os.sysconf("SC_CLK_TCK")
