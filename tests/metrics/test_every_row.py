"""Each row of the benchmark's table, against its hand-written oracle, through all that a metric can do."""

import json
import pickle

import numpy as np
import pytest

import hotloop as hl
from hotloop.bench.metrics.cases import CASES, generate
from hotloop.bench.metrics.oracle import as_numbers, right_value

pytestmark = pytest.mark.usefixtures("route")


def assert_right(name, value, arrays):
    numbers = as_numbers(list(value.values()) if isinstance(value, dict) else value).ravel()
    np.testing.assert_allclose(numbers, right_value(name, *arrays), 1e-6, 1e-9)


def batches_of(name):
    case = CASES[name]
    pytest.importorskip(case.needs)
    arrays = generate(case.input, 120, case.outputs or 7)
    return arrays, list(zip(*(np.split(each, [20, 20, 70]) for each in arrays), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_it_is_right_however_it_is_batched_stored_and_merged(name):
    arrays, batches = batches_of(name)
    here, there, loaded = (CASES[name].make() for _ in range(3))
    assert_right(name, here(*batches[0]), batches[0])
    for batch in batches[1:]:
        there.update(*batch)
    loaded.load_state_dict(json.loads(json.dumps(there.state_dict())))
    assert_right(name, pickle.loads(pickle.dumps(here)).merge(loaded).compute(), arrays)


@pytest.mark.parametrize("name", [name for name in CASES if name != "window"])
def test_it_is_right_in_a_window_in_a_set(name):
    _, batches = batches_of(name)
    recent = hl.MetricSet({"last": hl.Window(CASES[name].make(), 2)})
    for batch in batches:
        recent.update(*batch)
    assert_right(name, recent.compute()["last"], [np.concatenate(side) for side in zip(*batches[-2:], strict=True)])
