"""How well the predictions agree with the labels over all classes at once."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any, Literal

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.metrics.options import OfPredictions, one_of, option
from hotloop.states.accumulator import states_of
from hotloop.states.classes import ClassCounts, class_counts
from hotloop.states.histograms import MOST_CONFUSED_CLASSES, TOO_MANY_TO_CONFUSE, Cells, confusion
from hotloop.states.state import ratio
from hotloop.states.statistic import Request


class _Agreement(OfPredictions[float]):
    """In multilabel, each label of each row is one yes or no."""

    @abstractmethod
    def _score(self, hits: Array, predicted: Array, support: Array) -> float: ...

    def _request(self) -> Request:
        statistic = confusion if self._settings["task"] == "multilabel" else class_counts
        return self._ask(statistic, warned={"indicators"})  # both readings of those give one number

    def _suits(self, state: ClassCounts | Cells) -> bool:
        classes = 2 if self._settings["task"] == "binary" else self._settings["num_classes"]
        return state.has_bins(2, classes) if isinstance(state, Cells) else state.has_classes(classes, multilabel=False)

    def _formula(self, state: ClassCounts | Cells) -> float:
        if isinstance(state, Cells):
            pooled = state.by_bin(2).sum(axis=0, dtype=float)
            hits, predicted, support = pooled.diagonal(), pooled.sum(axis=1), pooled.sum(axis=0)
        else:
            hits, predicted, support, _ = state.by_class(0)
        if not support.any():
            return math.nan
        # Rows whose NaN scores named no class count as predicting one more, which is never right.
        unnamed = max(support.sum() - predicted.sum(), 0) if state.nan_rows else 0
        table = np.c_[[hits, predicted, support], [0, unnamed, 0]]
        return float(self._score(*np.ldexp(table, -math.frexp(support.sum())[1])))  # tiny weights must not underflow


def _apart(a: Array, b: Array) -> float:
    """The weight of all pairs of rows whose class in `a` is not their class in `b`."""
    return float((a * (b.sum() - b)).sum())


def _check_room_to_confuse(settings: dict[str, Any]) -> None:
    if (settings["num_classes"] or 0) > MOST_CONFUSED_CLASSES:
        raise ValueError(f"num_classes is {settings['num_classes']}. {TOO_MANY_TO_CONFUSE}")


def _is_square(state: Cells, settings: dict[str, Any]) -> bool:
    most = 2 if settings["task"] == "binary" else settings["num_classes"] or MOST_CONFUSED_CLASSES
    return not state.width and state.size <= most**2


class BalancedAccuracy(_Agreement):
    """The mean recall of the classes that occur as labels.

    >>> BalancedAccuracy()([0, 0, 0, 0], [0, 0, 0, 1])
    0.5
    """

    higher_is_better = True
    _bounds = 0.0, 1.0

    def _score(self, hits: Array, predicted: Array, support: Array) -> float:
        return min(float((hits[support > 0] / support[support > 0]).mean()), 1.0)


class MCC(_Agreement):
    """Matthews' correlation coefficient; 0 where either side is constant, as in scikit-learn.

    >>> round(MCC()([1, 1, 0, 1], [1, 1, 0, 0]), 4)
    0.5774
    """

    higher_is_better = True
    _bounds = -1.0, 1.0

    def _score(self, hits: Array, predicted: Array, support: Array) -> float:
        spread = math.sqrt(_apart(predicted, predicted)) * math.sqrt(_apart(support, support))
        covariance = _apart(predicted, support) - (support - hits).sum() * support.sum()
        return min(max(covariance / spread, -1.0), 1.0) if spread else 0.0


class CohenKappa(_Agreement):
    """Agreement beyond chance; NaN where both sides name only one and the same class.

    With `weights`, a miss costs the distance between the numbers of the two classes, or its square.

    >>> CohenKappa()([1, 1, 0, 1], [1, 1, 0, 0])
    0.5
    """

    higher_is_better = True
    _bounds = -1.0, 1.0

    weights: Literal["linear", "quadratic"] | None = option(
        one_of, None, "linear", "quadratic", default=None, always_stored=False
    )

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        if settings["weights"] and settings["task"] == "multilabel":
            raise ValueError("weights is for ordered classes. With task='multilabel', leave it unset.")
        if settings["weights"]:
            _check_room_to_confuse(settings)
        return super()._checked(settings)

    def _request(self) -> Request:
        return self._ask(confusion, warned={"indicators"}) if self.weights else super()._request()

    def _suits(self, state: Any) -> bool:
        return _is_square(state, self._settings) if self.weights else super()._suits(state)

    def _formula(self, state: Any) -> float:
        if not self.weights:
            return super()._formula(state)
        seen = state.square(2)
        if not seen.any() or (state.nan_rows and len(seen) > 2):  # a row that names no class has no distance
            return math.nan
        seen, grades = seen / seen.sum(), np.arange(len(seen))
        cost = np.abs(grades[:, None] - grades) ** (1 if self.weights == "linear" else 2)
        return 1 - ratio(float((cost * seen).sum()), float(seen.sum(axis=1) @ cost @ seen.sum(axis=0)))

    def _score(self, hits: Array, predicted: Array, support: Array) -> float:
        return 1 - ratio((support - hits).sum() * support.sum(), _apart(predicted, support))


class ConfusionMatrix(OfPredictions[Any]):
    """Counts by [label, prediction]; in multilabel, a 2 × 2 matrix for each label. Holds at most 8,192 classes.

    `normalize` divides by the sum of each row ("true"), of each column ("pred"), or of the matrix ("all").

    >>> ConfusionMatrix()([1, 1, 0], [1, 0, 0]).tolist()
    [[1, 1], [0, 1]]
    """

    _bounds = 0.0, math.inf

    normalize: Literal["true", "pred", "all"] | None = option(one_of, None, "true", "pred", "all", default=None)

    _statistic = confusion

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        settings = super()._checked(settings)
        if settings["task"] != "multilabel":
            _check_room_to_confuse(settings)
        return settings

    def _entry_names(self) -> list[str] | None:
        return self._class_names()

    def _suits(self, state: Cells) -> bool:
        if self._settings["task"] == "multilabel":
            return state.has_bins(2, self._settings["num_classes"])
        return _is_square(state, self._settings)

    def _formula(self, state: Cells) -> Array:
        classes, normalize = self._settings["num_classes"], self._settings["normalize"]
        if self._settings["task"] != "multilabel":
            matrix = state.square(classes or 2)
        else:
            matrix = state.by_bin(2).swapaxes(1, 2).copy() if state.width else np.zeros((classes or 0, 2, 2), np.int64)
        if normalize is None:
            return matrix
        sums = matrix.sum(axis={"true": -1, "pred": -2, "all": (-2, -1)}[normalize], keepdims=True)  # type: ignore[call-overload]
        return np.asarray(matrix / np.where(sums > 0, sums, 1 if matrix.any() else math.nan))

    def plot(self, ax: Any = None, *, labels: Any = None) -> Any:
        """Draws the matrix on `ax`, or in a new figure, and returns the Matplotlib axes. `labels` names the classes."""
        from hotloop.metrics import plots

        state: Any = states_of(self._accumulators)[0]
        return plots.confusion(ax, self._formula(state), self._class_names() if labels is None else labels)
