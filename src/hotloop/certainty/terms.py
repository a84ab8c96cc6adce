"""The quick way to the parts of the commonest statistics, which needs the C++ core.

The pass that measures a batch lists what each row adds, and one loop adds that to a table with a row for each part.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hotloop.backends import runtime
from hotloop.batches.dtypes import Array, widen
from hotloop.certainty.columns import Column, Stacked
from hotloop.states import row_terms
from hotloop.states.classes import ClassCounts, class_counts
from hotloop.states.hits import Hits, hits
from hotloop.states.kept import Kept
from hotloop.states.losses import logit_loss
from hotloop.states.statistic import Request, Statistic
from hotloop.states.totals import Total

_LISTINGS = {hits: row_terms.row_hits, class_counts: row_terms.row_classes, logit_loss: row_terms.row_logit_losses}


def request_for(request: Request) -> Request | None:
    """What lists the terms of this request's statistic, in the same pass."""
    if request.statistic not in _LISTINGS or request.task == "multilabel":
        return None
    return replace(request, statistic=_LISTINGS[request.statistic])


def arrays_of(listed: Kept, weight: Array | None) -> tuple[Array | None, ...]:
    """Labels, losses and weights, none of which the caller of `update` can overwrite."""
    own_weight = None if weight is None else np.array(widen(weight))
    return listed.labels.reshape(listed.rows, -1), listed.values if len(listed.values) else None, own_weight


@dataclass(frozen=True)
class FromTerms:
    """The cells of a part are its misses and hits; or its rows and their loss; or for each class its hits, misses and
    false alarms, and with weights whether any row named it.
    """

    column: int
    statistic: Statistic
    classes: int
    is_weighted: bool

    def has_room_for(self, other: Any) -> bool:
        """A batch of predicted labels may lack the highest classes."""
        return other.classes <= self.classes and replace(other, classes=self.classes) == self  # type: ignore[no-any-return]

    def table(self, parts: int) -> Array:
        cells = (self.classes, 3 + self.is_weighted) if self.statistic is class_counts else (2,)
        return np.zeros((parts, *cells), np.float64 if self.is_weighted or self.statistic is logit_loss else np.int32)

    def stacked(self, ids: Array, table: Array) -> Stacked:
        kind, seen = (np.float64, "weight") if self.is_weighted else (np.int64, "rows")
        if self.statistic is logit_loss:
            return Stacked(ids, Total, {seen: table[:, 0].astype(kind), "total": table[:, 1]})
        cells = table.astype(kind)
        if self.statistic is class_counts:
            cells[..., 1], cells[..., 2] = cells[..., 0] + cells[..., 2], cells[..., 0] + cells[..., 1]
            fields = {seen: cells[..., 2].sum(axis=1), "weighted" if self.is_weighted else "counts": cells}
            return Stacked(ids, ClassCounts, fields)
        return Stacked(ids, Hits, {seen: cells.sum(axis=1), "hit_weight" if self.is_weighted else "hits": cells[:, 1]})

    def __call__(self, ids: Array, places: Array, arrays: tuple[Any, ...]) -> dict[int, Column]:
        table, samples, (labels, losses, weight) = self.table(len(ids)), np.zeros(len(ids), np.int64), arrays
        codes, each = places.astype(np.int64, copy=False), np.arange(len(ids), dtype=np.int64)
        runtime.core.certainty.add_terms(samples, codes, each, None, weight, [(labels, losses, table)], 1, 0, 0)
        return {self.column: self.stacked(ids, table)}
