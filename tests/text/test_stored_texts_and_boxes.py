"""States of texts, tags, boxes and masks that an earlier hotloop stored."""

import json

import pytest
from places import ROOT
from texts_and_boxes import FAMILIES, family

STORED = json.loads((ROOT / "tests" / "fixtures" / "texts-and-boxes-v1.json").read_text())


@pytest.mark.parametrize("name", FAMILIES)
def test_they_load_with_their_values(name):
    for package in "hotcoco", "rapidfuzz", "rouge_score", "sacrebleu":
        pytest.importorskip(package)
    metrics, _, _ = family(name)
    metrics.load_state_dict(STORED[name]["state"])
    assert metrics.compute_flat() == pytest.approx(STORED[name]["values"], 1e-12, nan_ok=True)
