"""Finds out, on made-up batches, whether a CustomMetric was written for tokens or for whole sequences."""

from __future__ import annotations

import copy
import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from hotloop.integrations.transformers.padding import IGNORED
from hotloop.metrics.custom import CustomMetric
from hotloop.states.entities import TAGS

_MOST_VALUES = 2**20


class Habits(NamedTuple):
    skips_padding: bool = False  # it treats -100 unlike other labels, so it can have sequences whole
    counts_sequences: bool = False  # its sums change when tokens become samples


def habits_of(metric: Any, preds: Any, target: Any) -> Habits:
    if not isinstance(metric, CustomMetric):
        return Habits(skips_padding=TAGS in metric._feed.inputs)
    tokens = preds.shape[1] if math.prod(preds.shape[1:]) <= _MOST_VALUES else 2
    x, y = (
        np.ones((1, tokens, *each.shape[2:]), float if "float" in str(each.dtype) else int) for each in (preds, target)
    )
    padding, other, another, whole = (_sums(metric, x, y * label) for label in (IGNORED, -101, -102, 0))
    as_tokens = _sums(metric, x.reshape(-1, *x.shape[y.ndim :]), np.zeros_like(y).ravel())
    return Habits(padding is not None and padding != other == another, whole not in (None, as_tokens))


def _sums(metric: CustomMetric, preds: Any, target: Any) -> str | None:
    """As text, in which NaN equals NaN. None if the user's code fails."""
    trial = copy.deepcopy(metric)
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            trial.update(preds, target)
    except Exception:
        return None
    sums = trial.state_dict()["state"]
    return repr({name: [f"{value:.9g}" for value in np.ravel(total)] for name, total in sums.items()})
