"""BySlice against the plain metric on each slice, and the ways that people write keys."""

import enum
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics as sk

import hotloop as hl
from hotloop.bench.metrics.cases import CASES, generate
from hotloop.certainty import keys, table
from hotloop.certainty.entries import Entries


def assert_same(ours, theirs, rel=1e-6):
    entries = Entries(theirs)
    np.testing.assert_allclose(entries.of(ours), entries.values, rel, 1e-9)


def picked(arrays, chosen):
    return [each[chosen] if isinstance(each, np.ndarray) else [each[i] for i in chosen] for each in arrays]


@pytest.mark.parametrize("name", [name for name in CASES if name != "window"])
def test_each_slice_of_any_metric_has_the_plain_value_however_it_is_batched_stored_and_merged(name):
    case = CASES[name]
    pytest.importorskip(case.needs)
    arrays = generate(case.input, 60, case.outputs or 7)
    count = len(arrays[0])
    by = np.random.default_rng(0).choice(["x", "y", "z"], count)
    here, there, loaded = (hl.BySlice(case.make()) for _ in range(3))
    for metric, batch in zip((here, there, there, there), np.split(np.arange(count), [20, 21, 21]), strict=True):
        metric.update(*picked(arrays, batch), by=by[batch])
    loaded.load_state_dict(json.loads(json.dumps(there.state_dict())))
    both = pickle.loads(pickle.dumps(here)).merge(loaded)
    result = both.compute()
    assert result.counts == both.counts() == {key: (by == key).sum() for key in "xyz"}
    for key in "xyz":
        assert_same(result[key], case.make()(*picked(arrays, np.flatnonzero(by == key))))
    assert_same(both.overall(), case.make()(*arrays))


@pytest.mark.parametrize("seed", range(12))
def test_the_quick_way_equals_scikit_learn_with_weights_and_ignored_rows(seed, route, monkeypatch):
    monkeypatch.setattr(table, "_LEAST_WAIT", [2**22, 6000][seed % 2])
    rng = np.random.default_rng(seed)
    n, classes = [300, 20_000][seed % 6 == 0], int(rng.choice([2, 3, 30]))
    logits, target = rng.standard_normal((n, classes)).astype(np.float32), rng.integers(-1, classes, n)
    by, weight = rng.integers(-2, 3, n) * [1, 10**12][seed % 3 == 0], rng.choice([0, 0.5, 2], n)
    common = {"ignore_index": -1}
    members = hl.Accuracy(**common), hl.F1(average="macro", **common), hl.CrossEntropy(from_logits=True, **common)
    metric = hl.BySlice(hl.MetricSet([*members, hl.TopKAccuracy(k=2, **common)]))
    for i, batch in enumerate(np.array_split(np.arange(n), 4)):
        weight[batch] = weight[batch] if (seed + i) % 3 else 1
        own = weight[batch] if (seed + i) % 3 else None
        arrays = logits[batch], target[batch], by[batch]
        metric.update(*arrays[:2], weight=own, by=arrays[2])
        for each in (*arrays, own if own is not None else np.zeros(1)):
            each[...] = 0  # the loader may reuse its memory
    for key, values in metric.compute().items():
        own = (by == key) & (target >= 0)
        p, y, w = torch.from_numpy(logits[own]).double().softmax(1).numpy(), target[own], weight[own]
        assert values["Accuracy"] == pytest.approx(sk.accuracy_score(y, p.argmax(1), sample_weight=w))
        assert values["F1"] == pytest.approx(sk.f1_score(y, p.argmax(1), average="macro", sample_weight=w))
        assert values["CrossEntropy"] == pytest.approx(sk.log_loss(y, p, sample_weight=w, labels=range(classes)))
        assert values["TopKAccuracy"] == pytest.approx(np.average((y == p.argsort(1)[:, -2:].T).any(0), weights=w))


def test_rows_that_wait_are_copies():
    metric, preds = hl.BySlice(hl.MAE()), torch.ones(4, dtype=torch.bfloat16)
    for _ in range(2):
        metric.update(preds, torch.zeros(4), by=[0, 0, 1, 1])
        preds += 2
    assert metric.compute() == {0: 2, 1: 2}


def test_nan_scores_miss_in_their_own_slice():
    metric = hl.BySlice(hl.Recall(average=None))
    metric.update([[np.nan, 0, 0], [0, 0, 1], [1, 0, 0]], [2, 2, 0], by=[0, 0, 1])
    with pytest.warns(RuntimeWarning, match="1 row of preds held NaN"):
        assert {key: each.tolist() for key, each in metric.compute().items()} == {0: [0, 0, 0.5], 1: [1, 0, 0]}


@pytest.mark.parametrize("make", [hl.MCC, hl.CohenKappa])
def test_nan_scores_count_in_a_slice_as_they_do_in_the_whole(make):
    target = np.arange(100) % 4
    scores = np.eye(4)[target]
    scores[::5, 1] = np.nan
    with pytest.warns(RuntimeWarning):
        assert hl.BySlice(make())(scores, target, by="all") == {"all": make()(scores, target)}


def test_every_slice_lists_every_class_whatever_labels_its_batches_had(route):
    metric = hl.BySlice(hl.Recall(average=None))
    for label, key in (1, "a"), (3, "b"), (2, "c"):
        metric.update([label] * 2, [label] * 2, by=key)
    assert [each.tolist() for each in metric.compute().values()] == np.eye(4)[[1, 3, 2]].tolist()


def test_columns_go_by_their_names():
    metric = hl.BySlice(hl.Mean())
    metric.update([1], by={"sex": [0], "old": [1]})
    metric.update([3], by={"old": [1], "sex": [0]})
    with pytest.raises(ValueError, match="Keep them the same"):
        metric.update([5], by={"sex": [0], "site": [1]})
    assert metric.compute() == {(0, 1): 2}


def test_images_are_sliced_whole_and_names_are_labels():
    rng = np.random.default_rng(0)
    logits, masks, by = rng.random((6, 3, 64, 64)), rng.integers(0, 3, (6, 64, 64)), np.array([0, 1, 0, 0, 1, 1])
    result = hl.BySlice(hl.Jaccard(axis=1, average="macro"))(logits, masks, by=by)
    assert result[1] == pytest.approx(
        sk.jaccard_score(masks[by == 1].ravel(), logits[by == 1].argmax(1).ravel(), average="macro")
    )
    named = hl.BySlice(hl.Recall(average=None, classes=["cat", "dog"]))
    named.update(["cat", "dog", "dog"], pd.Series(["cat", "cat", "dog"], dtype="category"), by=["a", "a", "b"])
    assert named.compute_flat() == {"Recall/a/cat": 0.5, "Recall/a/dog": 0, "Recall/b/cat": 0, "Recall/b/dog": 1}


class Site(enum.Enum):
    NORTH, SOUTH = 1, 2


COLUMNS = ["a", "b", "a", "b"], [1, 1, 1, 1]
PAIRS = [("a", 1), ("b", 1)]


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        (torch.tensor([3, 7, 3, 7]), [3, 7]),
        (list(torch.tensor([3, 7, 3, 7])), [3, 7]),
        (np.array([-128, 127, -128, 127], np.int8), [-128, 127]),
        (np.array([2**64 - 2, 2**64 - 1] * 2, np.uint64), [2**64 - 2, 2**64 - 1]),
        (np.array([[3], [4], [3], [4]], np.uint8), [3, 4]),
        ([False, True, False, True], [False, True]),
        (np.float32([0.1, np.nan, 0.1, np.nan]), [0.1, None]),
        (pd.Series([2**60 + 1, None] * 2, dtype="Int64"), [2**60 + 1, None]),
        ([-1, 2**63 + 1] * 2, [-1, 2**63 + 1]),
        (iter("abab"), ["a", "b"]),
        (np.ma.masked_equal([1, 9, 1, 9], 9), [1, None]),
        ([1, "1", 1, "1"], [1, "1"]),
        ([Site.NORTH, Site.SOUTH] * 2, ["NORTH", "SOUTH"]),
        (pd.Series(["a", None, "a", None], index=[3, 2, 1, 0], dtype="string"), ["a", None]),
        (pd.Series(["a", "b", "a", "b"], dtype="category"), ["a", "b"]),
        (pd.cut([5, 15, 5, 15], [0, 10, 20]), ["(0, 10]", "(10, 20]"]),
        (np.array(["2024-01-01", "NaT"] * 2, "datetime64[D]"), ["2024-01-01", None]),
        (COLUMNS, PAIRS),
        (list(map(np.array, COLUMNS)), PAIRS),
        (dict(zip("xy", COLUMNS, strict=True)), PAIRS),
        (pd.DataFrame(dict(zip("xy", COLUMNS, strict=True))), PAIRS),
        (PAIRS * 2, PAIRS),
        (np.array([[0, 5], [1, 5]] * 2), [(0, 5), (1, 5)]),
    ],
)
def test_keys_as_people_have_them(by, expected):
    metric, loaded = hl.BySlice(hl.Mean()), hl.BySlice(hl.Mean())
    metric.update([1, 10, 3, 20], by=by)
    loaded.load_state_dict(json.loads(json.dumps(metric.state_dict())))
    for each in metric, loaded:
        assert [(repr(key), value) for key, value in each.compute().items()] == list(
            zip(map(repr, expected), [2, 15], strict=True)
        )


def test_one_key_serves_a_whole_batch_or_a_single_value():
    metric = hl.BySlice(hl.Mean())
    metric.update([1, 3], by="a")
    metric.update(8.0, weight=2, by="a")
    assert (metric.compute(), metric.counts()) == ({"a": 5}, {"a": 3})


@pytest.mark.parametrize(
    ("target", "named", "message"),
    [
        ([1, 0], {}, "needs a key for each sample"),
        ([1, 0], {"by": [1, 2, 3]}, r"2 samples on its first axis, but by is \(3,\)"),
        ([1, 0], {"by": [[1, 2], [3, 4]]}, "rows or columns"),
        ([1, 0], {"by": [[1, 2], [3]]}, "different lengths"),
        ([1, 0], {"by": [1, {}]}, "A key is a number or a string"),
        ([1, 0], {"by": [1, 2], "group": [1, 2]}, "It has no group="),
        ([1, -7], {"by": [1, 2]}, "-7"),
        (np.eye(2, dtype=int), {"by": np.eye(2, dtype=int)}, "a key for each value or several columns"),
    ],
)
def test_bad_input_adds_nothing(target, named, message):
    metric = hl.BySlice(hl.Accuracy(task="binary"))
    metric.update([1], [1], by=[0])
    before = metric.state_dict()
    with pytest.raises((TypeError, ValueError), match=message):
        metric.update(np.ones_like(target), target, **named)
    assert metric.state_dict() == before


def test_many_keys_fit_and_more_are_refused_in_a_batch_over_batches_and_in_a_merge():
    ones = np.ones(keys.MOST_SLICES + 1, int)
    metric, other = hl.BySlice(hl.Accuracy()), hl.BySlice(hl.Accuracy())
    with pytest.raises(ValueError, match="at most 200,000 keys"):
        metric.update(ones, ones, by=np.arange(len(ones)))
    for first in 0, 50_000, 100_000:
        metric.update(ones[:100_000], ones[:100_000], by=np.arange(100_000) + first)
    other.update([1], [1], by=["one more"])
    for attempt in lambda: metric.update([1], [1], by=[-1]), lambda: metric.merge(other):
        with pytest.raises(ValueError, match="at most 200,000 keys"):
            attempt()
    counts = metric.counts()
    assert (len(counts), counts[0], counts[70_000]) == (200_000, 1, 2)


def test_large_states_for_many_keys_are_refused():
    labels = np.arange(1000)
    with pytest.raises(ValueError, match=r"1,000 keys, and holds at most 1 GB.*F1 instead of ConfusionMatrix"):
        hl.BySlice(hl.ConfusionMatrix()).update(labels, labels, by=labels)
