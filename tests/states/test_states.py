"""reset, merge, state dicts, pickles and sets."""

import copy
import json
import math
import pickle

import numpy as np
import pytest
from oracle import close_to
from places import FIXTURES
from streams import Bias

import hotloop as hl
from hotloop.batches.layout import Batch
from hotloop.states.plan import plan

SCORES, LABELS = np.array([[0.5, 0.25, 0.25], [0.125, 0.25, 0.625], [0.25, 0.5, 0.25]]), np.array([0, 1, 2])
YES_NO = np.array([[1, 0, 1], [0, 0, 1], [0, 1, 0]])
WEIGHT = np.array([1.0, 2.0, 0.5])
# name: how to make it, and its target. The fixtures hold each of these after `filled`.
KINDS = {
    "accuracy": (hl.Accuracy, LABELS),
    "top-2": (lambda: hl.TopKAccuracy(k=2, ignore_index=-100), LABELS),
    "macro F1": (lambda: hl.F1(average="macro", num_classes=3), LABELS),
    "multilabel F1": (lambda: hl.F1(average="macro", task="multilabel", threshold=0.3), YES_NO),
    "cross-entropy": (hl.CrossEntropy, LABELS),
    "perplexity": (lambda: hl.Perplexity(from_logits=True), LABELS),
    "MAE": (hl.MAE, YES_NO),
    "MSE": (hl.MSE, YES_NO),
    "RMSE": (hl.RMSE, YES_NO),
    "Pearson": (hl.Pearson, YES_NO),
    "matrix": (hl.ConfusionMatrix, LABELS),
    "multilabel specificity": (lambda: hl.Specificity(average="macro", task="multilabel"), YES_NO),
    "kappa": (hl.CohenKappa, LABELS),
    "MRR": (hl.MRR, LABELS),
    "Brier": (hl.Brier, LABELS),
    "ECE": (lambda: hl.ECE(bins=4), LABELS),
    "AUROC": (hl.AUROC, LABELS),
    "multilabel precisions": (lambda: hl.AveragePrecision(task="multilabel"), YES_NO),
    "binned AUROC": (lambda: hl.AUROC(bins=4), LABELS),
    "R2": (hl.R2, YES_NO),
    "largest errors": (lambda: hl.MaxError(average="macro"), YES_NO),
    "Spearman": (hl.Spearman, YES_NO),
    "cosine": (hl.CosineSimilarity, YES_NO),
    "mean": (hl.Mean, None),
    "least": (hl.Min, None),
    "window": (lambda: hl.Window(hl.MetricSet([hl.RMSE(), Bias()]), 3), YES_NO),
    "custom": (lambda: Bias(scale=2), YES_NO),
    "set": (lambda: hl.MetricSet({"hits": hl.Accuracy(), "loss": hl.CrossEntropy()}), LABELS),
}
by_kind = pytest.mark.parametrize("kind", KINDS)


def batch(kind, scores=SCORES):
    target = KINDS[kind][1]
    return (scores,) if target is None else (scores, target)


def filled(kind):
    metric = KINDS[kind][0]()
    metric.update(*batch(kind))
    metric.update(*batch(kind, SCORES[::-1]), weight=WEIGHT)
    return metric


def through_json(metric, kind):
    loaded = filled(kind).merge(filled(kind))  # loading replaces what was there
    loaded.load_state_dict(json.loads(json.dumps(metric.state_dict())))
    return loaded


@by_kind
@pytest.mark.usefixtures("route")
def test_copies_are_exact_and_independent(kind):
    metric = filled(kind)
    before = metric.state_dict()
    for twin in (copy.deepcopy(metric), pickle.loads(pickle.dumps(metric)), through_json(metric, kind)):
        assert twin.state_dict() == before
        assert np.array_equal(twin.compute(), metric.compute())
        twin.update(*batch(kind))
        assert twin.state_dict() != before
    assert metric.state_dict() == before


@by_kind
@pytest.mark.usefixtures("route")
def test_reset_merge_and_call(kind):
    make = KINDS[kind][0]
    metric, other = filled(kind), filled(kind)
    value, before = other.compute(), other.state_dict()
    assert metric.merge(other) is metric
    assert other.state_dict() == before
    assert metric.merge(metric).merge(make()).compute() == close_to(value * 4 if kind == "matrix" else value)
    assert metric(*batch(kind)) == close_to(make()(*batch(kind)))
    metric.reset()
    assert metric.state_dict() == make().state_dict()


@by_kind
def test_version_1_still_loads(kind):
    stored = json.loads((FIXTURES / "states-v1.json").read_text())[kind]
    pickled = pickle.loads((FIXTURES / "states-v1.pickle").read_bytes())[kind]
    metric = KINDS[kind][0]()
    metric.load_state_dict(stored)
    assert metric.state_dict() == pickled.state_dict() == stored
    assert metric.compute() == close_to(filled(kind).compute())


def test_nan_and_infinity_survive_storage():
    for chance, expected in ((0.0, math.inf), (math.nan, math.nan)):
        metric = hl.CrossEntropy()
        metric.update([chance], [1])
        assert through_json(metric, "cross-entropy").compute() == close_to(expected)


@pytest.mark.usefixtures("route")
def test_a_state_whose_squares_underflowed_can_be_copied():
    metric = hl.Pearson()
    metric.update(np.r_[0, np.full(999, 1e-162)], np.arange(1000.0))
    assert copy.deepcopy(metric).state_dict() == metric.state_dict()


def damages(value, field=None):
    """Copies of a state dict with one thing wrong."""
    if isinstance(value, dict):
        for key in value:
            yield {name: item for name, item in value.items() if name != key}
            yield from ({**value, key: worse} for worse in damages(value[key], key))
    elif isinstance(value, list) and value:
        # Moments of fewer outputs, or one output with no weighted rows, are the sound state of some other stream.
        if (field, len(value)) not in (("outputs", 3), ("weight", 1)):
            yield value[:-1]
        yield from ([worse, *value[1:]] for worse in damages(value[0]))
    yield from ("text", [[1], [1, 2]], {"a": 1}, b"1", object())


# Any names and shapes could be a user's sums, and any number of batches a window's.
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("custom", "window")])
def test_a_damaged_state_dict_is_refused_and_changes_nothing(kind):
    metric = filled(kind)
    before = metric.state_dict()
    released = {key: value for key, value in before.items() if key != "two_classes"}  # which Brier did not store
    for damaged in (each for each in damages(before) if each != released):
        with pytest.raises((ValueError, TypeError)):
            metric.load_state_dict(damaged)
        assert metric.state_dict() == before


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("accuracy", {"hits": 99}),
        ("accuracy", {"rows": -1}),
        ("accuracy", {"rows": 2**70}),
        ("accuracy", {"rows": 3.5}),
        ("accuracy", {"hits": True}),
        ("accuracy", {"weight": math.nan}),
        ("macro F1", {"counts": [[9, 1, 1], [0, 1, 1], [0, 1, 1]]}),
        ("macro F1", {"counts": [[1, 1, 1], [0, 1, 1], [0, 1, 1], [0, 0, 0]]}),
        ("macro F1", {"width": 3}),
        ("multilabel F1", {"width": 10**12}),
        ("MSE", {"total": -1.0}),
        ("MSE", {"rows": 0, "weight": 0.0}),
        ("macro F1", {"rows": 0, "counts": [[0, 0, 2**63 - 1], [0, 0, 2**63 - 1], [0, 0, 2]]}),
        ("Pearson", {"outputs": [[0, 0, 0, 0, 0, 1, 1, 0]]}),
        ("Pearson", {"outputs": [[2, 0, 0, 0, 0, -1, 1, 0]]}),
        ("Pearson", {"outputs": [[2, 0, 0, 0, 0, 1, 1, 99]]}),
        ("Pearson", {"outputs": [[2, 0, 0, 0, 0, 1, 1, 0]] * 2}),
        ("matrix", {"counts": [9] * 9}),
        ("matrix", {"width": 3}),
        ("binned AUROC", {"width": 2}),
        ("AUROC", {"labels": [0, 1, 2, 0, 1, 3]}),
        ("AUROC", {"labels": [0, 1, 2, 0, 1, 2**32]}),
        ("AUROC", {"weights": [0.0] * 6}),
        ("Spearman", {"labels": [0] * 18}),
        ("ECE", {"bins": [[1, 2, 0]] * 4}),
        ("MRR", {"total": 99.0}),
        ("least", {"weight": [], "largest": [1.0, 2.0]}),
        ("custom", {"error": "text"}),
    ],
)
def test_an_impossible_state_is_refused(kind, change):
    stored = filled(kind).state_dict()
    stored["state"].update(change)
    with pytest.raises(ValueError, match="damaged"):
        filled(kind).load_state_dict(stored)


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(ValueError, match="Upgrade hotloop"):
        hl.MAE().load_state_dict({**hl.MAE().state_dict(), "version": 2})


def test_other_settings_are_refused():
    five, three = hl.TopKAccuracy(k=5), hl.TopKAccuracy(k=3)
    with pytest.raises(ValueError, match=r"k=3.*k=5"):
        five.merge(three)
    with pytest.raises(ValueError, match=r"k=3.*k=5"):
        five.load_state_dict(three.state_dict())
    with pytest.raises(TypeError, match="MSE into MAE"):
        hl.MAE().merge(hl.MSE())
    with pytest.raises(ValueError, match="'MSE', not MAE"):
        hl.MAE().load_state_dict(hl.MSE().state_dict())


@pytest.mark.parametrize("loss", [hl.CrossEntropy(ignore_index=1), hl.Perplexity(), None])
def test_a_set_merges_all_members_or_none(loss):
    members = filled("set")
    before = members.state_dict()
    other = hl.MetricSet({"hits": filled("accuracy"), **({"loss": loss} if loss else {})})
    with pytest.raises((ValueError, TypeError), match="Cannot merge"):
        members.merge(other)
    assert members.state_dict() == before


@pytest.mark.usefixtures("route")
def test_members_keep_their_own_state():
    one, two = hl.Accuracy(), hl.Accuracy()
    one.update([1], [1])
    both = hl.MetricSet({"one": one, "two": two})
    both.update([0], [1])
    assert (one.compute(), both["two"].compute()) == (0.5, 0)
    one.reset()
    both.update([1], [1])
    assert both.compute() == {"one": 1, "two": 0.5}


def test_members_share_a_pass_where_their_settings_allow():
    def passes(metrics, target):
        return len(plan(Batch(SCORES, target, None), [metric._request() for metric in metrics]))

    shared = [hl.Accuracy(), hl.TopKAccuracy(k=2), hl.F1(average=None), hl.Perplexity(from_logits=True)]
    assert passes(shared, LABELS) == passes([hl.MAE(), hl.MSE(), hl.RMSE(), hl.Pearson()], YES_NO) == 1
    assert passes([*shared, hl.Accuracy(ignore_index=0)], LABELS) == 2


@pytest.mark.parametrize("members", [{}, [hl.Accuracy], [hl.MAE(), hl.MAE()], dict.fromkeys("ab", hl.MAE()), hl.MAE()])
def test_a_set_refuses_what_it_could_not_report(members):
    with pytest.raises((ValueError, TypeError)):
        hl.MetricSet(members)


@pytest.mark.usefixtures("route")
def test_a_pickle_holds_long_tables_as_bytes():
    rng, metric = np.random.default_rng(0), hl.MetricSet([hl.AUROC(), hl.ECE(bins=1000), hl.Spearman()])
    metric.update(rng.random(5000), rng.integers(0, 2, 5000))
    assert isinstance(metric["AUROC"].__getstate__()["state"]["values"], bytes)
    assert pickle.loads(pickle.dumps(metric)).state_dict() == metric.state_dict()


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"AUROC", "multilabel precisions", "Spearman", "window"}))
@pytest.mark.usefixtures("route")
def test_the_state_does_not_grow_with_the_rows(kind):
    def values(stored):
        items = stored.values() if isinstance(stored, dict) else stored
        return sum(map(values, items)) if isinstance(stored, dict | list) else 1

    metric = filled(kind)
    before = values(metric.state_dict())
    metric.update(*(np.repeat(array, 1000, 0) for array in batch(kind)))
    assert values(metric.state_dict()) == before


def test_repr_shows_the_options_that_were_set():
    assert repr(hl.MetricSet([hl.TopKAccuracy(k=5), hl.MAE()])) == (
        "MetricSet({'TopKAccuracy': TopKAccuracy(k=5), 'MAE': MAE()})"
    )
