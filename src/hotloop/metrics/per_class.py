"""Ratios of each class's outcomes, averaged over the classes. Where one divides by 0 it is 0, as in scikit-learn."""

from __future__ import annotations

import math
from abc import abstractmethod
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.metrics.options import OfPredictions, average_of, option, positive
from hotloop.states.classes import ClassCounts, class_counts
from hotloop.states.histograms import Cells, confusion
from hotloop.states.statistic import Request

Average = Literal["binary", "micro", "macro", "weighted", "none"] | None


class Outcomes(NamedTuple):
    """For each class against the rest."""

    hits: Array
    predicted: Array
    support: Array
    negatives: Array


class _PerClass(OfPredictions[Any]):
    higher_is_better = True
    _bounds = 0.0, 1.0

    average: Average = option(average_of, "binary", "micro", "macro", "weighted", default="binary")

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        task, num_classes = settings["task"], super()._checked(settings)["num_classes"]
        if settings["average"] == "binary" and (task == "multilabel" or (num_classes or 0) > 2):
            given = "task='multilabel'" if task == "multilabel" else f"num_classes={num_classes}"
            raise ValueError(f"With {given}, pass average='macro', 'micro', 'weighted' or None instead of 'binary'.")
        return settings

    @abstractmethod
    def _fraction(self, of: Outcomes) -> tuple[Array, Array]: ...

    @property
    def _is_multilabel(self) -> bool:
        return bool(self._settings["task"] == "multilabel")

    def _entry_names(self) -> list[str] | None:
        return self._class_names() if self._settings["average"] is None else None

    def _request(self) -> Request:
        return self._ask(class_counts, binary_average=self._settings["average"] == "binary")

    def _suits(self, state: Any) -> bool:
        two = "binary" in (self._settings["average"], self._settings["task"])
        return bool(state.has_classes(2 if two else self._settings["num_classes"], self._is_multilabel))

    def _outcomes(self, state: Any, at_least: int) -> tuple[Outcomes, Array]:
        """And which classes a mean takes in."""
        hits, predicted, support, occurs = state.by_class(at_least)
        ignore_index = self._settings["ignore_index"]
        if ignore_index is not None and 0 <= ignore_index < len(occurs):
            occurs[ignore_index] = False
        return Outcomes(hits, predicted, support, support.sum() - support), occurs | self._is_multilabel

    def _formula(self, state: ClassCounts | Cells) -> Any:
        average = self._settings["average"]
        listed = (self._settings["num_classes"] or 0) if average is None else 0
        each, included = self._outcomes(state, max(listed, 0 if self._is_multilabel else 2))
        if not state.rows + state.weight:
            return np.full(len(included), math.nan) if average is None else math.nan
        if average == "micro":
            each = self._pooled(Outcomes._make(column[included].sum(keepdims=True) for column in each))
        part, whole = self._fraction(each)
        values = np.clip(np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0), 0, 1)
        if average is None:
            return values
        if average == "weighted" and each.support.any():
            return float((values * each.support).sum() / each.support.sum())
        return float(values[1] if average == "binary" else values[0] if average == "micro" else values[included].mean())

    def _pooled(self, sums: Outcomes) -> Outcomes:
        # With one label a row, a miss is a false positive too, even where NaN scores named no class.
        return sums if self._is_multilabel else sums._replace(predicted=sums.support)


class Precision(_PerClass):
    """The share of a class's predictions that are right: a float, or with `average=None` an array indexed by class.

    >>> Precision()([0.9, 0.8, 0.3], [1, 0, 1])
    0.5
    """

    def _fraction(self, of: Outcomes) -> tuple[Array, Array]:
        return of.hits, of.predicted


class Recall(_PerClass):
    """The share of a class's rows that are found.

    >>> Recall(average="macro")([0, 1, 1], [0, 0, 1])
    0.75
    """

    def _fraction(self, of: Outcomes) -> tuple[Array, Array]:
        return of.hits, of.support


class F1(_PerClass):
    """The harmonic mean of precision and recall.

    >>> F1()([0.9, 0.8, 0.3, 0.6], [1, 1, 1, 0])
    0.6666666666666666
    >>> F1(average=None)([0, 1, 2], [0, 1, 1]).round(2).tolist()
    [1.0, 0.67, 0.0]
    """

    def _fraction(self, of: Outcomes) -> tuple[Array, Array]:
        return 2 * of.hits, of.predicted + of.support


class Dice(F1):
    """F1, by the name that it has in segmentation. It pools the pixels of all images.

    >>> Dice(task="binary")([[0.9, 0.8], [0.3, 0.1]], [[1, 0], [1, 0]])
    0.5
    """


class FBeta(_PerClass):
    """Like F1, with recall `beta` times as important as precision.

    >>> round(FBeta(beta=2)([1, 1, 0], [1, 0, 0]), 4)
    0.8333
    """

    beta: float = option(partial(positive, or_zero=True), default=1.0)

    def _fraction(self, of: Outcomes) -> tuple[Array, Array]:
        squared = self._settings["beta"] ** 2
        return (1 + squared) * of.hits, squared * of.support + of.predicted


class Jaccard(_PerClass):
    """Intersection over union. With `average="macro"` this is the mean IoU of segmentation.

    >>> Jaccard()([1, 1, 0], [1, 0, 0])
    0.5
    """

    def _fraction(self, of: Outcomes) -> tuple[Array, Array]:
        return of.hits, of.predicted + of.support - of.hits


class Specificity(_PerClass):
    """The share of the rows of other classes that are not taken for this one.

    >>> Specificity()([1, 1, 0], [1, 0, 0])
    0.5
    """

    def _fraction(self, of: Outcomes) -> tuple[Array, Array]:
        return of.negatives - (of.predicted - of.hits), of.negatives

    def _pooled(self, sums: Outcomes) -> Outcomes:
        return sums

    # With ignore_index, each label of a multilabel row has its own number of negatives.
    def _request(self) -> Request:
        return self._ask(confusion) if self._is_multilabel else super()._request()

    def _suits(self, state: Any) -> bool:
        return state.has_bins(2, self._settings["num_classes"]) if self._is_multilabel else super()._suits(state)

    def _outcomes(self, state: Any, at_least: int) -> tuple[Outcomes, Array]:
        if not self._is_multilabel:
            return super()._outcomes(state, at_least)
        table = state.by_bin(2) if state.width else np.zeros((at_least, 2, 2))
        outcomes = Outcomes(table[:, 1, 1], table[:, 1].sum(1), table[..., 1].sum(1), table[..., 0].sum(1))
        return outcomes, np.ones(len(table), bool)
