"""Ratios of each class's outcomes, averaged over the classes. Where one divides by 0 it is `zero_division`, or 0."""

from __future__ import annotations

import math
from abc import abstractmethod
from functools import partial
from typing import Any, Literal

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.caller import warn
from hotloop.metrics.options import average_of, flag, option, positive
from hotloop.metrics.outcome_ratios import OfOutcomes, f1, precision, recall
from hotloop.metrics.per_sample import of_samples
from hotloop.states.classes import ClassCounts, class_counts
from hotloop.states.histograms import Cells, confusion
from hotloop.states.outcomes import Outcomes
from hotloop.states.samples import SampleMeans
from hotloop.states.state import padded
from hotloop.states.statistic import Request

Average = Literal["binary", "micro", "macro", "weighted", "samples", "none"] | None


class _PerClass(OfOutcomes[Any]):
    higher_is_better = True
    _bounds = 0.0, 1.0

    average: Average = option(average_of, "binary", "micro", "macro", "weighted", "samples", default="binary")
    per_sample: bool = option(flag, default=False, always_stored=False)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        settings = super()._checked(settings)
        task, num_classes, labels = settings["task"], settings["num_classes"], settings["labels"]
        if settings["average"] == "binary" and (task == "multilabel" or (num_classes or 0) > 2 or labels):
            given = "labels=" if labels else "task='multilabel'" if task == "multilabel" else f"{num_classes=}"
            raise ValueError(f"With {given}, pass average='macro', 'micro', 'weighted' or None instead of 'binary'.")
        if settings["average"] == "samples" and task != "multilabel":
            raise ValueError(
                "average='samples' needs task='multilabel'. For the mean over images or sequences, pass "
                "per_sample=True with another average."
            )
        return settings

    @abstractmethod
    def _fraction(self, of: Outcomes) -> tuple[Array, Array]: ...

    def _entry_names(self) -> list[str] | None:
        return self._class_names() if self._settings["average"] is None else None

    def _pooled_request(self) -> Request:
        return self._ask(class_counts, binary_average=self._settings["average"] == "binary")

    def _request(self) -> Request:
        average = self._settings["average"]
        if not self.per_sample and average != "samples":
            return self._pooled_request()
        return of_samples(self._pooled_request(), self._of_samples, self._least_classes(average is None))

    def _suits(self, state: ClassCounts | Cells | SampleMeans) -> bool:
        average, classes = self._settings["average"], self._settings["num_classes"]
        classes = 2 if "binary" in (average, self._settings["task"]) else classes
        if isinstance(state, SampleMeans):
            most = 1 if average else len(self._settings.get("labels", ())) or state.width or classes
            return len(state.sums) <= (most or len(state.sums))
        return (
            state.has_bins(2, classes) if isinstance(state, Cells) else state.has_classes(classes, self._is_multilabel)
        )

    def _formula(self, state: ClassCounts | Cells | SampleMeans) -> Any:
        average = self._settings["average"]
        if isinstance(state, SampleMeans):
            return state.mean if average else self._means_by_class(state)
        each = self._chosen(Outcomes.of_state(state, self._least_classes(average is None)))
        if not state.rows + state.weight:
            return math.nan if average else np.full(len(each.hits), math.nan)
        values = self._averaged(self._fraction, self._compared(each, average), average)
        return float(values[0]) if average else values

    def _of_samples(self, each: Outcomes) -> tuple[Array, Array]:
        average = "micro" if self._settings["average"] == "samples" else self._settings["average"]
        each = self._compared(self._chosen(each), average)
        if self.per_sample and "zero_division" not in self._settings:
            self._warn_of_absent_classes(each, average)
        values = self._averaged(self._fraction, each, average)
        return values, ~np.isnan(values)

    def _warn_of_absent_classes(self, each: Outcomes, average: str | None) -> None:
        """Libraries differ most on an image that rightly lacks a class."""
        warned = self._accumulators[0].request.warned
        if "absent" in warned:
            return
        counts: Any = each.occurs if average in ("macro", "weighted") else True
        if average == "weighted":
            counts = counts & ~each.support.any(axis=1, keepdims=True)
        if (counts & (each.predicted + each.support == 0) & (self._fraction(each)[1] == 0)).any():
            warned.add("absent")
            warn(
                f"A sample has a class in neither preds nor target, which {type(self).__name__} counts as 0, as "
                "scikit-learn does. Pass zero_division=1 to count it as right, zero_division=float('nan') to leave "
                "it out, or zero_division=0 to keep this.",
                UserWarning,
            )

    def _means_by_class(self, state: SampleMeans) -> Array:
        classes = len(self._settings.get("labels", ())) or max(len(state.sums), self._least_classes(lists_all=True))
        total, weight, without = padded(state.sums, classes).T
        # A class that came up only in other batches was absent from these samples.
        absent = Outcomes._make(np.array([[0.0], [0], [0], [1], [0]]))
        if not math.isnan(value := self._averaged(self._fraction, absent, None)[0]):
            unlisted = np.maximum(state.rows + state.weight - weight - without, 0)
            unlisted[unlisted < 1e-12 * without] = 0  # rounding must not give a value to a class that has none
            total, weight = total + value * unlisted, weight + unlisted
        return np.asarray(np.minimum(total / np.where(weight > 0, weight, math.nan), 1))


class Precision(_PerClass):
    """The share of a class's predictions that are right: a float, or with `average=None` an array indexed by class.

    >>> Precision()([0.9, 0.8, 0.3], [1, 0, 1])
    0.5
    """

    def _fraction(self, of: Outcomes) -> tuple[Array, Array]:
        return precision(of)


class Recall(_PerClass):
    """The share of a class's rows that are found.

    >>> Recall(average="macro")([0, 1, 1], [0, 0, 1])
    0.75
    """

    def _fraction(self, of: Outcomes) -> tuple[Array, Array]:
        return recall(of)


class F1(_PerClass):
    """The harmonic mean of precision and recall.

    >>> F1()([0.9, 0.8, 0.3, 0.6], [1, 1, 1, 0])
    0.6666666666666666
    >>> F1(average=None)([0, 1, 2], [0, 1, 1]).round(2).tolist()
    [1.0, 0.67, 0.0]
    """

    def _fraction(self, of: Outcomes) -> tuple[Array, Array]:
        return f1(of)


class Dice(F1):
    """F1, by the name that it has in segmentation. It pools all images, unless `per_sample=True`.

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

    _pools_misses = False

    def _fraction(self, of: Outcomes) -> tuple[Array, Array]:
        return of.negatives - (of.predicted - of.hits), of.negatives

    # With ignore_index, each label of a multilabel row has its own number of negatives.
    def _pooled_request(self) -> Request:
        return self._ask(confusion) if self._is_multilabel else super()._pooled_request()
