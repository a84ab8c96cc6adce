"""A block of a batch, checked and in float64, as the NumPy form of a statistic gets it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hotloop.batches import checks
from hotloop.batches.checks import IGNORED, Rules
from hotloop.batches.dtypes import Array, is_float, widen
from hotloop.batches.layout import Batch, BatchKind

NAN_RANK = 2**31 - 1
NO_CLASS = -1


def weighted(values: Array, weight: Array | None) -> Array:
    """A weight of 0 removes a value, even a NaN."""
    return values if weight is None else np.where(weight > 0, values * weight, 0.0)


def amount(chosen: Array, weight: Array | None) -> tuple[int, float]:
    """Their number if the batch has no weights, or else their weight."""
    return (int(chosen.sum()), 0.0) if weight is None else (0, float(weight[chosen].sum()))


@dataclass
class Pairs:
    """Of a regression. Each is (rows, columns); the weight of whole vectors is (rows,)."""

    preds: Array
    target: Array
    weight: Array | None

    @classmethod
    def of(cls, block: Batch, rules: Rules) -> Pairs:
        weight = None if block.weight is None else checks.weights(block.weight)
        if weight is not None:
            are_vectors = rules.layout.kind == BatchKind.VECTORS
            weight = weight[:, 0] if are_vectors else np.broadcast_to(weight, block.preds.shape)
        return cls(widen(block.preds), widen(block.target), weight)

    def columns(self, by_output: bool) -> tuple[Array, Array, Array | None]:
        """As they are, or with all values in one column."""
        shape = self.preds.shape if by_output else (-1, 1)
        weight = None if self.weight is None else self.weight.reshape(shape)
        return self.preds.reshape(shape), self.target.reshape(shape), weight


class ClassRows:
    """The rows of a classification that are not ignored. In multilabel, `labels` and `predicted` are matrices."""

    def __init__(self, block: Batch, rules: Rules) -> None:
        kind = rules.layout.kind
        self.rules, self.is_multilabel = rules, kind == BatchKind.MULTILABEL
        self.is_yes_or_no = self.is_multilabel or kind == BatchKind.BINARY_SCORES  # each score stands alone
        soft = checks.soft_targets(block.target, rules) if kind == BatchKind.SOFT_TARGETS else None
        target, soft_yes = block.target if soft is None else soft.argmax(axis=1)[:, None], None
        if rules.takes_soft_yes and kind == BatchKind.BINARY_SCORES and is_float(target):
            soft_yes = widen(target)
            target = np.where((soft_yes > 0) & (soft_yes < 1), int(rules.ignore_index != 1), soft_yes)
        labels = checks.target_labels(target, rules)
        counted = (labels != IGNORED).any(axis=1) if self.is_multilabel else labels[:, 0] != IGNORED
        self.kept = kept = slice(None) if counted.all() else np.flatnonzero(counted)  # among the block's rows
        self.soft_yes = None if soft_yes is None else soft_yes[kept]
        self.weight = None if block.weight is None else checks.weights(block.weight[:, 0])[kept]
        self.soft = None if soft is None else soft[kept]
        self.preds, labels = block.preds[kept], labels[kept]

        if kind == BatchKind.LABELS or not is_float(self.preds):
            predicted: Array = checks.predicted_labels(self.preds, labels != IGNORED, rules)
            ranks = (predicted != labels).astype(np.int64)
        elif self.is_yes_or_no:
            self.scores = np.where(labels != IGNORED, self.scores, 0) if self.is_multilabel else self.scores
            checks.probabilities(self.scores, rules.decision.low, rules.decision.high, rules)
            ranks = np.where(np.isnan(self.scores), NAN_RANK, (self.scores > rules.decision.cut) != labels)
        else:
            ranks = rank_of(self.scores, labels)[:, None]
            predicted = np.where(ranks == NAN_RANK, NO_CLASS, np.argmax(self.scores, axis=1)[:, None])
        if rules.classes == 2:
            predicted = np.where(ranks == 0, labels, 1 - labels)
        self.rank = np.where(labels != IGNORED, ranks, 0).max(axis=1)  # of the label; 0 for a row that is right
        self.labels: Array = labels if self.is_multilabel else labels[:, 0]
        self.predicted: Array = predicted if self.is_multilabel else predicted[:, 0]

    @cached_property
    def scores(self) -> Array:
        return widen(self.preds)

    def seen(self, nan: Any = None) -> dict[str, Any]:
        """The fields with which most states of a classification start."""
        nan = self.rank == NAN_RANK if nan is None else nan
        rows, weight = amount(np.ones(len(nan), bool), self.weight)
        return {"rows": rows, "weight": weight, "nan_rows": int(np.count_nonzero(weighted(nan, self.weight)))}

    def chances(self, from_logits: bool, scores: Array | None = None) -> Array:
        """The scores, or some of them, as probabilities."""
        scores = self.scores if scores is None else scores
        if not from_logits:
            checks.probabilities(scores, -self.rules.slack, 1 + self.rules.slack, self.rules)
            return np.asarray(np.clip(scores, 0, 1))
        if self.is_yes_or_no:
            return np.asarray(1 / (1 + np.exp(-scores)))
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    @property
    def truth(self) -> Array:
        """For each score, 1 if it is that of a true label, and else 0 or IGNORED."""
        labels = self.labels.reshape(len(self.preds), self.preds.shape[1] if self.is_multilabel else 1)
        return np.asarray(labels if self.is_yes_or_no else labels == np.arange(self.preds.shape[1]))


def rank_of(scores: Array, labels: Array) -> Array:
    """How many scores beat the label's, for labels of (rows, 1). Ties go to the lowest index."""
    own, earlier = np.take_along_axis(scores, labels, axis=1), np.arange(scores.shape[1]) < labels
    return np.where(np.isnan(scores).any(axis=1), NAN_RANK, ((scores > own) | ((scores == own) & earlier)).sum(axis=1))
