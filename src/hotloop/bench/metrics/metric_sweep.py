"""Runs the metric benchmark: every entrant on every cell, each value checked before its time counts."""

from __future__ import annotations

import functools
import itertools
import logging
import statistics
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.bench.metrics import crossovers, oracle, placements
from hotloop.bench.metrics.attempt import Data
from hotloop.bench.metrics.cases import CASES, Cell
from hotloop.bench.metrics.choice import Sweep, data_key
from hotloop.bench.metrics.choice import choose as choose
from hotloop.bench.metrics.entrants import ENTRANTS, Entrant
from hotloop.bench.metrics.inputs import generate
from hotloop.bench.metrics.placements import HOST
from hotloop.measure.load import Load
from hotloop.measure.sweep.devices import Device
from hotloop.measure.timing import Job, laps

FORMAT_VERSION = 1


def run(sweep: Sweep) -> Iterator[dict[str, Any]]:
    """One result for each cell: what `--json` prints, and each entrant's `turns`."""
    for _, alike in itertools.groupby(sweep.cells, data_key):
        yield from _run_on_one_batch(list(alike), sweep)


def _run_on_one_batch(cells: list[Cell], sweep: Sweep) -> Iterator[dict[str, Any]]:
    first = cells[0]
    arrays = generate(first.case.input, first.batch, first.outputs) if _fits(first.input_bytes) else ()
    right_value = functools.cache(lambda metric: oracle.right_value(metric, *arrays))
    for at, placed in itertools.groupby(cells, lambda cell: cell.device):
        data = None  # frees the device first
        data = _place(arrays, at)
        for cell in placed:
            names = [name for name in sweep.entrants if _enters(ENTRANTS[name], at)]
            needed = ENTRANTS["hotloop"].extra_bytes(cell) if data else cell.input_bytes
            with _quiet():
                if data and _fits(needed):
                    timings, turns = _time(cell, data, names, right_value(cell.metric), sweep.quick)
                else:
                    timings, turns = dict.fromkeys(names, _too_big(needed)), {}
            facts = {"placement": placements.placement(at), "input_bytes": cell.input_bytes}
            yield {**cell._asdict(), **facts, "timings": timings, "turns": turns}


def _enters(entrant: Entrant, at: str) -> bool:
    return not entrant.copies_to_host if at == HOST else entrant.on_devices


@contextmanager
def _quiet() -> Iterator[None]:
    """Peers warn and log, which is neither the user's concern nor fair to time."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def report(
    results: Sequence[dict[str, Any]], footprint: dict[str, Any] | None, load: Load | None = None
) -> dict[str, Any]:
    order = list(CASES)
    ordered = sorted(results, key=lambda result: order.index(result["metric"]))
    on_cuda = any(placements.gpu(result["device"]) == "cuda" for result in results)
    return {
        "version": FORMAT_VERSION,
        "machine": (load or Load()).machine(),
        "gpu": placements.cuda_name() if on_cuda else None,
        "results": [{key: value for key, value in result.items() if key != "turns"} for result in ordered],
        "crossovers": crossovers.find(sorted(ordered, key=lambda each: (order.index(each["metric"]), each["outputs"]))),
        "footprint": footprint,
    }


def _fits(extra_bytes: float, device: str = HOST) -> bool:
    return extra_bytes < 0.9 * placements.free_memory(device)


def _too_big(needed: float) -> dict[str, Any]:
    return _marked("no memory", f"needs about {needed / 1e9:,.0f} GB")


def _marked(status: str, detail: str | None = None) -> dict[str, Any]:
    return {"status": status, "seconds": None, "detail": detail}


def _failed(error: Exception) -> dict[str, Any]:
    first_line = next(iter(str(error).splitlines()), "")
    full = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"  # torch's, for a GPU
    return _marked("no memory" if full else "failed", f"{type(error).__name__}: {first_line}")


def _place(arrays: tuple[Array, ...], at: str) -> Data | None:
    """None where the input does not fit."""
    torch, homes = placements.torch_if_installed(), list(zip(arrays, placements.split(at), strict=False))
    if not arrays or not _fits(sum(array.nbytes for array, home in homes if home != HOST), placements.gpu(at)):
        return None
    if arrays[0].dtype == object:
        return Data(arrays, None, at)
    try:
        return Data(arrays, torch and tuple(torch.from_numpy(array).to(home) for array, home in homes), at)
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        return None


def _time(
    cell: Cell, data: Data, names: list[str], expected: Array, quick: bool
) -> tuple[dict[str, dict[str, Any]], dict[str, list[float]]]:
    """Each entrant's mark, and the seconds per call in each of its turns."""
    marks: dict[str, dict[str, Any]] = {}
    jobs: dict[str, Job] = {}
    for name in names:
        parts, marks[name] = _admit(ENTRANTS[name], cell, data, expected)
        jobs |= {f"{name}:{part}": job for part, job in parts.items()}

    def mark_failure(key: str, error: Exception) -> None:
        marks[key.partition(":")[0]] = _failed(error)

    wait = (lambda: None) if cell.device == HOST else Device(placements.gpu(cell.device)).wait
    rounds, turn_s, patience_s = (5, 0.004, 0.25) if quick else (9, 0.01, 2.0)
    by_part = laps(jobs, rounds=rounds, turn_s=turn_s, patience_s=patience_s, wait=wait, failed=mark_failure)
    seconds, turns = {key: statistics.median(each) for key, each in by_part.items()}, {}
    for key in sorted(seconds, key=seconds.__getitem__):  # so that an entrant's slowest part is the one left
        name, _, part = key.partition(":")
        if marks[name]["status"] == "ok":
            marks[name] |= {"seconds": seconds[key], "detail": part or None}
            turns[name] = by_part[key]
    return marks, turns


def _admit(entrant: Entrant, cell: Cell, data: Data, expected: Array) -> tuple[Mapping[str, Job], dict[str, Any]]:
    """The jobs to time, and the entrant's mark so far."""
    if not _fits(entrant.extra_bytes(cell), HOST if entrant.copies_to_host else data.meeting_point):
        return {}, _too_big(entrant.extra_bytes(cell))
    try:
        attempt = entrant.enter(cell, data)
        if attempt is None:
            return {}, _marked("not offered")
        parts = attempt.update if isinstance(attempt.update, Mapping) else {"": attempt.update}
        if attempt.value is None:
            return parts, _marked("ok")
        parts[""]()
        values = oracle.as_numbers(attempt.value()).ravel()
    except Exception as error:  # a peer can fail in any way
        return {}, _failed(error)
    if values.shape != expected.shape:
        return {}, _marked("wrong value", f"gave {len(values)} numbers for {len(expected)}")
    wrong = ~np.isclose(values, expected, rtol=entrant.tolerance, atol=1e-9, equal_nan=True)
    if wrong.any():
        shown = [", ".join(f"{number:.7g}" for number in numbers[wrong][:3]) for numbers in (values, expected)]
        return {}, _marked("wrong value", f"gave {shown[0]} for {shown[1]}")
    return parts, _marked("ok")
