"""Turns what the Trainer hands over into the `preds` and `target` of an update."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from hotloop.metrics.base import Stream
from hotloop.metrics.metric_set import MetricSet


def batches_in(outputs: Any, labels: Any, is_batch: bool) -> Iterable[tuple[Any, Any]]:
    """eval_do_concat_batches=False gives lists of batches. A detector's labels are a list too, of a dict an image."""
    are_dicts = isinstance(labels, list) and any(isinstance(each, Mapping) for each in labels)
    if not isinstance(labels, list) or (are_dicts and is_batch):
        return [(outputs, labels)]
    if are_dicts and not isinstance(outputs, list):
        raise ValueError("The Trainer has joined the labels of different images. Set eval_do_concat_batches=False.")
    return zip(outputs, labels, strict=True)


def logits_among(outputs: Any, labels: Any) -> Any:
    """The first output with the labels' rows and axes: an auxiliary loss may stand before the logits."""
    if isinstance(labels, tuple | list | Mapping):
        raise ValueError(
            f"The labels are {len(labels)} things, not one array. Choose what to score, for example with "
            "ComputeMetrics(..., select=lambda outputs, labels: (outputs[0], labels[0]))."
        )
    if not isinstance(outputs, tuple | list | Mapping):
        return outputs
    for output in outputs.values() if isinstance(outputs, Mapping) else outputs:
        if getattr(output, "ndim", -1) >= max(labels.ndim, 1) and len(output) == len(labels):
            return output
    raise ValueError("None of the model's outputs fits its labels. Choose one with ComputeMetrics(..., select=).")


def shifted(preds: Any, target: Any) -> tuple[Any, Any]:
    """Pairs each position with the next token."""
    if target.ndim < 2:
        raise ValueError(
            f"causal=True needs labels of (batch, tokens); got {tuple(target.shape)}. "
            "Pass causal=False for one label a sample."
        )
    return preds[:, :-1], target[:, 1:]


def members_of(metric: Any) -> list[Any]:
    """The single metrics inside sets, windows and other wrappers."""
    if isinstance(metric, MetricSet):
        return [each for member in metric.values() for each in members_of(member)]
    return [metric] if metric._inner() is None else members_of(metric._inner())


def as_small_as(target: Any, preds: Any, metric: Stream[Any]) -> Any:
    """The predicted labels in place of class scores; any other prediction as it is."""
    if preds.ndim != target.ndim + 1:
        return preds
    axis = members_of(metric)[0].settings.get("axis", -1) % preds.ndim  # the shapes may fit several
    if not axis or preds.shape[axis] == 1 or preds.shape[:axis] + preds.shape[axis + 1 :] != target.shape:
        return preds
    if preds.is_cpu and preds.dtype == torch.float32:  # NumPy's argmax is vectorised
        return torch.from_numpy(preds.detach().numpy().argmax(axis))
    return preds.argmax(axis)
