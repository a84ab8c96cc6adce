"""Values from the sums of by_hand.py, for the rows of cases.py. They owe nothing to hotloop."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array

Formula = Callable[[Array, int], Any]  # of the sums and the number of rows
Fraction = Callable[[Array, Array, Array, int], tuple[Array, Array]]  # of hits, predictions, labels and rows


def mean(total: Array, rows: int) -> Any:
    return total / rows


def root_mean(totals: Array, rows: int) -> Any:
    return np.sqrt(totals / rows).mean()


def perplexity(loss: Array, rows: int) -> Any:
    return np.exp(loss / rows)


def itself(sums: Array, rows: int) -> Any:
    return sums


def macro(fraction: Fraction) -> Formula:
    """The mean over the classes that occur, from their hits, predictions and labels. 0 / 0 counts as 0."""

    def over_classes(counts: Array, rows: int) -> Any:
        hits, predicted, actual = counts.reshape(3, -1)
        part, whole = fraction(hits, predicted, actual, rows)
        occurs = predicted + actual > 0
        return (part / np.where(whole > 0, whole, 1))[occurs].mean() if occurs.any() else 0.0

    return over_classes


def f1(hits: Array, predicted: Array, actual: Array, rows: int) -> tuple[Array, Array]:
    return 2 * hits, predicted + actual


def mcc(counts: Array, rows: int) -> Any:
    hits, predicted, actual = counts / rows
    spread = (1 - predicted @ predicted) * (1 - actual @ actual)
    return (hits.sum() - predicted @ actual) / np.sqrt(spread) if spread else 0.0


def kappa(counts: Array, rows: int) -> Any:
    hits, predicted, actual = counts / rows
    return (hits.sum() - predicted @ actual) / (1 - predicted @ actual)


def auroc(counts: Array, rows: int) -> Any:
    no, yes = counts.reshape(-1, 2).T
    return yes @ (no.cumsum() - no / 2) / (yes.sum() * no.sum())


def average_precision(counts: Array, rows: int) -> Any:
    no, yes = counts.reshape(-1, 2)[::-1].T
    return yes @ (yes.cumsum() / (yes + no).cumsum().clip(1)) / yes.sum()


def correlation(moments: Array, rows: int) -> Any:
    x, y, xx, yy, xy = moments / rows
    spread = (xx - x * x) * (yy - y * y)
    return (xy - x * y) / np.sqrt(spread) if spread > 0 and rows > 1 else np.nan


def explained(moments: Array, rows: int, bias_counts: bool = False) -> Any:
    error, squared, y, yy = moments / rows
    return 1 - (squared if bias_counts else squared - error * error) / (yy - y * y)


def quotient(sums: Array, rows: int) -> Any:
    return sums[0] / sums[1]


def quadratic_kappa(cells: Array, rows: int) -> Any:
    classes = np.arange(math.isqrt(len(cells)))
    seen, costs = cells.reshape(len(classes), -1), np.subtract.outer(classes, classes) ** 2
    return 1 - rows * (costs * seen).sum() / (seen.sum(1) @ costs @ seen.sum(0))


def report(counts: Array, rows: int) -> Any:
    """The numbers of scikit-learn's `classification_report`, in their order."""
    hits, predicted, actual = counts[:, counts.any(axis=0)]
    scores = np.stack([hits / predicted.clip(1), hits / actual.clip(1), 2 * hits / (predicted + actual)], axis=1)
    averages = *scores.mean(axis=0), rows, *(actual @ scores / rows), rows
    return np.concatenate([np.column_stack([scores, actual]).ravel(), [hits.sum() / rows, *averages]])


def _points(curve: Array) -> dict[str, Array]:
    threshold, no, yes = curve
    shares = {"recall": yes / yes[-1], "precision": yes / (yes + no), "specificity": (no[-1] - no) / no[-1]}
    return {"threshold": threshold, "f1": 2 * yes / (yes + no + yes[-1]), **shares}


def at_best_f1(name: str) -> Formula:
    return lambda curve, _: (points := _points(curve))[name][points["f1"].argmax()]


def best(name: str, given: str, least: float) -> Formula:
    return lambda curve, _: (points := _points(curve))[name].max(initial=0, where=points[given] >= least)


def partial_auroc(curve: Array, rows: int, most: float) -> Any:
    """Up to the false positive rate `most`, and scaled so that chance is 0.5."""
    x, y = (np.append(0, counts / counts[-1]) for counts in curve[1:])
    x, y = x.clip(0, most), np.where(x <= most, y, np.interp(most, x, y))
    return 0.5 + (np.diff(x) @ (y[1:] + y[:-1]) - most**2) / 2 / (2 * most - most**2)


def bleu(counts: Array, rows: int) -> Any:
    """Of texts as long as their references. Each order without a hit counts half as much as the one before."""
    hits, ngrams = counts
    return 100 * np.prod(np.where(hits > 0, hits, 0.5 ** (hits == 0).cumsum()) / ngrams) ** (1 / len(hits))
