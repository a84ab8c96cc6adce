"""One row for each option that chooses classes, samples or thresholds, with scikit-learn or a plain loop beside it."""

import math
from functools import partial

import numpy as np
from sklearn import metrics as sk
from streams import pick

import hotloop as hl

ZERO_DIVISIONS = [0, 1, math.nan]


def specificity(true, said, average, labels, zero_division, sample_weight=None):
    labels = [1] if average == "binary" else labels
    table = sk.multilabel_confusion_matrix(true, said, labels=labels, sample_weight=sample_weight)
    table = table.sum(0, keepdims=True) if average == "micro" else table
    values = np.array([tn / (tn + fp) if tn + fp > 1e-9 else zero_division for tn, fp in table[:, 0]], float)
    return values if average is None else mean(values, table[:, 1].sum(1) if average == "weighted" else None)


def jaccard(true, said, zero_division, **options):
    """scikit-learn's takes no NaN."""
    if not math.isnan(zero_division):
        return sk.jaccard_score(true, said, zero_division=zero_division, **options)
    if options["average"] == "samples":
        values = [(t & s).sum() / (t | s).sum() for t, s in zip(*_columns(options["labels"], true, said), strict=True)]
        return mean(np.array(values), options.get("sample_weight"))
    if options["average"] not in ("macro", "weighted"):
        dice = sk.f1_score(true, said, zero_division=math.nan, **options)
        return dice / (2 - dice)
    _, _, dice, support = sk.precision_recall_fscore_support(
        true, said, zero_division=math.nan, **options | {"average": None}
    )
    return mean(dice / (2 - dice), support if options["average"] == "weighted" else None)


def _columns(labels, *matrices):
    return [each if labels is None else each[:, labels] for each in matrices]


def mean(values, weight):
    """Of those that are not NaN."""
    kept = ~np.isnan(values)
    if not kept.any():
        return math.nan
    return np.average(values[kept], weights=weight[kept] if weight is not None and weight[kept].any() else None)


RATIOS = [
    (hl.Precision, sk.precision_score),
    (hl.Recall, sk.recall_score),
    (hl.Dice, sk.f1_score),
    (partial(hl.FBeta, beta=2), partial(sk.fbeta_score, beta=2)),
    (hl.Jaccard, jaccard),
    (hl.Specificity, specificity),
]


def some_classes(rng, classes):
    return pick(rng, [None, rng.permutation(classes)[: rng.integers(1, classes + 1)].tolist()])


def random_ratios(rng, classes, averages, count):
    """How to make each, scikit-learn's function, and the options of both."""
    for _ in range(count):
        average = pick(rng, averages)
        make, score = pick(rng, RATIOS[:-1] if average == "samples" else RATIOS)
        labels = None if average == "binary" else some_classes(rng, classes)
        options = {"average": average, "labels": labels, "zero_division": pick(rng, ZERO_DIVISIONS)}
        listed = {"labels": list(range(classes))} if labels is None and average is None else {}
        yield partial(make, **options), partial(score, **options | listed)


def over_samples(score, sample_weight, row_weight, counted, *arrays):
    """The mean of `score(*rows, sample_weight=)` for each sample that has rows."""
    values, weights = [], []
    for i, kept in enumerate(counted):
        own = None if row_weight is None else row_weight[i][kept]
        if kept.any() and (own is None or own.any()):
            values.append(score(*(each[i][kept] for each in arrays), sample_weight=own))
            weights.append(1.0 if sample_weight is None else sample_weight[i])
    values, weights = np.array(values, float)[np.array(weights) > 0], np.array([w for w in weights if w > 0])
    if values.ndim == 2:
        return np.array([mean(column, weights) for column in values.T])
    return mean(values, weights)


def best_point(goal, true, scores, weight, **floor):
    """The best value over all thresholds, one at a time. A floor is like `recall=0.9`."""
    points = [point_at(true, scores >= cut, weight) for cut in np.unique(scores[weight > 0])]
    return max((each[goal] for each in points if all(each[name] >= at for name, at in floor.items())), default=0.0)


def point_at(true, said, weight):
    found, alarms, support = (weight @ each for each in (true & said, ~true & said, true))
    return {
        "precision": found / (found + alarms) if found else 0.0,
        "recall": found / support,
        "specificity": 1 - alarms / (weight @ ~true),
        "f1": 2 * found / (found + alarms + support),
    }


# The floors are no ratio of small whole numbers, so that rounding decides nothing.
POINTS = [
    (hl.BestF1, "f1", {}),
    (partial(hl.PrecisionAtRecall, min_recall=0.7071), "precision", {"recall": 0.7071}),
    (partial(hl.RecallAtPrecision, min_precision=0.6180), "recall", {"precision": 0.6180}),
    (partial(hl.RecallAtSpecificity, min_specificity=0.7071), "recall", {"specificity": 0.7071}),
    (partial(hl.SpecificityAtRecall, min_recall=0.7071), "specificity", {"recall": 0.7071}),
]
