"""How shapes and dtypes are read, and what bad input gets."""

import itertools

import numpy as np
import pytest
from bad_batches import BAD_BATCHES, SCORES
from oracle import close_to
from streams import FLOATS, INTEGERS

import hotloop as hl

pytestmark = pytest.mark.usefixtures("route")


@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize(("preds_tail", "target_tail", "weight_tail"), list(itertools.product([(), (1,)], repeat=3)))
def test_a_column_pairs_with_a_vector(rows, preds_tail, target_tail, weight_tail):
    x, y, w = np.array([0.9, 0.2, 0.7])[:rows], np.array([1, 1, 0])[:rows], np.array([1.0, 2, 4])[:rows]
    preds, target, weight = x.reshape(-1, *preds_tail), y.reshape(-1, *target_tail), w.reshape(-1, *weight_tail)
    squared = np.average((x - y) ** 2, weights=w)
    assert hl.MSE()(preds, target, weight=weight) == close_to(squared)
    assert hl.RMSE()(preds, target, weight=weight) == close_to(squared**0.5)
    assert hl.Accuracy()(preds, target, weight=weight) == close_to(1 / w.sum())
    assert hl.Accuracy()(preds > 0.5, target, weight=weight) == close_to(1 / w.sum())
    assert hl.Accuracy()(np.stack([1 - x, x], 1), target, weight=weight) == close_to(1 / w.sum())


def test_single_rows_and_scalars():
    assert hl.Accuracy()(SCORES[0], 1) == hl.Accuracy()(3, 3) == hl.Accuracy()(0.9, True) == 1
    assert hl.MAE()(1.5, 4) == 2.5


def test_segmentation_maps_with_or_without_a_channel_axis_on_the_target():
    scores = np.random.default_rng(0).normal(size=(2, 3, 4, 5))
    assert hl.Accuracy(axis=1)(scores, scores.argmax(1)) == 1
    assert hl.Accuracy(axis=1)(scores, scores.argmax(1)[:, None]) == 1
    assert hl.Accuracy(axis=1, from_logits=True)(scores[:, :1], scores[:, 0] > 0) == 1
    assert hl.Accuracy(axis=0)(scores, scores.argmax(0)) == 1


def test_float_predicted_labels_need_the_task():
    assert hl.Accuracy(task="multiclass")([0.0, 2.0], [0, 1]) == 0.5


def test_a_metric_reads_each_batch_as_a_new_one_would():
    """The C++ core reuses plans, so it must tell apart all that Python does."""
    rng = np.random.default_rng(0)
    shapes = [shape for ndim in range(4) for shape in itertools.product((1, 2, 3), repeat=ndim)]

    def outcome(metric, preds, target, weight):
        try:
            return repr(metric(preds, target, weight=weight))
        except (ValueError, TypeError) as error:
            return str(error)

    for make in (hl.Accuracy, lambda: hl.Accuracy(axis=1, task="binary"), hl.MSE):
        used = make()
        for shape, _ in itertools.product(shapes, range(25)):
            near = [other for other in shapes if abs(len(other) - len(shape)) <= 1]
            target_shape = [shape, shape[:-1], (*shape, 1), near[rng.integers(len(near))]][rng.integers(4)]
            weight_shape = [target_shape, target_shape[:1], near[rng.integers(len(near))]][rng.integers(3)]
            batch = rng.random(shape), rng.integers(0, 2, target_shape), rng.random(weight_shape)
            assert outcome(used, *batch) == outcome(make(), *batch)


@pytest.mark.parametrize(("make", "options", "batch", "message"), BAD_BATCHES)
def test_bad_input_is_explained_and_adds_nothing(make, options, batch, message):
    metric = make(**options)
    before = metric.state_dict()
    for add in (metric.update, metric):
        with pytest.raises((ValueError, TypeError), match=message):
            add(*batch[:2], weight=batch[2] if len(batch) > 2 else None)
    assert metric.state_dict() == before


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS], ids=str)
@pytest.mark.parametrize("rows", [1, 9, 300, 100_000])
def test_a_bad_label_is_found_in_any_dtype_and_place(dtype, rows):
    scores = np.zeros((rows, 5), np.float32)
    for place, bad in itertools.product({0, rows // 2, rows - 1}, [5, -100]):
        labels = np.where(np.arange(rows) == place, bad, 4).astype(dtype)
        # An unsigned -100 is a large label, and not ignore_index.
        with pytest.raises(ValueError, match="outside 0 to 4"):
            hl.Accuracy(ignore_index=-100 if dtype.kind == "u" else 156).update(scores, labels)


@pytest.mark.parametrize("rows", [2, 200_000])
def test_a_batch_that_one_member_refuses_changes_no_member(rows):
    members = hl.MetricSet({"hits": hl.Accuracy(ignore_index=7), "loss": hl.CrossEntropy()})
    scores, labels = np.full((rows, 2), 0.5), np.zeros(rows, int)
    members.update(scores, labels)
    before = members.state_dict()
    scores[-1] = 3
    with pytest.raises(ValueError, match=r"by CrossEntropy\..*from_logits"):
        members.update(scores, labels)
    assert members.state_dict() == before


@pytest.mark.parametrize("make", [hl.RMSE, lambda: hl.F1(task="multilabel", average="macro")])
def test_the_number_of_columns_is_fixed_until_reset(make):
    two, three = np.ones((4, 2), int), np.ones((4, 3), int)
    metric, other, loaded = make(), make(), make()
    metric.update(two, two)
    other.update(three, three)
    loaded.load_state_dict(metric.state_dict())
    for fixed in (metric, loaded, make().merge(metric)):
        with pytest.raises(ValueError, match=r"rows of 2 .* now gets 3"):
            fixed.update(three, three)
        with pytest.raises(ValueError, match=r"rows of 2 .* now gets 3"):
            fixed.merge(other)
    metric.reset()
    assert metric(three, three) == other.compute()


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (hl.Accuracy, {"task": "binray"}),
        (hl.Accuracy, {"threshold": 1.5}),
        (hl.Accuracy, {"threshold": "half"}),
        (hl.Accuracy, {"num_classes": 10**12}),
        (hl.Accuracy, {"num_classes": 3, "task": "binary"}),
        (hl.Accuracy, {"ignore_index": 0.5}),
        (hl.Accuracy, {"from_logits": "no"}),
        (hl.TopKAccuracy, {"k": 0}),
        (hl.TopKAccuracy, {"k": True}),
        (hl.F1, {"average": "samples"}),
        (hl.F1, {"num_classes": 3}),
        (hl.F1, {"task": "multilabel"}),
    ],
)
def test_a_bad_option_is_named(make, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        make(**options)
