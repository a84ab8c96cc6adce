"""The right value of each case, by its hand-written sums and its formula."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.bench.metrics import by_definition, by_hand
from hotloop.bench.metrics.cases import CASES, Case

_SUMS = by_hand.NUMPY | by_definition.SUMS


def members(metric: str) -> list[Case]:
    return [CASES[name] for name in CASES[metric].members or [metric]]


def as_numbers(value: Any) -> Array:
    """A scalar or an array of any library, or a list of like ones, in float64. A dict becomes one flat row."""
    if isinstance(value, Mapping):
        return np.concatenate([as_numbers(part).ravel() for part in value.values()])
    if isinstance(value, list | tuple):
        return np.array([as_numbers(part) for part in value])
    return np.asarray(value.cpu().numpy() if hasattr(value, "cpu") else value, np.float64)


def finish(metric: str, sums: Mapping[str, Any], rows: int) -> Array:
    with np.errstate(all="ignore"):
        return as_numbers([each.formula(as_numbers(sums[each.sums]), rows) for each in members(metric)]).ravel()


def right_value(metric: str, *arrays: Array) -> Array:
    """The NumPy sums in float64, a block at a time where they allow it."""
    rows = len(arrays[0])
    step = rows if CASES[metric].keeps_scores else max(2**20 // (arrays[0].size // rows), 1)

    def block(at: int) -> list[Array]:
        return [each[at : at + step].astype(np.float64 if each.dtype.kind == "f" else each.dtype) for each in arrays]

    sums = {
        name: functools.reduce(join, (as_numbers(_SUMS[name](*block(at))) for at in range(0, rows, step)))
        for name, join in {each.sums: each.join for each in members(metric)}.items()
    }
    return finish(metric, sums, rows)
