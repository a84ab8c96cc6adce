"""Checks on values, with the message for each. The C++ core only says that a batch is bad; these say why."""

from __future__ import annotations

import numpy as np

from hotloop.backends.dtypes import Array, is_float, widen
from hotloop.backends.plan import Pass
from hotloop.backends.request import Statistic

IGNORED = -1
HEAVIEST = 1e100  # so that sums of weights cannot overflow; csrc/kernels/load.h has the same


def target_labels(target: Array, step: Pass) -> Array:
    """The labels in int64, with IGNORED for `ignore_index`."""
    values = _comparable(target)
    kept = np.ones(values.shape, bool) if step.ignore_index is None else _differs(values, step.ignore_index)
    bad = _first_bad_label(values, kept, step.label_limit)
    if bad is not None:
        if isinstance(bad, float):
            raise ValueError(f"target holds {bad}, but labels must be whole numbers. Round or threshold it first.")
        reason = step.limit_reason if bad >= 0 else "Number the classes from 0 (so -1 and 1 become 0 and 1)."
        raise ValueError(
            f"target holds the label {bad}, outside 0 to {step.label_limit - 1}. {reason} "
            f"If it marks padding, pass ignore_index={bad}."
        )
    labels: Array = np.where(kept, np.where(kept, values, 0).astype(np.int64), IGNORED)
    return labels


def predicted_labels(preds: Array, kept: Array, step: Pass) -> Array:
    values = _comparable(preds)
    bad = _first_bad_label(values, kept, step.label_limit)
    if isinstance(bad, float):
        raise ValueError(f"preds holds {bad}, but is read as predicted labels. For binary scores pass task='binary'.")
    if bad is not None:
        raise ValueError(f"preds holds the label {bad}, outside 0 to {step.label_limit - 1}. {step.limit_reason}")
    return np.where(kept, values, 0).astype(np.int64)


def _comparable(labels: Array) -> Array:
    return widen(labels) if is_float(labels) else labels if labels.dtype == np.uint64 else labels.astype(np.int64)


def _differs(values: Array, number: int) -> Array:
    if values.dtype == np.uint64 and number < 0:
        return np.ones(values.shape, bool)
    differs: Array = values != values.dtype.type(number)
    return differs


def _first_bad_label(values: Array, kept: Array, limit: int) -> int | float | None:
    """An int if it is only out of range."""
    good = (values >= 0) & (values < limit)
    if values.dtype.kind == "f":
        good &= values == np.floor(values)
    bad = values[kept & ~good]
    if not bad.size:
        return None
    value = bad[0].item()
    return int(value) if float(value).is_integer() else float(value)


def probabilities(scores: Array, low: float, high: float, step: Pass) -> None:
    outside = scores[(scores < low) | (scores > high)]
    if outside.size:
        readers = [
            member.request.metric
            for member in step.members
            if member.request.statistic == Statistic.PROBABILITY_LOSS
            or (member.request.statistic.reads_chances and not member.request.from_logits)
            or low == step.decision.low
        ]
        raise ValueError(
            f"preds holds {outside[0]:.9g}, but is read as probabilities in [0, 1] by {', '.join(readers)}. For logits "
            "or log-probabilities pass from_logits=True; for predicted labels pass integers."
        )


def weights(weight: Array) -> Array:
    values = widen(weight)
    bad = values[~((values >= 0) & (values <= HEAVIEST))]
    if bad.size:
        raise ValueError(f"weight holds {bad[0]}, but weights must be from 0 to {HEAVIEST}. Use 0 to skip a row.")
    return values


def soft_targets(target: Array, step: Pass) -> Array:
    values = widen(target)
    mass = values.sum(axis=1)
    bad = np.flatnonzero(~((values >= 0).all(axis=1) & (np.abs(mass - 1) <= step.mass_slack)))
    if bad.size:
        row = bad[0]
        raise ValueError(why_not_soft(f"sums to {mass[row]:.6g} and has {values[row].min():.6g} as its least"))
    return values


def why_not_soft(what_a_row_does: str) -> str:
    return (
        f"One-hot or soft targets must be probabilities that sum to 1, but a row of target {what_a_row_does}. "
        "Normalise it, or use task='multilabel' for several labels a row; predicted labels must be integers."
    )
