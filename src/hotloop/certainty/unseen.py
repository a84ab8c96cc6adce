"""How far outcomes that a sample happens to lack could move a value. Resampling knows only those that it has."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist
from typing import Any, NamedTuple, cast

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.certainty.spread import Buckets
from hotloop.metrics.base import Metric
from hotloop.states.classes import ClassCounts
from hotloop.states.entities import EntitiesByType
from hotloop.states.histograms import score_bins
from hotloop.states.kept import scores
from hotloop.states.objects import Objects
from hotloop.states.state import State

_MOST_WORK = 2**24  # classes that are tried × all classes


class Design(NamedTuple):
    confidence: float
    buckets: int  # with or without samples
    samples: int
    is_grouped: bool

    def units(self, filled: Any, share: Any) -> Any:
        """How many independent samples or groups fill that many buckets, and make up that share of the data.

        The share says more once most buckets are full, but weights and ignored rows can make it far too high.
        """
        each = -np.log1p(-np.minimum(filled, self.buckets - 0.5) / self.buckets)  # in a bucket, on average
        least = np.minimum(np.maximum(filled, np.floor(self.buckets * each)), self.samples)
        if self.is_grouped:
            return least
        most = np.round(self.buckets * each + 3 * np.sqrt(self.buckets * np.maximum(np.expm1(each) - each, 0)))
        by_share = np.maximum(least * (share < 1), np.round(share * self.samples))
        return np.where(filled < self.buckets, np.minimum(by_share, most), by_share)

    def unseen_share(self, units: Any) -> Any:
        """The most common that an outcome can be which none of them shows: Clopper and Pearson's bound."""
        return 1 - ((1 - self.confidence) / 2) ** (1 / np.maximum(units, 1e-9))

    def unseen_share_of_a_class(self, units: Any) -> Any:
        """About Jeffreys' bound. The other is wider than coverage needs, once there are a few rare classes."""
        return -np.expm1(-(NormalDist().inv_cdf((1 - self.confidence) / 4) ** 2) / 2 / (units + 0.25))


def knows_classes(metric: Metric[Any], whole: State) -> bool:
    return isinstance(whole, ClassCounts) or metric._accumulators[0].request.statistic in (scores, score_bins)


def of_rare_classes(
    metric: Metric[Any], buckets: Buckets, whole: State, value_of: Callable[[State], Array], design: Design, rare: int
) -> Array:
    """How far each interval must at least reach down and up, as (2, entries). Under `rare` units is rare."""
    value = value_of(whole)
    if isinstance(whole, ClassCounts):
        return _of_counts(buckets, whole, lambda state: np.nan_to_num(value_of(state) - value), design, rare)
    if isinstance(whole, EntitiesByType | Objects):
        filled = np.array(list(Counter(each for state in buckets.states for each in _classes_in(state)).values()))
        units, is_mean = design.units(filled, 0), True
    elif knows_classes(metric, whole) and vars(whole)["width"]:
        sides = np.array([_sides(metric, state, vars(whole)["width"]) for state in buckets.states])
        totals = sides.sum(axis=0)
        units = design.units((sides > 0).sum(axis=0), totals / totals.sum(axis=1, keepdims=True)).min(axis=1)
        units = units[metric.settings.get("labels", slice(None))]
        is_mean = len(value) != len(units)
        units = units[-1:] if metric.settings["task"] == "binary" else units
    else:
        return np.zeros((2, len(value)))
    share, is_extreme = design.unseen_share_of_a_class(units), np.isin(value, (0, 1))
    if is_mean:  # over the classes that occur
        each = share[(units > 0) & ((units < rare) | is_extreme.all())]
        share = math.hypot(*each) / max(int((units > 0).sum()), 1)
    else:
        share = np.where((units < rare) | is_extreme, share, 0)
    return np.asarray(share * np.array([value, 1 - value]) * ((value >= 0) & (value <= 1)))


def _classes_in(state: Any) -> list[Any]:
    """Of the true entities or objects."""
    if isinstance(state, Objects):
        return list(np.unique(state.joined("target")[:, -1]))
    return [name for name, counts in state.types.items() if counts[2]]


def _sides(metric: Metric[Any], state: Any, width: int) -> Array:
    """For each column of scores, its negatives and its positives."""
    if not state.width:
        return np.zeros((width, 2))
    if not state.keeps_rows:
        return np.asarray(state.by_bin(metric.settings["bins"]).sum(axis=1))
    if width == 1 or metric.settings["task"] == "multilabel":
        labels = state.labels.reshape(-1, width)
        return np.stack([(labels == 0).sum(axis=0), (labels == 1).sum(axis=0)], axis=1)
    positives = np.bincount(state.labels, minlength=width)
    return np.stack([state.rows - positives, positives], axis=1)


def _of_counts(
    buckets: Buckets, whole: ClassCounts, move: Callable[[State], Array], design: Design, rare: int
) -> Array:
    """Turns some of one class's hits into misses, and the reverse. The classes' moves add as independent errors do."""
    table = np.stack(whole.by_class(0), axis=1)  # hits, predicted, support, and whether the class occurs
    filled = np.zeros((len(table), 2))
    for state in cast(list[ClassCounts], buckets.states):
        filled += np.stack(state.by_class(len(table))[1:3], axis=1)[: len(table)] > 0
    units = design.units(filled, table[:, 1:3] / (whole.rows + whole.weight))
    hits, predicted, support = table[:, :3].T
    fewer, of_support = design.unseen_share_of_a_class(units.min(axis=1)), design.unseen_share_of_a_class(units[:, 1])
    gained = np.maximum(fewer * (np.minimum(predicted, support) - hits), of_support * (support - hits))
    is_extreme = (hits == 0) | (hits == support) | (hits == predicted)
    tried = np.flatnonzero((table[:, 3] > 0) & ((units.min(axis=1) < rare) | is_extreme))
    tried = tried[np.argsort(units[tried].min(axis=1), kind="stable")][: max(_MOST_WORK // max(len(table), 1) // 8, 1)]
    base = replace(whole, rows=0, weight=float(whole.rows + whole.weight), counts=whole.counts[:0], weighted=table)
    squares = np.zeros((2, len(move(base))))
    for place in tried:
        for new_hits in hits[place] * (1 - fewer[place]), hits[place] + gained[place]:
            changed = table.copy()
            changed[place, :2] = new_hits, max(predicted[place], new_hits)
            moved = move(replace(base, weighted=changed))
            squares += np.square([np.minimum(moved, 0), np.maximum(moved, 0)])
    return np.asarray(np.sqrt(squares))


def agreeing(buckets: Buckets, value: Array, value_of: Callable[[State], Array]) -> Array:
    """For each entry, how many buckets give that value by themselves."""
    return np.asarray(np.sum([np.isclose(value_of(state), value, 1e-9, 0) for state in buckets.states], axis=0))
