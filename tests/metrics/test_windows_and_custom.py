"""Windows, and metrics that users write."""

import copy
import json
import math
import pickle

import numpy as np
import pytest
from oracle import close_to
from sklearn import metrics as sk
from streams import Bias

import hotloop as hl

pytestmark = pytest.mark.usefixtures("route")


def batches(count, seed=0):
    rng = np.random.default_rng(seed)
    return [(rng.random(rows), np.r_[0, 1, rng.integers(0, 2, rows - 2)]) for rows in rng.integers(2, 30, count)]


def joined(some):
    return [np.concatenate(side) for side in zip(*some, strict=True)]


@pytest.mark.parametrize("n", [1, 3, 50])
def test_a_window_is_the_metric_of_its_last_batches(n):
    window, seen = hl.Window(hl.MetricSet([hl.AUROC(), hl.R2(), hl.MaxError(), Bias()]), n), batches(8)
    for step, batch in enumerate(seen, 1):
        assert window(*batch)["AUROC"] == close_to(sk.roc_auc_score(batch[1], batch[0]))
        x, y = joined(seen[:step][-n:])
        right = sk.roc_auc_score(y, x), sk.r2_score(y, x), sk.max_error(y, x), (x - y).mean()
        assert list(window.compute().values()) == close_to(right)


def test_a_nan_leaves_the_window_with_its_batch():
    window = hl.Window(hl.Mean(), 2)
    values = [(window.update(value), window.compute())[1] for value in (math.nan, 1e30, 1.0, 3.0)]
    assert values == close_to([math.nan, math.nan, 5e29, 2])


def test_a_window_leaves_its_metric_alone():
    metric = hl.Sum()
    metric.update(5)
    window = hl.Window(metric, 2)
    assert math.isnan(window.compute())
    window.update(1)
    assert (metric.compute(), window.compute()) == (5, 1)


def test_windows_merge_from_the_newest_batch():
    here, there = hl.Window(hl.Sum(), 3), hl.Window(hl.Sum(), 3)
    for window, values in (here, [100]), (there, [1, 2, 4]):
        for value in values:
            window.update(value)
    assert here.merge(there).compute() == 107
    here.update([])
    here.update(0)
    assert here.compute() == 104


@pytest.mark.parametrize("other", [hl.Window(hl.MAE(), 3), hl.Window(hl.MSE(), 2), hl.MAE()])
def test_a_window_refuses_another_kind(other):
    with pytest.raises((ValueError, TypeError), match="Cannot merge"):
        hl.Window(hl.MAE(), 2).merge(other)
    with pytest.raises(ValueError, match=r"Cannot load|This state dict is of"):
        hl.Window(hl.MAE(), 2).load_state_dict(other.state_dict())


@pytest.mark.parametrize("make", [hl.RMSE, Bias])
def test_a_window_keeps_one_width(make):
    window, wider = hl.Window(make(), 2), hl.Window(make(), 2)
    window.update(np.ones((2, 3)), np.zeros((2, 3)))
    window.update([], [])
    wider.update(np.ones((2, 4)), np.zeros((2, 4)))
    for twin in window, copy.deepcopy(window):
        for add in lambda twin: twin.update(np.ones((2, 4)), np.zeros((2, 4))), lambda twin: twin.merge(wider):
            with pytest.raises(ValueError, match="Keep"):
                add(twin)
        assert twin.compute() == 1
    stored = window.state_dict()
    stored["batches"][1] = wider.state_dict()["batches"][0]
    with pytest.raises(ValueError, match="damaged"):
        window.load_state_dict(stored)


def test_a_set_mixes_windows_and_users_metrics_and_adds_to_all_or_none():
    scores = hl.MetricSet({"all": hl.Accuracy(), "last": hl.Window(hl.Accuracy(), 1), "bias": Bias()})
    scores.update([1, 1], [1, 1])
    scores.update([1], [0])
    before = scores.state_dict()
    for bad in ([1], [-100]), ([[1, 1]], [[1, 1]]):
        with pytest.raises(ValueError, match=r"ignore_index|Keep names and shapes"):
            scores.update(*bad)
        assert scores.state_dict() == before
    twin = pickle.loads(pickle.dumps(scores))
    twin.load_state_dict(json.loads(json.dumps(before)))
    assert twin.compute() == scores.compute() == close_to({"all": 2 / 3, "last": 0, "bias": 1 / 3})


def test_a_users_metric_gets_wide_read_only_arrays():
    assert Bias()(np.uint8([1]), np.uint8([3])) == -2
    assert math.isnan(Bias().compute())

    class Writes(Bias):
        def sums(self, preds, target, weight):
            preds -= target

    with pytest.raises(ValueError, match="read-only"):
        Writes().update(np.ones(2), np.ones(2))


def test_a_users_metric_is_spared_broadcasting():
    column, flat = np.array([[1.0], [2.0], [6.0]]), np.array([0.0, 1.0, 2.0])
    assert Bias()(column, flat) == -Bias()(flat, column) == 2
    for target, weight in (flat[:1], None), (flat, [1.0]):
        with pytest.raises(ValueError, match="same number of samples"):
            Bias().update(flat, target, weight=weight)


@pytest.mark.parametrize("result", [None, 1.0, {}, {"a": "text"}, {1: 2.0}])
def test_sums_that_are_not_named_numbers_are_refused(result):
    class Wrong(Bias):
        def sums(self, preds, target, weight):
            return result

    with pytest.raises(TypeError, match="must return a dict of numbers"):
        Wrong().update([1], [1])


def test_a_users_settings_must_agree():
    with pytest.raises(ValueError, match="scale=3"):
        Bias(scale=2).merge(Bias(scale=3))
    with pytest.raises(TypeError, match="Make it an attribute"):
        Bias(scale=[1])


def test_transform_makes_a_new_metric_of_an_old_state():
    class Errors(hl.ConfusionMatrix):
        def transform(self, matrix):
            return int(matrix.sum() - matrix.trace())

    assert hl.MetricSet([Errors(), hl.Window(Errors(), 2)])([0, 1, 2], [0, 2, 1]) == {"Errors": 2, "Window": 2}


def test_a_window_keeps_its_order_between_native_batches_and_those_of_a_mixed_set():
    window, seen = hl.Window(hl.MAE(), 3), []
    mixed = hl.MetricSet({"window": window, "bias": Bias()})
    for step, how in enumerate("nnmnrmmnnnrnm"):
        seen.append(2.0**step)
        (mixed if how == "m" else window).update(np.array(seen[-1:]), np.zeros(1))
        assert how != "r" or window.compute() == np.mean(seen[-3:])
    assert window.compute() == np.mean(seen[-3:])


def test_a_users_metric_gets_a_large_batch_in_parts_unless_its_sums_need_it_whole(monkeypatch):
    class Sizes(Bias):
        def sums(self, preds, target, weight):
            sizes.append(len(preds))
            return super().sums(preds, target, weight) | ({"batches": 1} if self.settings["per_batch"] else {})

    monkeypatch.setattr("hotloop.states.named_sums.MOST_WIDENED", 24)
    x, y, weight = np.random.default_rng(0).random((3, 10, 3), np.float32)
    right = np.average(x.astype(float) - y, 0, weight[:, 0].astype(float)).mean()
    for per_batch, largest in (False, 4), (True, 10):
        sizes = []
        assert Sizes(per_batch=per_batch)(x, y, weight=weight[:, 0]) == close_to(right)
        assert max(sizes) == largest


@pytest.mark.parametrize("summary", [np.median, np.std, lambda errors: np.sqrt(np.mean(errors**2))])
def test_a_mean_of_each_batchs_own_figure_keeps_its_batches_whole(monkeypatch, summary):
    class PerBatch(hl.CustomMetric):
        def sums(self, preds, target, weight):
            return {"figure": len(preds) * summary(preds - target), "samples": len(preds)}

        def value(self, sums):
            return sums["figure"] / sums["samples"]

    monkeypatch.setattr("hotloop.states.named_sums.MOST_WIDENED", 24)
    x, y = np.random.default_rng(0).random((2, 100), np.float32)
    assert PerBatch()(x, y) == close_to(summary(x.astype(float) - y))


def test_long_sequences_reach_a_users_metric_one_at_a_time(monkeypatch):
    class Exact(hl.CustomMetric):
        def sums(self, preds, target, weight):
            sizes.append(preds.size)
            return {"right": (preds.argmax(-1) == target).all(1).sum(), "sequences": len(target)}

        def value(self, sums):
            return sums["right"] / sums["sequences"]

    monkeypatch.setattr("hotloop.states.named_sums.MOST_WIDENED", 100)
    logits, sizes = np.random.default_rng(0).random((4, 64, 5), np.float32), []
    labels = logits.argmax(-1)
    labels[1, 33] += 1
    assert Exact()(logits, labels) == 0.75
    assert max(sizes) == logits[0].size
