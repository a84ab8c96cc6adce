"""Areas under the ROC and precision-recall curves: exact, or in constant memory with `bins`."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.metrics.eager import eager
from hotloop.metrics.options import MOST_BINS, OfClasses, average_of, option, whole
from hotloop.metrics.ranking import Ranking, area_of_few, rankings
from hotloop.metrics.thresholds import of_curve
from hotloop.states.accumulator import states_of
from hotloop.states.histograms import Cells, score_bins
from hotloop.states.kept import Kept, scores
from hotloop.states.statistic import Request

Average = Literal["macro", "weighted", "micro", "none"] | None
Curve = tuple[Array, Array, Array]


class _Area(OfClasses[Any]):
    higher_is_better = True
    _bounds = 0.0, 1.0

    bins: int | None = option(whole, 1, MOST_BINS, default=None)
    average: Average = option(average_of, "macro", "weighted", "micro", default="macro")

    @abstractmethod
    def _area(self, ranking: Ranking) -> float: ...

    @abstractmethod
    def _doubt(self, ranking: Ranking) -> float:
        """How far the area could move, were the scores within each bin put in any order."""

    @abstractmethod
    def _curve(self, ranking: Ranking) -> Curve: ...

    def _entry_names(self) -> list[str] | None:
        return self._class_names() if self._settings["average"] is None else None

    def _request(self) -> Request:
        return self._ask(scores if self._settings["bins"] is None else score_bins)

    def _suits(self, state: Cells | Kept) -> bool:
        if isinstance(state, Cells):
            return state.has_bins(self._settings["bins"], None)
        multilabel = self._settings["task"] == "multilabel"
        in_range = (state.labels >= -multilabel) & (state.labels < (2 if multilabel else max(state.width, 2)))
        return len(state.labels) == state.rows * (state.width if multilabel else 1) and bool(in_range.all())

    def _is_binary(self, state: Cells | Kept) -> bool:
        task = self._settings["task"]
        return task == "binary" or (task != "multilabel" and state.width == 1)

    def _rankings(self, state: Cells | Kept) -> Iterator[Ranking]:
        """One for each class against the rest; or a single one, for two classes or the micro average."""
        columns = slice(-1 if self._is_binary(state) else 0, None)
        pooled = self._settings["average"] == "micro"
        if isinstance(state, Cells):
            table = state.by_bin(self._settings["bins"])[columns]
            return map(Ranking.of_bins, table.sum(axis=0, keepdims=True) if pooled else table)
        multilabel, from_logits = self._settings["task"] == "multilabel", self._settings["from_logits"]
        return rankings(state, multilabel, from_logits, only_last=self._is_binary(state), pooled=pooled)

    def _averaged(self, state: Cells | Kept, score: Callable[[Ranking], float]) -> Any:
        average, multilabel = self._settings["average"], self._settings["task"] == "multilabel"
        listed = average is None and not self._is_binary(state)
        if not (state.rows or getattr(state, "weight", 0)) or self._has_nan(state):
            classes = state.width or self._settings["num_classes"] or 0
            return np.full(classes, math.nan) if listed else math.nan
        values, support = np.array([(score(each), each.positives.total) for each in self._rankings(state)]).T
        if listed or len(values) == 1:
            return values if listed else float(values[0])
        counted = ~np.isnan(values) & (multilabel | (support > 0))
        weights = support[counted] if average == "weighted" and support[counted].any() else None
        return float(np.average(values[counted], weights=weights)) if counted.any() else math.nan

    def _has_nan(self, state: Cells | Kept) -> bool:
        if state.nan_rows or isinstance(state, Cells):
            return bool(state.nan_rows)
        has_softmax = self._settings["from_logits"] and self._settings["task"] != "multilabel" and state.width > 1
        return bool(has_softmax and not np.isfinite(state.table.max(axis=1)).all())

    def _formula(self, state: Cells | Kept) -> Any:
        return self._averaged(state, self._area)

    @eager
    def compute(self) -> Any:
        """The value over everything added since the last reset, or NaN where there is none. Changes nothing."""
        if self._settings["bins"] is None and self._settings["task"] != "multilabel":
            area = area_of_few(self._accumulators[0], of_precision=isinstance(self, AveragePrecision))
            if area is not None:
                return self.transform(area)
        return super().compute()

    @eager
    def error_bound(self) -> Any:
        """The most by which the area can differ from the exact value, before any `transform`. 0 without `bins`."""
        state: Any = states_of(self._accumulators)[0]
        if self._settings["bins"] is None:
            return 0.0
        return self._averaged(state, lambda each: math.nan if math.isnan(self._area(each)) else self._doubt(each))

    @eager
    def curves(self) -> list[Curve]:
        """(x, y, threshold) by falling threshold: for each class, or once for two classes or the micro average."""
        state: Any = states_of(self._accumulators)[0]
        with np.errstate(all="ignore"):
            return [of_curve(self._curve(each), self._settings) for each in self._drawable(state)]

    def _drawable(self, state: Cells | Kept) -> Iterator[Ranking]:
        if not (state.rows or getattr(state, "weight", 0)) or self._has_nan(state):
            raise ValueError(f"{self!r} has no curve: it has seen no rows, or NaN scores. Update it with numbers.")
        return self._rankings(state)

    def _plot(self, ax: Any, labels: Any, style: str) -> Any:
        from hotloop.metrics import plots

        state: Any = states_of(self._accumulators)[0]
        rankings = list(self._drawable(state))
        labels = self._class_names() if labels is None else labels
        names = [type(self).__name__] if len(rankings) == 1 else plots.class_names(labels, len(rankings))
        lines = {
            f"{name}: {area:.3f}": self._curve(each)[:2]
            for name, each in zip(names, rankings, strict=True)
            if each.positives.total and not math.isnan(area := self._area(each))
        }
        return plots.curves(ax, lines, getattr(plots, style))


class AUROC(_Area):
    """The chance that a positive outscores a negative, for each class against the rest. Ties count half.

    Without `bins` it keeps every score. With `bins` it keeps a histogram of the probabilities: see `error_bound`.

    >>> AUROC()([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
    0.75
    """

    def _area(self, ranking: Ranking) -> float:
        positives, negatives = ranking
        if not positives.total or not negatives.total:
            return math.nan
        return max(1 - ranking.mean_defeats() / 2 / negatives.total, 0.0)

    def _doubt(self, ranking: Ranking) -> float:
        positives, negatives = ranking
        tied = positives.mean(negatives.at_least(positives.keys) - negatives.above(positives.keys))
        return tied / 2 / negatives.total

    def _curve(self, ranking: Ranking) -> Curve:
        thresholds, found, false_alarms = ranking.steps()
        x, y = np.append(0, false_alarms) / ranking.negatives.total, np.append(0, found) / ranking.positives.total
        return x, y, np.append(math.inf, thresholds)

    def plot(self, ax: Any = None, *, labels: Any = None) -> Any:
        """Draws the ROC curves on `ax`, or in a new figure, and returns the Matplotlib axes."""
        return self._plot(ax, labels, "ROC")


class AveragePrecision(_Area):
    """The mean precision at the score of each positive, for each class against the rest; 0 without positives.

    Without `bins` it keeps every score. With `bins` it keeps a histogram of the probabilities: see `error_bound`.

    >>> round(AveragePrecision()([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]), 4)
    0.8333
    """

    def _area(self, ranking: Ranking) -> float:
        return ranking.mean_precision()

    def _doubt(self, ranking: Ranking) -> float:
        positives, negatives = ranking
        best = ranking.precision(positives.at_least, negatives.above)
        worst = ranking.precision(positives.above, negatives.at_least)
        return max(best - self._area(ranking), self._area(ranking) - worst)

    def _curve(self, ranking: Ranking) -> Curve:
        thresholds, found, false_alarms = ranking.steps()
        recall, precision = np.append(0, found) / ranking.positives.total, np.append(1, found / (found + false_alarms))
        return recall, precision, np.append(math.inf, thresholds)

    def plot(self, ax: Any = None, *, labels: Any = None) -> Any:
        """Draws the precision-recall curves on `ax`, or in a new figure, and returns the Matplotlib axes."""
        return self._plot(ax, labels, "PRECISION_RECALL")
