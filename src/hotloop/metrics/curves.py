"""Areas under the ROC and precision-recall curves: exact, or in constant memory with `bins`."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.metrics.class_names import label_numbers, listed
from hotloop.metrics.eager import eager
from hotloop.metrics.options import MOST_BINS, OfClasses, average_of, option, share, whole
from hotloop.metrics.ranking import Ranking, area_of_few, rankings
from hotloop.metrics.thresholds import of_curve
from hotloop.states.accumulator import states_of
from hotloop.states.histograms import Cells, score_bins
from hotloop.states.kept import Kept, scores
from hotloop.states.statistic import Request

Average = Literal["macro", "weighted", "micro", "none"] | None
Curve = tuple[Array, Array, Array]


class OfRankings(OfClasses[Any]):
    """A number for each class against the rest, from the order of its scores."""

    higher_is_better = True
    _bounds = 0.0, 1.0

    bins: int | None = option(whole, 1, MOST_BINS, default=None)
    average: Average = option(average_of, "macro", "weighted", "micro", default="macro")
    labels: Iterable[Any] | None = option(listed, default=None, always_stored=False)

    @abstractmethod
    def _score(self, ranking: Ranking) -> float: ...

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        settings = super()._checked(settings)
        if settings["labels"] and (settings["average"] == "micro" or settings["task"] == "binary"):
            raise ValueError("labels= chooses among the classes' own curves, so not with task='binary' or 'micro'.")
        return settings | {"labels": label_numbers(settings)}

    def _entry_names(self) -> list[str] | None:
        return self._class_names() if self._settings["average"] is None else None

    def _request(self) -> Request:
        statistic = scores if self._settings["bins"] is None else score_bins
        if "labels" not in self._settings:
            return self._ask(statistic)
        return self._ask(statistic, needs_class_scores=True, warned={"ties"})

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
        if (labels := self._settings.get("labels")) is None:
            return self._every_ranking(state)
        chosen = {place: each for place, each in enumerate(self._every_ranking(state)) if place in labels}
        return map(chosen.__getitem__, labels)

    def _every_ranking(self, state: Cells | Kept) -> Iterator[Ranking]:
        columns = slice(-1 if self._is_binary(state) else 0, None)
        pooled = self._settings["average"] == "micro"
        if isinstance(state, Cells):
            table = state.by_bin(self._settings["bins"])[columns]
            return map(Ranking.of_bins, table.sum(axis=0, keepdims=True) if pooled else table)
        multilabel, from_logits = self._settings["task"] == "multilabel", self._settings["from_logits"]
        return rankings(state, multilabel, from_logits, only_last=self._is_binary(state), pooled=pooled)

    def _averaged(self, state: Cells | Kept, score: Callable[[Ranking], float]) -> Any:
        average, multilabel = self._settings["average"], self._settings["task"] == "multilabel"
        lists = average is None and not self._is_binary(state)
        if self._has_no_curve(state):
            return self._nans(state) if lists else math.nan
        values, support = np.array([(score(each), each.positives.total) for each in self._rankings(state)]).T
        if lists or len(values) == 1:
            return values if lists else float(values[0])
        counted = ~np.isnan(values) & (multilabel | (support > 0))
        weights = support[counted] if average == "weighted" and support[counted].any() else None
        return float(np.average(values[counted], weights=weights)) if counted.any() else math.nan

    def _nans(self, state: Cells | Kept) -> Array:
        return np.full(len(self._settings.get("labels", ())) or state.width or self.num_classes or 0, math.nan)

    def _has_no_curve(self, state: Cells | Kept) -> bool:
        """For want of rows, or for a NaN."""
        if state.nan_rows or not (state.rows or getattr(state, "weight", 0)):
            return True
        if isinstance(state, Cells):
            return False
        return self._has_softmax(state) and not np.isfinite(state.table.max(axis=1)).all()

    def _has_softmax(self, state: Cells | Kept) -> bool:
        return bool(self._settings["from_logits"] and self._settings["task"] != "multilabel" and state.width > 1)

    def _formula(self, state: Cells | Kept) -> Any:
        return self._averaged(state, self._score)


class _Area(OfRankings):
    @abstractmethod
    def _doubt(self, ranking: Ranking) -> float:
        """How far the area could move, were the scores within each bin put in any order."""

    @abstractmethod
    def _curve(self, ranking: Ranking) -> Curve: ...

    @eager
    def compute(self) -> Any:
        """The value over everything added since the last reset, or NaN where there is none. Changes nothing."""
        settings = self._settings
        if settings["bins"] is None and settings["task"] != "multilabel" and "max_fpr" not in settings:
            area = area_of_few(self._accumulators[0], of_precision=isinstance(self, AveragePrecision))
            if area is not None:
                self._warn_if_one_rank()
                return self.transform(area)
        return super().compute()

    @eager
    def error_bound(self) -> Any:
        """The most by which the area can differ from the exact value, before any `transform`. 0 without `bins`."""
        state: Any = states_of(self._accumulators)[0]
        if self._settings["bins"] is None:
            return 0.0
        return self._averaged(state, lambda each: math.nan if math.isnan(self._score(each)) else self._doubt(each))

    @eager
    def curves(self) -> list[Curve]:
        """(x, y, threshold) by falling threshold: for each class, or once for two classes or the micro average."""
        state: Any = states_of(self._accumulators)[0]
        with np.errstate(all="ignore"):
            return [of_curve(self._curve(each), self._settings) for each in self._drawable(state)]

    def _drawable(self, state: Cells | Kept) -> Iterator[Ranking]:
        if self._has_no_curve(state):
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
            if each.positives.total and not math.isnan(area := self._score(each))
        }
        return plots.curves(ax, lines, getattr(plots, style))


class AUROC(_Area):
    """The chance that a positive outscores a negative, for each class against the rest. Ties count half.

    With `max_fpr` it is the area up to that false positive rate, scaled as in scikit-learn so that chance is 0.5.

    Without `bins` it keeps every score. With `bins` it keeps a histogram of the probabilities: see `error_bound`.

    >>> AUROC()([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
    0.75
    """

    max_fpr: float | None = option(share, default=None, always_stored=False)

    def _score(self, ranking: Ranking) -> float:
        positives, negatives = ranking
        if not positives.total or not negatives.total:
            return math.nan
        if (most := self.max_fpr or 1) < 1:
            return min(0.5 + (_area_up_to(most, ranking) - most**2 / 2) / (2 * most - most**2), 1.0)
        return max(1 - ranking.mean_defeats() / 2 / negatives.total, 0.0)

    def _doubt(self, ranking: Ranking) -> float:
        positives, negatives = ranking
        most, above = self.max_fpr or 1, negatives.above(positives.keys)
        tied = positives.mean((negatives.at_least(positives.keys) - above) * (above < most * negatives.total))
        return tied / 2 / negatives.total / (2 * most - most**2)

    def _curve(self, ranking: Ranking) -> Curve:
        thresholds, found, false_alarms = ranking.steps()
        x, y = np.append(0, false_alarms) / ranking.negatives.total, np.append(0, found) / ranking.positives.total
        return x, y, np.append(math.inf, thresholds)

    def plot(self, ax: Any = None, *, labels: Any = None) -> Any:
        """Draws the ROC curves on `ax`, or in a new figure, and returns the Matplotlib axes."""
        return self._plot(ax, labels, "ROC")


def _area_up_to(most: float, ranking: Ranking) -> float:
    """Each positive lifts the curve along a ramp, across the negatives that tie with it."""
    positives, negatives = ranking
    start, end = (count(positives.keys) / negatives.total for count in (negatives.above, negatives.at_least))
    ramps = (np.clip(most, start, end) - start) ** 2 / np.where(end > start, 2 * (end - start), 1)
    return positives.mean(ramps + np.maximum(most - end, 0))


class AveragePrecision(_Area):
    """The mean precision at the score of each positive, for each class against the rest; 0 without positives.

    Without `bins` it keeps every score. With `bins` it keeps a histogram of the probabilities: see `error_bound`.

    >>> round(AveragePrecision()([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]), 4)
    0.8333
    """

    def _score(self, ranking: Ranking) -> float:
        return ranking.mean_precision()

    def _doubt(self, ranking: Ranking) -> float:
        positives, negatives = ranking
        best = ranking.precision(positives.at_least, negatives.above)
        worst = ranking.precision(positives.above, negatives.at_least)
        return max(best - self._score(ranking), self._score(ranking) - worst)

    def _curve(self, ranking: Ranking) -> Curve:
        thresholds, found, false_alarms = ranking.steps()
        recall, precision = np.append(0, found) / ranking.positives.total, np.append(1, found / (found + false_alarms))
        return recall, precision, np.append(math.inf, thresholds)

    def plot(self, ax: Any = None, *, labels: Any = None) -> Any:
        """Draws the precision-recall curves on `ax`, or in a new figure, and returns the Matplotlib axes."""
        return self._plot(ax, labels, "PRECISION_RECALL")
