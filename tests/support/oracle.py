"""Right values from scikit-learn and SciPy, on all the data at once in float64. Nothing here uses hotloop."""

import warnings

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics, preprocessing


def close_to(expected, float64=True):
    tolerance = 1e-10 if float64 else 1e-6
    return pytest.approx(expected, rel=tolerance, abs=1e-14 if float64 else 1e-6, nan_ok=True)


def accuracy(predicted, labels, weight):
    return metrics.accuracy_score(labels, predicted, sample_weight=weight)


def log_odds(logits):
    """Sorted, so that the order of the other classes cannot break a tie by rounding."""
    logits = np.maximum(logits, -1e300)  # scikit-learn takes no infinite score
    gaps = (np.delete(logits, c, 1) - logits[:, [c]] for c in range(logits.shape[1]))
    return np.stack([-special.logsumexp(np.sort(each), 1) for each in gaps], 1)


def top_k(scores, labels, weight, k):
    # scikit-learn gives ties to the highest index, so it sees the classes in reverse.
    classes = scores.shape[1]
    if classes == 2:
        return accuracy(scores.argmax(1), labels, weight) if k == 1 else 1.0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that k covers every class
        return metrics.top_k_accuracy_score(
            classes - 1 - labels, np.maximum(scores[:, ::-1], -1e300), k=k, labels=range(classes), sample_weight=weight
        )


def f1(predicted, labels, weight, average, classes=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a class is absent, or that there are many
        listed = range(classes) if average is None and classes else None
        return metrics.f1_score(labels, predicted, average=average, labels=listed, sample_weight=weight)


def specificity(truth, predicted, average, labels, sample_weight):
    table = metrics.multilabel_confusion_matrix(truth, predicted, labels=labels, sample_weight=sample_weight)
    if average == "binary":
        return metrics.recall_score(truth, predicted, pos_label=0, sample_weight=sample_weight)
    (right, wrong), support = table[:, 0].T, table[:, 1].sum(1)
    if average == "micro":
        right, wrong = right.sum(keepdims=True), wrong.sum(keepdims=True)
    # Its weighted negatives are differences, and so can be rounding errors in place of 0.
    values = np.where(right + wrong > 1e-9, right / np.maximum(right + wrong, 1e-9), 0)
    weights = support if average == "weighted" and support.any() else None
    return values if average is None else np.average(values, weights=weights)


def reciprocal_rank(scores, truth, weight, k):
    ranked = np.take_along_axis(truth, np.argsort(-scores, axis=1, kind="stable"), axis=1)[:, :k]
    return np.average(ranked.any(1) / (ranked.argmax(1) + 1), weights=weight)


def brier(chances, labels, weight):
    # Without brier_score_loss's demand that the rows sum to 1.
    truth = labels[:, None] == np.arange(chances.shape[1])
    mean = metrics.mean_squared_error(truth, chances, sample_weight=weight)
    return mean if chances.shape[1] == 2 else mean * chances.shape[1]


def bin_of(chances, bins):
    return np.digitize(chances, np.linspace(0, 1, bins + 1)[1:-1], right=True)


def calibration_error(confidence, right, weight, bins):
    weight, place = np.ones(len(right)) if weight is None else weight, bin_of(confidence, bins)
    return sum(abs((weight * (confidence - right))[place == each].sum()) for each in set(place)) / weight.sum()


def area(score, truth, scores, weight, average, multilabel):
    weight = np.ones(len(truth)) if weight is None else weight
    truth, scores, weight = truth[weight > 0], np.maximum(scores[weight > 0], -1e300), weight[weight > 0]
    if average == "micro" or (truth.shape[1] == 1 and not multilabel):
        return score(truth.ravel(), scores.ravel(), sample_weight=weight.repeat(truth.shape[1]))
    values = np.array([score(*pair, sample_weight=weight) for pair in zip(truth.T, scores.T, strict=True)])
    support = weight @ truth
    counted = ~np.isnan(values) & (multilabel | (support > 0))
    if average is None or not counted.any():
        return values if average is None else np.nan
    return np.average(values[counted], weights=support[counted] if average == "weighted" and support.any() else None)


def max_error(y, x, sample_weight):
    counted = slice(None) if sample_weight is None else sample_weight > 0
    return metrics.max_error(y[counted], x[counted])


def cosine(x, y, weight):
    return np.average((preprocessing.normalize(x) * preprocessing.normalize(y)).sum(1), weights=weight)


def spearman(y, x, sample_weight):
    if sample_weight is None:
        return stats.spearmanr(x, y)[0]

    def ranks(values):
        place = stats.rankdata(values, "dense").astype(int) - 1
        tied = np.bincount(place, sample_weight)
        return (np.cumsum(tied) - tied / 2)[place]

    return pearson(ranks(x), ranks(y), sample_weight)


def logit_loss(logits, labels, weight):
    return np.average(-special.log_softmax(logits, axis=1)[np.arange(len(labels)), labels], weights=weight)


def probability_loss(chances, labels, weight):
    # log_loss without its clipping, which would hide the value of a tiny probability.
    return np.average(-special.xlogy(1, chances[np.arange(len(labels)), labels]), weights=weight)


def pearson(x, y, weight):
    if weight is None:
        return stats.pearsonr(x.ravel(), y.ravel())[0]
    first = weight.argmax()
    covariance = np.cov(x.ravel() - x.flat[first], y.ravel() - y.flat[first], aweights=weight.ravel(), ddof=0)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
