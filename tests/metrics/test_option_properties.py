"""Seeded data against scikit-learn or a plain loop, over batch splits, layouts, merges, saving and loading."""

import copy
import json
import math
import pickle

import numpy as np
import pytest
from class_options import POINTS, ZERO_DIVISIONS, best_point, over_samples, point_at, random_ratios, some_classes
from routes import HOST_ROUTES
from scipy import special
from sklearn import metrics as sk
from streams import pick, streamed

import hotloop as hl

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.filterwarnings("ignore:invalid value")]
AVERAGES = ["micro", "macro", "weighted", None]


def seeded(seeds):
    """These options add no kernel, so the seeds take the routes in turn. Triton gets one more."""
    cases = [(HOST_ROUTES[-(seed % len(HOST_ROUTES))], seed) for seed in range(seeds)]
    cases.append(pytest.param("triton", seeds, marks=pytest.mark.triton))
    return pytest.mark.parametrize(("route", "seed"), cases, indirect=["route"])


def check(rng, metric, right, *batch):
    loaded = copy.deepcopy(metric)
    value = streamed(rng, metric, *batch)
    loaded.load_state_dict(json.loads(json.dumps(metric.state_dict())))
    for each in value, pickle.loads(pickle.dumps(loaded)).compute():
        if isinstance(right, dict):
            assert list(each) == list(right)
        for got, wanted in (
            zip(each.values(), right.values(), strict=True) if isinstance(right, dict) else [(each, right)]
        ):
            assert got == pytest.approx(wanted, rel=1e-9, abs=1e-12, nan_ok=True), repr(metric)


def weights(rng, shape):
    weight = rng.integers(0, 9, shape) / 4
    weight[:2] = 1
    return weight


def labels_of(rng, shape, classes):
    """Each sample lacks some classes."""
    return rng.integers(0, rng.integers(1, classes + 1, (shape[0], *[1] * (len(shape) - 1))), shape)


@seeded(8)
def test_labels_zero_division_kappa_and_the_report(route, seed):
    rng = np.random.default_rng(seed)
    classes = pick(rng, [2, 4, 7])
    said, true, weight = *labels_of(rng, (2, 25), classes), pick(rng, [None, weights(rng, 25)])
    said[0], batch = 1 - min(true[0], 1), (said, true, weight)
    for make, score in random_ratios(
        rng, classes, AVERAGES + ["binary"] * (classes == 2), 3 if route == "triton" else 20
    ):
        check(rng, make(num_classes=classes), score(true, said, sample_weight=weight), *batch)
    for how in "linear", "quadratic":
        right = sk.cohen_kappa_score(true, said, weights=how, labels=range(classes), sample_weight=weight)
        check(rng, hl.CohenKappa(weights=how), right, *batch)
    for labels in None, some_classes(rng, classes), list(range(classes))[::-1]:
        options = {"labels": labels, "zero_division": pick(rng, ZERO_DIVISIONS)}
        right = sk.classification_report(true, said, sample_weight=weight, output_dict=True, **options)
        check(rng, hl.ClassificationReport(**options), right, *batch)


@seeded(8)
def test_several_labels_a_row_with_their_own_thresholds(route, seed):
    rng = np.random.default_rng(seed)
    labels, from_logits = 600 if seed == 2 else 4, bool(seed % 2)
    chances, cuts = rng.integers(1, 16, (20, labels)) / 16, rng.integers(1, 16, labels) / 16 + 0.01
    true, weight = (rng.random(chances.shape) < 0.3) * 1, pick(rng, [None, weights(rng, 20)])
    scale = special.logit if from_logits else np.asarray
    cut = pick(rng, [{}, {"threshold": cuts}, {"min_score": scale(cuts)}]) if route != "triton" else {"threshold": cuts}
    said, batch = (chances > (cuts if cut else 0.5)) * 1, (scale(chances).astype(np.float32), true, weight)
    shared = {"task": "multilabel", "from_logits": from_logits, **cut}
    for make, score in random_ratios(rng, labels, [*AVERAGES, "samples", "samples"], 14):
        check(rng, make(**shared), score(true, said, sample_weight=weight), *batch)
    check(rng, hl.Accuracy(**shared), sk.accuracy_score(true, said, sample_weight=weight), *batch)
    check(rng, hl.ConfusionMatrix(**shared), sk.multilabel_confusion_matrix(true, said, sample_weight=weight), *batch)
    options = {"labels": some_classes(rng, labels), "zero_division": pick(rng, ZERO_DIVISIONS)}
    right = sk.classification_report(true, said, sample_weight=weight, output_dict=True, **options)
    check(rng, hl.ClassificationReport(**shared, **options), right, *batch)


def samples_and_weights(rng, seed):
    """Small and large samples, which take different paths; and no weight, one for each sample, or for each row."""
    shape = (5, *pick(rng, [[(7,), (3, 4), (2,)], [(24, 25), (700,)]][seed % 2]))
    by_sample, by_row = [(None, None), (weights(rng, 5), None), (None, weights(rng, shape))][seed % 3]
    return shape, by_sample, by_row, by_row if by_sample is None else by_sample


@seeded(12)
def test_the_mean_over_images_and_sequences(route, seed):
    rng = np.random.default_rng(seed)
    classes, (shape, by_sample, by_row, weight) = pick(rng, [2, 5]), samples_and_weights(rng, seed)
    true, logits = labels_of(rng, shape, classes), rng.normal(size=(*shape, classes))
    logits += 9 * np.eye(classes)[labels_of(rng, shape, classes)]
    said, counted = logits.argmax(-1), rng.random(shape) < 0.8
    counted[0], counted[-1] = True, False
    target, axis = np.where(counted, true, -100), pick(rng, [1, -1])
    scores, shared = np.moveaxis(logits, -1, axis), {"per_sample": True, "ignore_index": -100, "axis": axis}

    def right(score, *arrays):
        return over_samples(score, by_sample, by_row, counted, *arrays)

    for make, score in random_ratios(rng, classes, AVERAGES + ["binary"] * (classes == 2), 8):
        preds = scores if make.keywords["average"] is None else pick(rng, [scores, said])
        check(rng, make(**shared), right(score, true, said), preds, target, weight)
    check(rng, hl.Accuracy(**shared), right(sk.accuracy_score, true, said), pick(rng, [scores, said]), target, weight)
    losses = -np.take_along_axis(special.log_softmax(logits, -1), true[..., None], -1)[..., 0]
    in_top_2 = (np.argsort(-logits)[..., :2] == true[..., None]).any(-1)

    def average(values, sample_weight):
        return np.average(values, weights=sample_weight)

    check(rng, hl.TopKAccuracy(**shared), right(average, in_top_2), scores, target, weight)
    check(rng, hl.CrossEntropy(**shared), right(average, losses), special.softmax(scores, axis), target, weight)
    perplexity = right(lambda *rows, **w: math.exp(average(*rows, **w)), losses)
    check(rng, hl.Perplexity(from_logits=True, **shared), perplexity, scores, target, weight)


@seeded(6)
def test_the_mean_over_images_of_masks_and_of_psnr(route, seed):
    rng = np.random.default_rng(seed)
    shape, by_sample, by_row, weight = samples_and_weights(rng, seed)
    counted, (x, y) = np.ones(shape, bool), rng.integers(256, size=(2, *shape)).astype(np.uint8)

    def psnr(x, y, sample_weight):
        return 10 * np.log10(255**2 / sk.mean_squared_error(x * 1.0, y * 1.0, sample_weight=sample_weight))

    check(
        rng,
        hl.PSNR(data_range=255, per_sample=True),
        over_samples(psnr, by_sample, by_row, counted, x, y),
        x,
        y,
        weight,
    )
    true, chances = labels_of(rng, (*shape, 3), 2), labels_of(rng, (*shape, 3), 2) * rng.random((*shape, 3))
    batch = np.moveaxis(chances, -1, 1), np.moveaxis(true, -1, 1), weight
    for make, score in random_ratios(rng, 3, AVERAGES, 6):
        right = over_samples(score, by_sample, by_row, counted, true, (chances > 0.5) * 1)
        cut = pick(rng, [0.5, [0.5] * 3])
        check(rng, make(task="multilabel", axis=1, per_sample=True, threshold=cut), right, *batch)


@seeded(4)
def test_a_weight_for_each_image_or_sequence(route, seed):
    rng = np.random.default_rng(seed)
    chances, true, weight = rng.dirichlet(np.ones(3), (6, 6, 4)), rng.integers(3, size=(6, 6, 4)), weights(rng, 6)
    flat, spread = chances.reshape(-1, 3), weight.repeat(24)
    right = {
        "F1": sk.f1_score(true.ravel(), flat.argmax(1), average="macro", sample_weight=spread),
        "CrossEntropy": sk.log_loss(true.ravel(), flat, sample_weight=spread),
        "AUROC": sk.roc_auc_score(true.ravel(), flat, multi_class="ovr", sample_weight=spread),
    }
    metric = hl.MetricSet([hl.F1(average="macro", axis=1), hl.CrossEntropy(axis=1), hl.AUROC(axis=1)])
    check(rng, metric, right, np.moveaxis(chances, -1, 1), true, weight.reshape(pick(rng, [-1, (-1, 1, 1)])))


@seeded(4)
def test_soft_binary_targets(route, seed):
    rng = np.random.default_rng(seed)
    logits, target, weight = rng.normal(size=(30, 3)) * 3, rng.integers(5, size=(30, 3)) / 4, weights(rng, 30)
    chances, counted = special.expit(logits), rng.random((30, 3)) < 0.8
    losses = -target * np.log(chances) - (1 - target) * np.log1p(-chances)
    right = np.average(losses, weights=weight[:, None] * counted)
    for from_logits in False, True:
        options = {"task": pick(rng, ["binary", "multilabel"]), "from_logits": from_logits, "ignore_index": -1}
        batch = logits if from_logits else chances, np.where(counted, target, -1), weight
        check(rng, hl.BinaryCrossEntropy(soft_targets=True, **options), right, *batch)


@seeded(6)
def test_bits_per_byte(route, seed):
    rng = np.random.default_rng(seed)
    logits, target, token_bytes = rng.normal(size=(8, 5, 11)), rng.integers(11, size=(8, 5)), rng.integers(1, 6, 11)
    counted, weight = rng.random((8, 5)) < 0.8, [None, weights(rng, 8), weights(rng, (8, 5))][seed % 3]
    counted[3], lengths = False, token_bytes[target]
    each = counted * (1 if weight is None else weight.reshape(8, -1))
    bits = -np.log2(np.take_along_axis(special.softmax(logits, -1), target[..., None], -1)[..., 0])
    by_sequence = np.where(counted.any(1), (lengths * counted).sum(1), 9)
    for num_bytes in [lengths] + [by_sequence] * (seed % 3 < 2):
        here, there, loaded = (hl.BitsPerByte(from_logits=True, ignore_index=-100) for _ in range(3))
        for metric, part in (here, slice(3)), (there, slice(3, 3)), (there, slice(3, 8)):
            own = None if weight is None else weight[part]
            metric.update(logits[part], np.where(counted, target, -100)[part], weight=own, num_bytes=num_bytes[part])
        loaded.load_state_dict(json.loads(json.dumps(there.state_dict())))
        assert here.merge(loaded).compute() == pytest.approx((bits * each).sum() / (lengths * each).sum(), 1e-10)
    by_id = hl.BitsPerByte(from_logits=True, ignore_index=-100, token_bytes=token_bytes)
    check(rng, by_id, (bits * each).sum() / (lengths * each).sum(), logits, np.where(counted, target, -100), weight)


@seeded(8)
def test_operating_points_and_partial_areas(route, seed):
    rng = np.random.default_rng(seed)
    true, weight = rng.random((40, 3)) < 0.4, pick(rng, [None, weights(rng, 40)])
    true[0], true[1], each = True, False, np.ones(40) if weight is None else weight
    logits = (rng.normal(size=(40, 3)) + true).round(1).astype(np.float32)  # with ties
    options, bins = {"task": "multilabel", "from_logits": bool(seed % 2)}, 7 if seed % 4 > 1 else None
    scores = logits if options["from_logits"] else special.expit(logits)
    order = np.ceil(special.expit(logits.astype(float)) * bins) if bins else scores
    for make, goal, floor in POINTS:
        right = np.array([best_point(goal, *column, each, **floor) for column in zip(true.T, order.T, strict=True)])
        metric = make(average=None, bins=bins, **options)
        check(rng, metric, right, scores, true, weight)
        if route == "triton":
            continue
        check(rng, make(bins=bins, labels=[2, 0], **options), right[[2, 0]].mean(), scores, true, weight)
        # Each label's threshold gives its point again, alone and in a list.
        again = {"precision": hl.Precision, "recall": hl.Recall, "specificity": hl.Specificity, "f1": hl.F1}[goal]
        cuts = metric.threshold()
        assert again(average=None, threshold=cuts, **options)(scores, true, weight=weight) == pytest.approx(right)
        alone = make(bins=bins, from_logits=options["from_logits"])
        assert alone(scores[:, 0], true[:, 0], weight=weight) == pytest.approx(right[0])
        point = again(threshold=alone.threshold(), from_logits=options["from_logits"])
        assert point(scores[:, 0], true[:, 0], weight=weight) == pytest.approx(right[0])
        if not bins and right[0]:
            reached = point_at(true[:, 0], scores[:, 0] >= float(alone.threshold()), each)
            assert all(reached[name] >= at for name, at in (floor | {goal: right[0] - 1e-12}).items())
    for most in 0.05, 0.3, 1:
        right = sk.roc_auc_score(true, order, max_fpr=most, sample_weight=weight)
        metric = hl.AUROC(max_fpr=most, bins=bins, **options)
        check(rng, metric, right, scores, true, weight)
        exact = sk.roc_auc_score(true, scores, max_fpr=most, sample_weight=weight)
        assert abs(metric.compute() - exact) <= metric.error_bound() + 1e-12
