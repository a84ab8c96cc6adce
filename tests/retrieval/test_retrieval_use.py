"""The retrieval metrics' arguments, errors and states."""

import doctest
import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from places import ROOT

import hotloop as hl
from hotloop.retrieval import MAP, MRR, NDCG, Precision, Recall, states

SCORES, GAINS, IDS = [0.9, 0.1, 0.5, 0.3, 0.7], [0, 1, 1, 0, 0], [4, 9, 4, 9, 9]  # reciprocal ranks of 1/2 and 1/3
NAMES = ["a", "b", "a", "b", "b"]


@pytest.mark.parametrize(
    "query",
    [
        IDS,
        torch.tensor(IDS, dtype=torch.int32),
        pd.Series(IDS, dtype="Int64"),
        np.array(IDS, object),
        NAMES,
        tuple(NAMES),
        np.array(NAMES),
        list(np.array(NAMES)),
        pd.Series(NAMES),
        pd.Series(NAMES, dtype="category"),
    ],
)
def test_ids_may_be_integers_or_strings_in_any_container(query):
    metric = MRR()
    assert metric(SCORES, GAINS, query=query) == pytest.approx(5 / 12)
    assert json.loads(json.dumps(metric.state_dict())) == metric.state_dict()


def test_one_id_may_stand_for_a_batch_or_for_a_row_of_a_matrix():
    metric = MRR()
    metric.update([[0.9], [0.3]], [[0], [0]], query=["a", "b"])
    metric.update([0.1, 0.7], [1, 0], query="b")
    metric.update([[0.5]], [[1]], query=[["a"]])
    assert metric.compute() == pytest.approx(5 / 12)


def test_matrices_and_flat_rows_add_up_and_a_call_gives_the_batch_alone():
    metric = MRR()
    assert math.isnan(metric([], [], query=[]))
    assert math.isnan(metric(np.zeros((0, 5)), np.zeros((0, 5))))
    assert metric([[1.0, 0.0]], [[1, 0]]) == 1
    assert metric(SCORES, GAINS, query=IDS) == pytest.approx(5 / 12)
    assert metric([[1.0, 0.0]], [[0, 0]], weight=2) == 0
    assert metric.compute() == pytest.approx((1 + 5 / 6) / 5)


def test_a_weight_of_0_leaves_a_row_out_even_with_nan(route):
    assert MRR()([math.nan, *SCORES], [1, *GAINS], query=[4, *IDS], weight=[0, 3, 1, 3, 1, 1]) == pytest.approx(11 / 24)
    assert MRR()([[math.nan, 0], [1, 0]], [[1, 0], [1, 0]], weight=[0, 1]) == 1
    assert math.isnan(MRR()(SCORES, GAINS, query=IDS, weight=0))


def test_the_state_of_matrices_does_not_grow():
    metric = NDCG(k=3)
    for _ in range(50):
        metric.update(np.eye(20), np.eye(20))
    assert metric.state_dict()["state"] == {"rows": 1000, "weight": 0, "nan_rows": 0, "total": 1000, "kept": []}


def test_kept_rows_are_copies():
    arrays, metric = (np.array(SCORES), np.array(GAINS, np.uint8), np.array(IDS), np.ones(5)), MRR()
    metric.update(*arrays[:2], query=arrays[2], weight=arrays[3])
    for array in arrays:
        array[:] = 0
    assert metric.compute() == pytest.approx(5 / 12)


def test_rows_that_are_merged_in_again_count_as_further_queries():
    """As a resample does. Were they further candidates of their queries, the ranks would double."""
    first, second = MRR(), MRR()
    first.update([0.9], [0], query="a")
    first.update([0.5], [1], query="a")
    second.update([0.1, 0.3, 0.7], [1, 0, 0], query="b")
    second.merge(first).merge(first).merge(first)
    assert second.compute() == pickle.loads(pickle.dumps(second)).compute() == pytest.approx((3 / 2 + 1 / 3) / 4)
    assert first.merge(first).compute() == 0.5


def test_a_set_ranks_and_keeps_the_rows_once(monkeypatch):
    calls = []
    for name in "judge_rows", "judge_matrix":
        real = getattr(states, name)
        monkeypatch.setattr(states, name, lambda *args, real=real: calls.append(real) or real(*args))
    metrics = hl.MetricSet({"a": NDCG(k=1), "b": NDCG(), "c": MRR(), "d": Recall(k=2)})
    metrics.update([SCORES], [GAINS])
    for row in range(5):
        metrics.update([SCORES[row]], [GAINS[row]], query=[IDS[row]])
    assert metrics.compute()["c"] == pytest.approx((1 / 3 + 5 / 6) / 3)
    assert len(calls) == 2


def test_members_of_a_set_may_differ_in_every_option(route):
    makers = [NDCG, lambda: NDCG(ignore_index=3), lambda: MAP(min_relevance=2), lambda: MAP(k=2), hl.MAE]
    batch = [[0.1, 0.5, 0.3, 0.9]], [[2, 1, 0, 3]]
    assert list(hl.MetricSet({str(i): make() for i, make in enumerate(makers)})(*batch).values()) == [
        make()(*batch) for make in makers
    ]


def test_a_window_forgets_rows():
    recent = hl.Window(MRR(), 2)
    for score, gain in (3.0, 0), (2.0, 0), (1.0, 1):
        recent.update([score], [gain], query=["a"])
    assert recent.compute() == pickle.loads(pickle.dumps(recent)).compute() == 0.5


@pytest.mark.parametrize(
    ("preds", "target", "more", "error", "message"),
    [
        (SCORES, GAINS, {}, ValueError, "pass query=ids"),
        ([SCORES], [2], {}, ValueError, "one-hot it"),
        (SCORES, GAINS[1:], {"query": IDS}, ValueError, r"preds is \(5,\) and target is \(4,\)"),
        (SCORES, GAINS, {"query": IDS[1:]}, ValueError, r"query is \(4,\)"),
        (SCORES, GAINS, {"indexes": IDS}, TypeError, "query=.*no indexes="),
        (SCORES, GAINS, {"query": SCORES}, TypeError, "query holds floats"),
        (SCORES, GAINS, {"query": ["a", 1, "1", "b", "b"]}, TypeError, "all integers or all strings"),
        (SCORES, GAINS, {"query": [1, "1", 1, 2, 2]}, TypeError, "all integers or all strings"),
        (SCORES, GAINS, {"query": pd.Series(["a", None, "a", "b", "b"])}, TypeError, "none missing"),
        (SCORES, GAINS, {"query": NAMES}, ValueError, "ids that are integers, and now gets strings"),
        (SCORES, GAINS, {"query": IDS, "weight": [1, 1, 2, 1, 1]}, ValueError, "query 4 have the weights 1 and 2"),
        ([SCORES], [GAINS], {"weight": [[1] * 5]}, ValueError, "use ignore_index"),
        ([SCORES], [GAINS], {"weight": [-1]}, ValueError, "weight holds -1"),
        *(
            ([[1.0, 2.0]], [[1, bad]], more, ValueError, message)
            for bad, message in [(-1, "ignore_index=-1"), (-0.5, "order"), (math.nan, "of 0"), (math.inf, "holds inf")]
            for more in ({}, {"query": 0})
        ),
    ],
)
def test_bad_input_is_explained_and_adds_nothing(route, preds, target, more, error, message):
    metrics = hl.MetricSet([NDCG(), Precision(k=2)])
    metrics.update(SCORES, GAINS, query=IDS)
    before = metrics.state_dict()
    with pytest.raises(error, match=message):
        metrics.update(preds, target, **more)
    assert metrics.state_dict() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [({"k": 0}, "k must be"), ({"top_k": 1}, "k="), ({"ignore_index": 0}, "-100"), ({"min_relevance": 0}, "above 0")],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MAP(**options)


@pytest.mark.parametrize(
    ("batch", "message"), [(([[0.1], [0.2]], [[1], [0]]), "pass query=ids"), (([GAINS], [SCORES]), "order of the arg")]
)
def test_a_likely_mistake_warns_once(batch, message):
    metric = NDCG()
    with pytest.warns(UserWarning, match=message) as caught:
        _ = metric(*batch), metric(*batch)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "damage", [{"ids": [0, 1, 0, 1, 2]}, {"scores": [1.0]}, {"relevance": [-1.0] * 5}, {"times": 0}, {"names": [1, 2]}]
)
def test_a_damaged_state_is_refused(damage):
    metric = MRR()
    metric.update(SCORES, GAINS, query=NAMES)
    stored = metric.state_dict()
    stored["state"]["kept"][0].update(damage)
    with pytest.raises(ValueError, match="damaged"):
        metric.load_state_dict(stored)


def test_a_released_state_loads_and_its_queries_go_on():
    metric = MRR(k=5)
    metric.load_state_dict(json.loads((ROOT / "tests/fixtures/retrieval-v1.json").read_text()))
    assert metric.compute() == pytest.approx((1 + 2 / 2 + 2 / 3) / 5)
    metric.update([1.0], [1], query="b", weight=2)
    assert metric.compute() == pytest.approx((1 + 2 / 2 + 2) / 5)


def test_the_examples_in_the_docstrings():
    result = doctest.testmod(hl.retrieval.metrics)
    assert result.failed == 0 < result.attempted


@pytest.mark.parametrize("column", ["preds", "target", "query", "weight"])
def test_a_column_pairs_with_flat_rows_as_a_cross_encoder_gives_it(column):
    batch = {"preds": SCORES, "target": GAINS, "query": IDS, "weight": [1, 2, 1, 2, 2]}
    assert MRR()(**batch | {column: torch.tensor(batch[column])[:, None]}) == pytest.approx((1 / 2 + 2 / 3) / 3)


def test_empty_lists_are_an_empty_batch():
    assert math.isnan(MRR()([], []))
