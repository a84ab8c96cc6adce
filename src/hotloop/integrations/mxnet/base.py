"""The protocol of `mx.metric`: a sum and a count, kept once for the latest window and once for the epoch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hotloop.batches.dtypes import Array
from hotloop.integrations.mxnet.host import counterpart, view

Names = Sequence[str] | None
Increment = tuple[Any, Any]  # what to add to the sum, and to the count

AnyMetric = counterpart("EvalMetric")


class Refused(ValueError, AssertionError):
    """Bad use that MXNet answers with an `assert`, so that either `except` goes on working."""


def as_list(arrays: Any) -> Any:
    return [arrays] if hasattr(type(arrays), "shape") else arrays


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Returns both if their lengths agree, or with `shape` their shapes. `wrap` puts a lone array in a list."""
    sizes = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"The {'shape' if shape else 'length'} of labels is {sizes[0]}, and that of preds is {sizes[1]}. "
            "Pass labels for each prediction; to pick among a network's outputs, set output_names and label_names."
        )
    return (as_list(labels), as_list(preds)) if wrap else (labels, preds)


def array_pairs(labels: Any, preds: Any) -> list[tuple[Array, Array]]:
    """The labels and predictions of each output, read in place."""
    if type(labels) is not list or type(preds) is not list:
        labels, preds = as_list(labels), as_list(preds)
    check_label_shapes(labels, preds)
    return [(view(label, "labels"), view(pred, "preds")) for label, pred in zip(labels, preds, strict=True)]


def mismatch(label: Array, pred: Array, remedy: str) -> Refused:
    return Refused(f"labels is {label.shape} and preds is {pred.shape}. {remedy}")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class EvalMetric(AnyMetric):  # type: ignore[misc, valid-type]
    """The base of every metric. A subclass writes `update`, which adds to `sum_metric` and `num_inst`.

    With `has_global_stats=True` it also adds to `global_sum_metric` and `global_num_inst`. Other keywords are kept
    for `get_config`.
    """

    def __init__(self, name: Any, output_names: Names = None, label_names: Names = None, **kwargs: Any) -> None:
        self.name, self.output_names, self.label_names = str(name), output_names, label_names
        self._has_global_stats, self._kwargs = kwargs.pop("has_global_stats", False), kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """Keywords for `create`. As in MXNet, a TopKAccuracy that is made from them repeats its name's suffix."""
        names = {"name": self.name, "output_names": self.output_names, "label_names": self.label_names}
        return {**self._kwargs, "metric": type(self).__name__, **names}

    def update(self, labels: Any, preds: Any) -> None:
        """Add a batch: a list of arrays on each side, with one for each output, or one array on each side."""
        raise NotImplementedError(f"{type(self).__name__} must define update(labels, preds).")

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """Add the arrays that `label_names` and `output_names` pick, or else all of them."""
        labels = [label[name] for name in (label if self.label_names is None else self.label_names)]
        self.update(labels, [pred[name] for name in (pred if self.output_names is None else self.output_names)])

    def reset(self) -> None:
        """Forget every batch."""
        self.sum_metric: Any = 0.0
        self.global_sum_metric: Any = 0.0
        self.num_inst = self.global_num_inst = 0

    def reset_local(self) -> None:
        """Start a new window for `get`. `get_global` keeps its batches."""
        self.sum_metric, self.num_inst = 0.0, 0

    def get(self) -> tuple[Any, Any]:
        """The name, and the value since the last reset of either kind."""
        return self.name, self._mean_of(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        """The name, and the value since the last `reset`."""
        if not self._has_global_stats:
            return self.get()
        return self.name, self._mean_of(self.global_sum_metric, self.global_num_inst)

    def get_name_value(self) -> list[tuple[str, Any]]:
        """`get` as a list of pairs."""
        return list(zip(*map(_listed, self.get()), strict=False))

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        """`get_global` as a list of pairs."""
        if not self._has_global_stats:
            return self.get_name_value()
        return list(zip(*map(_listed, self.get_global()), strict=False))

    def _mean_of(self, total: Any, count: Any) -> Any:
        return math.nan if count == 0 else total / count

    def _add_increments(self, increments: Iterable[Increment]) -> None:
        # Not `+=`: a custom metric's sums may be arrays, which a caller may hold.
        for total, count in increments:
            self.sum_metric, self.global_sum_metric = self.sum_metric + total, self.global_sum_metric + total
            self.num_inst, self.global_num_inst = self.num_inst + count, self.global_num_inst + count


class Additive(EvalMetric):
    """A metric to which each output of each batch adds its own share."""

    def update(self, labels: Any, preds: Any) -> None:
        self._add_increments([self._increment_of(label, pred) for label, pred in array_pairs(labels, preds)])

    def _increment_of(self, label: Array, pred: Array) -> Increment:
        raise NotImplementedError
