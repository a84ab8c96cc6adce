"""Chooses the classes, divides their outcomes and averages the ratios, for all the data or for each sample."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.metrics.base import Value
from hotloop.metrics.class_names import label_numbers, listed
from hotloop.metrics.options import OfPredictions, option
from hotloop.states.outcomes import Outcomes

Fraction = Callable[[Outcomes], tuple[Array, Array]]


def precision(of: Outcomes) -> tuple[Array, Array]:
    return of.hits, of.predicted


def recall(of: Outcomes) -> tuple[Array, Array]:
    return of.hits, of.support


def f1(of: Outcomes) -> tuple[Array, Array]:
    return 2 * of.hits, of.predicted + of.support


def _zero_division(name: str, value: Any) -> int | str:
    """NaN is stored as a string, which equals itself and is valid JSON."""
    if isinstance(value, str | numbers.Real):
        if value == "nan" or value != value:
            return "nan"
        if value in (0, 1):
            return int(value == 1)
    raise ValueError(f"{name} must be 0, 1 or NaN; got {value!r}.")


class OfOutcomes(OfPredictions[Value]):
    labels: Iterable[Any] | None = option(listed, default=None, always_stored=False)
    zero_division: float | str | None = option(_zero_division, default=None, always_stored=False)

    _pools_misses = True

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        settings = super()._checked(settings)
        settings["labels"] = label_numbers(settings)
        if settings["zero_division"] == 0 and not settings.get("per_sample"):  # which warns unless it is given
            settings["zero_division"] = None
        return settings

    @property
    def _is_multilabel(self) -> bool:
        return bool(self._settings["task"] == "multilabel")

    def _least_classes(self, lists_all: bool) -> int:
        """So that every class that the result names has a place."""
        declared = (self._settings["num_classes"] or 0) * lists_all
        return max(declared, 0 if self._is_multilabel else 2, max(self._settings.get("labels", [-1])) + 1)

    def _chosen(self, each: Outcomes) -> Outcomes:
        """Those that a result lists. `occurs` becomes whether a mean takes them in."""
        labels, ignore_index = self._settings.get("labels"), self._settings["ignore_index"]
        if labels is not None:
            each = Outcomes._make(column[..., labels] for column in each)
            return each._replace(occurs=np.ones_like(each.occurs))
        if ignore_index is None or self._is_multilabel:
            return each
        return each._replace(occurs=each.occurs & (np.arange(each.occurs.shape[-1]) != ignore_index))

    def _compared(self, each: Outcomes, average: str | None) -> Outcomes:
        """The outcomes that are divided: for "binary" and "micro", those of one class."""
        if average == "binary":
            return Outcomes(*[column[..., 1:2] for column in each])
        if average != "micro":
            return each
        hits, predicted, support, negatives = _summed(np.array(each[:4]), each.occurs)
        if self._pools_misses and not self._is_multilabel and "labels" not in self._settings:
            predicted = support  # with one label a row, a miss is a false positive, even where NaN named no class
        return Outcomes(hits, predicted, support, negatives, np.ones(hits.shape, bool))

    def _averaged(self, fraction: Fraction, each: Outcomes, average: str | None) -> Array:
        """Of `_compared` outcomes. The last axis is that of the classes, or has length 1."""
        part, whole = fraction(each)
        values: Array = np.zeros(part.shape)
        if undefined := self._settings.get("zero_division"):
            values += float(undefined)
        np.divide(part, whole, out=values, where=whole > 0)
        del part, whole  # at a language model's vocabulary, each array takes a megabyte
        np.minimum(np.maximum(values, 0, out=values), 1, out=values)
        if average not in ("macro", "weighted"):
            return values
        weights = each.occurs
        if undefined == "nan":
            weights, values = weights & ~np.isnan(values), np.nan_to_num(values)
        if average == "weighted":
            support = weights * each.support
            weights = np.where(support.any(-1, keepdims=True), support, weights)
        total = np.add.reduce(weights, -1, keepdims=True)
        values *= weights
        return np.asarray(np.add.reduce(values, -1, keepdims=True) / np.where(total, total, math.nan))


def _summed(columns: Array, chosen: Array) -> Array:
    if chosen.ndim == 1:
        return columns[:, chosen].sum(axis=1, keepdims=True)  # type: ignore[no-any-return]
    return np.asarray(np.einsum("...c,...c->...", columns, chosen.astype(float))[..., None])  # quick for few classes
