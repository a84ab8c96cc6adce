"""Random data, dtypes, strides, batches, merges and threads, against scikit-learn and SciPy."""

import warnings

import numpy as np
import oracle
import pytest
import tables
from routes import on_every_route, on_triton
from scipy import special
from sklearn import metrics as sk
from streams import FLOATS, INTEGERS, label_dtype, pick, random_weight, streamed, wide

import hotloop as hl

pytestmark = pytest.mark.usefixtures("route")

# Around each vector width, and each place where the kernels change their method.
CLASSES = [2, 3, 4, 5, 7, 8, 9, 10, 15, 16, 17, 31, 32, 33, 40, 41, 63, 64, 65, 100, 256, 257, 384, 385, 512, 513]
CLASSES += [1024, 1025, 2047, 2048, 2049, 2070, 4200, 32768, 50257]


def row_shape(rng, most):
    most = most // 16 if on_triton() else most
    rows = int(np.exp(rng.uniform(np.log(3), np.log(max(most, 4)))))
    inner = pick(rng, [(), (), (), (1,), (3,), (20,), (2, 5)])
    return (rows // int(np.prod(inner)) + 2, *inner) if np.prod(inner) < rows else (rows,)


def with_ignored(rng, labels):
    """Returns the target, ignore_index, and which of the flattened rows count."""
    if rng.random() < 0.6:
        return labels.astype(label_dtype(rng, labels)), None, np.ones(labels.size, bool)
    ignore_index = pick(rng, [-100, -1, int(labels.max()) + 100])
    kept = rng.random(labels.shape) < 0.7
    kept[:2] = True
    target = np.where(kept, labels, ignore_index)
    return target.astype(label_dtype(rng, target)), ignore_index, kept.ravel()


def kept_weight(weight, kept):
    return None if weight is None else wide(weight).ravel()[kept]


RIGHT_VALUES = {}  # each route makes the same draws, and the oracles take most of the time


def check(rng, table, preds, target, weight, float64):
    """Streams a random choice of the table's (metric, right value) rows as one set."""
    chance, draw = min(pick(rng, [1, 4, 16]) / len(table), 0.6), rng.random()
    names = [name for name in table if rng.random() < chance] or [pick(rng, list(table))]
    values = streamed(rng, hl.MetricSet({name: table[name][0] for name in names}), preds, target, weight)
    for name in names:
        key = draw, name, preds.shape
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a class is absent, or that there are many
            right = RIGHT_VALUES[key] = RIGHT_VALUES[key] if key in RIGHT_VALUES else table[name][1]()
        assert np.shape(values[name]) == np.shape(right), name
        exact = float64 or not name.endswith(", near")
        np.testing.assert_allclose(values[name], right, *((1e-10, 1e-14) if exact else (1e-6, 1e-6)), err_msg=name)


@on_every_route(5 * len(CLASSES))
def test_class_scores(seed):
    rng = np.random.default_rng(seed)
    classes, dtype = CLASSES[seed % len(CLASSES)], pick(rng, FLOATS)
    rows = row_shape(rng, min(400_000 // classes, 40_000))
    labels = rng.integers(0, classes, rows)
    logits = rng.normal(size=(*rows, classes)) * pick(rng, [0.1, 1, 8]) + pick(rng, [0, 0, -30, 1000])
    logits = np.round(logits) if rng.random() < 0.3 else logits  # many ties
    own = logits.max(-1) - rng.integers(-1, 2, rows) * logits.std() / 2
    logits[rng.random(logits.shape) < pick(rng, [0, 0, 0.5])] = -np.inf
    np.put_along_axis(logits, labels[..., None], own[..., None], -1)
    from_logits = bool(rng.random() < 0.7)
    preds = (logits if from_logits else special.softmax(logits, -1) * 0.999 + 1e-3 / classes + 1e-6).astype(dtype)
    target, ignore_index, kept = with_ignored(rng, labels)
    weight = random_weight(rng, rows)
    axis, k = int(rng.integers(1, len(rows) + 1)), int(rng.integers(2, 7))

    scores, y, w = wide(preds).reshape(-1, classes)[kept], labels.ravel()[kept], kept_weight(weight, kept)
    loss = oracle.logit_loss(scores, y, w) if from_logits else oracle.probability_loss(np.minimum(scores, 1), y, w)
    options = {"axis": axis, "ignore_index": ignore_index, "from_logits": from_logits}
    table = {
        **tables.of_class_scores(options, scores, y, w, k),
        "loss, near": (hl.CrossEntropy(**options), lambda: loss),
        "exp loss, near": (hl.Perplexity(**options), lambda: np.exp(loss)),
    }
    check(rng, table, np.moveaxis(preds, -1, axis), target, weight, dtype == np.float64)


@on_every_route(40)
def test_predicted_labels(seed):
    rng = np.random.default_rng(seed)
    classes, rows = pick(rng, [2, 2, 3, 10, 300, 70_000]), row_shape(rng, 80_000)
    labels = rng.integers(0, classes, rows)
    predicted = np.where(rng.random(rows) < 0.5, labels, rng.integers(0, classes, rows))
    target, ignore_index, kept = with_ignored(rng, labels)
    preds = np.where(kept.reshape(rows), predicted, -7)
    weight = random_weight(rng, rows)

    p, y, w = predicted.ravel()[kept], labels.ravel()[kept], kept_weight(weight, kept)
    options = {"ignore_index": ignore_index, "num_classes": pick(rng, [None, classes])}
    listed = options["num_classes"] or max(p.max(), y.max(), 1) + 1
    table = tables.of_predictions(options, p, y, w, listed)
    check(rng, table, preds.astype(pick(rng, [np.int32, np.int64])), target, weight, True)


@on_every_route(40)
def test_binary_scores(seed):
    rng = np.random.default_rng(seed)
    rows, dtype, from_logits = row_shape(rng, 80_000), pick(rng, FLOATS), bool(rng.random() < 0.5)
    labels = rng.integers(0, 2, rows)
    logits = np.clip(rng.normal(size=rows) + labels - 0.5, -4, 4)
    preds = (logits if from_logits else special.expit(logits)).astype(dtype)
    target, ignore_index, kept = with_ignored(rng, labels)
    weight, threshold = random_weight(rng, rows), pick(rng, [0.5, 0.3, 0.75])

    chance = (special.expit(wide(preds)) if from_logits else wide(preds)).ravel()[kept]
    p, y, w = (chance > threshold).astype(int), labels.ravel()[kept], kept_weight(weight, kept)
    shared = {"ignore_index": ignore_index, "from_logits": from_logits, "task": "binary" if len(rows) > 1 else None}
    table = {
        **tables.of_predictions({**shared, "threshold": threshold}, p, y, w, 2),
        **tables.of_yes_or_no(shared, wide(preds).reshape(-1, 1)[kept], chance[:, None], y[:, None], w),
        "loss": (hl.CrossEntropy(**shared), lambda: sk.log_loss(y, chance, labels=[0, 1], sample_weight=w)),
    }
    check(rng, table, preds, target, weight, True)


@on_every_route(60)
def test_multilabel(seed):
    rng = np.random.default_rng(seed)
    width = pick(rng, [2, 5, 23, 24, 100, 300])
    rows = row_shape(rng, 100_000 // width)
    labels = (rng.random((*rows, width)) < rng.random(width) - 0.1).astype(int)
    predicted = labels ^ (rng.random(labels.shape) < 0.5 / width)
    has_scores, from_logits = bool(seed % 3), bool(seed % 2)
    logits = (predicted - 0.5) * rng.uniform(0.2, 6, labels.shape)
    scores = (logits if from_logits else special.expit(logits)).astype(pick(rng, FLOATS))
    preds = scores if has_scores else predicted.astype(pick(rng, INTEGERS))
    weight, axis = random_weight(rng, rows), int(rng.integers(1, len(rows) + 1))

    p, y, w = predicted.reshape(-1, width), labels.reshape(-1, width), kept_weight(weight, ...)
    options, x = {"task": "multilabel", "axis": axis, "from_logits": from_logits}, wide(scores).reshape(-1, width)
    table = tables.of_predictions(options, p, y, w, width)
    if has_scores:
        table |= tables.of_yes_or_no(options, x, special.expit(x) if from_logits else x, y, w)
        table["MRR"] = hl.MRR(**options), lambda: oracle.reciprocal_rank(x, y, w, width)
    target = labels.astype(label_dtype(rng, labels))
    check(rng, table, np.moveaxis(preds, -1, axis), np.moveaxis(target, -1, axis), weight, True)


@on_every_route(24)
def test_one_hot_and_soft_targets(seed):
    rng = np.random.default_rng(seed)
    classes, dtype, from_logits = pick(rng, [2, 3, 10, 100, 257, 600]), pick(rng, FLOATS), bool(seed % 2)
    rows = row_shape(rng, 60_000 // classes)
    logits = rng.normal(size=(*rows, classes))
    preds = (logits if from_logits else special.softmax(logits, -1)).astype(dtype)
    soft = special.softmax(logits + rng.normal(size=logits.shape), -1)
    target = soft.astype(pick(rng, FLOATS)) if seed % 4 < 2 else np.eye(classes, dtype=np.uint8)[soft.argmax(-1)]
    weight, axis = random_weight(rng, rows), int(rng.integers(1, len(rows) + 1))

    scores, t, w = wide(preds).reshape(-1, classes), wide(target).reshape(-1, classes), kept_weight(weight, ...)
    log_chance = special.log_softmax(scores, 1) if from_logits else np.log(scores)
    options = {"task": "multiclass", "axis": axis, "from_logits": from_logits}
    table = {
        **tables.of_class_scores(options, scores, t.argmax(1), w, 2),
        "loss, near": (hl.CrossEntropy(**options), lambda: np.average(-(t * log_chance).sum(1), weights=w)),
    }
    check(rng, table, np.moveaxis(preds, -1, axis), np.moveaxis(target, -1, axis), weight, dtype == np.float64)


@on_every_route(100)
def test_regression(seed):
    rng = np.random.default_rng(seed)
    inner = pick(rng, [(), (), (), (1,), (2,), (10,), (17,), (256,), (257,), (1100,), (17_000,), (3, 5)])
    shape = (row_shape(rng, 300_000 // np.prod(inner))[0] + 2, *inner)
    truth = rng.normal(size=shape) * 12 + 100
    preds = np.clip(truth + rng.normal(size=shape) * 6, 0, 127).astype(pick(rng, FLOATS * 3 + INTEGERS))
    target = np.clip(truth, 0, 127).astype(preds.dtype if rng.random() < 0.5 else pick(rng, FLOATS * 3 + INTEGERS))
    weight = random_weight(rng, pick(rng, [shape, shape[:1]]))

    w = None if weight is None else np.broadcast_to(wide(weight).T, shape[::-1]).T
    check(rng, tables.of_pairs(wide(preds), wide(target), w), preds, target, weight, True)


@on_every_route(30)
def test_plain_values(seed):
    rng = np.random.default_rng(seed)
    shape = row_shape(rng, 300_000)
    values = np.clip(rng.normal(size=shape) * 12 + pick(rng, [-60, 60]), -127, 127)
    values = values.astype(pick(rng, FLOATS * 2 + INTEGERS[:4]))
    weight = random_weight(rng, pick(rng, [shape, shape[:1]]))
    w = None if weight is None else np.broadcast_to(wide(weight).T, shape[::-1]).T
    check(rng, tables.of_values(wide(values), w), values, None, weight, True)
