"""The rules for values, and the kinds of fault that other metric libraries have had."""

import math
import warnings
from fractions import Fraction

import numpy as np
import oracle
import pytest
from oracle import close_to
from scipy import special
from streams import BFLOAT16, FLOATS, INTEGERS, wide

import hotloop as hl

pytestmark = pytest.mark.usefixtures("route")

WIDTHS = [2, 3, 10, 40, 41, 100, 500, 5000, 40_000]
by_width = pytest.mark.parametrize("classes", WIDTHS)
by_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
by_order = pytest.mark.parametrize("order", "CF")


def places(classes):
    """The ends of a row, and the seams of its vectors and segments."""
    near = {seam + step for seam in (0, 8, 32, 2048, classes // 2, classes) for step in (-1, 0, 1)}
    return np.array(sorted(place for place in near if 0 <= place < classes))


def one_by_one(metric, preds, target):
    for i in range(len(preds)):
        metric.update(preds[i : i + 1], target[i : i + 1])
    return metric.compute()


@by_width
@by_float
@by_order
def test_ties_go_to_the_lowest_index(classes, dtype, order):
    labels = places(classes)
    scores = np.zeros((len(labels), classes), dtype, order=order)
    scores[:, ::2] = -0.0
    for k in {1, 2, 8, 33, classes - 1, classes, classes + 1}:
        assert hl.TopKAccuracy(k=k)(scores, labels) == np.mean(labels < k)
    assert hl.Accuracy()(scores, labels) == 1 / len(labels)
    assert hl.F1(average=None)(scores, labels)[0] == 2 / (1 + len(labels))


@by_width
@by_float
@by_order
def test_a_nan_anywhere_in_a_row_makes_it_a_miss(classes, dtype, order):
    spoiled = places(classes)
    rows = len(spoiled) + 1
    scores = np.zeros((rows, classes), dtype, order=order)
    scores[:, 0] = 1
    scores[np.arange(rows - 1), spoiled] = np.nan
    labels = np.zeros(rows, int)
    for metric in (hl.Accuracy(), hl.TopKAccuracy(k=2), hl.TopKAccuracy(k=classes + 1), hl.F1(average="micro")):
        metric.update(scores, labels)
        with pytest.warns(RuntimeWarning, match=f"^{rows - 1} rows of preds held NaN") as caught:
            assert metric.compute() == 1 / rows
        assert caught[0].filename == __file__
    for row in range(rows - 1):
        assert math.isnan(hl.Perplexity(from_logits=True)(scores[[row, -1, -1, -1]].copy(order), labels[:1].repeat(4)))


@pytest.mark.parametrize("from_logits", [False, True])
def test_a_nan_binary_score_is_the_wrong_answer_for_either_label(from_logits):
    preds, target = np.array([np.nan, np.nan, 0.9]), np.array([0, 1, 1])
    both = {"accuracy": hl.Accuracy(from_logits=from_logits), "f1": hl.F1(from_logits=from_logits)}
    with pytest.warns(RuntimeWarning, match="2 rows"):
        assert hl.MetricSet(both)(preds, target) == {"accuracy": 1 / 3, "f1": 0.5}
    with pytest.warns(RuntimeWarning, match="2 rows"):
        assert hl.F1(task="multilabel", average="macro")(preds[:, None], target[:, None]) == 0.5
    assert math.isnan(hl.CrossEntropy(from_logits=from_logits)(preds, target))


@pytest.mark.parametrize("make", [hl.MAE, hl.MSE, hl.RMSE, hl.Pearson])
@pytest.mark.parametrize("place", [0, 7, 1023, 1024, 2000])
def test_a_nan_makes_a_regression_metric_nan_for_good(make, place):
    clean = np.arange(2001.0)
    spoiled = np.where(clean == place, np.nan, clean)
    for pair in ((spoiled, clean), (clean, spoiled)):
        metric = make()
        metric.update(*pair)
        metric.update(np.tile(clean, 2), np.tile(clean, 2))
        assert math.isnan(metric.compute())


def test_ignored_and_weightless_rows_may_hold_anything():
    scores = np.array([[0.25, 0.75], [np.nan, np.nan], [np.inf, 0.0]])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert hl.Accuracy(ignore_index=-100)(scores, [1, -100, -100]) == 1
        assert hl.Accuracy()(scores, [1, 0, 1], weight=[2, 0, 0]) == 1
    assert hl.CrossEntropy(ignore_index=9)(scores, [1, 9, 9]) == close_to(-math.log(0.75))
    assert hl.CrossEntropy()(scores, [1, 0, 1], weight=[2, 0, 0]) == close_to(-math.log(0.75))
    assert hl.Accuracy(ignore_index=-1)([0.9, 7.0], [1, -1]) == 1
    for make, value in ((hl.MAE, 1), (hl.MSE, 1), (hl.RMSE, 1), (hl.Pearson, 1)):
        assert make()([np.nan, 1, 2, np.inf], [0, 2, 3, 0], weight=[0, 1, 1, 0]) == close_to(value)


@by_width
@by_float
@by_order
def test_infinite_logits(classes, dtype, order):
    labels = places(classes)
    masked = np.full((len(labels), classes), -np.inf, dtype, order=order)
    assert math.isnan(hl.CrossEntropy(from_logits=True)(masked, labels))
    assert hl.Accuracy()(masked, labels) == 1 / len(labels)
    masked[np.arange(len(labels)), labels] = -5
    assert hl.Perplexity(from_logits=True)(masked, labels) == 1
    assert hl.Perplexity(from_logits=True)(masked, np.roll(labels, 1)) == math.inf
    masked[np.arange(len(labels)), labels] = np.inf
    assert hl.Accuracy()(masked, labels) == hl.F1(average="macro")(masked, labels) == 1
    assert math.isnan(hl.CrossEntropy(from_logits=True)(masked, labels))


@by_width
@by_order
@pytest.mark.parametrize("gap", [0.3, 3.3, 9.7, 11.1, 16.7, 20])
def test_one_likely_class_among_many_equal_ones_keeps_six_digits(classes, order, gap):
    logits = np.full((4, classes), 1.234567 - gap, np.float32, order=order)
    logits[:, 0] = 1.234567
    labels = np.array([0, 0, 1, 1])
    expected = math.exp(oracle.logit_loss(wide(logits), labels, None))
    assert hl.Perplexity(from_logits=True)(logits, labels) == pytest.approx(expected, rel=1e-6)


def test_extreme_losses():
    assert hl.CrossEntropy()([[0.0, 1.0]], [0]) == hl.CrossEntropy()([1.0], [0]) == math.inf
    for tiny in (5e-324, 1e-310, 1e-300, np.float32(1e-45)):
        assert hl.CrossEntropy()(np.array([[tiny, 1]], type(tiny)), [0]) == close_to(-math.log(tiny))
    logits = np.array([[-3e38, 3e38]], np.float32)
    assert hl.CrossEntropy(from_logits=True)(logits, [0]) == close_to(2 * float(logits[0, 1]))
    assert hl.Perplexity(from_logits=True)(logits, [0]) == math.inf
    for logit in (-800, -40, 0, 40, 800, math.inf, -math.inf):
        expected = -special.log_expit(logit)
        assert hl.CrossEntropy(from_logits=True)([float(logit)], [1]) == pytest.approx(expected, rel=1e-10, abs=0)


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16], ids=str)
def test_every_half_precision_value_is_read_exactly(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        values = values[np.isfinite(wide(values))]
    assert hl.MAE()(values, wide(values)) == hl.MAE()(values[::-1], wide(values)[::-1]) == 0
    pairs = np.stack([values, np.roll(values, 1)], axis=1)
    assert hl.Accuracy()(pairs, wide(pairs).argmax(1)) == 1


@pytest.mark.parametrize("dtype", [*FLOATS[:3], *INTEGERS], ids=str)
def test_errors_do_not_overflow_or_wrap_around(dtype):
    top = np.iinfo(dtype).max if dtype.kind in "iu" else 6e4 if dtype == np.float16 else 3e38
    preds, target = np.array([0, top] * 20, dtype), np.array([top, 0] * 20, dtype)
    assert hl.MAE()(preds, target) == close_to(wide(preds)[1])
    assert hl.MSE()(preds, target) == close_to(wide(preds)[1] ** 2)


@by_float
def test_whether_scores_are_logits_is_never_guessed(dtype):
    looks_like_probabilities = np.array([0.2, 0.3], dtype)
    assert hl.Accuracy(from_logits=True)(looks_like_probabilities, [1, 1]) == 1
    assert hl.Accuracy()(looks_like_probabilities, [1, 1]) == 0
    rows = looks_like_probabilities[None]
    assert hl.CrossEntropy(from_logits=True)(rows, [0]) == close_to(oracle.logit_loss(wide(rows), [0], None), False)


@pytest.mark.parametrize("threshold", [0, 0.1, 0.3, 0.5, 0.7, 1])
def test_the_threshold_is_compared_in_float64(threshold):
    near = np.float32(threshold)
    scores = np.clip([np.nextafter(near, np.float32(-1)), near, np.nextafter(near, np.float32(2))], 0, 1)
    assert hl.Accuracy(threshold=threshold)(scores, wide(scores) > threshold) == 1


def test_rounding_may_take_a_probability_just_past_one():
    for dtype in FLOATS:
        above = (np.ones(1, dtype).view(f"u{dtype.itemsize}") + 1).view(dtype)
        assert hl.Accuracy()(above, [1]) == 1
        assert hl.CrossEntropy()(above, [1]) == 0


@pytest.mark.parametrize("mean", [1e6, 1e9, 1e14])
@pytest.mark.parametrize("batch", [1, 32, 5000])
def test_a_large_mean_costs_pearson_no_digits(mean, batch):
    rng = np.random.default_rng(0)
    x = mean + rng.normal(size=3000)
    y = x + rng.normal(size=3000)
    metric = hl.Pearson()
    for start in range(0, 3000, batch):
        metric.update(x[start : start + batch], y[start : start + batch])
    assert metric.compute() == close_to(oracle.pearson(x - mean, y - mean, None))  # the subtraction is exact


def test_a_light_outlier_costs_pearson_no_digits():
    x, y, weight = np.array([1e12, 1, 2, 3]), np.array([0.0, 1, 3, 2]), np.array([1e-30, 1, 1, 1])
    expected = oracle.pearson(x[::-1], y[::-1], weight[::-1])
    assert hl.Pearson()(x, y, weight=weight) == close_to(expected)
    metric = hl.Pearson()
    for row in range(4):
        metric.update(x[row], y[row], weight=weight[row])
    assert metric.compute() == close_to(expected)


@by_float
def test_a_constant_has_no_correlation(dtype):
    varied, constant = np.linspace(0, 1, 3000).astype(dtype), np.full(3000, 0.1, dtype)
    assert math.isnan(hl.Pearson()(varied, constant, weight=varied))
    assert math.isnan(one_by_one(hl.Pearson(), constant[:50], varied[:50]))
    assert math.isnan(hl.Pearson()(varied[:1], varied[:1]))


def test_sums_and_counts_keep_growing_past_float32():
    error = hl.MAE()
    error.update(np.float32([2**24]), np.float32([0]))
    assert one_by_one(error, np.ones(400, np.float32), np.zeros(400, np.float32)) == (2**24 + 400) / 401
    accuracy = hl.Accuracy()
    stored = accuracy.state_dict()
    stored["state"].update(rows=2**60, hits=2**59)
    accuracy.load_state_dict(stored)
    accuracy.update([1], [1])
    assert Fraction(*map(accuracy.state_dict()["state"].get, ("hits", "rows"))) == Fraction(2**59 + 1, 2**60 + 1)


def test_a_value_is_over_all_rows_and_not_a_mean_of_batches():
    f1 = hl.F1()
    assert [f1([1, 0], [1, 0]), f1([0, 0], [0, 0]), f1.compute()] == [1, 0, 1]
    perplexity = hl.Perplexity(ignore_index=-100)
    perplexity.update([[0.5, 0.5], [0.5, 0.5]], [0, -100])
    perplexity.update([[0.0625, 0.9375]] * 2, [0, 0])
    assert perplexity.compute() == close_to(8)


def test_absent_classes_stay_out_of_the_macro_mean():
    preds, target = np.array([0, 1, 1, 4]), np.array([0, 1, 4, 4])
    expected = close_to(oracle.f1(preds, target, None, "macro"))
    assert hl.F1(average="macro", num_classes=9)(preds, target) == expected
    assert hl.F1(average="macro")(np.eye(9)[preds], target) == expected
    assert hl.F1(average=None, num_classes=6)(preds, target) == close_to([1, 2 / 3, 0, 0, 2 / 3, 0])


def test_the_ignored_class_stays_out_of_the_macro_mean_even_when_predicted():
    preds, target = [0, 1, 0, 2, 2], [0, 1, 1, 2, 2]
    assert hl.F1(average="macro", ignore_index=0)(preds, target) == close_to((2 / 3 + 1) / 2)
    assert hl.F1(average="micro", ignore_index=0)(preds, target) == 0.75


def test_multilabel_ignores_single_labels():
    preds, target = [[1, 0], [1, 1], [0, 1]], [[1, -1], [-1, -1], [1, 1]]
    assert hl.Accuracy(task="multilabel", ignore_index=-1)(preds, target) == 0.5
    assert hl.F1(task="multilabel", average=None, ignore_index=-1)(preds, target) == close_to([2 / 3, 1])


@pytest.mark.parametrize("make", [hl.Accuracy, hl.TopKAccuracy, hl.F1, hl.CrossEntropy, hl.Perplexity])
def test_a_classifier_with_nothing_to_count_is_nan(make):
    metric = make(ignore_index=-100)
    assert math.isnan(metric.compute())
    assert math.isnan(metric([], []))
    assert math.isnan(metric(np.zeros((0, 2)), np.zeros(0, int)))
    assert math.isnan(metric([[0.5, 0.5]], [-100]))
    assert math.isnan(metric([[0.5, 0.5]], [1], weight=[0]))
    assert math.isnan(metric.compute())


@pytest.mark.parametrize("make", [hl.MAE, hl.MSE, hl.RMSE, hl.Pearson])
def test_a_regression_with_nothing_to_count_is_nan(make):
    metric = make()
    assert math.isnan(metric([], []))
    assert math.isnan(metric([1, 2], [3, 5], weight=[0, 0]))
    assert math.isnan(metric.compute())


def test_results_are_python_floats():
    scores = {"a": hl.Accuracy(), "t": hl.TopKAccuracy(), "c": hl.NegativeLogLikelihood(), "p": hl.Perplexity()}
    scores |= {str(average): hl.F1(average=average) for average in ("binary", "micro", "macro", "weighted")}
    values = hl.MetricSet(scores)([[0.4, 0.6]], [1], weight=[1.0])
    values |= hl.MetricSet([hl.MAE(), hl.MSE(), hl.RMSE(), hl.Pearson()])([1, 2], [2, 4])
    assert {type(value) for value in values.values()} == {float}
