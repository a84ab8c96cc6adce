"""The speed ratios of run.py, and their chart. Both come from `speed`, so they cannot disagree."""

import json

from hotloop.measure import load
from hotloop.measure.report import bar_charts
from hotloop.measure.statistics import independent_ratio

DRAWN = {"hotloop": "hotloop", "compile": "torch.compile with fused AdamW"}


def speed(result, contender):
    """Against stock PyTorch, with its 95% interval. None if the contender did not run."""
    if contender not in result["step_s"]:
        return None
    stock, other = ([1 / seconds for seconds in result["step_s"][each]] for each in ("stock", contender))
    return bar_charts.Bar(*independent_ratio(stock, other))


def draw(saved, path):
    if path.suffix != ".svg":
        raise ValueError(f"the chart is SVG, so end its name with .svg; got {path}")
    results = json.loads(saved.read_text())
    names = sorted(results, key=lambda name: -speed(results[name], "hotloop").height)
    series = {label: [speed(results[name], each) for name in names] for each, label in DRAWN.items()}
    facts = results[names[0]]["machine"]
    setting = f"{facts['cpu']}, {facts['threads']} threads, torch {facts['versions']['torch']}"
    bar_charts.grouped(
        names,
        {label: bars for label, bars in series.items() if any(bars)},
        f"Whole training steps, with 95% intervals ({setting})",
        "speed (stock PyTorch is 1)",
        figure=lambda ratio: f"{ratio:.2f}",
        level=1,
    ).save(path)
    for name in names:
        for warning in load.warnings(results[name]["machine"]):
            print(f"{name}: {warning}")
