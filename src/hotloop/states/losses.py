"""Sums of a loss that each row of a classification has."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.batches.layout import Layout
from hotloop.batches.rows import ClassRows, weighted
from hotloop.states.plan import CLASSES
from hotloop.states.statistic import Request, statistic
from hotloop.states.totals import Total


def _of_the_label(rows: ClassRows, values: Array, unused: float) -> Array:
    """Or of every class that a soft target names."""
    if rows.soft is None:
        return np.take_along_axis(values, rows.labels[:, None], axis=1)
    return np.where(rows.soft > 0, values, unused)


def _summed(rows: ClassRows, terms: Array) -> Array:
    return np.asarray((terms if rows.soft is None else terms * rows.soft).sum(axis=1))


def _of_yes_or_no(rows: ClassRows, loss_if: Callable[[Any], Array]) -> Array:
    """`loss_if(is_yes)`. A side without mass adds nothing, even where its loss is infinite."""
    if rows.soft_yes is None:
        return loss_if(rows.truth == 1)[:, 0]
    return np.asarray(weighted(loss_if(True), rows.soft_yes) + weighted(loss_if(False), 1 - rows.soft_yes))[:, 0]


def logit_losses(rows: ClassRows, request: Request) -> Array:
    if rows.is_yes_or_no:
        return _of_yes_or_no(rows, lambda is_yes: np.logaddexp(0, np.where(is_yes, -rows.scores, rows.scores)))
    shifted = rows.scores - rows.scores.max(axis=1, keepdims=True)
    return _summed(rows, _of_the_label(rows, np.log(np.exp(shifted).sum(axis=1, keepdims=True)) - shifted, 0))


def probability_losses(rows: ClassRows, request: Request) -> Array:
    if rows.is_yes_or_no:
        return _of_yes_or_no(rows, lambda is_yes: -np.log(np.where(is_yes, rows.scores, 1 - rows.scores).clip(0, 1)))
    chances = rows.chances(False, _of_the_label(rows, rows.scores, 1))
    return _summed(rows, -np.log(np.maximum(chances, request.floor) + request.offset))


@statistic(CLASSES, Total, needs="scores", pools_labels=True)
def logit_loss(rows: ClassRows, request: Request) -> Total:
    return Total.of(logit_losses(rows, request), rows.weight)


@statistic(CLASSES, Total, needs="chances", from_logits=False, pools_labels=True)
def probability_loss(rows: ClassRows, request: Request) -> Total:
    return Total.of(probability_losses(rows, request), rows.weight)


@dataclass
class BrierTotal(Total):
    width: int = 0  # 2 for yes or no, 3 for any more classes; 0 where a stored state does not say


_TWO_SCALES = (
    "{metric} scores two classes on half the scale of three or more, so it cannot join batches of both. "
    "Give every batch a column for each class, with a probability of 0 for those that it lacks, or call reset() first."
)


def _scale(layout: Layout, request: Request) -> int:
    return 2 if layout.columns <= 2 else 3


@statistic(CLASSES, BrierTotal, needs="chances", pools_labels=True, width=_scale, width_error=_TWO_SCALES)
def brier(rows: ClassRows, request: Request) -> BrierTotal:
    gaps = np.square(rows.chances(request.from_logits) - rows.truth)
    # With two classes, scikit-learn gives the value of the binary form.
    each = gaps.sum(axis=1) / (2 if gaps.shape[1] == 2 else 1)
    return BrierTotal.of(each, rows.weight, width=_scale(rows.rules.layout, request))
