"""Cases and reference data that are kept beside the checkout. Skipped where they are absent."""

import json

import numpy as np
import pytest
from oracle import close_to
from places import SHARED
from streams import BFLOAT16

import hotloop as hl

CASES = SHARED / "cases"

pytestmark = pytest.mark.usefixtures("route")


def load(name):
    return json.loads((CASES / name).read_text()) if (CASES / name).exists() else {}


@pytest.mark.parametrize("case", load("metrics.json"), ids=lambda case: case["why"])
@pytest.mark.filterwarnings("ignore:.*held NaN")
def test_reported_fault(case):
    metric = getattr(hl, case["metric"])(**case["options"])

    def value():
        for batch in case["batches"]:
            dtype = BFLOAT16 if batch["dtype"] == "bfloat16" else batch["dtype"]
            arrays = [np.array(batch["preds"], float).astype(dtype)]
            if "target" in batch:
                arrays.append(np.array(batch["target"]))
                arrays[1] = arrays[1].astype(dtype) if "task" not in metric.settings else arrays[1]
            tiled = (np.concatenate([array] * batch.get("repeat", 1)) for array in arrays)
            metric.update(*tiled, weight=batch.get("weight"))
        return metric.compute()

    if case["expected"] == "error":
        with pytest.raises((ValueError, TypeError)):
            value()
    else:
        assert value() == close_to(float(case["expected"]), False)


def in_batches_of_32(metric, *arrays):
    for start in range(0, len(arrays[0]), 32):
        metric.update(*(array[start : start + 32] for array in arrays))
    return metric.compute()


@pytest.mark.parametrize("data", [data for data in load("nist.json").values() if "derived" in data])
def test_nist_series(data):
    y = np.array(data["y"])
    assert in_batches_of_32(hl.Mean(), y) == close_to(data["certified"]["mean"])
    assert in_batches_of_32(hl.Pearson(), y[:-1], y[1:]) == close_to(data["derived"]["lag1_pearson"])
    assert in_batches_of_32(hl.R2(), y[:-1], y[1:]) == close_to(data["derived"]["lag1_r2"])


@pytest.mark.parametrize("data", [data for data in load("nist.json").values() if "x" in data])
def test_nist_regression(data):
    x, y, certified = np.array(data["x"]), np.array(data["y"]), data["certified"]
    assert in_batches_of_32(hl.R2(), certified["b0"] + certified["b1"] * x, y) == close_to(certified["r2"])
    assert in_batches_of_32(hl.Pearson(), x, y) ** 2 == close_to(certified["r2"])
