"""A statistic that exists only in NumPy works everywhere, and the back ends know theirs by name."""

import inspect
import json
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from oracle import close_to
from sklearn import metrics as sk

import hotloop as hl
from hotloop.backends import runtime
from hotloop.metrics.options import WithOptions, option, positive
from hotloop.states import statistic as definitions
from hotloop.states.plan import PAIRS
from hotloop.states.state import State, table
from hotloop.states.statistic import Input, statistic
from hotloop.states.totals import Total


@statistic(PAIRS, Total)
def pinball_loss(pairs, request):
    error, alpha = pairs.target - pairs.preds, request.settings["alpha"]
    return Total.of(np.maximum(alpha * error, (alpha - 1) * error), pairs.weight)


class Pinball(WithOptions):
    alpha = option(positive, default=0.5)
    _statistic = pinball_loss

    def _formula(self, state):
        return state.mean


@dataclass
class Queries(State):
    keeps_rows = True
    ids: np.ndarray = table(dtype=np.int64)

    def merged(self, other):
        return Queries(np.concatenate([self.ids, other.ids]))


@statistic(Input(lambda preds, target, weight, query: np.asarray(query, np.int64), keywords=("query",)), Queries)
def queries(ids, request):
    return Queries(ids)


class DistinctQueries(WithOptions):
    _statistic = queries

    def _formula(self, state):
        return len(set(state.ids))


@pytest.mark.usefixtures("route")
def test_new_statistics_share_a_set_with_native_ones_and_bring_their_own_arguments():
    def make():
        loss = Pinball(alpha=0.9)
        return hl.MetricSet({"mae": hl.MAE(), "loss": loss, "last": hl.Window(loss, 1), "ids": DistinctQueries()})

    (x, y, weight), metric, loaded = np.random.default_rng(0).random((3, 30)), make(), make()
    for rows in slice(20), slice(20, None):
        metric.update(x[rows], y[rows], weight=weight[rows], query=np.arange(30)[rows] // 3)
    with pytest.raises(ValueError, match="weight holds -"):
        metric.update(x, y, weight=-weight, query=np.arange(30))
    loaded.load_state_dict(json.loads(json.dumps(metric.state_dict())))
    assert pickle.loads(pickle.dumps(metric)).merge(loaded).compute() == close_to(
        {
            "mae": sk.mean_absolute_error(y, x, sample_weight=weight),
            "loss": sk.mean_pinball_loss(y, x, alpha=0.9, sample_weight=weight),
            "last": sk.mean_pinball_loss(y[20:], x[20:], alpha=0.9, sample_weight=weight[20:]),
            "ids": 10,
        }
    )


def test_kept_rows_are_not_copied_at_every_update(monkeypatch):
    copied, merged, metric = [], Queries.merged, DistinctQueries()
    monkeypatch.setattr(Queries, "merged", lambda a, b: (copied.append(len(a.ids) + len(b.ids)), merged(a, b))[1])
    for step in range(1000):
        metric.update(0, 0, query=[step])
    assert sum(copied) < 20_000
    assert metric.state_dict()["state"]["ids"] == list(range(1000))


def test_an_unknown_name_is_an_error():
    with pytest.raises(ValueError, match="no statistic named 'hist'"):
        definitions.named(["hits", "hist"])
    with pytest.raises(ValueError, match="no loop for 'pinball_loss'"):
        runtime.core.Tally("pinball_loss", 1, 0, False, False, 0)

    def hits(rows, request): ...

    with pytest.raises(ValueError, match="already is a statistic named 'hits'"):
        statistic(PAIRS, Total)(hits)


def test_declared_options_make_the_signature_the_settings_and_attributes():
    names = ["beta", "average", "task", "num_classes", "axis", "ignore_index", "from_logits", "threshold"]
    metric = hl.FBeta(beta=2)
    assert list(metric.settings) == [name for name in inspect.signature(hl.FBeta).parameters if name in names] == names
    assert (metric.beta, metric.average, repr(metric)) == (2.0, "binary", "FBeta(beta=2.0)")
