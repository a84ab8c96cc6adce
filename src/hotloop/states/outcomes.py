"""How each class fared against the rest: in a state, or in each sample of a block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.batches.rows import NO_CLASS, ClassRows
from hotloop.states.classes import ClassCounts
from hotloop.states.histograms import Cells


class Outcomes(NamedTuple):
    """The last axis of each is that of the classes."""

    hits: Array
    predicted: Array
    support: Array
    negatives: Array
    occurs: Array  # as a label or a prediction, even with a weight of 0. In multilabel, every label does.

    @classmethod
    def of_state(cls, state: ClassCounts | Cells, at_least: int) -> Outcomes:
        if isinstance(state, Cells):  # of several labels a row
            table = state.by_bin(2) if state.width else np.zeros((at_least, 2, 2))
            sums = table[:, 1, 1], table[:, 1].sum(1), table[..., 1].sum(1), table[..., 0].sum(1)
            return cls(*sums, np.ones(len(table), bool))
        hits, predicted, support, occurs = state.by_class(at_least)
        return cls(hits, predicted, support, support.sum() - support, occurs | True if state.width else occurs)

    @classmethod
    def of_batches(cls, states: Sequence[Any], classes: int) -> Outcomes:
        """A row for each state, which is that of a single batch: with weights throughout, or without."""
        if isinstance(states[0], Cells):
            return cls._make(map(np.array, zip(*(cls.of_state(each, classes) for each in states), strict=True)))
        table = np.zeros((len(states), classes, 4))
        for row, state in zip(table, states, strict=True):
            own = state.weighted if len(state.weighted) else state.counts
            row[: len(own), : own.shape[1]] = own
        hits, predicted, support, named = np.moveaxis(table, -1, 0)
        occurs = (predicted + support + named > 0) | bool(states[0].width)
        return cls(hits, predicted, support, support.sum(axis=1, keepdims=True) - support, occurs)

    @classmethod
    def of_samples(cls, rows: ClassRows, part: slice, sample: Array, shape: tuple[int, int]) -> Outcomes:
        """Of a `part` of the rows, each of which belongs to a `sample`. `shape` is (samples, classes)."""
        labels, predicted = rows.labels[part], rows.predicted[part]
        weight, size = None if rows.weight is None else rows.weight[part], shape[0] * shape[1]
        if rows.is_multilabel:
            true, said = labels == 1, (predicted == 1) & (labels >= 0)
            sums = [_by_sample(each, weight, sample, shape) for each in (true & said, said, true, labels == 0)]
            return cls._make([*sums, np.ones(shape, bool)])

        def count(cells: Array, weight: Array | None) -> Array:
            return np.bincount(cells, weight, size + 1)[:size].reshape(shape)

        true = sample * shape[1] + labels
        said = np.where(predicted == NO_CLASS, size, true + (predicted - labels))  # a cell that is cut off
        right = labels == predicted
        hits = count(true, right if weight is None else right * weight)
        named, support = count(said, weight), count(true, weight)
        occurs = (named + support if weight is None else count(said, None) + count(true, None)) > 0
        return cls(hits, named, support, support.sum(axis=1, keepdims=True) - support, occurs)


def _by_sample(chosen: Array, weight: Array | None, sample: Array, shape: tuple[int, int]) -> Array:
    amounts = chosen.astype(float) if weight is None else chosen * weight[:, None]
    starts = np.flatnonzero(np.diff(sample, prepend=-1))
    if len(starts) == len(sample) == shape[0]:  # each row is a sample
        return amounts
    sums = np.zeros(shape)
    sums[sample[starts]] = np.add.reduceat(amounts, starts)
    return sums
