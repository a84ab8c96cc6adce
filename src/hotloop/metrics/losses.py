"""Cross-entropy, perplexity and the Brier score. docs/metrics.md describes their options and shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from hotloop.metrics.options import OfClasses, one_of, option
from hotloop.states import storage
from hotloop.states.losses import brier, logit_loss, probability_loss
from hotloop.states.state import State
from hotloop.states.statistic import Request
from hotloop.states.totals import Total


class _Loss(OfClasses[float]):
    higher_is_better = False
    _bounds = 0.0, math.inf

    task: Literal["binary", "multiclass"] | None = option(one_of, None, "binary", "multiclass", default=None)

    def _request(self) -> Request:
        return self._ask(logit_loss if self._settings["from_logits"] else probability_loss)


class CrossEntropy(_Loss):
    """The mean negative log-likelihood of the labels, in nats. Pass `from_logits=True` for log-probabilities too.

    >>> round(CrossEntropy()([[0.5, 0.5], [0.0, 1.0]], [0, 1]), 4)
    0.3466
    """

    def _formula(self, state: Total) -> float:
        return state.mean


NegativeLogLikelihood = CrossEntropy


class BinaryCrossEntropy(CrossEntropy):
    """The cross-entropy of each yes or no, averaged over all of them. `task="multilabel"` takes a weight a row.

    >>> round(BinaryCrossEntropy()([[0.5, 1.0], [0.0, 0.5]], [[1, 1], [0, 0]]), 4)
    0.3466
    """

    task: Literal["binary", "multilabel"] = option(one_of, "binary", "multilabel", default="binary")  # type: ignore[assignment]


class Perplexity(_Loss):
    """exp of the cross-entropy over all tokens, so a short batch weighs less than a long one.

    >>> round(Perplexity(from_logits=True, ignore_index=-100)([[0.0, 0.0, 0.0], [9.0, 1.0, 1.0]], [2, -100]), 4)
    3.0
    """

    _bounds = 1.0, math.inf

    def _formula(self, state: Total) -> float:
        try:
            return math.exp(state.mean)
        except OverflowError:
            return math.inf


class Brier(OfClasses[float]):
    """The mean squared error of the probabilities: summed over the classes, or of "yes" alone where there are two.

    >>> Brier()([0.5, 1.0], [1, 1]), Brier()([[0.5, 0.25, 0.25]], [0])
    (0.125, 0.375)
    """

    higher_is_better = False
    _bounds = 0.0, 2.0
    _statistic = brier

    def _formula(self, state: Total) -> float:
        return state.mean

    # The scale is stored beside the state, which so keeps its released fields.
    def _stored(self, states: Sequence[Any], compact: bool) -> dict[str, Any]:
        stored = super()._stored(states, compact)
        width = stored["state"].pop("width")
        return stored | ({"two_classes": width == 2} if width else {})

    def _states_to_load(self, state_dict: Any) -> list[State]:
        stored = storage.open_envelope(state_dict, type(self).__name__, {"settings", "state"})
        if not isinstance(two := stored.get("two_classes"), bool | None):
            raise storage.damaged(f"two_classes is {two!r:.60}")
        width = 0 if two is None else 2 if two else 3
        return super()._states_to_load({**stored, "state": {**stored["state"], "width": width}})
