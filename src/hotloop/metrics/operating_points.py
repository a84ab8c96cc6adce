"""The best that one threshold can do, and that threshold. Each class is taken against the rest, as for the areas."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any, Literal, NamedTuple

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.metrics.curves import OfRankings
from hotloop.metrics.eager import eager
from hotloop.metrics.options import average_of, option, share
from hotloop.metrics.ranking import Ranking
from hotloop.metrics.thresholds import of_scores
from hotloop.states.accumulator import states_of
from hotloop.states.histograms import Cells
from hotloop.states.kept import Kept


class Points(NamedTuple):
    """By falling threshold, at each score of a positive: between two of those, only the false alarms grow."""

    thresholds: Array
    recall: Array
    precision: Array
    specificity: Array
    f1: Array

    @classmethod
    def of(cls, ranking: Ranking) -> Points:
        positives, negatives = ranking
        keys = np.append(positives.keys, math.inf)  # for the totals, summed in the same order
        keys = keys[np.append(keys[:-1] != keys[1:], True)]  # no threshold reaches a score of -inf
        found, false_alarms = positives.at_least(keys), negatives.at_least(keys)
        found, false_alarms, support, others = found[:-1], false_alarms[:-1], found[-1], false_alarms[-1]
        with np.errstate(invalid="ignore"):
            specificity = (others - false_alarms) / others
        said = found + false_alarms
        return cls(0 - keys[:-1], found / support, found / said, specificity, 2 * found / (said + support))

    def best(self, values: Array, allowed: Any = True, last: bool = False) -> tuple[float, float]:
        """The value and its threshold: the highest of equally good ones, or with `last` the lowest.

        Where no point is allowed it is 0, at a threshold that says no to everything.
        """
        places = np.flatnonzero(np.broadcast_to(allowed, values.shape))[:: -1 if last else 1]
        if not len(places):
            return 0.0, math.inf
        place = places[values[places].argmax()]
        return float(values[place]), float(self.thresholds[place])

    def best_f1(self) -> tuple[float, float]:
        return self.best(self.f1)

    def precision_at(self, min_recall: float) -> tuple[float, float]:
        return self.best(self.precision, self.recall >= min_recall, last=True)

    def recall_at(self, min_precision: float) -> tuple[float, float]:
        return self.best(self.recall, self.precision >= min_precision)


class _OperatingPoint(OfRankings):
    _jumps = True

    @abstractmethod
    def _point(self, points: Points) -> tuple[float, float]: ...

    def _score(self, ranking: Ranking) -> float:
        return self._point(Points.of(ranking))[0]

    @eager
    def threshold(self) -> Any:
        """The threshold of the point: a number for two classes or the micro average, and else one for each class.

        Pass it as `threshold=` to a metric with the same `from_logits` to get that point again. For class
        scores, give both metrics probabilities, and the second `task="multilabel"` and one-hot targets.
        """
        state: Any = states_of(self._accumulators)[0]
        return self._thresholds(state)

    def _thresholds(self, state: Cells | Kept) -> Any:
        is_single = self._is_binary(state) or self._settings["average"] == "micro"
        if self._has_no_curve(state):
            return math.nan if is_single or not len(nans := self._nans(state)) else nans
        found = np.array([self._point(Points.of(each))[1] for each in self._rankings(state)])
        return of_scores(found, self._settings | {"of_softmax": self._has_softmax(state)})[
            0 if is_single else slice(None)
        ]


class BestF1(_OperatingPoint):
    """The highest F1 that any threshold gives. `threshold()` is that threshold.

    >>> best = BestF1()
    >>> best([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]), float(best.threshold())
    (0.8, 0.35)
    """

    def _point(self, points: Points) -> tuple[float, float]:
        return points.best_f1()


class PrecisionAtRecall(_OperatingPoint):
    """The highest precision among the thresholds whose recall is at least `min_recall`.

    >>> PrecisionAtRecall(min_recall=0.5)([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
    1.0
    """

    min_recall: float = option(share)

    def _point(self, points: Points) -> tuple[float, float]:
        return points.precision_at(self._settings["min_recall"])


class RecallAtPrecision(_OperatingPoint):
    """The highest recall among the thresholds whose precision is at least `min_precision`; 0 if there is none.

    >>> RecallAtPrecision(min_precision=0.9)([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
    0.5
    """

    min_precision: float = option(share)

    def _point(self, points: Points) -> tuple[float, float]:
        return points.recall_at(self._settings["min_precision"])


class _OfRoc(_OperatingPoint):
    def _score(self, ranking: Ranking) -> float:
        return super()._score(ranking) if ranking.positives.total and ranking.negatives.total else math.nan


class RecallAtSpecificity(_OfRoc):
    """The highest recall among the thresholds whose specificity is at least `min_specificity`.

    >>> RecallAtSpecificity(min_specificity=0.5)([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
    1.0
    """

    min_specificity: float = option(share)

    def _point(self, points: Points) -> tuple[float, float]:
        return points.best(points.recall, points.specificity >= self._settings["min_specificity"])


class SpecificityAtRecall(_OfRoc):
    """The highest specificity among the thresholds whose recall is at least `min_recall`.

    >>> SpecificityAtRecall(min_recall=1)([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
    0.5
    """

    min_recall: float = option(share)

    def _point(self, points: Points) -> tuple[float, float]:
        return points.best(points.specificity, points.recall >= self._settings["min_recall"], last=True)


class BestThreshold(_OperatingPoint):
    """The threshold of `BestF1` as a value, for a set or a logger; or that of `PrecisionAtRecall` or the reverse.

    >>> float(BestThreshold(min_precision=0.9)([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]))
    0.8
    """

    higher_is_better = None  # type: ignore[assignment]
    _bounds = -math.inf, math.inf

    average: Literal["micro", "none"] | None = option(average_of, "micro", default=None)
    min_recall: float | None = option(share, default=None)
    min_precision: float | None = option(share, default=None)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        if settings["min_recall"] and settings["min_precision"]:
            raise ValueError("Pass min_recall or min_precision, not both.")
        return super()._checked(settings)

    def _point(self, points: Points) -> tuple[float, float]:
        if self.min_recall:
            return points.precision_at(self.min_recall)
        return points.recall_at(self.min_precision) if self.min_precision else points.best_f1()

    def _formula(self, state: Cells | Kept) -> Any:
        return self._thresholds(state)
