"""The public classes. Each is the mean over queries of one measure of trec_eval."""

from __future__ import annotations

from typing import Any, ClassVar

from hotloop.metrics.options import WithOptions, option, positive, whole
from hotloop.retrieval.measures import Measure
from hotloop.retrieval.states import Rankings, rankings
from hotloop.states.state import ratio
from hotloop.states.statistic import Request


class OfRankings(WithOptions[float]):
    """`update(scores, relevance)` takes (queries, candidates), and `update(scores, relevance, query=ids)` flat rows.

    Flat rows are kept, so those of one query may come in any order and batch. `k=None` is the whole list. Tied scores
    give the mean over their orders. A candidate that scores -inf or NaN is not retrieved, and one whose relevance is
    `ignore_index` does not exist. A query with nothing relevant scores 0. `weight` is that of the query.
    """

    higher_is_better = True
    _bounds = 0.0, 1.0
    _measure: ClassVar[Measure]

    k: int | None = option(whole, 1, 2**62, default=None)
    ignore_index: int | None = option(whole, -(2**53), 2**53, default=None)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        if settings["ignore_index"] == 0:
            raise ValueError(
                "ignore_index=0 would remove every candidate that is not relevant, and so every mistake. "
                "Give padding a relevance of -100, and pass ignore_index=-100."
            )
        return settings

    def _request(self) -> Request:
        return self._ask(rankings, measure=self._measure)

    def _formula(self, state: Rankings) -> float:
        sums = state.summed(self._accumulators[0].request)
        return min(ratio(sums.total, sums.rows + sums.weight), 1.0)


class OfHits(OfRankings):
    """A candidate is relevant if its relevance is above 0, or at least `min_relevance`."""

    min_relevance: float | None = option(positive, default=None)


class NDCG(OfRankings):
    """The discounted gain of the first `k` candidates, over that of the best order. The gain is the relevance itself.

    >>> round(NDCG(k=2)([[-0.1, -0.5, -2.0]], [[0, 2, 1]]), 4)
    0.4796
    """

    _measure = Measure.NDCG


class Precision(OfHits):
    """The relevant candidates among the first `k`, over `k` even for a shorter list. Without `k`, over its length.

    >>> Precision(k=2)([0.9, 0.5, 0.1, 0.7], [1, 0, 1, 0], query=["a", "a", "a", "b"])
    0.25
    """

    _measure = Measure.PRECISION


class Recall(OfHits):
    """The relevant candidates among the first `k`, over all the relevant ones.

    >>> Recall(k=2)([[0.9, 0.5, 0.1]], [[1, 0, 1]])
    0.5
    """

    _measure = Measure.RECALL


class HitRate(OfHits):
    """The share of queries with a relevant candidate among the first `k`. A constant model scores at chance.

    >>> HitRate(k=1)([[0.0, 0.0, 0.0, 0.0]], [[1, 0, 0, 0]])
    0.25
    """

    _measure = Measure.HIT_RATE


class MRR(OfHits):
    """One over the rank of the first relevant candidate, or 0 if that is past `k`.

    >>> MRR()([[0.9, 0.5, 0.1]], [[0, 1, 1]])
    0.5
    """

    _measure = Measure.RECIPROCAL_RANK


class MAP(OfHits):
    """The sum of the precisions at the relevant candidates among the first `k`, over the number of all relevant ones.

    torchmetrics divides by those among the first `k` instead, which gives more.

    >>> MAP(k=2)([[0.9, 0.5, 0.1]], [[0, 1, 1]])
    0.25
    """

    _measure = Measure.AVERAGE_PRECISION
