"""How closely two arrays of one shape move together."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.metrics.options import WithOptions, average_of, option, whole
from hotloop.metrics.ranks import rank_products
from hotloop.metrics.regression import OfOutputs
from hotloop.states.kept import Kept, pairs
from hotloop.states.moments import Columns, Moments, error_moments, moments
from hotloop.states.totals import Total, cosine


def _correlation(xx: Array, yy: Array, xy: Array) -> Array:
    defined = (np.minimum(xx, yy) > 0) & (np.maximum(xx, yy) < math.inf)
    with np.errstate(all="ignore"):
        return np.where(defined, np.clip(xy / np.sqrt(xx) / np.sqrt(yy), -1, 1), math.nan)


class Pearson(OfOutputs):
    """Pearson's correlation, by default over all pairs of values; NaN if either side is constant.

    >>> round(Pearson()([1.0, 2.0, 3.0], [1.0, 3.0, 2.0]), 4)
    0.5
    """

    higher_is_better = True
    _bounds = -1.0, 1.0
    _statistic = moments

    def _formula(self, state: Moments) -> Any:
        sums = state.columns
        return self._averaged(_correlation(sums.xx, sums.yy, sums.xy), sums.weight)


class Spearman(OfOutputs):
    """Pearson's correlation of the ranks. It keeps every pair. A weight of 2 counts as the pair twice.

    >>> round(Spearman()([1.0, 20.0, 300.0], [1.0, 3.0, 2.0]), 4)
    0.5
    """

    higher_is_better = True
    _bounds = -1.0, 1.0
    _statistic = pairs

    def _suits(self, state: Kept) -> bool:
        return not len(state.labels) and super()._suits(state)

    def _formula(self, state: Kept) -> Any:
        return self._averaged(_correlation(*rank_products(state)), np.full(state.width, state.rows))


class _Explained(OfOutputs):
    """`average="weighted"` weighs each output by its variance. A constant target gives 1 if it is met, and else 0."""

    higher_is_better = True
    _bounds = -math.inf, 1.0
    _statistic = error_moments
    _fewest_rows = 1

    average: Any = option(average_of, "macro", "micro", "weighted", default="macro")

    @abstractmethod
    def _unexplained(self, sums: Columns) -> Array:
        """x is the error, and y the target."""

    def _formula(self, state: Moments) -> Any:
        sums = state.columns
        with np.errstate(all="ignore"):
            left = self._unexplained(sums)
            values = np.where((sums.yy == 0) & np.isfinite(left), left == 0, 1 - left / sums.yy)
            values = np.where((state.rows < self._fewest_rows) | np.isinf(sums.yy), math.nan, values)
            if self._settings["average"] == "weighted" and sums.yy.any():
                return float(np.average(values, weights=sums.yy))
        return self._averaged(values, sums.weight)


class R2(_Explained):
    """The coefficient of determination; NaN for fewer than two samples.

    >>> R2()([1.0, 1.0, 4.0, 5.0], [0.0, 2.0, 4.0, 6.0])
    0.85
    """

    _fewest_rows = 2

    def _unexplained(self, sums: Columns) -> Array:
        return np.asarray(sums.xx + sums.weight * (sums.origin_x + sums.offset_x) ** 2)


class ExplainedVariance(_Explained):
    """R², but forgiving a constant offset.

    >>> ExplainedVariance()([11.0, 12.0, 13.0], [1.0, 2.0, 3.0])
    1.0
    """

    def _unexplained(self, sums: Columns) -> Array:
        return sums.xx


class CosineSimilarity(WithOptions[float]):
    """The mean cosine between the vectors along `axis`. A vector of zeros gives 0.

    >>> CosineSimilarity()([[1.0, 0.0], [0.0, 2.0]], [[3.0, 0.0], [5.0, 0.0]])
    0.5
    """

    higher_is_better = True
    _bounds = -1.0, 1.0

    axis: int = option(whole, -64, 63, default=-1)

    _statistic = cosine

    def _formula(self, state: Total) -> float:
        return min(max(state.mean, -1.0), 1.0)
