"""The measures of each query: by the C++ core, and in the NumPy form that it must equal."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hotloop.backends import runtime
from hotloop.batches.dtypes import Array, widen
from hotloop.retrieval.reading import padding_of
from hotloop.retrieval.rows import Rows

ANY_GAIN = math.ulp(0.0)


class Measure(IntEnum):
    """csrc/retrieval/judge.h has the same numbers."""

    NDCG = 0
    PRECISION = 1
    RECALL = 2
    HIT_RATE = 3
    RECIPROCAL_RANK = 4
    AVERAGE_PRECISION = 5


class Ask(NamedTuple):
    measure: Measure
    k: int  # 0 for the whole list
    min_relevance: float


class Judged(NamedTuple):
    """Each array has a value for each query."""

    amounts: Array  # its weight or 1, and 0 if it is all padding
    nans: Array
    values: dict[Ask, Array]


def judge_matrix(scores: Array, relevance: Array, asks: Iterable[Ask], ignore_index: int | None) -> Judged:
    def table(group: list[Ask]) -> Array:
        if runtime.sorts_natively():
            pairs, ignored = [ask[:2] for ask in group], math.nan if ignore_index is None else ignore_index
            least, isa = group[0].min_relevance, runtime.instruction_set()
            if (found := runtime.core.retrieval.of_matrix(scores, relevance, pairs, ignored, least, isa)) is not None:
                return np.frombuffer(found)
        # After a refusal, this raises the error that explains it.
        columns = []
        for own, gains in zip(map(widen, scores), map(widen, relevance), strict=True):
            kept = ~padding_of(gains, ignore_index)
            columns.append([kept.any(), np.isnan(own[kept]).sum(), *_values(own[kept], gains[kept], group)])
        return np.array(columns, np.float64).T

    return _judged((group, table(group)) for group in _by_min_relevance(asks))


def judge_rows(rows: Rows, asks: Iterable[Ask]) -> Judged:
    def table(group: list[Ask]) -> Array:
        if runtime.sorts_natively():
            arrays, pairs = (rows.scores, rows.relevance, rows.ids, rows.weights), [ask[:2] for ask in group]
            found = runtime.core.retrieval.of_rows(*arrays, pairs, group[0].min_relevance, runtime.instruction_set())
            assert found is not None, "relevance is checked before it is kept"
            return np.frombuffer(found)
        order, columns = np.argsort(rows.ids, kind="stable"), []
        for own in np.split(order, np.flatnonzero(np.diff(rows.ids[order])) + 1):
            scores, weight = widen(rows.scores[own]), rows.weights[own].mean() if len(rows.weights) else 1
            columns.append([weight, np.isnan(scores).sum(), *_values(scores, widen(rows.relevance[own]), group)])
        return np.array(columns, np.float64).T

    return _judged((group, table(group)) for group in _by_min_relevance(asks))


def _by_min_relevance(asks: Iterable[Ask]) -> Iterable[list[Ask]]:
    """Those that one pass can serve. NDCG goes with any, and so comes last."""
    groups: dict[float, list[Ask]] = {}
    for ask in sorted(set(asks), reverse=True):
        least = next(iter(groups), ANY_GAIN) if ask.measure == Measure.NDCG else ask.min_relevance
        groups.setdefault(least, []).append(ask)
    return groups.values()


def _judged(tables: Iterable[tuple[list[Ask], Array]]) -> Judged:
    values: dict[Ask, Array] = {}
    for asks, table in tables:
        amounts, nans, *rows = table.reshape(2 + len(asks), -1)
        values.update(zip(asks, rows, strict=True))
    return Judged(amounts, nans, values)


def _values(scores: Array, gains: Array, asks: Sequence[Ask]) -> Iterator[float]:
    """Of one query. Each place of the list holds, on average, an equal share of its tie."""
    listed, relevant = int((scores != -math.inf).sum()), gains >= asks[0].min_relevance
    retrieved = scores > -math.inf
    _, tie_of, sizes = np.unique(-scores[retrieved], return_inverse=True, return_counts=True)
    tie = np.repeat(np.arange(len(sizes)), sizes)  # from here on, an array has a value for each place
    tie_hits = np.bincount(tie_of, relevant[retrieved], len(sizes))
    size, hits, earlier = sizes[tie], tie_hits[tie], (np.cumsum(tie_hits) - tie_hits)[tie]
    ranks = np.arange(1, len(tie) + 1)
    before = ranks - 1 - (np.cumsum(sizes) - sizes)[tie]  # places of the same tie
    hazard = np.minimum(hits / (size - before), 1)  # the chance of a hit, if there was none so far
    first_hit = hazard * np.cumprod(np.append(1, 1 - hazard))[:-1]
    for ask in asks:
        top, whole = slice(ask.k or None), float(relevant.sum())
        if ask.measure == Measure.NDCG:
            discounts = 1 / np.log2(np.arange(2, len(gains) + 2))
            terms = np.bincount(tie_of, gains[retrieved], len(sizes))[tie] / size * discounts[: len(tie)]
            whole = (np.sort(gains)[::-1] * discounts)[top].sum()
        elif ask.measure == Measure.PRECISION:
            terms, whole = hits / size, ask.k or listed
        elif ask.measure == Measure.RECALL:
            terms = hits / size
        elif ask.measure == Measure.AVERAGE_PRECISION:
            terms = hits / size * (earlier + 1 + before * (hits - 1) / np.maximum(size - 1, 1)) / ranks
        else:
            terms, whole = first_hit / ranks if ask.measure == Measure.RECIPROCAL_RANK else first_hit, 1
        yield min(terms[top].sum() / whole, 1.0) if whole else 0.0
