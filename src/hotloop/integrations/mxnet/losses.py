"""Losses on probabilities, and the mean of losses that a network has computed, as MXNet defines them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array, widen
from hotloop.integrations.mxnet.base import Additive, EvalMetric, Increment, Names, as_list, mismatch
from hotloop.integrations.mxnet.host import counterpart, view
from hotloop.integrations.mxnet.kernels import class_sums, plain, rows_of, sums, truncated
from hotloop.integrations.mxnet.registry import built_in
from hotloop.states.losses import probability_loss
from hotloop.states.totals import value

_LEAST_PROBABILITY = 1e-10


def _loss(probabilities: Array) -> float:
    return -float(np.log(probabilities).sum())


def _native_increment(label: Array, pred: Array, axis: int, **settings: Any) -> Increment | None:
    """None for what only MXNet gives a meaning to, such as a probability above 1."""
    state = class_sums(probability_loss, pred, label, axis, **settings)
    return None if state is None else (state.total, state.rows)


@built_in()
class Perplexity(Additive):
    """exp of the mean loss of the labels other than `ignore_label`. A probability counts as at least 1e-10.

    A label out of range is the nearest class. Arrays outside a list are one output, where MXNet takes each row for one
    and so counts an `axis` of 0 or more from the second axis.
    """

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, has_global_stats=True)
        self.ignore_label, self.axis = ignore_label, axis

    def _increment_of(self, label: Array, pred: Array) -> Increment:
        rows = rows_of(pred, self.axis)
        if label.size != math.prod(rows):
            raise mismatch(label, pred, f"With the classes on axis {self.axis}, pass {math.prod(rows)} labels.")
        label, ignored = label.reshape(rows), self.ignore_label
        if ignored is None or isinstance(ignored, int):
            share = _native_increment(label, pred, self.axis, ignore_index=ignored, floor=_LEAST_PROBABILITY)
            if share:
                return share
        with np.errstate(all="ignore"):
            nearest = np.clip(truncated(label), 0, pred.shape[self.axis] - 1)
            own = np.take_along_axis(pred, np.expand_dims(nearest, self.axis), self.axis).reshape(-1)
            if ignored is not None:
                own = own[widen(label).reshape(-1) != ignored]
            return _loss(np.maximum(widen(own), _LEAST_PROBABILITY)), own.size

    def _mean_of(self, total: Any, count: Any) -> Any:
        return math.exp(super()._mean_of(total, count))


class _LogLoss(Additive):
    def __init__(self, eps: float, name: str, output_names: Names, label_names: Names) -> None:
        super().__init__(name, output_names, label_names, eps=eps, has_global_stats=True)
        self.eps = eps

    def _increment_of(self, label: Array, pred: Array) -> Increment:
        if pred.ndim < 2 or label.size != len(pred):
            raise mismatch(label, pred, "Pass probabilities of (rows, classes), and one label for each row.")
        if pred.ndim == 2 and (self.eps == 0 or 1e-37 < self.eps <= 1):
            share = _native_increment(label.reshape(-1), pred, -1, offset=float(self.eps))
            if share:
                return share
        with np.errstate(all="ignore"):
            return _loss(widen(_indexed(pred, label)) + self.eps), len(pred)


def _indexed(pred: Array, label: Array) -> Array:
    """By Python's rules, as in MXNet, so -1 is the last class."""
    try:
        return pred[np.arange(len(pred)), plain(label).astype(np.intp).ravel()]
    except IndexError as error:
        raise _NoSuchClass(f"A label names none of the {pred.shape[1]} classes of preds: {error}.") from None


class _NoSuchClass(ValueError, IndexError):
    """MXNet raises IndexError."""


@built_in("ce")
class CrossEntropy(_LogLoss):
    """The mean of -log(p + eps), where p is the probability of the label."""

    def __init__(
        self, eps: float = 1e-12, name: str = "cross-entropy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@built_in("nll_loss")
class NegativeLogLikelihood(_LogLoss):
    """CrossEntropy by another name."""

    def __init__(
        self, eps: float = 1e-12, name: str = "nll-loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@built_in()
class Loss(EvalMetric, counterpart("Loss")):  # type: ignore[misc]
    """The mean of all values in `preds`. The labels are not read."""

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, _: Any, preds: Any) -> None:
        arrays = [view(pred, "preds") for pred in as_list(preds)]
        self._add_increments([(sums(value, array, None).total, array.size) for array in arrays])


@built_in()
class Torch(Loss):
    """Loss by another name."""

    def __init__(self, name: str = "torch", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


@built_in()
class Caffe(Loss):
    """Loss by another name."""

    def __init__(self, name: str = "caffe", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)
