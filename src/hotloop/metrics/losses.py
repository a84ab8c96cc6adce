"""Cross-entropy, perplexity and the Brier score. docs/metrics.md describes their options and shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from hotloop.feed.host import HostMeasure
from hotloop.metrics.class_names import listed
from hotloop.metrics.options import OfClasses, flag, one_of, option, whole
from hotloop.metrics.per_sample import if_per_sample
from hotloop.states import storage
from hotloop.states.losses import brier, logit_loss, probability_loss
from hotloop.states.samples import SampleMeans
from hotloop.states.state import State, ratio
from hotloop.states.statistic import Request, Statistic
from hotloop.states.text_bytes import TotalAndBytes, loss_and_bytes
from hotloop.states.totals import Total


class _Loss(OfClasses[float]):
    higher_is_better = False
    _bounds = 0.0, math.inf

    task: Literal["binary", "multiclass"] | None = option(one_of, None, "binary", "multiclass", default=None)

    @property
    def _loss(self) -> Statistic:
        return logit_loss if self._settings["from_logits"] else probability_loss


class CrossEntropy(_Loss):
    """The mean negative log-likelihood of the labels, in nats. Pass `from_logits=True` for log-probabilities too.

    >>> round(CrossEntropy()([[0.5, 0.5], [0.0, 1.0]], [0, 1]), 4)
    0.3466
    """

    per_sample: bool = option(flag, default=False, always_stored=False)

    def _request(self) -> Request:
        return if_per_sample(self._ask(self._loss))

    def _formula(self, state: Total | SampleMeans) -> float:
        return state.mean


NegativeLogLikelihood = CrossEntropy


class BinaryCrossEntropy(CrossEntropy):
    """The cross-entropy of each yes or no, averaged over all of them. `task="multilabel"` takes a weight a row.

    A float target may lie between 0 and 1. On a GPU that needs `soft_targets=True`, which copies batches to the host.

    >>> round(BinaryCrossEntropy()([[0.5, 1.0], [0.0, 0.5]], [[1, 1], [0, 0]]), 4)
    0.3466
    """

    task: Literal["binary", "multilabel"] = option(one_of, "binary", "multilabel", default="binary")  # type: ignore[assignment]
    soft_targets: bool = option(flag, default=False, always_stored=False)

    def _request(self) -> Request:
        # The kernels take only 0 and 1. No back end lists a copy of the statistic, so NumPy gets it.
        return if_per_sample(self._ask(replace(self._loss) if self.soft_targets else self._loss, takes_soft_yes=True))


class Perplexity(_Loss):
    """exp of the cross-entropy over all tokens, so a short batch weighs less than a long one.

    With `per_sample=True` it is the mean of each sequence's own perplexity.

    >>> round(Perplexity(from_logits=True, ignore_index=-100)([[0.0, 0.0, 0.0], [9.0, 1.0, 1.0]], [2, -100]), 4)
    3.0
    """

    _bounds = 1.0, math.inf

    per_sample: bool = option(flag, default=False, always_stored=False)

    def _request(self) -> Request:
        return if_per_sample(self._ask(self._loss), np.exp)

    def _formula(self, state: Total | SampleMeans) -> float:
        try:
            return state.mean if isinstance(state, SampleMeans) else math.exp(state.mean)
        except OverflowError:
            return math.inf


def _lengths(name: str, value: Any) -> list[int]:
    return [whole(f"Each of {name}", each, 0, 2**31) for each in listed(name, value)]


class BitsPerByte(_Loss):
    """The cross-entropy of all tokens in bits, over the bytes of their text, which compares across tokenizers.

    `update` needs `num_bytes=`: the UTF-8 length of each sequence's text, or of each token. Or `token_bytes` has
    the length of each token id, for a loop such as the Trainer's that passes nothing else.

    >>> BitsPerByte()([[[0.5, 0.5], [0.75, 0.25]]], [[0, 1]], num_bytes=[6])
    0.5
    """

    task: None = option(one_of, None, default=None)
    token_bytes: Iterable[int] | None = option(_lengths, default=None, always_stored=False)

    def _request(self) -> Request:
        loss = HostMeasure(self._ask(self._loss, needs_class_scores=True))
        return self._ask(loss_and_bytes, loss=loss, by_id=self.token_bytes and np.array(self.token_bytes, float))

    def _formula(self, state: TotalAndBytes) -> float:
        return ratio(state.total / math.log(2), state.num_bytes)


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
