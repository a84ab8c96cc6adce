"""Checks on values, with the message for each. The C++ core only says that a batch is bad; these say why."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hotloop.batches.dtypes import Array, is_float, widen
from hotloop.batches.layout import Layout

IGNORED = -1
HEAVIEST = 1e100  # so that sums of weights cannot overflow; csrc/kernels/load.h has the same


class Decision(NamedTuple):
    """A binary score means yes above `cut`, and is refused outside [low, high]."""

    cut: Any = 0.0  # or a tuple, with one for each label
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True)
class Rules:
    """How the values of a batch are read."""

    layout: Layout
    ignore_index: int | None
    decision: Decision
    label_limit: int  # labels lie in [0, label_limit)
    limit_reason: str
    classes: int  # 0: as many as the labels show
    slack: float  # how far rounding may take a probability outside [0, 1]
    floor: float
    offset: float
    probability_readers: str  # the metrics that take preds for probabilities
    takes_labels: bool  # every metric could be given predicted labels instead
    mass_slack: float = 0.02  # for the sum of a row of soft targets. Generous, since people write 0.33 three times.
    takes_soft_yes: bool = False  # every metric does


def target_labels(target: Array, rules: Rules) -> Array:
    """The labels in int64, with IGNORED for `ignore_index`."""
    values = _comparable(target)
    kept = np.ones(values.shape, bool) if rules.ignore_index is None else _differs(values, rules.ignore_index)
    bad = _first_bad_label(values, kept, rules.label_limit)
    if bad is not None:
        if isinstance(bad, float):
            missing = "Drop the rows with a missing label, or fill it with -100 and pass ignore_index=-100."
            remedy = "Round or threshold it first." if math.isfinite(bad) else missing
            if rules.takes_soft_yes and math.isfinite(bad):
                remedy = "Soft targets must lie from 0 to 1, and on a GPU they need soft_targets=True."
            raise ValueError(f"target holds {bad}, but labels must be whole numbers. {remedy}")
        raise ValueError(f"{_out_of_range('target', bad, rules)} If it marks padding, pass ignore_index={bad}.")
    labels: Array = np.where(kept, np.where(kept, values, 0).astype(np.int64), IGNORED)
    return labels


def predicted_labels(preds: Array, kept: Array, rules: Rules) -> Array:
    values = _comparable(preds)
    bad = _first_bad_label(values, kept, rules.label_limit)
    if isinstance(bad, float):
        remedy = (
            "For binary scores pass task='binary'." if math.isfinite(bad) else "Drop the rows without a prediction."
        )
        raise ValueError(f"preds holds {bad}, but is read as predicted labels. {remedy}")
    if bad is not None:
        raise ValueError(_out_of_range("preds", bad, rules))
    return np.where(kept, values, 0).astype(np.int64)


def _out_of_range(name: str, label: int, rules: Rules) -> str:
    reason = rules.limit_reason if label >= 0 else "Number the classes from 0 (so -1 and 1 become 0 and 1)."
    if label == 255 and rules.label_limit == 2:
        reason = f"For a mask of 0 and 255, pass {name} > 0."
    return f"{name} holds the label {label}, outside 0 to {rules.label_limit - 1}. {reason}"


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


def probabilities(scores: Array, low: float, high: float, rules: Rules) -> None:
    outside = scores[(scores < low) | (scores > high)]
    if outside.size:
        scale = (
            ", and threshold=0.5 for a logit of 0" if rules.decision.cut == 0 > rules.decision.low > -math.inf else ""
        )
        labels = "; for predicted labels pass integers" if rules.takes_labels else ""
        raise ValueError(
            f"preds holds {outside[0]:.9g}, but is read as probabilities in [0, 1] by {rules.probability_readers}. "
            f"For logits or log-probabilities pass from_logits=True{scale}{labels}."
        )


def weights(weight: Array) -> Array:
    values = widen(weight)
    bad = values[~((values >= 0) & (values <= HEAVIEST))]
    if bad.size:
        raise ValueError(f"weight holds {bad[0]}, but weights must be from 0 to {HEAVIEST}. Use 0 to skip a row.")
    return values


def soft_targets(target: Array, rules: Rules) -> Array:
    values = widen(target)
    mass = values.sum(axis=1)
    bad = np.flatnonzero(~((values >= 0).all(axis=1) & (np.abs(mass - 1) <= rules.mass_slack)))
    if bad.size:
        row = bad[0]
        raise ValueError(why_not_soft(f"sums to {mass[row]:.6g} and has {values[row].min():.6g} as its least", rules))
    return values


def why_not_soft(what_a_row_does: str, rules: Rules) -> str:
    others = ", or use task='multilabel' for several labels a row; predicted labels must be integers"
    return (
        f"One-hot or soft targets must be probabilities that sum to 1, but a row of target {what_a_row_does}. "
        f"Normalise it{others if rules.takes_labels else ''}."
    )
