"""What the wrappers for torch, Lightning and Keras share."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from hotloop.metrics.base import Stream
from hotloop.metrics.report import ClassificationReport

MOST_KEYS = 1024


def own_copy(metric: Stream[Any], wrapper: str) -> Stream[Any]:
    """Without a copy, one metric that is wrapped for training and for validation would mix their batches."""
    if not isinstance(metric, Stream):
        raise TypeError(f"{wrapper} takes a hotloop metric, or a MetricSet of several; got {type(metric).__name__}.")
    return metric.clone()


def keys_known_ahead(metric: Stream[Any]) -> list[str] | None:
    """The flat keys of a result with several numbers, as far as the settings tell them. None for a single number.

    Lightning and a compiled Keras step need them before any batch is read. A result with too many has none.
    """
    empty = metric.clone()
    empty.reset()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if isinstance(empty, ClassificationReport) and empty.num_classes and empty.task != "multilabel":
                classes = list(empty.classes or range(empty.num_classes))
                empty.update(classes, classes)  # it lists only those that have occurred
            value = empty.compute()
        if isinstance(value, np.ndarray) and value.size > MOST_KEYS:
            return []
        keys = list(empty._flat(value))
    except Exception:  # a user's `transform` need not work before the first batch
        return None
    return None if keys == [metric._title()] else keys if len(keys) <= MOST_KEYS else []
