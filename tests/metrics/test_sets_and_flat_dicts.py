"""Prefixes, sets within sets, clones, and results as one dict of floats."""

import enum
import json
import math
import pickle
from typing import Any, NamedTuple

import numpy as np
import pytest
from sklearn import metrics as sk

import hotloop as hl

PREDS, TARGET = [0, 2, 2, 1, 0, 1], [0, 1, 2, 1, 2, 1]
ANIMALS = ["cat", "dog", "eel"]
RECALLS = sk.recall_score(TARGET, PREDS, average=None).tolist()
ACCURACY = sk.accuracy_score(TARGET, PREDS)


class Interval(NamedTuple):
    value: Any
    low: Any


class Colour(enum.IntEnum):
    RED = 0


class NamedRecall(hl.Recall):
    def _entry_names(self):
        return ANIMALS


class Gives(hl.Accuracy):
    def __init__(self, result, names=None):
        super().__init__()
        self.result, self.names = result, names

    def transform(self, value):
        return self.result

    def _entry_names(self):
        return self.names


def filled(metric):
    metric.update(PREDS, TARGET)
    return metric


def nested(**options):
    inner = hl.MetricSet({"recall": NamedRecall(average=None)}, prefix="per_")
    return hl.MetricSet({"hits": hl.Accuracy(), "classes": inner}, **options)


def test_a_prefix_names_results_and_is_no_part_of_the_state():
    train = hl.MetricSet([hl.Accuracy()], prefix="train/")
    assert train(PREDS, TARGET) == train.compute() == {"train/Accuracy": ACCURACY}
    assert train["Accuracy"] is train["train/Accuracy"]
    assert train.state_dict() == filled(hl.MetricSet([hl.Accuracy()])).state_dict()
    assert pickle.loads(pickle.dumps(train)).compute() == train.compute()
    assert repr(train) == "MetricSet({'Accuracy': Accuracy()}, prefix='train/')"
    with pytest.raises(TypeError, match="prefix must be a string"):
        train.clone(prefix=1)


def test_a_clone_holds_the_batches_so_far_and_shares_nothing():
    train = filled(nested(prefix="train/"))
    before, val = train.compute_flat(), train.clone(prefix="val/")
    assert val.compute()["val/hits"] == ACCURACY
    val.update([0] * 6, [0] * 6)
    assert val["hits"].compute() == pytest.approx((ACCURACY + 1) / 2)
    assert train.compute_flat() == train.clone().compute_flat() == before
    assert list(train.clone(prefix="").compute()) == ["hits", "classes"]
    for metric in filled(hl.Accuracy()), filled(hl.Window(hl.Accuracy(), 2)):
        twin = metric.clone()
        metric.reset()
        assert twin.compute() == ACCURACY


def test_sets_within_sets_merge_and_load():
    loaded = nested()
    loaded.load_state_dict(json.loads(json.dumps(filled(nested()).state_dict())))
    result = pickle.loads(pickle.dumps(loaded)).merge(filled(nested())).compute()
    assert result["hits"] == ACCURACY
    assert result["classes"]["per_recall"].tolist() == RECALLS


def test_a_set_in_a_list_hands_over_its_members():
    one = hl.MetricSet([hl.Accuracy()], prefix="a_")
    both = filled(hl.MetricSet([one, one.clone(prefix="b_"), hl.Accuracy()], prefix="val/"))
    assert both.compute() == dict.fromkeys(["val/a_Accuracy", "val/b_Accuracy", "val/Accuracy"], ACCURACY)


def test_a_metric_that_is_in_a_set_twice_at_any_depth_is_refused():
    hits = hl.Accuracy()
    with pytest.raises(ValueError, match="count twice"):
        hl.MetricSet({"hits": hits, "inner": hl.MetricSet({"deeper": hl.MetricSet([hits])})})


@pytest.mark.parametrize("wrap", [lambda metric: metric, lambda metric: hl.Window(metric, 2)], ids=["plain", "window"])
def test_flat_keys_have_prefixes_members_and_class_names(wrap):
    flat = filled(wrap(nested(prefix="val/"))).compute_flat()
    by_class = {f"val/classes/per_recall/{name}": each for name, each in zip(ANIMALS, RECALLS, strict=True)}
    assert json.loads(json.dumps(flat)) == flat == {"val/hits": ACCURACY, **by_class}
    assert {type(each) for each in flat.values()} == {float}
    assert filled(wrap(hl.Accuracy())).compute_flat(prefix="val_") == {"val_Accuracy": ACCURACY}
    assert list(filled(hl.MetricSet({"r": wrap(NamedRecall(average=None))})).compute_flat())[-1] == "r/eel"


def test_a_matrix_is_flat_by_row_and_column():
    cells = np.ndenumerate(sk.confusion_matrix(TARGET, PREDS))
    assert filled(hl.ConfusionMatrix()).compute_flat() == {f"ConfusionMatrix/{i}/{j}": n for (i, j), n in cells}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (np.array([[1, 2], [3, 4]]), {"a/a": 1, "a/b": 2, "b/a": 3, "b/b": 4}),
        (np.array([[[1], [2]], [[3], [4]]]), {"a/0/0": 1, "a/1/0": 2, "b/0/0": 3, "b/1/0": 4}),
        (np.array([[1, 2]]), {"0/0": 1, "0/1": 2}),
        ((1, np.array([2, 3])), {"0": 1, "1/a": 2, "1/b": 3}),
        (Interval(np.array([1, 2]), np.float32(3)), {"value/a": 1, "value/b": 2, "low": 3}),
        ({np.int64(7): Interval(1, 2), Colour.RED: True}, {"7/value": 1, "7/low": 2, "RED": 1}),
        ({("en", 2): {b"x": np.array(1.0)}, None: np.True_}, {"en/2/x": 1, "None": 1}),
    ],
)
def test_each_kind_of_result_is_flat(result, expected):
    flat = Gives(result, ["a", "b"]).compute_flat()
    assert flat == {f"Gives/{key}": value for key, value in expected.items()}
    assert {type(each) for each in flat.values()} == {float}


def test_a_name_that_was_set_begins_the_keys():
    recent = hl.Window(hl.Accuracy(), 2)
    recent.__name__ = "recent"
    assert math.isnan(recent.compute_flat()["recent"])


@pytest.mark.parametrize(
    "metric",
    [Gives({1: 0.0, "1": 1.0}), Gives(np.zeros(2), ["a", "a"]), hl.MetricSet({"a/b": Gives(1), "a": Gives({"b": 2})})],
)
def test_keys_that_collide_are_refused(metric):
    with pytest.raises(ValueError, match=r"Two \w+ would have the"):
        metric.compute_flat()


def test_a_value_that_is_no_number_is_refused():
    with pytest.raises(TypeError, match="'Gives/best' is '5'"):
        Gives({"best": "5"}).compute_flat()
