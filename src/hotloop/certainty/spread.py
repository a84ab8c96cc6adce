"""How far a value would move on other samples: by the jackknife over buckets, or by DeLong's method."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.certainty.columns import size_of
from hotloop.metrics.base import Metric
from hotloop.metrics.curves import AUROC
from hotloop.metrics.ranking import LogOdds, Side
from hotloop.states.kept import Kept
from hotloop.states.state import State, merge_all

_MOST_MERGED_BYTES, _FEWEST_BUCKETS = 2**28, 40


class Buckets(NamedTuple):
    """Those that have samples, for one metric and one model."""

    states: list[State]
    samples: Array

    def are_counted(self) -> Array:
        """A bucket may hold only ignored rows, or weights of 0."""
        sizes = (np.sum(vars(state).get("rows", 1)) + np.sum(vars(state).get("weight", 0)) for state in self.states)
        return np.fromiter(sizes, np.float64, len(self.states)) > 0

    def only(self, chosen: Array) -> Buckets:
        return Buckets(list(compress(self.states, chosen)), self.samples[chosen])

    def folded(self, count: int) -> Buckets:
        if count >= len(self.states):
            return self
        states = [merge_all(self.states[first::count]) for first in range(count)]
        return Buckets(states, np.bincount(np.arange(len(self.states)) % count, self.samples))

    def affordable(self) -> int:
        """A metric that keeps its rows reads them all again for each bucket."""
        if not self.states[0].keeps_rows:
            return len(self.states)
        return max(_MOST_MERGED_BYTES // size_of(self.states), _FEWEST_BUCKETS)


class Spread(NamedTuple):
    """Each array has a value for each entry of a result."""

    error: Array  # the standard error
    freedom: Array  # its degrees of freedom, by the number of independent parts
    uneven_freedom: Array  # and fewer, where a few of those parts make up most of it


def without_each(states: Sequence[State]) -> Iterator[State]:
    """The merge of all the others, for each state in turn. By halves, which takes few merges and little memory."""

    def of(inside: Sequence[State], outside: State | None) -> Iterator[State]:
        if len(inside) == 1:
            yield outside or inside[0]
            return
        halves = inside[: len(inside) // 2], inside[len(inside) // 2 :]
        for own, other in halves, halves[::-1]:
            yield from of(own, merge_all([outside, merge_all(other)] if outside else other))

    return of(states, None)


def jackknife(left_out: Array, samples: Array | None, deciding: Array) -> Spread:
    """`left_out` is (buckets, entries). `deciding` is how many buckets move each entry at all.

    With `samples`, what follows from the chance sizes of the buckets is taken out, which matters for a sum or a count.
    """
    moves, freedom = left_out.mean(axis=0) - left_out, len(left_out) - 1
    if samples is not None and freedom >= 10 and np.ptp(samples):
        sizes, freedom = samples - samples.mean(), freedom - 1
        moves = moves - np.outer(sizes, sizes @ moves / (sizes @ sizes))
    error = np.sqrt(np.square(moves).sum(axis=0) * (len(moves) - 1) ** 2 / len(moves) / freedom)
    each = np.clip(deciding - 1, 1, freedom)
    return Spread(error, each, np.minimum(_freedom(moves), each))


def half_sampled(value_of: Callable[[Sequence[int]], Array], buckets: int) -> Spread:
    """For a value that jumps, such as a threshold. A random half differs from the whole as the whole from the truth."""
    rng = np.random.RandomState(0)  # whose stream is the same in every NumPy
    halves = np.array([value_of(np.sort(rng.permutation(buckets)[: buckets // 2]).tolist()) for _ in range(200)])
    error = halves.std(axis=0, ddof=1) * math.sqrt(buckets // 2 / (buckets - buckets // 2))
    return Spread(error, *np.full((2, len(error)), min(buckets - 1, 100.0)))


def _freedom(moves: Array) -> Array:
    """Satterthwaite's: a variance that comes from a few large moves, as those of a rare class, is itself unsure."""
    shares = np.square(moves) / np.square(moves).sum(axis=0)
    return np.asarray(np.fmax(2 / np.maximum(np.square(shares).sum(axis=0) - 1 / len(moves), 1e-9), 4))


def suits_delong(metric: Metric[Any], state: State) -> bool:
    settings = metric.settings
    is_plain = type(metric) is AUROC and settings.get("max_fpr") is None and settings.get("labels") is None
    return is_plain and isinstance(state, Kept) and (state.width == 1 or settings["average"] in ("macro", None))


def delong(metric: Metric[Any], models: Sequence[Buckets], by_bucket: bool) -> Spread:
    """Of one model's areas, or of the difference of two. Where rows are not independent, a bucket's are added up."""
    wholes: list[Any] = [merge_all(each.states) for each in models]
    (moves, fewest), *other = (_placements(metric, whole) for whole in wholes)
    if other:
        moves = other[0][0] - moves
    if by_bucket:
        rows = np.array([vars(state)["rows"] for state in models[0].states])
        moves = np.add.reduceat(moves, (np.cumsum(rows) - rows)[rows > 0])
        moves *= math.sqrt(len(moves) / max(len(moves) - 1, 1))
    freedom = np.maximum(np.minimum(fewest, len(moves)) - 1, 1)
    uneven = np.minimum(_freedom(moves), freedom)
    if other and not by_bucket:
        uneven = np.where(fewest >= 30, math.inf, uneven)  # DeLong's test as it is published
    return Spread(np.sqrt(np.square(moves).sum(axis=0)), freedom, uneven)


def _placements(metric: Metric[Any], state: Kept) -> tuple[Array, Array]:
    """Each row's share of each area's error, and for each area the rows of its smaller side."""
    settings, labels = metric.settings, state.labels.reshape(state.rows, -1)
    multilabel = settings["task"] == "multilabel"
    is_binary = settings["task"] == "binary" or (state.width == 1 and not multilabel)
    odds = LogOdds(state.table) if settings["from_logits"] and state.width > 1 and not multilabel else None
    is_listed = settings["average"] is None and not is_binary
    total, listed, fewest = np.zeros(state.rows), [], []
    for column in range(state.width - 1 if is_binary else 0, state.width):
        own = labels[:, column if multilabel else 0]
        positive = own == (1 if multilabel or state.width == 1 else column)
        sides = positive, ~positive & (own >= 0)
        moves = _of_one_class(
            odds.of(column, column + 1)[:, 0] if odds else state.table[:, column], sides, state.weights
        )
        if is_listed:
            listed.append(moves)
        elif all(map(np.any, sides)):
            total += moves
        else:
            continue
        fewest.append(min(map(np.count_nonzero, sides)))
    if is_listed:
        return np.stack(listed, axis=1), np.array(fewest)
    return total[:, None] / len(fewest), np.array([min(fewest, default=0)])


def _of_one_class(scores: Array, sides: tuple[Array, Array], weights: Array) -> Array:
    moves = np.zeros(len(scores))
    for sign, (own, other) in (-1, sides), (1, sides[::-1]):
        if (count := np.count_nonzero(own)) < 2 or not other.any():
            return moves + math.nan
        rivals = Side.of(-scores[other], weights[other] if len(weights) else None)
        order = np.flatnonzero(own)[np.argsort(-scores[own])]  # searching in order is several times as quick
        above = (rivals.above(-scores[order]) + rivals.at_least(-scores[order])) / (2 * rivals.total)
        share = weights[order] / weights[order].sum() if len(weights) else np.full(count, 1 / count)
        moves[order] = sign * share * (above - share @ above) * math.sqrt(count / (count - 1))
    return moves
