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

    def __deepcopy__(self, memo: Any) -> CurveThreshold:
        return self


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
        is_exact = self.settings["bins"] is None
        if not is_exact and 0 < value < math.inf:  # a bin's edge is a probability to exceed, as threshold= is
            return value
        item = CurveThreshold(value)
        item.min_score, item.from_logits = (
            float(value) if is_exact or value else -math.inf,
            self.settings["from_logits"],
        )
        return item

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
    if not isinstance(threshold, CurveThreshold) or threshold.min_score is None:
        return None
    if threshold.from_logits == from_logits:
        return threshold.min_score
    warn(
        f"{metric} reads threshold={float(threshold)} as a probability, but it comes from a curve with "
        f"from_logits={threshold.from_logits}. To get that curve's point from the same scores, pass it as min_score=. "
        "If it is a probability, pass float(threshold).",
        UserWarning,
    )
    return None
