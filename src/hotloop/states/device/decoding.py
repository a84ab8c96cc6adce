"""Turns a tally's float64s into a state. They count exactly up to 2**53."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from hotloop.backends.dtypes import Array
from hotloop.backends.plan import Pass
from hotloop.backends.reference.rows import class_tables
from hotloop.backends.request import Request
from hotloop.backends.triton.devices import Buffer, Device
from hotloop.backends.triton.recipe import Recipe, Share
from hotloop.backends.triton.variant import HEADER, Header
from hotloop.states.counts import Calibration, Cells, ClassCounts, Hits, Ranks
from hotloop.states.kept import Kept
from hotloop.states.kinds import kind_of
from hotloop.states.moments import Moments
from hotloop.states.state import State
from hotloop.states.totals import Largest, OutputTotals


class Form(NamedTuple):
    """What a tally holds."""

    request: Request
    width: int
    share: Share
    is_single: bool  # each batch gets a tally of its own
    scan: int
    passes: list[Pass]  # of the whole set, since any of them may find a batch bad
    recipes: list[Recipe]

    @property
    def size(self) -> int:
        return HEADER + self.share.sums + (self.share.table.cells if self.share.table else 0)

    @property
    def is_mostly_empty(self) -> bool:
        """Predicted labels without num_classes get room for the most classes that there may be."""
        has_labels = self.recipes[self.scan].reading == "labels"
        return has_labels and self.share.table is not None and self.request.num_classes is None

    def size_for(self, classes: int) -> int:
        table = self.share.table
        if table is None or not table.is_open:
            return self.size
        return HEADER + self.share.sums + classes * (table.per_class or classes)


class KeptRows:
    """A batch as kernels/kept.py writes it, with the rows that do not count."""

    def __init__(self, device: Device, recipe: Recipe, rows: int, width: int) -> None:
        self.recipe, self.rows, self.width = recipe, rows, width
        self.second = width if recipe.reading in ("vectors", "multilabel") else 1  # targets, or labels, in a row
        self.buffer = Buffer(device, rows * (width + self.second + recipe.has_weights), zeroed=False)

    def state(self, numbers: Array) -> Kept:
        first, second, weights = np.split(numbers, self.rows * np.cumsum([self.width, self.second]))
        values, labels = first.reshape(self.rows, -1), second.reshape(self.rows, -1)
        counts = weights > 0 if self.recipe.has_weights else np.ones(self.rows, bool)
        if self.recipe.reading == "vectors":
            values, labels = np.concatenate([values, labels], axis=1), labels[:, :0]
        else:
            counts &= (labels >= 0).any(axis=1)
        weights = weights[counts] if self.recipe.has_weights else np.zeros(0)
        return Kept(
            int(counts.sum()), self.width, values[counts].ravel(), labels[counts].astype(np.int32).ravel(), weights
        )


def state_of(numbers: Array, form: Form) -> State:
    kind, share = kind_of(form.request), form.share
    if not numbers[Header.BATCHES]:
        return kind()  # type: ignore[no-any-return]
    sums = numbers[HEADER : HEADER + share.sums].reshape(-1, share.columns)
    has_weights = form.recipes[form.scan].has_weights
    if form.request.statistic.is_regression:
        return _of_pairs(sums, form.request, has_weights)

    amount, *rest = sums[:, 0].tolist()
    seen = _either(amount, has_weights)
    if kind is Hits:
        return Hits(*seen, int(rest[0]), *_either(rest[1], has_weights))
    if kind is Ranks:
        return Ranks(*seen, int(rest[0]), rest[1])
    if kind not in (ClassCounts, Cells, Calibration):
        return kind(*seen, rest[0])  # type: ignore[no-any-return]
    table = numbers[HEADER + share.sums : form.size_for(int(numbers[Header.CLASSES]))]
    if kind is Calibration:
        misses, confidence, hits = table.reshape(-1, 3).T
        bins = np.stack([misses + hits, confidence, hits], axis=1)
        bins[0, 1] += math.nan if rest[0] else 0
        return Calibration(bins)
    table = table if share.table else np.array(rest[1:5])  # two classes, as [predicted, label]
    fields = *seen, int(rest[0]), form.width
    if kind is ClassCounts:
        return ClassCounts(*fields, *_class_counts(table, form, rest[5:], has_weights))
    cells = table if share.table else table[[0, 1, 3, 2]]
    return Cells(*fields, weighted=cells.copy()) if has_weights else Cells(*fields, counts=cells.astype(np.int64))


def _either(amount: float, has_weights: bool) -> tuple[int, float]:
    return (0, amount) if has_weights else (int(amount), 0.0)


def _class_counts(table: Array, form: Form, named: list[float], has_weights: bool) -> tuple[Array, Array]:
    if form.width:
        _, misses, false_alarms, hits = table.reshape(-1, 4).T
        seen: Any = np.zeros(form.width)
    elif form.share.table is None:
        hits, false_alarms, misses, seen = table[[0, 3]], table[[1, 2]], table[[2, 1]], np.array(named) > 0
    else:
        by_class = table.reshape(-1, form.share.table.per_class)
        (hits, false_alarms, misses), seen = by_class.T[:3], by_class.any(axis=1)
    return class_tables([hits, hits + false_alarms, hits + misses], seen, has_weights)


def _of_pairs(sums: Array, request: Request, has_weights: bool) -> State:
    """The kernels keep the columns apart for a whole set if any member needs that. Here the others pool them."""
    kind, amounts = kind_of(request), sums[0]
    if kind is Moments:
        outputs = sums[1:].T.copy()
        return Moments(int(amounts[0]), outputs) if request.by_output else Moments(int(amounts.sum()), _pooled(outputs))
    if not request.by_output:
        amounts = amounts.sum(keepdims=True)
    rows, weights = (0, amounts.copy()) if has_weights else (int(amounts[0]), np.zeros(0))
    if kind is Largest:
        keys = sums[1].view(np.uint64)
        if request.by_output:
            return Largest(rows, weights, _unkeyed(keys))
        return Largest(rows, weights, _unkeyed(keys.max(keepdims=True))) if keys.any() else Largest()
    if kind is OutputTotals:
        return OutputTotals(rows, weights, sums[1].copy())
    with np.errstate(all="ignore"):
        return kind(rows, float(weights.sum()), float(sums[1].sum()))  # type: ignore[no-any-return]


def _unkeyed(keys: Array) -> Array:
    """Undoes `largest` of kernels/terms.py. An output without weight gets 0."""
    sign = np.uint64(2**63)
    values = np.where(keys >= sign, keys ^ sign, ~keys).view(np.float64)
    return np.where(keys == 0, 0.0, values)


def _pooled(outputs: Array) -> Array:
    while len(outputs) > 1:
        half = len(outputs) // 2
        merged = Moments(0, outputs[:half]).merged(Moments(0, outputs[half : 2 * half]))
        outputs = np.concatenate([merged.outputs, outputs[2 * half :]])
    return outputs
