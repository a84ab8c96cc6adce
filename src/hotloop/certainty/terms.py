"""The quick way to the parts of the commonest statistics: the pass that measures a batch lists what each row adds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hotloop.batches.dtypes import Array, widen
from hotloop.batches.rows import weighted
from hotloop.certainty.columns import Stacked
from hotloop.states import row_terms
from hotloop.states.classes import ClassCounts, class_counts
from hotloop.states.hits import Hits, hits
from hotloop.states.kept import Kept
from hotloop.states.losses import logit_loss
from hotloop.states.statistic import Request, Statistic
from hotloop.states.totals import Total


class Rows(NamedTuple):
    """The rows that are not ignored."""

    ids: Array  # of the parts
    places: Array  # of each row's part among `ids`
    labels: Array  # (rows, 1 or 2), as the statistic lists them
    losses: Array | None
    weight: Array | None

    def sums(self, values: Array | None) -> Array:
        return np.bincount(self.places, values, len(self.ids))

    def seen(self) -> dict[str, Array]:
        return {"rows" if self.weight is None else "weight": self.sums(self.weight)}


def _hits(rows: Rows, classes: int) -> Stacked:
    if rows.weight is not None:
        return Stacked(rows.ids, Hits, {**rows.seen(), "hit_weight": rows.sums(rows.weight * rows.labels[:, 0])})
    both = np.bincount(2 * rows.places + rows.labels[:, 0], minlength=2 * len(rows.ids)).reshape(-1, 2)
    return Stacked(rows.ids, Hits, {"rows": both.sum(axis=1), "hits": both[:, 1]})


def _losses(rows: Rows, classes: int) -> Stacked:
    assert rows.losses is not None
    with np.errstate(invalid="ignore"):
        return Stacked(rows.ids, Total, {**rows.seen(), "total": rows.sums(weighted(rows.losses, rows.weight))})


def _class_counts(rows: Rows, classes: int) -> Stacked:
    label, predicted = rows.labels.T
    first = rows.places * (classes + 1) + 1  # a row with a NaN predicts class -1, which gets a cell before the others

    def counted(cells: Array, weight: Array | None, kinds: int = 1) -> Array:
        size = len(rows.ids) * (classes + 1) * kinds
        return np.bincount(cells, weight, size).reshape(len(rows.ids), classes + 1, kinds)[:, 1:]

    def table(weight: Array | None) -> Array:
        true = counted(2 * (first + label) + (label == predicted), weight, 2)
        return np.stack([true[..., 1], counted(first + predicted, weight)[..., 0], true[..., 0] + true[..., 1]], axis=2)

    counts = table(None)
    if rows.weight is None:
        return Stacked(rows.ids, ClassCounts, {"rows": counts[..., 2].sum(axis=1), "counts": counts})
    named = counts.any(axis=2, keepdims=True)
    return Stacked(rows.ids, ClassCounts, {**rows.seen(), "weighted": np.concatenate([table(rows.weight), named], 2)})


_WAYS: dict[Statistic, tuple[Statistic, Callable[[Rows, int], Stacked]]] = {
    hits: (row_terms.row_hits, _hits),
    class_counts: (row_terms.row_classes, _class_counts),
    logit_loss: (row_terms.row_logit_losses, _losses),
}


def request_for(request: Request) -> Request | None:
    """What lists the terms of this request's statistic, in the same pass."""
    if request.statistic not in _WAYS or request.task == "multilabel":
        return None
    return replace(request, statistic=_WAYS[request.statistic][0])


def arrays_of(listed: Kept, weight: Array | None) -> tuple[Array | None, ...]:
    return listed.labels.reshape(listed.rows, -1), listed.values if len(listed.values) else None, weight


def summed(statistic: Statistic, classes: int, ids: Array, places: Array, arrays: tuple[Array | None, ...]) -> Stacked:
    """`arrays` are from `arrays_of`."""
    labels = arrays[0]
    assert labels is not None
    if arrays[2] is not None:
        arrays = *arrays[:2], widen(arrays[2])
    if labels.min() < 0:
        counts = labels[:, 0] >= 0
        places, arrays = places[counts], tuple(None if each is None else each[counts] for each in arrays)
    return _WAYS[statistic][1](Rows(ids, places, *arrays), classes)  # type: ignore[arg-type]
