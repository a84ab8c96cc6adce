"""Intervals against SciPy, closed forms and known truths, and where the data is too thin for one."""

import math
import runpy

import numpy as np
import pytest
from places import ROOT
from scipy import stats

import hotloop as hl
from hotloop.certainty.intervals import t_quantile

SIMULATION = runpy.run_path(str(ROOT / "benchmarks" / "certainty" / "coverage.py"))


def width(estimate):
    return estimate.high - estimate.low


@pytest.mark.parametrize("confidence", [0.5, 0.8, 0.95, 0.999])
def test_students_quantile(confidence):
    freedom = np.array([1, 2, 3, 4, 4.5, 7, 30, 500, math.inf])
    with np.errstate(all="ignore"):
        assert t_quantile(confidence, freedom) == pytest.approx(stats.t.ppf((1 + confidence) / 2, freedom), 2e-4)


@pytest.mark.parametrize("name", [name for name in SIMULATION["CASES"] if name != "precision-at-recall"])
def test_widths_are_scipys(name):
    assert 0.85 < SIMULATION["width_ratio"](name, rows=300, trials=1 + 2 * ("rare" in name)) < 1.25


@pytest.mark.parametrize("name", ["accuracy", "grouped-mae", "paired-accuracy"])
def test_coverage_is_near_95_percent(name):
    held, lacking = SIMULATION["coverage"](name, rows=100, trials=200)
    assert (0.91 <= held <= 0.985, lacking) == (True, 0)


@pytest.mark.parametrize("make", [hl.Mean, hl.Sum])
@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_a_mean_or_a_sum_has_students_interval_in_any_order(make, order):
    values = order(100 + np.random.default_rng(0).standard_normal(20_000))
    expected = np.ptp(stats.ttest_1samp(values, 0).confidence_interval(0.9)) * (len(values) if make is hl.Sum else 1)
    assert width(hl.Bootstrap(make(), confidence=0.9)(values)) == pytest.approx(expected, 0.1)


def test_tokens_are_resampled_by_sequence_and_rows_by_group_or_query():
    rng = np.random.default_rng(0)
    right = (rng.random(200) < 0.7) * 1
    alone = hl.Bootstrap(hl.Accuracy())(right, np.ones(200, int))
    tokens = np.repeat(right[:, None], 30, axis=1)
    assert hl.Bootstrap(hl.Accuracy(task="binary"))(tokens, np.ones_like(tokens)) == pytest.approx(alone)

    grouped, order = hl.Bootstrap(hl.Accuracy()), rng.permutation(6000)
    for batch in np.array_split(order, 5):
        grouped.update(tokens.ravel()[batch], np.ones(len(batch), int), group=[f"p{row // 30}" for row in batch])
    assert width(grouped.compute()) == pytest.approx(width(alone), 0.15)

    scores, relevance = rng.random((200, 30)), rng.integers(0, 3, (200, 30))
    flat, matrix = hl.Bootstrap(hl.retrieval.NDCG(k=5)), hl.Bootstrap(hl.retrieval.NDCG(k=5))(scores, relevance)
    for batch in np.array_split(order, 3):
        flat.update(scores.ravel()[batch], relevance.ravel()[batch], query=batch // 30)
    assert (flat.compute().value, width(flat.compute())) == (
        pytest.approx(matrix.value),
        pytest.approx(width(matrix), 0.15),
    )


def delong_by_pairs(scores, target):
    """The areas and their covariance, from every pair of a positive and a negative."""
    wins = np.array([np.sign(each[target == 1, None] - each[target == 0]) / 2 + 0.5 for each in scores])
    return wins.mean((1, 2)), sum(np.cov(wins.mean(axis)) / wins.shape[3 - axis] for axis in (1, 2))


def test_paired_exact_auroc_is_delongs_test_with_ties_batches_and_merges():
    (a, b, target), _ = SIMULATION["scores"](np.random.default_rng(0), 400, models=2)
    a, b = a.round(1), (b + 0.3 * target).round(1)
    here, there = hl.Paired(hl.AUROC()), hl.Paired(hl.AUROC())
    for metric, batch in zip((here, there, here), np.array_split(np.arange(400), 3), strict=True):
        metric.update(a[batch], b[batch], target[batch])
    areas, covariance = delong_by_pairs([a, b], target)
    half = stats.norm.ppf(0.975) * math.sqrt([-1, 1] @ covariance @ [-1, 1])
    found = here.merge(there).compute()
    assert np.array(found) == pytest.approx(areas[1] - areas[0] + np.array([0, -half, half]), 1e-6)
    assert (found.a, found.b, found.verdict) == (pytest.approx(areas[0]), pytest.approx(areas[1]), "b is better")


@pytest.mark.parametrize("options", [{}, {"average": None}, {"from_logits": True}, {"task": "multilabel"}])
@pytest.mark.parametrize("grouped", [False, True])
def test_delong_agrees_with_the_jackknife_for_many_classes_weights_and_groups(options, grouped):
    class ByJackknife(hl.AUROC):
        pass

    rng = np.random.default_rng(0)
    target, weight = rng.integers(0, 3, 300), rng.random(300)
    scores = rng.standard_normal((300, 3)) + np.eye(3)[target]
    target = np.eye(3, dtype=int)[target] if "task" in options else target
    named = {"weight": weight, "group": np.arange(300) // 3 if grouped else None}
    ours, other = (
        hl.Bootstrap(kind(**options), buckets=2048)(scores, target, **named) for kind in (hl.AUROC, ByJackknife)
    )
    assert width(ours) == pytest.approx(width(other), 0.06)


@pytest.mark.parametrize("rows", [5, 20, 1000, 100_000])
def test_all_right_or_all_wrong_gets_clopper_and_pearsons_bound(rows):
    ones, bound = np.ones(rows, int), stats.binomtest(rows, rows).proportion_ci().low
    assert hl.Bootstrap(hl.Accuracy())(ones, ones) == pytest.approx((1, bound, 1))
    assert hl.Bootstrap(hl.Accuracy())(1 - ones, ones) == pytest.approx((0, 0, 1 - bound))
    assert hl.Paired(hl.Accuracy())(ones, ones, ones) == pytest.approx((0, bound - 1, 1 - bound))


@pytest.mark.parametrize("misses", [1, 2, 5])
def test_a_few_misses_reach_as_far_as_the_exact_interval(misses):
    found = hl.Bootstrap(hl.Accuracy())((np.arange(500) >= misses) * 1, np.ones(500, int))
    assert 0 <= stats.binomtest(500 - misses, 500).proportion_ci().low - found.low < 0.004


def test_all_right_in_twenty_groups_counts_twenty():
    ones = np.ones(2000, int)
    assert hl.Bootstrap(hl.Accuracy())(ones, ones, group=np.arange(2000) % 20).low == pytest.approx(0.83, abs=0.02)


@pytest.mark.parametrize("found", [0, 1, 2])
def test_a_class_seen_twice_has_a_wide_interval(found):
    rng = np.random.default_rng(0)
    target = np.append(rng.integers(0, 2, 2000), [2, 2])
    preds = np.append(np.where(rng.random(2000) < 0.9, target[:-2], 1 - target[:-2]), [2] * found + [0] * (2 - found))
    for kind in hl.Recall, hl.Precision, hl.F1:
        each = width(hl.Bootstrap(kind(average=None))(preds, target))
        assert (each[0] < 0.05, each[2] > 0.6) == (True, True)
        assert width(hl.Bootstrap(kind(average="macro"))(preds, target)) > 0.2
        assert width(hl.Paired(kind(average=None))(preds, preds, target))[2] > 0.6
    assert width(hl.Bootstrap(hl.F1(average="micro"))(preds, target)) < 0.04


@pytest.mark.parametrize("metric", [hl.AUROC(), hl.AUROC(bins=64), hl.AveragePrecision()], ids=repr)
@pytest.mark.parametrize("top", [0.5, 1])
def test_two_positives_give_a_wide_area(metric, top):
    scores = np.append(np.linspace(0, 0.5001, 1000), [top, top])
    assert hl.Bootstrap(metric)(scores, np.arange(1002) >= 1000).low < 0.5


def test_a_class_in_two_images_is_seen_twice():
    masks = np.zeros((50, 20, 20), int)
    masks[:, :5], masks[:2, 10:] = 1, 2
    found = hl.Bootstrap(hl.Dice(average=None))(masks, masks)
    assert (found.low[2] < 0.4, found.low[1] > 0.9) == (True, True)


TWO_OF_MANY = (np.arange(5000) < 2) * 1


@pytest.mark.parametrize("metric", [hl.Recall(), hl.AUROC(bins=16), hl.AUROC()], ids=repr)
def test_weights_do_not_make_a_rare_class_common(metric):
    assert hl.Bootstrap(metric)(TWO_OF_MANY * 1.0, TWO_OF_MANY, weight=np.where(TWO_OF_MANY, 1250, 0.5)).low < 0.4


@pytest.mark.parametrize("make", [hl.Accuracy, hl.Recall, hl.AUROC])
def test_ignored_rows_and_weights_of_0_are_no_evidence(make):
    target, counts = np.arange(5000) % 2, np.arange(5000) < 8
    alone = hl.Bootstrap(make())(target[:8] * 1.0, target[:8])
    assert hl.Bootstrap(make(ignore_index=-1))(target * 1.0, np.where(counts, target, -1)).low < alone.low + 0.08
    assert hl.Bootstrap(make())(target * 1.0, target, weight=counts * 1.0).low < alone.low + 0.08


@pytest.mark.parametrize("positives", [12, 40])
def test_models_that_agree_on_a_class_are_as_sure_as_that_class_is_large(positives):
    target = (np.arange(5000) < positives) * 1
    preds = target * (np.arange(5000) % 2)
    assert hl.Paired(hl.Recall())(preds, preds, target).high == pytest.approx(1 - 0.025 ** (1 / positives), 0.3)


def test_five_wins_of_five_prove_nothing_and_equal_counts_of_errors_have_no_interval():
    assert hl.Paired(hl.Accuracy())([0] * 5, [1] * 5, [1] * 5).verdict == "no clear difference"
    heard = ["a b", "a", "b", "a c", "c", "a b c"]
    assert hl.Paired(hl.text.WER())(heard, heard, ["a b"] * 6).verdict == "cannot tell"


def test_a_type_of_entity_or_an_object_seen_twice_widens_the_mean():
    tags = [["B-LOC" if i < 2 else "B-PER"] for i in range(1000)]
    guesses = [["O"] if i % 20 == 19 else each for i, each in enumerate(tags)]
    assert hl.Bootstrap(hl.text.EntityF1(average="macro"))(guesses, tags).low < 0.75
    assert hl.Bootstrap(hl.text.EntityF1(average=None))(guesses, tags)["LOC"].low < 0.4
    without = [["O"]] * 2 + guesses[2:]
    assert hl.Paired(hl.text.EntityF1(average=None))(without, guesses, tags)["LOC"].verdict == "no clear difference"
    truth = [{"boxes": [[0, 0, 9, 9]], "labels": [int(i < 2)]} for i in range(60)]
    found = [{**each, "scores": [0.9]} for each in truth[:-1]] + [{"boxes": [], "labels": [], "scores": []}]
    assert hl.Bootstrap(hl.detection.MAP(), buckets=32)(found, truth)["map"].low < 0.75


def test_the_class_that_labels_lists_is_the_one_that_widens():
    target = np.append(np.arange(1000) % 2, [2, 2])
    low = hl.Bootstrap(hl.AUROC(average=None, labels=[2, 1, 0]))(np.eye(3)[target], target).low
    assert (low < 0.4).tolist() == [True, False, False]


def test_few_labelled_sequences_among_many_count_as_few_in_delongs_method():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(500)[:, None] % 2, 20, axis=1)
    scores = labels + rng.standard_normal((500, 1))
    padded = hl.Bootstrap(hl.AUROC(task="binary", ignore_index=-100))(
        scores, np.where(np.arange(500)[:, None] < 20, labels, -100)
    )
    assert width(padded) > 0.8 * width(hl.Bootstrap(hl.AUROC())(scores[:20, 0], labels[:20, 0]))


def test_a_report_keeps_its_shares_below_1_and_its_counts_above_0():
    target = np.arange(40) // 20
    row = hl.Bootstrap(hl.ClassificationReport())(np.append(1, target[1:]), target)["0"]
    assert (row["recall"].low < 0.76, row["recall"].high < 1, 0 < row["support"].low < 20) == (True, True, True)
    assert f"{row['recall']:.0%}".startswith("95% (")
    with pytest.raises(TypeError, match=r"\.value"):
        row["recall"] * 100


ROWS = np.arange(100.0)


@pytest.mark.parametrize(
    ("metric", "batch", "named", "reason"),
    [
        (hl.Accuracy(), ([1, 0, 1], [1, 1, 1]), {}, "too few independent samples"),
        (hl.MAE(), (ROWS, ROWS**2), {"group": "only"}, "too few independent groups"),
        (hl.MAE(), (ROWS, ROWS + 1), {}, "No sample moves the value"),
        (hl.Accuracy(ignore_index=-1), (ROWS > 0, (ROWS < 2) * 2 - 1), {}, "too few independent samples"),
        (hl.Max(), (ROWS,), {}, "largest or least value"),
        (hl.AUROC(), (ROWS, ROWS == 50), {}, "hangs on one sample"),
        (hl.AUROC(), (ROWS, ROWS < 0), {}, "not a finite number"),
    ],
)
def test_no_interval_comes_with_its_reason(metric, batch, named, reason):
    wrapped = hl.Bootstrap(metric)
    found = wrapped(*batch, **named)
    np.testing.assert_equal(tuple(found), (metric(*batch), math.nan, math.nan))
    assert (reason in found.reason, reason in str(found), reason in str(wrapped)) == (True, True, True)


def test_a_class_without_rows_has_no_interval():
    labels = np.arange(100) % 2
    found = hl.Bootstrap(hl.Recall(average=None, num_classes=3))(labels, labels)
    assert np.isnan(found.low).tolist() == [False, False, True]


class ErrorRate(hl.Accuracy):
    def transform(self, value):
        return 100 * (1 - value)


@pytest.mark.parametrize(
    ("metric", "verdict"),
    [
        (hl.Accuracy(), "b is better"),
        (hl.MAE(), "b is better"),
        (hl.Brier(), "b is better"),
        (ErrorRate(), "b is lower"),
    ],
    ids=repr,
)
def test_the_verdict_knows_which_way_is_better(metric, verdict):
    rng = np.random.default_rng(0)
    target = rng.integers(0, 2, 500)
    worse, better = (np.abs(target - rng.random(500) * noise) for noise in (0.9, 0.6))
    assert hl.Paired(metric)(worse, better, target).verdict == verdict
    swapped = {"b is better": "a is better", "b is lower": "b is higher"}[verdict]
    assert hl.Paired(metric)(better, worse, target).verdict == swapped
    assert hl.Paired(metric)(worse, worse, target).verdict in ("no clear difference", "cannot tell")
    assert hl.Paired(metric)(worse[:2], better[:2], target[:2]).verdict == "cannot tell"


def test_a_transform_leaves_the_bounds_of_its_base_behind():
    preds = (np.arange(1000) >= 8) * 1
    found = hl.Bootstrap(ErrorRate())(preds, np.ones(1000, int))
    assert found.low < 0.8 < 1.2 < found.high
