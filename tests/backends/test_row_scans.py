"""Every width at which the row scan changes its loops, in each layout, against NumPy and SciPy."""

import numpy as np
import pytest
from fences import fenced
from scipy import special
from streams import FLOATS, wide

import hotloop as hl

pytestmark = [pytest.mark.usefixtures("route"), pytest.mark.filterwarnings("ignore:.*(NaN|equal|tie)")]

WIDTHS = [*range(2, 67), 127, 128, 129, 255, 256, 257, 511, 512, 513]
ROW_COUNTS = [1, 3, 7, 8, 9, 16, 17, 31, 64, 100, 256, 263, 300]  # whole and partial vectors, bundles and tiles
IGNORED = -100
LAYOUTS = {
    "by row": lambda scores: fenced(scores, at_end=True),
    "by row, with gaps": lambda scores: fenced(np.tile(scores, 3), at_end=True)[:, -scores.shape[1] :],
    "by row, backward": lambda scores: fenced(scores[::-1], at_end=False)[::-1],
    "by class": lambda scores: fenced(scores.T, at_end=True).T,
    "by class, with gaps": lambda scores: fenced(scores.T.repeat(2, axis=1), at_end=True)[:, 1::2].T,
}


def awkward_batch(rng, rows, classes, dtype):
    """With ties, masked classes, and a run of ignored rows that hold NaN."""
    scores = np.round(rng.normal(size=(rows, classes)) * 2) / 2
    labels = np.where(rng.random(rows) < 0.5, scores.argmax(axis=1), rng.integers(0, classes, rows))
    scores[(rng.random(scores.shape) < 0.1) & (np.arange(classes) != labels[:, None])] = -np.inf
    ignored = slice(rows // 2 + 1, rows // 2 + 1 + rows // 4)
    scores[ignored, -1], labels[ignored] = np.nan, IGNORED
    return scores.astype(dtype), labels


def expected_of(scores, labels):
    counted = labels != IGNORED
    scores, labels = wide(scores)[counted], labels[counted]
    order, has_nan = np.argsort(-scores, axis=1, kind="stable"), np.isnan(scores).any(axis=1)
    hits = (order == labels[:, None]) & ~has_nan[:, None]
    guessed, classes = order[~has_nan, 0], scores.shape[1]
    if classes == 2:  # a row with a NaN then predicts the wrong class
        guessed = np.append(guessed, 1 - labels[has_nan])
    both = np.bincount(labels, minlength=classes) + np.bincount(guessed, minlength=classes)
    return {
        "top1": hits[:, 0].mean(),
        "top2": hits[:, :2].sum(axis=1).mean(),
        "f1": 2 * np.bincount(labels[hits[:, 0]], minlength=classes) / np.maximum(both, 1),
        "loss": (special.logsumexp(scores, axis=1) - scores[np.arange(len(labels)), labels]).mean(),
    }


def members():
    return {
        "top1": hl.Accuracy(ignore_index=IGNORED),
        "top2": hl.TopKAccuracy(k=2, ignore_index=IGNORED),
        "f1": hl.F1(task="multiclass", average=None, ignore_index=IGNORED),
        "loss": hl.CrossEntropy(from_logits=True, ignore_index=IGNORED),
    }


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_metric_alone_and_all_together(dtype, layout):
    rng = np.random.default_rng([FLOATS.index(dtype), list(LAYOUTS).index(layout)])
    alone, together = members(), hl.MetricSet(members())
    for classes in WIDTHS:
        scores, labels = awkward_batch(rng, rng.choice(ROW_COUNTS), classes, dtype)
        if rng.random() < 0.25:
            scores[rng.choice(np.flatnonzero(labels != IGNORED)), rng.choice([0, classes // 2, -1])] = np.nan
        view, expected = LAYOUTS[layout](scores), expected_of(scores, labels)
        for values in together(view, labels), {name: metric(view, labels) for name, metric in alone.items()}:
            for name, value in values.items():
                digits = 1e-6 if name == "loss" and scores.itemsize < 8 else 1e-10
                assert value == pytest.approx(expected[name], rel=digits, nan_ok=True), (name, scores.shape)
        for metric in together, *alone.values():
            metric.reset()


@pytest.mark.parametrize("layout", ["by row", "by class"])
@pytest.mark.parametrize("classes", [16, 40, 64, 65, 512, 3000])
def test_many_small_terms_beside_a_large_one_are_not_lost(classes, layout):
    scores = np.full((32, classes), np.log(2.0**-24.1), np.float32)  # each alone vanishes when added to 1
    scores[:, 0] = 0
    expected = np.exp(special.logsumexp(wide(scores[0])))
    perplexity = hl.Perplexity(from_logits=True)(LAYOUTS[layout](scores), np.zeros(32, int))
    assert perplexity == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("classes", [3, 42, 43])
def test_a_whole_tile_of_one_class_is_counted(classes):
    labels, metric = np.full(1000, classes - 1), hl.F1(average="macro")
    metric.update(labels, labels)
    assert metric.state_dict()["state"]["counts"] == [[0] * 3] * (classes - 1) + [[1000] * 3]
