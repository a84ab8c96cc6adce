"""Every public metric, in sets by the input that they take, for the tests of the integrations."""

import inspect
import sys

import numpy as np
import pytest

import hotloop as hl
from hotloop.bench.metrics.cases import CASES
from hotloop.bench.metrics.inputs import MAP_CLASSES, TAGS

_APART = "window", "confusion-matrix", "report"
_EXPORTS = [getattr(hl, name) for name in hl.__all__]
_EXPORTS += [getattr(each, name) for each in _EXPORTS if inspect.ismodule(each) for name in each.__all__]
PUBLIC = {
    each for each in _EXPORTS if inspect.isclass(each) and issubclass(each, hl.Metric) and not inspect.isabstract(each)
}
_PICTURES = np.random.default_rng(0).random((3, 1, 41, 41))


class Bias(hl.CustomMetric):
    def sums(self, preds, target, weight):
        return {"error": (preds - target).sum(), "count": preds.size}

    def value(self, sums):
        return sums["error"] / sums["count"]


def rows_for(*inputs, of_families=False):
    """The benchmark's single metrics, so that a new row there is tested here. Only the families' give dicts."""
    plain = {name: case for name, case in CASES.items() if not (case.members or case.outputs == 2 or case.by_query)}
    chosen = {name: case for name, case in plain.items() if case.input in inputs and bool(case.size) == of_families}
    return {name: case.make() for name, case in chosen.items() if name not in _APART}


def family_of(*inputs):
    def family():
        return hl.MetricSet(rows_for(*inputs, of_families=True))

    family.__name__ = family.__qualname__ = f"of_{inputs[0].replace(' ', '_')}"  # for ids, and for pickle
    return family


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
    return hl.MetricSet(rows_for("texts", of_families=True) | {"window": hl.Window(hl.text.WER(), 99)})


of_logits, of_binary_scores = family_of("logits", "probabilities"), family_of("binary scores")
of_label_scores, of_token_logits = family_of("label scores"), family_of("token logits")
of_label_maps, of_images, of_rankings = family_of("label maps"), family_of("images"), family_of("rankings")
of_tags, of_boxes = family_of("tags"), family_of("boxes")


def with_arrays():
    return hl.MetricSet([hl.ConfusionMatrix(), hl.F1(average=None), hl.AUROC(average=None), hl.ClassificationReport()])


def digits_of(scores, base, places=(10, 100, 1000)):
    """Whole numbers below `base`, one for each score and place."""
    return (np.multiply.outer(np.asarray(scores), places).reshape(len(scores), -1) % 1 * base).astype(int)


def like(scores, *arrays):
    """Tensors, if the scores are."""
    return arrays if isinstance(scores, np.ndarray) else [sys.modules["torch"].as_tensor(each) for each in arrays]


def with_mistakes(scores, labels, base):
    """Nine digits, and those with a mistake for each step of the label."""
    right = digits_of(scores, base)
    return (right + (np.arange(9) % 5 < np.asarray(labels)[:, None])) % base, right


def texts_of(scores, labels):
    return [[" ".join(map(str, row)) for row in side.tolist()] for side in with_mistakes(scores, labels, 10)]


def images_of(scores, labels):
    target = np.tensordot(np.asarray(scores), _PICTURES, 1)
    return like(scores, (target + _PICTURES[np.asarray(labels)]) / 2, target)


def boxes_of(scores, labels):
    """In each image a small, a medium and a large object, and a box for each that is off by more as its score falls."""
    corners, preds, target = np.array([[0, 0, 1, 1.0]]) * [[20], [60], [120]], [], []
    for own, label in zip(np.asarray(scores), labels.tolist(), strict=True):
        preds.append({"boxes": corners * (0.8 + own[:, None] / 5), "scores": own, "labels": [label, label, 0]})
        target.append({"boxes": corners, "labels": [label] * 3})
    return preds, target


# Each set, and its batch from probabilities of three classes and labels, be they arrays or tensors.
FAMILIES = {
    of_classes: lambda scores, labels: (scores, labels),
    of_labels: lambda scores, labels: (scores, (1000 * scores % 1 > 0.5) * 1),
    of_outputs: lambda scores, labels: (scores, scores**2 + labels[:, None]),
    of_values: lambda scores, labels: (scores[:, 0],),
    of_texts: texts_of,
    of_logits: lambda scores, labels: (scores, labels),
    of_binary_scores: lambda scores, labels: (scores[:, 0], (scores[:, 0] > labels / 4 + 0.05) * 1),
    of_label_scores: lambda scores, labels: (scores, *like(scores, digits_of(scores, 2, [1000]))),
    of_token_logits: lambda scores, labels: (
        scores[:, :, None] * scores[:, None],
        *like(scores, digits_of(scores, 3, [100])),
    ),
    of_label_maps: lambda scores, labels: like(
        scores, *(side.reshape(-1, 3, 3) for side in with_mistakes(scores, labels, MAP_CLASSES))
    ),
    of_images: images_of,
    of_rankings: lambda scores, labels: like(
        scores, digits_of(scores, 99, range(10, 16)), digits_of(scores, 8, range(100, 106)) // 7
    ),
    of_tags: lambda scores, labels: like(scores, *with_mistakes(scores, labels, len(TAGS))),
    of_boxes: boxes_of,
    with_arrays: lambda scores, labels: (scores, labels),
}
ARRAY_FAMILIES = [of_classes, of_labels, of_outputs, of_values, with_arrays]  # those with kernels for a GPU


def flat_truth(family, scores, labels):
    """The values of one update in one process, which the property tests hold to the references."""
    metrics = family()
    metrics.update(*FAMILIES[family](scores, labels))
    return metrics.compute_flat()


def assert_values(values, family, scores, labels, rel=1e-12):
    assert family()._flat(values) == pytest.approx(flat_truth(family, scores, labels), rel)
