"""Areas under curves, their error bounds, the curves themselves, and plots."""

import math

import numpy as np
import pytest
from oracle import close_to
from scipy import special
from sklearn import calibration
from sklearn import metrics as sk

import hotloop as hl

by_area = pytest.mark.parametrize("make", [hl.AUROC, hl.AveragePrecision])
with_and_without_bins = pytest.mark.parametrize("bins", [None, 10])


def binary(seed=0, rows=300):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 2, rows)
    return special.expit(np.round(rng.normal(size=rows) + labels, 1) + 0.01), labels, rng.random(rows)


def multiclass(seed=0, rows=300, classes=4):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, classes, rows)
    return rng.normal(size=(rows, classes)) + np.eye(classes)[labels], labels


def fed(metric, *batch, weight=None):
    metric.update(*batch, weight=weight)
    return metric


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("average", ["macro", "weighted", "micro", None])
def test_class_scores_give_scikit_learns_one_against_the_rest(average):
    logits, labels = multiclass()
    chances = special.softmax(logits, 1)
    auroc = sk.roc_auc_score(labels, chances, multi_class="ovr", average=average)
    assert hl.AUROC(average=average)(chances, labels) == close_to(auroc)
    assert hl.AUROC(average=average, from_logits=True)(logits, labels) == close_to(auroc)
    precision = sk.average_precision_score(labels, chances, average=average)
    assert hl.AveragePrecision(average=average)(chances, labels) == close_to(precision)


@pytest.mark.usefixtures("route")
@by_area
def test_exact_areas_rank_raw_scores_that_a_sigmoid_would_tie(make):
    scores, labels = [-math.inf, 800.0, 900.0, 1e300, math.inf], [0, 0, 1, 1, 1]
    assert make()(scores, labels) == make(from_logits=True)(scores, labels) == 1
    assert make()([1.0, 1.0 + 1e-12], [0, 1]) == 1


@pytest.mark.usefixtures("route")
@by_area
@with_and_without_bins
def test_two_columns_are_binary_on_request(make, bins):
    chances, labels, _ = binary()
    both = np.stack([1 - chances, chances], 1)
    assert make(bins=bins, task="binary")(both, labels) == make(bins=bins)(chances, labels)


@pytest.mark.usefixtures("route")
@with_and_without_bins
def test_classes_without_samples_are_left_out(bins):
    chances, labels = [[0.8, 0.15, 0.05], [0.25, 0.7, 0.05]], [0, 1]
    assert hl.AUROC(bins=bins)(chances, labels) == hl.AveragePrecision(bins=bins)(chances, labels) == 1
    assert hl.AUROC(bins=bins, average=None)(chances, labels) == close_to([1, 1, math.nan])
    assert hl.AveragePrecision(bins=bins)([0.2, 0.7], [0, 0]) == 0  # as in scikit-learn


@pytest.mark.usefixtures("route")
@by_area
@with_and_without_bins
@pytest.mark.parametrize("task", [None, "multilabel"])
def test_a_nan_score_leaves_no_area_unless_it_does_not_count(make, bins, task):
    scores = np.array([[0.9, 0.1], [0.2, 0.8], [math.nan, 0.5]])
    target = np.array([[1, 0], [0, 1], [7, 7]] if task else [0, 1, 7])
    assert make(bins=bins, task=task, ignore_index=7)(scores, target) == 1
    assert make(bins=bins, task=task)(scores, target % 7, weight=[1, 1, 0]) == 1
    with pytest.warns(RuntimeWarning, match="1 row of preds held NaN"):
        assert math.isnan(make(bins=bins, task=task)(scores, target % 7))


@pytest.mark.usefixtures("route")
@by_area
@with_and_without_bins
def test_an_ignored_label_leaves_only_its_own_curve(make, bins):
    rng = np.random.default_rng(0)
    scores, target = rng.random((50, 3)), rng.choice([0, 1, -100], (50, 3))
    each = [make(bins=bins, ignore_index=-100)(scores[:, c], target[:, c]) for c in range(3)]
    assert make(bins=bins, ignore_index=-100, task="multilabel", average=None)(scores, target) == close_to(each)


@by_area
@pytest.mark.parametrize("seed", range(20))
def test_the_binned_value_lies_within_its_bound(make, seed):
    rows, bins = [5, 30, 3000][seed % 3], [1, 4, 50, 1000][seed % 4]
    chances, labels, weight = binary(seed, rows)
    logits, classes = multiclass(seed, rows)
    for options, batch in ({}, (chances, labels)), ({"from_logits": True, "average": None}, (logits, classes)):
        exact, binned = (fed(make(bins=each, **options), *batch, weight=weight) for each in (None, bins))
        assert exact.error_bound() == 0
        assert not np.any(np.abs(binned.compute() - exact.compute()) > binned.error_bound() + 1e-12)


def test_the_bound_is_reached_and_shrinks_with_more_bins():
    one_bin = fed(hl.AUROC(bins=1), [0.2, 0.8], [0, 1])
    assert (one_bin.compute(), one_bin.error_bound()) == (0.5, 0.5)
    logits, labels = multiclass(rows=20_000)
    assert fed(hl.AUROC(bins=1000, from_logits=True), logits, labels).error_bound() < 1e-3


def test_curves_are_scikit_learns():
    chances, labels, weight = binary()
    (roc,) = fed(hl.AUROC(), chances, labels, weight=weight).curves()
    right = sk.roc_curve(labels, chances, sample_weight=weight, drop_intermediate=False)
    np.testing.assert_allclose(roc, right)
    ((recall, precision, thresholds),) = fed(hl.AveragePrecision(), chances, labels, weight=weight).curves()
    right = sk.precision_recall_curve(labels, chances, sample_weight=weight)
    for ours, theirs in zip((precision, recall, thresholds[1:]), right, strict=True):
        np.testing.assert_allclose(ours, theirs[::-1])
    np.testing.assert_allclose(
        fed(hl.ECE(bins=10), chances, labels).curve()[::-1], calibration.calibration_curve(labels, chances, n_bins=10)
    )


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("bins", [3, 7, 10, 49, 1000])
def test_a_probability_on_an_edge_goes_into_the_lower_bin(bins):
    edges = np.linspace(0, 1, bins + 1)
    chances = np.concatenate([edges, np.nextafter(edges[1:], 0), np.nextafter(edges[:-1], 1)])
    counts = np.array(fed(hl.ECE(bins=bins), chances, np.zeros(len(chances), int)).state_dict()["state"]["bins"])[:, 0]
    assert counts.tolist() == [4] + [3] * (bins - 1)


@pytest.mark.usefixtures("route")
def test_float32_rounding_does_not_choose_the_bin():
    gaps = np.float32(math.log(3)) + np.arange(-20, 21, dtype=np.float32) * np.float32(2**-23)
    logits = np.stack([gaps, 0 * gaps], 1)
    state = fed(hl.ECE(bins=4, from_logits=True), logits, np.zeros(41, int)).state_dict()["state"]
    assert state["bins"][3][0] == (special.expit(gaps.astype(float)) > 0.75).sum() > 0


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


@by_area
@with_and_without_bins
def test_a_plot_draws_the_curve_of_each_class(make, bins, ax):
    metric = fed(make(bins=bins, from_logits=True), *multiclass())
    assert metric.plot(ax, labels=["a", "b", "c", "$\\bad$"]) is ax
    ax.figure.draw_without_rendering()
    for line, (x, y, _) in zip(ax.lines[-4:], metric.curves(), strict=True):
        np.testing.assert_array_equal(line.get_xydata().T, [x, y])
    with pytest.raises(ValueError, match="2 names for 4 classes"):
        metric.plot(ax, labels="ab")
    with pytest.raises(ValueError, match="has seen no rows"):
        make(bins=bins).plot(ax)


def test_plots_of_calibration_and_confusion_show_their_numbers(ax):
    assert fed(hl.ECE(bins=2), [0.25, 0.75], [0, 1]).plot(ax).lines[-1].get_xydata().tolist() == [[0.25, 0], [0.75, 1]]
    fed(hl.ConfusionMatrix(), [1, 1, 1], [1, 0, 0]).plot(ax, labels=["no", "yes"])
    assert [text.get_text() for text in ax.texts] == ["0", "2", "0", "1"]
    fed(hl.ConfusionMatrix(task="multilabel"), [[1, 0]], [[0, 0]]).plot(ax)
    assert ax.images[-1].get_array().tolist() == [[0, 1, 0, 0], [1, 0, 0, 0]]


@by_area
@pytest.mark.parametrize("scale", [1, 60, 5000])
def test_large_class_logits_do_not_collapse_into_ties(make, scale):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 500)
    logits = scale * (rng.normal(size=(500, 2)) + np.eye(2)[labels])
    right = (sk.roc_auc_score if make is hl.AUROC else sk.average_precision_score)(labels, logits[:, 1] - logits[:, 0])
    assert make(task="binary", from_logits=True)(logits, labels) == close_to(right)
    masked = np.c_[logits, np.full(500, -np.inf)]
    assert make(average=None, from_logits=True)(masked, labels)[1] == close_to(right)


def test_a_row_with_one_unmasked_class_is_certain():
    assert hl.AUROC(from_logits=True)([[0, -np.inf], [0, 1.0], [-np.inf, 3], [1, 0]], [0, 1, 1, 0]) == 1


def test_binary_calibration_refuses_two_columns():
    with pytest.raises(ValueError, match="probability of 'yes' alone"):
        hl.ECE(task="binary").update([[0.7, 0.3], [0.3, 0.7]], [1, 1])
