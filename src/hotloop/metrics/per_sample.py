"""`per_sample=True`: the mean of the values that the images or sequences of a batch have alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hotloop.batches.dtypes import Array
from hotloop.feed.host import HostMeasure
from hotloop.states.samples import Scoring, sample_means
from hotloop.states.statistic import Request


def of_samples(pooled: Request, values: Callable[[Any], tuple[Array, Any]], least_classes: int = 0) -> Request:
    """The request that takes the place of `pooled`."""
    scoring = Scoring(pooled, HostMeasure(pooled), values, least_classes)
    return sample_means.request(pooled.metric, {**pooled.settings, "scoring": scoring})


def if_per_sample(pooled: Request, finished: Callable[[Array], Array] = lambda means: means) -> Request:
    """For a metric whose value is a mean over rows, or `finished` from one."""
    if not pooled.settings.get("per_sample"):
        return pooled
    return of_samples(pooled, lambda means: (finished(means)[:, None], True))
