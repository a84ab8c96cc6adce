"""The thresholds of a curve, which remember how their points counted the scores.

`threshold=` is a probability that a score must exceed, but a point of an exact curve counts the raw scores that reach
its threshold. These types let `threshold=` tell the two apart, while every number stays what it is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.caller import warn


class CurveThreshold(np.float64):
    min_score: float | None = None  # in a copy that NumPy has made
    from_logits = False
    of_softmax = False  # an operating point's, from the logits of several classes

    def __deepcopy__(self, memo: Any) -> CurveThreshold:
        return self

    def __reduce__(self) -> Any:
        return CurveThreshold, (float(self),), vars(self)  # NumPy's would give a plain number

    def __setstate__(self, stored: Any) -> None:
        vars(self).update(stored)


class CurveThresholds(np.ndarray):
    """Its items are CurveThresholds. Arithmetic, which may change their scale, gives plain arrays."""

    settings: Mapping[str, Any] | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.settings = getattr(source, "settings", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array) if array.ndim else array[()]

    def __getitem__(self, index: Any) -> Any:
        value = super().__getitem__(index)
        if type(value) is not np.float64 or self.settings is None:
            return value
        is_exact, of_softmax = self.settings["bins"] is None, self.settings.get("of_softmax", False)
        is_edge = not is_exact and 0 < value < math.inf  # a probability to exceed, as threshold= is
        if is_edge and not of_softmax:
            return value
        item = CurveThreshold(value)
        item.from_logits, item.of_softmax = self.settings["from_logits"], of_softmax
        if not is_edge:
            item.min_score = float(value) if is_exact or value else -math.inf
        return item

    def __reduce__(self) -> Any:
        return of_scores, (np.asarray(self), self.settings)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def of_scores(scores: Array, settings: Mapping[str, Any]) -> Array:
    thresholds = scores.view(CurveThresholds)
    thresholds.settings = settings
    return thresholds


def of_curve(curve: tuple[Array, Array, Array], settings: Mapping[str, Any]) -> tuple[Array, Array, Array]:
    return curve[0], curve[1], of_scores(curve[2], settings)


def min_score_of(threshold: object, from_logits: bool, metric: str) -> float | None:
    """Where `threshold` comes from a curve of the same kind of scores."""
    if not isinstance(threshold, CurveThreshold):
        return None
    if threshold.of_softmax and from_logits:
        warn(
            f"{metric} cuts each logit alone, but its threshold is for a class's log-odds against the rest, so raw "
            "class logits miss the point. Give both metrics the softmax, without from_logits. If preds holds such "
            "log-odds, pass the threshold as a plain number: as min_score=, or as threshold= if it came from bins.",
            UserWarning,
        )
    if threshold.min_score is None or threshold.from_logits == from_logits:
        return threshold.min_score
    warn(
        f"{metric} reads threshold={float(threshold)} as a probability, but it comes from a curve with "
        f"from_logits={threshold.from_logits}. To get that curve's point from the same scores, pass it as min_score=. "
        "If it is a probability, pass float(threshold).",
        UserWarning,
    )
    return None
