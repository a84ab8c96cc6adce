"""Each row of the benchmark's table, against its hand-written oracle, through all that a metric can do."""

import json
import pickle

import numpy as np
import pytest
from every_metric import PUBLIC

import hotloop as hl
from hotloop.bench.metrics.cases import CASES, generate
from hotloop.bench.metrics.inputs import shuffled_rows
from hotloop.bench.metrics.oracle import as_numbers, right_value

WHOLE_SAMPLES = [name for name, case in CASES.items() if not case.by_query]


def assert_right(name, value, arrays):
    np.testing.assert_allclose(as_numbers(value).ravel(), right_value(name, *arrays), 1e-6, 1e-9)


def batches_of(name):
    case = CASES[name]
    pytest.importorskip(case.needs)
    arrays = generate(case.input, 120, case.outputs or 7)
    return arrays, list(zip(*(np.split(each, [20, 20, 70]) for each in arrays), strict=True))


def test_every_public_metric_has_a_row():
    assert {hl.MSE, hl.retrieval.MAP, hl.text.WER, hl.image.SSIM, hl.detection.MAP} < PUBLIC
    assert not PUBLIC - {type(case.make()) for case in CASES.values()}


@pytest.mark.parametrize("name", WHOLE_SAMPLES)
def test_it_is_right_however_it_is_batched_stored_and_merged(name, route):
    arrays, batches = batches_of(name)
    here, there, loaded = (CASES[name].make() for _ in range(3))
    assert_right(name, here(*batches[0]), batches[0])
    for batch in batches[1:]:
        there.update(*batch)
    loaded.load_state_dict(json.loads(json.dumps(there.state_dict())))
    assert_right(name, pickle.loads(pickle.dumps(here)).merge(loaded).compute(), arrays)


@pytest.mark.parametrize("name", [name for name in WHOLE_SAMPLES if name != "window"])
def test_it_is_right_in_a_window_in_a_set(name, route):
    _, batches = batches_of(name)
    recent = hl.MetricSet({"last": hl.Window(CASES[name].make(), 2)})
    for batch in batches:
        recent.update(*batch)
    assert_right(name, recent.compute()["last"], [np.concatenate(side) for side in zip(*batches[-2:], strict=True)])


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.by_query])
def test_it_is_right_when_the_rows_of_a_query_are_spread_over_batches_and_merged(name, route):
    arrays, _ = batches_of(name)
    here, there, loaded = (CASES[name].make() for _ in range(3))
    parts = (np.split(each, [7, 7, 700]) for each in shuffled_rows(*arrays))
    for metric, scores, relevance, ids in zip((here, there, there, there), *parts, strict=True):
        metric.update(scores, relevance, query=ids)
    loaded.load_state_dict(json.loads(json.dumps(there.state_dict())))
    assert_right(name, pickle.loads(pickle.dumps(here)).merge(loaded).compute(), arrays)
