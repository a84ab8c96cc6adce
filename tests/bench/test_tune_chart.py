"""The chart that benchmarks/tune/run.py draws from its saved times."""

import json
import runpy
from xml.etree import ElementTree

import pytest
from places import ROOT

pytest.importorskip("matplotlib")


def test_the_chart_has_each_models_ratios_with_the_largest_gain_first(tmp_path):
    machine = {"cpu": "a CPU", "threads": 2, "versions": {"torch": "2.13"}}
    stock = [6.0, 6.6, 5.4]
    speeds = {"bert": {"stock": 1, "hotloop": 1.25, "compile": 0.75}, "gpt2": {"stock": 1, "hotloop": 2.75}}
    saved = {
        name: {"machine": machine, "step_s": {who: [each / speed for each in stock] for who, speed in own.items()}}
        for name, own in speeds.items()
    }
    (tmp_path / "times.json").write_text(json.dumps(saved))
    runpy.run_path(str(ROOT / "benchmarks" / "tune" / "chart.py"))["draw"](tmp_path / "times.json", tmp_path / "a.svg")
    texts = [each.text for each in ElementTree.parse(tmp_path / "a.svg").findall(".//{*}text")]
    wanted = ["gpt2", "bert", "2.75", "1.25", "0.75"]
    assert [text for text in texts if text in wanted] == wanted
