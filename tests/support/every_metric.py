"""Every public metric, in sets by the input that they take, for the tests of the integrations."""

import numpy as np
import pytest

import hotloop as hl
from hotloop.bench.metrics.cases import CASES

_APART = "window", "confusion-matrix"


class Bias(hl.CustomMetric):
    def sums(self, preds, target, weight):
        return {"error": (preds - target).sum(), "count": preds.size}

    def value(self, sums):
        return sums["error"] / sums["count"]


def rows_for(*inputs):
    """The benchmark's single metrics that give one number, so that a new row there is tested here."""
    plain = (name for name, case in CASES.items() if not (case.members or case.outputs == 2))
    return {name: CASES[name].make() for name in plain if CASES[name].input in inputs and name not in _APART}


def of_classes():
    more = {"auroc": hl.AUROC(), "ap": hl.AveragePrecision(), "top2": hl.TopKAccuracy(k=2), "binned": hl.AUROC(bins=16)}
    return hl.MetricSet(rows_for("probabilities") | more | {"window": hl.Window(hl.AUROC(), 99)})


def of_labels():
    kinds = hl.BinaryCrossEntropy, hl.Accuracy, hl.AUROC, hl.AveragePrecision
    return hl.MetricSet([*(kind(task="multilabel") for kind in kinds), hl.F1(task="multilabel", average="macro")])


def of_outputs():
    return hl.MetricSet(rows_for("pairs", "close pairs", "matrices") | {"bias": Bias()})


def of_values():
    return hl.MetricSet(rows_for("values") | {"window": hl.Window(hl.Mean(), 99)})


def of_texts():
    return hl.MetricSet(rows_for("texts") | {"window": hl.Window(hl.text.WER(), 99)})


def texts_of(scores, labels):
    heard = [" ".join(f"{int(4 * each)}" for each in row) for row in scores.tolist()]
    return heard, ["0 1 " * label + "1" for label in labels.tolist()]


def with_arrays():
    return hl.MetricSet([hl.ConfusionMatrix(), hl.F1(average=None), hl.AUROC(average=None)])


# Each set, and its batch from probabilities of three classes and labels, be they arrays or tensors.
FAMILIES = {
    of_classes: lambda scores, labels: (scores, labels),
    of_labels: lambda scores, labels: (scores, (1000 * scores % 1 > 0.5) * 1),
    of_outputs: lambda scores, labels: (scores, scores**2 + labels[:, None]),
    of_values: lambda scores, labels: (scores[:, 0],),
    of_texts: texts_of,
    with_arrays: lambda scores, labels: (scores, labels),
}
ARRAY_FAMILIES = [family for family in FAMILIES if family is not of_texts]


def assert_values(values, family, scores, labels, rel=1e-12):
    """That they are those of one update in one process, which the property tests hold to scikit-learn."""
    truth = family()(*FAMILIES[family](scores, labels))
    assert values.keys() == truth.keys()
    for name, value in truth.items():
        assert np.asarray(values[name]) == pytest.approx(value, rel), name
