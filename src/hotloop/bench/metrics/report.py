"""The page of `hotloop bench metrics --report`."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hotloop.measure.report import plots
from hotloop.measure.report.page import Page

Points = Sequence[tuple[int, float]]  # values in a batch and seconds, by size


class Group(NamedTuple):
    """A table under a title, and a plot if it has points."""

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]
    points: Mapping[str, Points]


def write(
    path: Path,
    findings: Sequence[str],
    legend: str,
    groups: Iterable[Group],
    facts: Mapping[str, Any],
    faulty: bool,
    medians: Sequence[plots.Ratio] = (),
) -> None:
    verdict, *details = findings or ["No rival was timed beside hotloop."]
    page = Page("hotloop bench metrics", verdict, details, "slower" if faulty else "")
    if medians:
        caption = "A dot is the median over the cases, and its bar runs from the lowest to the highest."
        page.plot(plots.ratios(medians, x_label="how many times as fast hotloop is"), caption)
    page.text(legend)
    for group in groups:
        page.heading(group.title)
        if len({size for points in group.points.values() for size, _ in points}) > 1:
            series = {name: _line(points) for name, points in group.points.items() if points}
            page.plot(plots.time_against_size(series, "values in a batch (rows × outputs)"))
        page.table(group.header, group.rows, words=0)
        for note in group.notes:
            page.text(note)
    page.write(path, facts)


def _line(points: Points) -> tuple[list[float], list[float]]:
    """Shapes with as many values share one point."""
    times = {size: [seconds for _, seconds in alike] for size, alike in itertools.groupby(points, lambda p: p[0])}
    return list(times), [statistics.median(each) for each in times.values()]
