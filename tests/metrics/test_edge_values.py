"""What every metric gives at the edges, and the limits on the large states."""

import math
import warnings

import numpy as np
import pytest
from oracle import close_to
from sklearn import metrics as sk

import hotloop as hl

pytestmark = pytest.mark.usefixtures("route")

VALUES = [hl.Mean, hl.Sum, hl.Min, hl.Max]
REGRESSION = [hl.MAE, hl.MSE, hl.RMSE, hl.MAPE, hl.MaxError, hl.R2, hl.ExplainedVariance, hl.Pearson, hl.Spearman]
CLASSIFICATION = [hl.Precision, hl.Recall, hl.FBeta, hl.Specificity, hl.BalancedAccuracy, hl.Jaccard, hl.Dice, hl.MCC]
CLASSIFICATION += [hl.CohenKappa, hl.MRR, hl.AUROC, hl.AveragePrecision, hl.ECE, hl.Brier, hl.BinaryCrossEntropy]


@pytest.mark.parametrize("make", [*CLASSIFICATION, *REGRESSION, *VALUES, hl.CosineSimilarity])
def test_nothing_seen_is_nan(make):
    metric, scores = make(), np.full((2, 2), 0.5)
    assert math.isnan(metric.compute())
    batch = [scores] if make in VALUES else [scores, [0, 1] if make in CLASSIFICATION else scores]
    assert math.isnan(metric(*batch, weight=[0, 0]))
    if make in CLASSIFICATION:
        assert math.isnan(make(ignore_index=-100)(scores, [-100, -100]))
    assert type(metric(*batch)) is float


@pytest.mark.parametrize("make", REGRESSION)
@pytest.mark.parametrize("shape", [(1, 20), (40, 3), (40, 20), (300, 600)])
@pytest.mark.parametrize("row", [0, -1])
def test_a_nan_spoils_its_own_output_unless_it_has_no_weight(make, shape, row):
    x, y = np.random.default_rng(0).random((2, *shape))
    clean, without = make(average=None)(x, y), make(average=None)(np.delete(x, row, 0), np.delete(y, row, 0))
    x[row, 1] = clean[1] = math.nan
    assert make(average=None)(x, y) == close_to(clean)
    assert math.isnan(make(average="macro")(x, y))
    assert math.isnan(make(average="micro")(x, y))
    if shape[0] > 1:
        assert make(average=None)(x, y, weight=~np.isnan(x[:, 1])) == close_to(without)


@pytest.mark.parametrize("make", VALUES)
@pytest.mark.parametrize("size", [1, 7, 100])
def test_a_nan_value_stays(make, size):
    metric = make()
    for values in np.ones(size), np.r_[np.ones(size - 1), math.nan], np.ones(size):
        metric.update(values)
    assert math.isnan(metric.compute())
    assert make()([math.nan, -3], weight=[0, 1]) == -3
    assert make()(-math.inf) == -math.inf


def test_values_take_python_numbers_and_no_target():
    scores = hl.MetricSet([hl.Mean(), hl.Sum(), hl.Min(), hl.Max()])
    for value, weight in (1.5, 2), (4, 0.5), (True, 1), (np.float32(3), 1), (2**62, 0), (1.5, 2):
        scores.update(value, weight=weight)
    assert scores.compute() == {"Mean": 12 / 6.5, "Sum": 12, "Min": 1, "Max": 4}
    with pytest.raises(TypeError, match="values alone"):
        scores.update([1.0], [1.0])
    with pytest.raises(TypeError, match="takes a target"):
        hl.MAE().update([1.0])
    with pytest.raises(ValueError, match=r"values is float64 \(2,\)"):
        hl.Mean().update([1.0, 2.0], weight=[1, 2, 3])
    with pytest.raises(ValueError, match="of their own"):
        hl.MetricSet([hl.Mean(), hl.MAE()])


@pytest.mark.parametrize(("make", "score"), [(hl.R2, sk.r2_score), (hl.ExplainedVariance, sk.explained_variance_score)])
def test_constant_targets_and_single_samples_follow_scikit_learn(make, score):
    x, y = np.array([[1.0, 2, 1, 5], [1, 2, 2, 7]]), np.array([[1.0, 1, 1, 5], [1, 1, 1, 8]])
    assert make(average=None)(x, y) == close_to(score(y, x, multioutput="raw_values"))
    assert make(average="weighted")(x, y) == close_to(score(y, x, multioutput="variance_weighted"))
    assert make(average="weighted")(x[:, :3], y[:, :3]) == score(y[:, :3], x[:, :3], multioutput="variance_weighted")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert make()([1.0], [2.0]) == close_to(score([2.0], [1.0]))


@pytest.mark.parametrize("outputs", [1, 40])
def test_r2_keeps_its_digits_at_a_large_mean(outputs):
    x, y = np.random.default_rng(0).integers(0, 100, (2, 3000, outputs))
    assert hl.R2()(x + 1e13, y + 1e13) == close_to(sk.r2_score(y, x))


def test_a_spearman_weight_counts_as_repeats():
    x, y, repeats = np.random.default_rng(0).integers(0, 6, (3, 50))
    assert hl.Spearman()(x, y, weight=repeats) == close_to(hl.Spearman()(x.repeat(repeats), y.repeat(repeats)))
    assert math.isnan(hl.Spearman()([1, 1, 1], [1, 2, 3], weight=[0.1, 0.2, 0.7]))


def test_small_regression_cases():
    assert hl.MAPE()([1.0], [0.0]) == sk.mean_absolute_percentage_error([0.0], [1.0])
    assert hl.PSNR(data_range=1)([0.5], [0.5]) == math.inf
    assert hl.PSNR(data_range=255)(np.uint8([0]), np.uint8([255])) == 0
    assert hl.CosineSimilarity()([[0, 0], [1, 1]], [[1, 1], [-2, -2]]) == close_to(-0.5)
    assert hl.CosineSimilarity(axis=0)([[1, 0, 1], [0, 1, 1]], [[2, 1, -1], [0, 0, -1]], weight=[3, 1, 1]) == 0.4
    with pytest.raises(ValueError, match=r"average=None takes \(samples, outputs\)"):
        hl.MAE(average=None).update(np.ones((2, 2, 2)), np.ones((2, 2, 2)))


@pytest.mark.parametrize(("predicted", "labels"), [([1, 1], [1, 1]), ([0, 0], [0, 1]), ([0, 1], [0, 0]), ([0], [1])])
@pytest.mark.parametrize("weight", [None, 0.1])
def test_agreement_with_a_constant_side_follows_scikit_learn(predicted, labels, weight):
    weight = weight and [weight] * len(labels)
    scores = hl.MetricSet([hl.MCC(), hl.CohenKappa(), hl.BalancedAccuracy()])(predicted, labels, weight=weight)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        oracles = sk.matthews_corrcoef, sk.cohen_kappa_score, sk.balanced_accuracy_score
        assert list(scores.values()) == close_to([score(labels, predicted, sample_weight=weight) for score in oracles])


@pytest.mark.filterwarnings("ignore:.*held NaN")
def test_a_nan_row_predicts_a_class_of_its_own():
    scores, labels, predicted = np.eye(3)[[0, 1, 1, 2, 0]], [0, 1, 2, 2, 0], [0, 1, 1, 2, 3]
    scores[4, 1] = math.nan
    assert hl.MCC()(scores, labels) == close_to(sk.matthews_corrcoef(labels, predicted))
    assert hl.CohenKappa()(scores, labels) == close_to(sk.cohen_kappa_score(labels, predicted))
    assert hl.ConfusionMatrix()(scores, labels).tolist() == sk.confusion_matrix(labels, predicted)[:3, :3].tolist()
    assert hl.Precision(average="micro")(scores, labels) == 0.6
    assert hl.MRR()(scores, labels) == close_to((3 + 1 / 3) / 5)
    assert hl.MRR(task="multilabel")(scores, np.eye(3)[labels]) == close_to((3 + 1 / 3) / 5)
    for make in hl.Brier, hl.ECE:
        assert math.isnan(make()(scores, labels))
        assert math.isnan(make(from_logits=True)(scores, labels))
        assert math.isnan(make(from_logits=True)([[math.inf, 0.0, 0.0]], [1]))
        assert math.isnan(make()([math.nan], [1]))


def test_ignored_labels_are_no_negatives():
    predicted, target = [[1, 0], [0, 0], [0, 1]], [[0, 0], [-1, 0], [0, -1]]
    options = {"task": "multilabel", "ignore_index": -1}
    assert hl.Specificity(average=None, **options)(predicted, target).tolist() == [0.5, 1]
    assert hl.ConfusionMatrix(**options)(predicted, target).tolist() == [[[1, 1], [0, 0]], [[2, 0], [0, 0]]]
    assert hl.MRR(**options)([[0.9, 0.5, 0.1], [0.3, 0.2, 0.1]], [[-1, 0, 1], [0, 0, 0]]) == 0.25


def test_a_confusion_matrix_grows_with_its_labels_and_counts_in_integers():
    matrix = hl.ConfusionMatrix()
    assert matrix.compute().tolist() == [[0, 0], [0, 0]]
    matrix.update([0, 1], [1, 1])
    matrix.update([3], [0])
    assert matrix.compute().dtype == np.int64
    matrix.update([2], [2], weight=[0.5])
    assert matrix.compute().tolist() == [[0, 0, 0, 1], [1, 1, 0, 0], [0, 0, 0.5, 0], [0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("attempt", "remedy"),
    [
        (lambda: hl.ConfusionMatrix(num_classes=128_000), "at most 8,192 classes"),
        (lambda: hl.ConfusionMatrix().update(np.ones((1, 8193), np.float32), [0]), "at most 8,192 classes"),
        (lambda: hl.ConfusionMatrix().update([0], [8192]), "at most 8,192 classes"),
        (lambda: hl.ConfusionMatrix().update([8192], [0]), "at most 8,192 classes"),
        (lambda: hl.AUROC(bins=1000).update(np.ones((1, 128_000), np.float32), [0]), "fewer bins"),
        (lambda: hl.AUROC(bins=10).update([2.0], [1]), "from_logits=True"),
        (lambda: hl.AUROC(bins=10).update([[2.0, -1.0]], [1]), "from_logits=True"),
        (lambda: hl.AUROC(bins=10, task="multilabel").update([[2.0, 0.0]], [[1, 0]]), "from_logits=True"),
        (lambda: hl.Brier().update([[0.5, -0.5, 1.0]], [0]), "by Brier"),
        (lambda: hl.ECE().update([[-0.5, -2.0]], [0]), "by ECE"),
        (lambda: hl.AUROC().update([1, 0], [1, 0]), "needs a float score"),
        (lambda: hl.AUROC(task="multilabel").update([[1, 0]], [[1, 0]]), "needs a float score"),
        (lambda: hl.MRR().update([0.5], [1]), "needs a float score for each class"),
        (lambda: hl.MCC(task="multilabel").update([[2, 0]], [[1, 0]]), "only 0 and 1"),
        (lambda: hl.CosineSimilarity().update(1.0, 1.0), "vectors along axis"),
        (lambda: hl.FBeta(beta=-1), "above 0"),
        (lambda: hl.ECE(bins=0), "bins must be from 1"),
        (lambda: hl.PSNR(data_range=math.nan), "above 0"),
        (lambda: hl.Window(hl.Mean(), 0), "n must be from 1"),
    ],
)
def test_bad_input_names_its_remedy(attempt, remedy):
    with pytest.raises(ValueError, match=remedy):
        attempt()


def test_a_vocabulary_costs_macro_f1_little_memory():
    metric = hl.F1(average="macro")
    metric.update(np.zeros((2, 128_000), np.float32), [5, 127_999])
    assert np.array(metric.state_dict()["state"]["counts"]).nbytes == 128_000 * 24


@pytest.mark.parametrize(("make", "score"), [(hl.MCC, sk.matthews_corrcoef), (hl.CohenKappa, sk.cohen_kappa_score)])
def test_agreement_does_not_depend_on_the_scale_of_the_weights(make, score):
    preds, target = [1, 1, 0, 1], [1, 1, 0, 0]
    assert make()(preds, target, weight=[1e-200] * 4) == close_to(score(target, preds))


def test_beta_may_be_0():
    assert hl.FBeta(beta=0)([1, 1, 0], [1, 0, 0]) == sk.fbeta_score([1, 0, 0], [1, 1, 0], beta=0)


def test_a_number_weighs_a_single_value_of_any_shape():
    mean = hl.Mean()
    for loss, weight in (np.array([1.0]), 3), (np.array([[5.0]]), 1), (np.array([2.0]), 4):
        mean.update(loss, weight=weight)
    assert mean.compute() == 2
    with pytest.raises(ValueError, match="Nothing is broadcast"):
        mean.update(np.ones(2), weight=3)
