"""The sums of one batch, as people write them in a loop. formulas.py turns them into each metric's value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from hotloop.bench.metrics.inputs import MAP_CLASSES

TOP, CALIBRATION_BINS, CURVE_BINS, CUTOFF = 5, 15, 128, 10
TOKEN_BYTES = 1 + np.arange(1024) % 7  # of each token id

Sums = Callable[..., Any]


def _own(scores: Any, labels: Any) -> Any:
    return scores[np.arange(len(labels)), labels]


def _binary_counts(scores: Any, labels: Any) -> Any:
    guess = scores.argmax(1)
    return (guess & labels).sum(), guess.sum(), labels.sum()


def _class_counts(xp: Any, scores: Any, labels: Any) -> Any:
    guess = scores.argmax(1)
    return [xp.bincount(each, minlength=scores.shape[1]) for each in (labels[guess == labels], guess, labels)]


def _logit_losses(logits: Any, labels: Any) -> Any:
    top = logits.max(1)
    return np.log(np.exp(logits - top[:, None]).sum(1)) + top - _own(logits, labels)


def _perplexities(logits: Any, labels: Any) -> Any:
    losses = _logit_losses(logits.reshape(labels.size, -1), labels.ravel())
    return np.exp(losses.reshape(labels.shape).mean(1)).sum()


def _bin(xp: Any, probabilities: Any, bins: int) -> Any:
    return xp.asarray(xp.ceil(probabilities * bins).clip(1, bins), dtype=xp.int64) - 1


def _calibration_gaps(xp: Any, own: Sums, scores: Any, labels: Any) -> Any:
    guess = scores.argmax(1)
    confidence = own(scores, guess)
    return xp.bincount(_bin(xp, confidence, CALIBRATION_BINS), confidence - (guess == labels) * 1, CALIBRATION_BINS)


def _counts_by_score(scores: Any, labels: Any) -> Any:
    distinct, places = np.unique(scores, return_inverse=True)
    return np.bincount(2 * places + labels, minlength=2 * len(distinct))


def _raw_moments(x: Any, y: Any) -> Any:
    return x.sum(), y.sum(), (x * x).sum(), (y * y).sum(), (x * y).sum()


def _ranks(values: Any) -> Any:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places]


def _error_moments(x: Any, y: Any) -> Any:
    error = x - y
    return error.sum(), error.dot(error), y.sum(), (y * y).sum()


def _curve(scores: Any, labels: Any) -> Any:
    """By falling threshold: the threshold, and the negatives and the positives that reach it."""
    distinct, places = np.unique(-scores, return_inverse=True)
    counts = np.bincount(2 * places + labels, minlength=2 * len(distinct))
    return -distinct, *counts.reshape(-1, 2).cumsum(0).T


def _f1_of_samples(scores: Any, labels: Any) -> Any:
    guess = scores > 0.5
    return (2 * (guess * labels).sum(1) / (guess.sum(1) + labels.sum(1)).clip(1)).sum()


def _overlaps_of_images(xp: Any, fraction: Sums, guess: Any, labels: Any) -> Any:
    """The sum of each image's mean over the classes that occur in it."""
    cells = (xp.arange(len(labels))[:, None, None] * MAP_CLASSES + labels) * MAP_CLASSES + guess
    counts = xp.bincount(cells.reshape(-1), minlength=len(labels) * MAP_CLASSES**2)
    counts = counts.reshape(-1, MAP_CLASSES, MAP_CLASSES)
    part, whole = fraction(counts.diagonal(0, 1, 2), counts.sum(1) + counts.sum(2))
    return ((part / whole.clip(1)).sum(1) / (whole > 0).sum(1)).sum()


def _of_rankings(xp: Any, best: Sums) -> dict[str, Sums]:
    """`best(scores, values, k)` gives the values of the k highest scores of each row, in their order."""

    def ranks(of: Any) -> Any:
        return xp.arange(1, of.shape[1] + 1)

    def gain(scores: Any, relevance: Any) -> Any:
        top = best(scores, relevance, CUTOFF)
        return (top / xp.log2(1.0 + ranks(top))).sum(1)

    def found(scores: Any, relevance: Any) -> Any:
        return (best(scores, relevance, CUTOFF) > 0).sum(1)

    def reciprocal_ranks(scores: Any, relevance: Any) -> Any:
        first = xp.amax(scores * (relevance > 0), 1)  # the scores are positive
        return ((first > 0) / (scores >= first[:, None]).sum(1)).sum()

    def average_precisions(scores: Any, relevance: Any) -> Any:
        hits = best(scores, relevance, scores.shape[1]) > 0
        return ((hits * hits.cumsum(1) / ranks(hits)).sum(1) / hits.sum(1).clip(1)).sum()

    return {
        "normalised gains": lambda s, r: (gain(s, r) / gain(r, r).clip(1)).sum(),
        "top precisions": lambda s, r: found(s, r).sum() / CUTOFF,
        "top recalls": lambda s, r: (found(s, r) / (r > 0).sum(1).clip(1)).sum(),
        "top finds": lambda s, r: (found(s, r) > 0).sum(),
        "first finds": reciprocal_ranks,
        "average precisions": average_precisions,
    }


def numbered(heard: Any, said: Any, split: Callable[[str], Sequence[str]]) -> Any:
    """For each side, a row of token numbers for each text. The texts have one length."""
    _, tokens = np.unique([[split(text) for text in side] for side in (heard, said)], return_inverse=True)
    return tokens.reshape(2, len(said), -1)


def edits(ours: Any, theirs: Any) -> Any:
    """Levenshtein's table, a row at a time, for all texts at once."""
    steps = np.arange(theirs.shape[1] + 1)
    row = np.tile(steps, (len(theirs), 1))
    for word in ours.T:
        row = np.c_[row[:, 0] + 1, np.minimum(row[:, 1:] + 1, row[:, :-1] + (theirs != word[:, None]))]
        row = np.minimum.accumulate(row - steps, axis=1) + steps
    return row[:, -1].sum(), theirs.size


def _shared(xp: Any, own: Sums) -> dict[str, Sums]:
    """The sums that read the same in NumPy and in torch."""
    return {
        "hits": lambda p, y: (p.argmax(1) == y).sum(),
        "binary counts": _binary_counts,
        "class counts": partial(_class_counts, xp),
        "cells": lambda p, y: xp.bincount(y * p.shape[1] + p.argmax(1), minlength=p.shape[1] ** 2),
        "reciprocal ranks": lambda p, y: (1 / (1 + (p > own(p, y)[:, None]).sum(1))).sum(),
        "loss": lambda p, y: -xp.log(own(p, y)).sum(),
        "calibration gaps": partial(_calibration_gaps, xp, own),
        "squared gaps": lambda p, y: (p * p).sum() - 2 * own(p, y).sum() + len(y),
        "binary loss": lambda p, y: -xp.log(xp.where(y == 1, p, 1 - p)).sum(),
        "counts by bin": lambda p, y: xp.bincount(2 * _bin(xp, p, CURVE_BINS) + y, minlength=2 * CURVE_BINS),
        "squared errors by output": lambda x, y: ((x - y) ** 2).sum(0),
        "moments": _raw_moments,
        "error moments": _error_moments,
        "relative errors": lambda x, y: xp.abs((x - y) / y).sum(),
        "largest error": lambda x, y: xp.abs(x - y).max(),
        "cosines": lambda x, y: ((x * y).sum(1) / xp.sqrt((x * x).sum(1) * (y * y).sum(1))).sum(),
        "sum": lambda x: x.sum(),
        "min": lambda x: x.min(),
        "max": lambda x: x.max(),
        "f1 of samples": _f1_of_samples,
        "dice of images": partial(_overlaps_of_images, xp, lambda hits, both: (2 * hits, both)),
        "jaccard of images": partial(_overlaps_of_images, xp, lambda hits, both: (hits, both - hits)),
        "accuracy of images": lambda p, y: ((p == y).sum((1, 2)) / y.shape[1] ** 2).sum(),
        "psnr of images": lambda x, y: -10 * xp.log10(((x - y) ** 2).mean((1, 2, 3))).sum(),
    }


NUMPY = {
    **_shared(np, _own),
    **_of_rankings(np, lambda scores, values, k: np.take_along_axis(values, (-scores).argsort(1)[:, :k], 1)),
    "top hits": lambda p, y: ((p > _own(p, y)[:, None]).sum(1) < TOP).sum(),
    "logit loss": lambda p, y: _logit_losses(p, y).sum(),
    "loss and bytes": lambda p, y: (_logit_losses(p, y).sum() / np.log(2), TOKEN_BYTES[y].sum()),
    "perplexities": _perplexities,
    "absolute errors": lambda x, y: np.abs(x - y).sum(),
    "squared errors": lambda x, y: np.square(x - y).sum(),
    "counts by score": _counts_by_score,
    "moments of ranks": lambda x, y: _raw_moments(_ranks(x), _ranks(y)),
    "curve": _curve,
    "word edits": lambda heard, said: edits(*numbered(heard, said, str.split)),
}


def torch_sums(torch: Any) -> dict[str, Sums]:
    functional = torch.nn.functional

    def perplexities(logits: Any, labels: Any) -> Any:
        losses = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        return losses.view_as(labels).mean(1).exp().sum()

    return {
        **_shared(torch, lambda p, y: p.gather(1, y[:, None])[:, 0]),
        **_of_rankings(torch, lambda scores, values, k: values.gather(1, scores.topk(min(k, scores.shape[1])).indices)),
        "perplexities": perplexities,
        "top hits": lambda p, y: (p.topk(TOP, 1).indices == y[:, None]).sum(),
        "logit loss": lambda p, y: functional.cross_entropy(p, y, reduction="sum"),
        "absolute errors": lambda x, y: functional.l1_loss(x, y, reduction="sum"),
        "squared errors": lambda x, y: functional.mse_loss(x, y, reduction="sum"),
    }
