"""Hits, predictions and support for each class."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.batches.layout import BatchKind, Layout
from hotloop.batches.rows import NO_CLASS, ClassRows, weighted
from hotloop.states.plan import CLASSES
from hotloop.states.state import OfRows, table, within
from hotloop.states.statistic import Request, statistic

# A label decides the size of the table, so a stray one must not be able to ask for gigabytes.
MOST_INFERRED_CLASSES = 2**22
_TOO_MANY = "Number the classes from 0; if there really are more, pass num_classes."


@dataclass
class ClassCounts(OfRows):
    width: int = 0
    counts: Array = table(3, dtype=np.int64)  # for each class: hits, predicted, support
    weighted: Array = table(4)  # the same, and a number that is above 0 once any row named the class

    @classmethod
    def of(cls, columns: list[Array], named: Array, has_weights: bool, **seen: Any) -> ClassCounts:
        if has_weights:
            return cls(**seen, weighted=np.stack([*columns, named], axis=1).astype(np.float64))
        return cls(**seen, counts=np.stack(columns, axis=1).astype(np.int64))

    def by_class(self, at_least: int) -> tuple[Array, Array, Array, Array]:
        """Hits, predicted, support, and whether the class occurred at all."""
        both = np.zeros((4, max(len(self.counts), len(self.weighted), at_least)))
        both[:, : len(self.weighted)] = self.weighted.T
        both[:3, : len(self.counts)] += self.counts.T
        return both[0], both[1], both[2], np.asarray(both.any(axis=0))

    def has_classes(self, most: int | None, multilabel: bool) -> bool:
        classes = max(len(self.counts), len(self.weighted))
        return classes <= (most or classes) and self.width == classes * multilabel

    def is_possible(self) -> bool:
        counts, weights = self.counts, self.weighted
        if self.width:
            fits = {len(counts), len(weights)} - {0} == {self.width} and within(weights[:, :3], self.weight)
        else:
            fits = counts[:, 2].sum() == self.rows and counts[:, 1].sum() <= self.rows
            fits = fits and math.isclose(weights[:, 2].sum(), self.weight, rel_tol=1e-6)
        hits_fit = bool(np.all(counts[:, :1] <= counts)) and within(weights[:, :1], weights[:, :3])
        return super().is_possible() and bool(np.all(counts <= self.rows)) and fits and hits_fit


def labels_of_a_row(layout: Layout, request: Request) -> int:
    return layout.columns if layout.kind == BatchKind.MULTILABEL else 0


def classes_in(rows: ClassRows) -> int:
    return rows.rules.classes or int(max(rows.labels.max(initial=-1), rows.predicted.max(initial=-1))) + 1


@statistic(CLASSES, ClassCounts, width=labels_of_a_row, label_limit=lambda: (MOST_INFERRED_CLASSES, _TOO_MANY))
def class_counts(rows: ClassRows, request: Request) -> ClassCounts:
    labels, predicted, weight = rows.labels, rows.predicted, rows.weight
    if rows.is_multilabel:
        true, said, width = labels == 1, (predicted == 1) & (labels >= 0), labels.shape[1]
        sums = [
            weighted(each, None if weight is None else weight[:, None]).sum(0) for each in (true & said, said, true)
        ]
        return ClassCounts.of(sums, np.zeros(width), weight is not None, **rows.seen(), width=width)

    def count(names: Array, chosen: Any) -> Array:
        return np.bincount(names[chosen], None if weight is None else weight[chosen], classes_in(rows))

    sums = [count(labels, labels == predicted), count(predicted, predicted != NO_CLASS), count(labels, ...)]
    named = np.bincount(np.concatenate([labels, predicted[predicted != NO_CLASS]]), minlength=len(sums[0])) > 0
    return ClassCounts.of(sums, named, weight is not None, **rows.seen())
