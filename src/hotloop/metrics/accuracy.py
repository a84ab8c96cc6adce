"""Where the label ranks. docs/metrics.md describes the options and the shapes that they read."""

from __future__ import annotations

from typing import Literal

from hotloop.batches.layout import MOST_CLASSES
from hotloop.metrics.options import OfClasses, OfPredictions, flag, one_of, option, whole
from hotloop.metrics.per_sample import if_per_sample
from hotloop.states.hits import Hits, Ranks, hits, reciprocal_rank
from hotloop.states.samples import SampleMeans
from hotloop.states.state import ratio
from hotloop.states.statistic import Request


class Accuracy(OfPredictions[float]):
    """The share of rows predicted right. With `task="multilabel"`, a row is right when all its labels are.

    >>> Accuracy()([[0.1, 0.9], [0.8, 0.2]], [1, 1])
    0.5
    """

    higher_is_better = True
    _bounds = 0.0, 1.0

    per_sample: bool = option(flag, default=False, always_stored=False)

    def _request(self) -> Request:
        return if_per_sample(self._ask(hits))

    def _formula(self, state: Hits | SampleMeans) -> float:
        return state.share if isinstance(state, Hits) else state.mean


class TopKAccuracy(OfClasses[float]):
    """The share of rows whose label is among the `k` highest scores. Ties go to the lowest index.

    >>> TopKAccuracy(k=2)([[0.5, 0.3, 0.2], [0.5, 0.3, 0.2]], [1, 2])
    0.5
    """

    higher_is_better = True
    _bounds = 0.0, 1.0

    k: int = option(whole, 1, MOST_CLASSES, default=2)
    task: Literal["multiclass"] | None = option(one_of, None, "multiclass", default=None)
    per_sample: bool = option(flag, default=False, always_stored=False)

    def _request(self) -> Request:
        return if_per_sample(self._ask(hits, needs_class_scores=True))

    def _formula(self, state: Hits | SampleMeans) -> float:
        return state.share if isinstance(state, Hits) else state.mean


class MRR(OfClasses[float]):
    """The mean of 1 / the label's rank, which is 0 beyond the first `k`. In multilabel, of the first true label.

    >>> MRR()([[0.5, 0.3, 0.2], [0.5, 0.3, 0.2]], [0, 1])
    0.75
    """

    higher_is_better = True
    _bounds = 0.0, 1.0

    k: int | None = option(whole, 1, MOST_CLASSES, default=None)
    task: Literal["multiclass", "multilabel"] | None = option(one_of, None, "multiclass", "multilabel", default=None)

    def _request(self) -> Request:
        return self._ask(reciprocal_rank, k=self._settings["k"] or MOST_CLASSES, needs_class_scores=True)

    def _formula(self, state: Ranks) -> float:
        return min(ratio(state.total, state.rows + state.weight), 1.0)
