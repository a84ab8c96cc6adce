"""The one table that `hotloop bench metrics` prints unless it is asked for all."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from hotloop.bench.metrics import findings
from hotloop.bench.metrics.entrants import label
from hotloop.bench.metrics.findings import Result
from hotloop.bench.metrics.placements import HOST
from hotloop.bench.metrics.report import Group
from hotloop.measure.text import three_digits

_USUAL_METRICS = "accuracy", "top5", "macro-f1", "perplexity", "mse", "ten-metrics"
_NOT_RIVALS = "read", "dearest-member", "drop-in"
_BY_HAND = "numpy", "torch"


def usual_results(results: Sequence[Result], *, any_metric: bool, any_size: bool) -> list[Result]:
    """A few common metrics, each on its smallest and its largest batch, unless the user has chosen."""
    lines: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if any_metric or result["metric"] in _USUAL_METRICS:
            lines.setdefault((result["metric"], result["device"]), []).append(result)
    shown = []
    for line in lines.values():
        line.sort(key=lambda result: result["input_bytes"])
        shown += line if any_size or len(line) < 2 else [line[0], line[-1]]
    return shown or list(results)


def table(results: Sequence[Result], shown: Sequence[Result], entrants: Sequence[str], *, any_rival: bool) -> Group:
    """A row for each of `shown`. Where that leaves some out, two more rows sum up all of `results`."""
    names = [name for name in findings.offered(shown, entrants) if any_rival or name not in _NOT_RIVALS]
    where = ["device"] * any(result["device"] != HOST for result in results)
    rows = [
        [each["metric"], *(each[key] for key in where), findings.size(each), *(findings.shown(each, n) for n in names)]
        for each in shown
    ]
    if len(shown) < len(results):
        ratios = [findings.speed_ratios(results, name).values() if name != "hotloop" else () for name in names]
        for title, pick in (("median", statistics.median), ("lowest", min)):
            figures = [f"{three_digits(pick(each))}×" if each else "" for each in ratios]
            rows.append([f"{title} of all cases", *[""] * len(where), "", *figures])
    header = ["metric", *where, "batch", *map(label, names)]
    return Group("", header, rows, findings.notes(shown, names, with_metric=True), {})


def of_families(results: Sequence[Result], entrants: Sequence[str]) -> Group:
    """Each family has libraries of its own, so a column shows the quickest of its kind."""
    libraries = [name for name in entrants if name not in ("hotloop", "torchmetrics", *_BY_HAND, *_NOT_RIVALS)]

    def quickest(result: Result, names: Sequence[str]) -> str:
        offered = findings.offered([result], names)
        return min(offered, key=lambda name: result["timings"][name]["seconds"] or math.inf, default="")

    rows = []
    for each in results:
        library = quickest(each, libraries)
        figures = [
            findings.shown(each, name) for name in ("hotloop", quickest(each, _BY_HAND), "torchmetrics", library)
        ]
        rows.append([each["metric"], findings.size(each), *figures[:-1], f"{library} {figures[-1]}"])
    header = ["metric", "batch", "hotloop", "by hand", "torchmetrics", "quickest other"]
    return Group("", header, rows, findings.notes(results, entrants, with_metric=True), {})
