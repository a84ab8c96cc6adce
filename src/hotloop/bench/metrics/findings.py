"""What a run of the metric benchmark says, in sentences and tables, for the terminal and the report alike."""

from __future__ import annotations

import importlib.util
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hotloop.bench.metrics import placements
from hotloop.bench.metrics.entrants import label
from hotloop.bench.metrics.family_peers import LIBRARIES
from hotloop.bench.metrics.report import Group
from hotloop.measure.report.plots import Ratio
from hotloop.measure.text import duration, three_digits

Result = Mapping[str, Any]

_KEY = "A time is that of one update. 3× means that hotloop is 3 times as fast."
_FINE_PRINT = (
    "A metric that keeps its scores is timed with its compute too. 'numpy' and 'torch' are written by hand.",
    "'read' only reads a large input, 'slowest-member' is one metric of a set, and '-' does not offer the metric.",
)
_MARKS = {"not offered": "-", "no memory": "memory", "wrong value": "wrong", "failed": "failed"}
_OURS = "hotloop", "drop-in"
# Who is compared with whom, in the order in which it is said.
_COMPARED = {
    ("hotloop", "torchmetrics"): "torchmetrics",
    ("hotloop", "torcheval"): "torcheval",
    ("hotloop", "scikit-learn"): "scikit-learn",
    **{("hotloop", name): name for name in LIBRARIES},
    ("hotloop", "mxnet"): "mx.metric",
    ("hotloop", "torch"): "hand-written torch",
    ("hotloop", "numpy"): "hand-written NumPy",
    ("hotloop", "copy-numpy"): "a copy to the host and NumPy",
    ("drop-in", "mxnet"): "mx.metric",
    ("hotloop", "dearest-member"): "the slowest member of a set alone",
    ("hotloop", "read"): "a plain read of the input",
}


def legend(document: Result, *, brief: bool = False) -> list[str]:
    facts, devices = document["machine"], dict.fromkeys(result["device"] for result in document["results"])
    route = facts["instruction_set"] or facts["backend"]
    gpu = f"{document['gpu']}; " if document["gpu"] else ""
    lines = [f"{gpu}{facts['cpu']}; threads: {facts['threads']}; {route}; float32.", _KEY]
    lines += () if brief else _FINE_PRINT
    if devices.keys() - {placements.HOST}:
        lines.append("A time on a device includes the wait for it. 'copy-numpy' copies to the host, and uses NumPy.")
    if mixed := next(filter(placements.is_mixed, devices), None):
        of_preds, of_labels = placements.split(mixed)
        lines.append(f"{mixed}: predictions on {of_preds}, labels on {of_labels}. Peers move the smaller in each call.")
    if document["gpu"] and not importlib.util.find_spec("triton"):
        lines.append("Triton is missing, so hotloop's times on cuda are its fallback's. Install the cuda extra.")
    return lines


def faults(results: Sequence[Result]) -> list[str]:
    """Where hotloop itself failed, or gave a wrong value."""
    return [
        f"{label(name)} on {_place(result)}: {timing['status']} ({timing['detail']})."
        for result in results
        for name, timing in result["timings"].items()
        if name in _OURS and timing["status"] in ("wrong value", "failed")
    ]


def sentences(results: Sequence[Result], footprint: Result | None) -> list[str]:
    """Any faults, then each comparison's median and lowest ratio on each device, and then the memory."""
    lines = faults(results)
    for prefix, ours, rival, ratios in _comparisons(results):
        worst = min(ratios, key=ratios.__getitem__)
        spread = f"the median of {len(ratios)} cases; at worst {three_digits(ratios[worst])}×, on {worst}"
        who, median = "hotloop" if ours == "hotloop" else "The drop-in", statistics.median(ratios.values())
        lines.append(
            f"{prefix}{who} is {three_digits(median)}× as fast as {rival} ({spread if len(ratios) > 1 else worst})."
        )
    if footprint:
        megabytes = three_digits(footprint["macro_f1_peak_bytes"] / 1e6)
        matrix = "refused" if footprint["confusion_matrix_refused"] else "not refused"
        where = f"At {footprint['classes']:,} classes"
        lines.append(f"{where}, macro F1 peaks at {megabytes} MB, and a confusion matrix is {matrix}.")
    return lines


def chart_rows(results: Sequence[Result]) -> list[Ratio]:
    """The medians that `sentences` gives, each with the range of its cases."""
    rows = []
    for prefix, ours, rival, ratios in _comparisons(results):
        values, name = list(ratios.values()), prefix + (rival if ours == "hotloop" else f"the drop-in against {rival}")
        rows.append(Ratio(name, statistics.median(values), (min(values), max(values))))
    return rows


def _comparisons(results: Sequence[Result]) -> Iterator[tuple[str, str, str, dict[str, float]]]:
    """Words for the device, our entrant, words for the rival, and the speed ratio of each case."""
    devices = dict.fromkeys(result["device"] for result in results)
    plain = [at for at in devices if not placements.is_mixed(at)]  # the mixed ones would triple the lines
    for at in sorted(plain or devices, key=lambda at: at == placements.HOST):
        prefix = "" if list(devices) == [placements.HOST] else f"On {at}: "
        for (ours, rival), words in _COMPARED.items():
            if ratios := speed_ratios([result for result in results if result["device"] == at], rival, ours):
                yield prefix, ours, words, ratios


def speed_ratios(results: Sequence[Result], rival: str, ours: str = "hotloop") -> dict[str, float]:
    """For each case that both finished. Above 1, ours is the faster."""
    return {
        _place(result): _seconds(result, rival) / _seconds(result, ours)
        for result in results
        if _seconds(result, rival) and _seconds(result, ours)
    }


def offered(results: Sequence[Result], entrants: Sequence[str]) -> list[str]:
    """The entrants that have something to show."""
    names = {name for result in results for name, each in result["timings"].items() if each["status"] != "not offered"}
    return [name for name in entrants if name in names]


def notes(results: Sequence[Result], names: Sequence[str], *, with_metric: bool = False) -> list[str]:
    return [
        f"{label(name)}, {_place(result) if with_metric else size(result)}: {timing['detail']}"
        for result in results
        for name, timing in result["timings"].items()
        if timing["detail"] and name in names
    ]


def groups(results: Sequence[Result], entrants: Sequence[str]) -> Iterator[Group]:
    """One for each metric and placement."""
    by_title: dict[str, list[Result]] = {}
    for result in results:
        by_title.setdefault(f"{result['metric']} on {result['device']}", []).append(result)
    for title, cells in by_title.items():
        names = offered(cells, entrants)
        rows = [[f"{cell['batch']:,}", f"{cell['outputs']:,}", *(shown(cell, n) for n in names)] for cell in cells]
        points = {
            label(name): sorted(
                (cell["batch"] * cell["outputs"], _seconds(cell, name)) for cell in cells if _seconds(cell, name)
            )
            for name in entrants
        }
        yield Group(title, ["batch", "outputs", *map(label, names)], rows, notes(cells, names), points)


def _seconds(result: Result, name: str) -> float:
    """0 where there is no time."""
    return result["timings"].get(name, {}).get("seconds") or 0.0


def size(result: Result) -> str:
    return f"{result['batch']:,} × {result['outputs']:,}"


def _place(result: Result) -> str:
    return f"{result['metric']} at {size(result)}{'' if result['device'] == 'cpu' else ', ' + result['device']}"


def shown(result: Result, name: str) -> str:
    seconds, ours = _seconds(result, name), _seconds(result, "hotloop")
    if not seconds:
        return _MARKS[result["timings"].get(name, {}).get("status", "not offered")]
    return duration(seconds) if name == "hotloop" or not ours else f"{three_digits(seconds / ours)}×"
