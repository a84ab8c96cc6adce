"""The words, the tables and the page for `hotloop bench train`."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hotloop.bench.train.findings import by_device_and_size, turns_of
from hotloop.measure.rates import COUNTS
from hotloop.measure.report import Page, bar_charts, plots
from hotloop.measure.statistics import mean_interval
from hotloop.measure.sweep.crossover import Crossover
from hotloop.measure.text import duration, three_digits

Json = dict[str, Any]
Value = TypeVar("Value")

_MODES = {"resident": "data resident", "copied": "data copied each epoch", "cold": "data resident, with start-up"}
_QUALITIES = {
    "loss": "train loss",
    "accuracy": "train accuracy",
    "perplexity": "train perplexity",
    "val_perplexity": "eval perplexity",
    "val_accuracy": "eval accuracy",
}
_CURVES = {"mlp": ["loss"], "cnn": ["val_accuracy", "loss"], "seq2seq": ["perplexity", "tokens_per_s"]}
_MOST_CURVES = 12


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    words: int


def title(document: Json) -> str:
    return f"{document['workload']}: {document['description']}"


def tables(document: Json) -> list[Table]:
    if not _finished(document):
        return []
    found = [*_by_size(document)] if document["workload"] == "mlp" else [_by_run(document)]
    return [table for table in (*found, _comparisons(document), _devices(document)) if table.rows]


def conclusions(document: Json) -> list[str]:
    """The speed-up on each device, and then the crossovers."""
    by_device: dict[str, list[Json]] = {}
    for comparison in document["comparisons"]:
        by_device.setdefault(comparison["device"], []).append(comparison)
    lines = []
    for device, comparisons in by_device.items():
        ratios = dict.fromkeys(f"{pick(each['speed_ratio'] for each in comparisons):.2f}×" for pick in (min, max))
        quality = "the same" if all(each["quality"]["agrees"] for each in comparisons) else "a different"
        unproven = all(each["verdict"] in ("same", "inconclusive") for each in comparisons)
        interval = comparisons[0]["interval"] if len(comparisons) == 1 else None
        remarks = [f"95% interval {interval[0]:.2f} to {interval[1]:.2f}"] if interval else []
        aside = "; ".join(remarks + ["no clear change"] * unproven)
        speed = f"{' to '.join(ratios)} the speed of stock PyTorch{f' ({aside})' if aside else ''}"
        lines.append(f"On {device}: hotloop trains at {speed}, to {quality} quality.")
    for each in document["crossovers"]:
        found = Crossover(**{field.name: each[field.name] for field in fields(Crossover)})
        lines.append(f"{each['variant']}, {_MODES[each['mode']]}: {found}")
    return lines


def warnings(document: Json) -> list[str]:
    lines = [
        f"{_who(result)} failed at {result['size']:,} samples, seed {result['seed']}: {result['error']}"
        for result in document["results"]
        if result["error"]
    ]
    for each in document["comparisons"]:
        if not (quality := each["quality"])["agrees"]:
            lines.append(
                f"On {each['device']} at {each['size']:,} samples, the variants' {_QUALITIES[quality['name']]} differs "
                f"by more than {quality['tolerance']:g}. Rounding can part two runs: repeat --seed to average them."
            )
    return lines + list(document["notes"])


def write(document: Json, path: Path) -> None:
    first, *others = [*conclusions(document), title(document)]
    verdicts = {each["verdict"] if each["quality"]["agrees"] else "inconclusive" for each in document["comparisons"]}
    tone = verdicts.pop() if len(verdicts) == 1 else ""
    page = Page(f"hotloop bench train {document['workload']}", first, others, tone)
    for line in warnings(document):
        page.warning(line)
    if results := _finished(document):
        chart = bar_charts.grouped(*bars(document), "samples", "seconds of compute", figure=duration)
        page.plot(chart, "Training time, with a 95% interval from the spread of its parts. Lower is better.")
        for table in tables(document):
            page.heading(table.title)
            page.table(table.header, table.rows, words=table.words)
        page.heading("During training")
        for key in _CURVES[document["workload"]]:
            page.plot(*_curves(results, key))
    page.write(path, document["machine"])


def _finished(document: Json) -> list[Json]:
    return [result for result in document["results"] if not result["error"]]


def _who(result: Json) -> str:
    return f"{result['variant']} on {result['device']}"


def bars(document: Json) -> tuple[list[str], dict[str, list[bar_charts.Bar | None]]]:
    """The whole time of training. The quotient of a pair of bars is its `speed_ratio`."""

    def bar(runs: list[Json]) -> bar_charts.Bar:
        turns = turns_of(runs)
        interval, in_a_run = mean_interval(turns), len(turns) / len(runs)
        return bar_charts.Bar(sum(turns) / len(runs), interval and [end * in_a_run for end in interval])

    return _grid(_finished(document), bar)


def _grid(results: list[Json], value: Callable[[list[Json]], Value]) -> tuple[list[str], dict[str, list[Value | None]]]:
    """The sizes, and at each the value of each contestant's runs."""
    sizes = sorted({result["size"] for result in results})
    found: dict[str, list[Value | None]] = {_who(result): [None] * len(sizes) for result in results}
    for (_, size), variants in by_device_and_size(results).items():
        for runs in variants.values():
            found[_who(runs[0])][sizes.index(size)] = value(runs)
    return [f"{size:,}" for size in sizes], found


def _by_size(document: Json) -> Iterator[Table]:
    results = _finished(document)
    gpus = {device["device"] for device in document["devices"] if device["gpu"]}

    def table(name: str, value: Callable[[Json], float]) -> Table:
        sizes, times = _grid(results, lambda runs: statistics.fmean(map(value, runs)))
        rows = [[who, *("-" if each is None else duration(each) for each in own)] for who, own in times.items()]
        return Table(name, ["samples", *sizes], rows, 1)

    compute = table("Compute", lambda result: result["compute_s"])
    yield compute
    if gpus:
        yield table("Compute and transfer, data resident", lambda result: result["compute_s"] + result["transfer_s"])
        yield table(
            "Compute and transfer, data copied each epoch",
            lambda result: result["compute_s"] + result["transfer_each_epoch_s"],
        )
    parts = [("data generation", "data_s", results)]
    for device in document["devices"]:
        label = device["device"]
        own = [result for result in results if result["device"] == label]
        if label in gpus:
            parts.append((f"transfer to {label}, once", "transfer_s", own))
            parts.append((f"transfer to {label}, each epoch", "transfer_each_epoch_s", own))
        parts.append((f"warm-up on {label}", "warm_up_s", own))
    sizes = sorted({result["size"] for result in results})
    rows = [[name, *(_mean_time(own, key, size) for size in sizes)] for name, key, own in parts]
    yield Table("Outside compute", compute.header, rows, 1)


def _mean_time(results: list[Json], key: str, size: int) -> str:
    seconds = [result[key] for result in results if result["size"] == size]
    return duration(statistics.fmean(seconds)) if seconds else "-"


def _by_run(document: Json) -> Table:
    results = _finished(document)
    last = results[0]["history"][-1]
    rates = {rate: f"steady {count}/s" for rate, count in COUNTS.items() if rate in last}
    qualities = [key for key in _QUALITIES if key in last and not (rates and key in ("loss", "perplexity"))]
    rows = []
    for result in results:
        history = result["history"]
        steady = [three_digits(statistics.median(each[rate] for each in history[1:] or history)) for rate in rates]
        ends = [_quality(key, history[-1][key]) for key in qualities]
        rows.append(
            [_who(result), f"{result['size']:,}", str(result["seed"]), duration(result["compute_s"]), *steady, *ends]
        )
    return Table(
        "Runs", ["", "samples", "seed", "compute", *rates.values(), *(_QUALITIES[key] for key in qualities)], rows, 1
    )


def _comparisons(document: Json) -> Table:
    rows, name = [], ""
    for each in sorted(document["comparisons"], key=lambda each: each["device"]):
        quality, interval = each["quality"], each["interval"]
        name = _QUALITIES[quality["name"]]
        span = f"{interval[0]:.2f} to {interval[1]:.2f}" if interval else "-"
        ends = [_quality(quality["name"], quality[variant]) for variant in ("stock", "hotloop")]
        rows.append([each["device"], f"{each['size']:,}", f"{each['speed_ratio']:.2f}×", span, each["verdict"], *ends])
    header = ["device", "samples", "speed", "95% interval", "verdict", "stock", "hotloop"]
    return Table(f"hotloop against stock PyTorch: speed and final {name}", header, rows, 1)


def _devices(document: Json) -> Table:
    rows = []
    for device in document["devices"]:
        tune, name = device["tune"], device["device"] + (f" ({device['name']})" if device["name"] else "")
        kept, seconds = (", ".join(tune["kept"]) or "none", duration(tune["seconds"])) if tune else ("-", "-")
        rows.append([name, kept, seconds, duration(device["start_up_s"])])
    return Table("Once for each device, outside compute", ["device", "rewrites kept", "tuning", "start-up"], rows, 2)


def _quality(key: str, value: float | None) -> str:
    return "nan" if value is None else f"{value:.2%}" if "accuracy" in key else f"{value:.4f}"


def _curves(results: list[Json], key: str) -> tuple[plots.Plot, str]:
    size = max(result["size"] for result in results)
    shown = [result for result in results if result["size"] == size][:_MOST_CURVES]
    axis = "epoch" if "epoch" in shown[0]["history"][0] else "batch"
    series = {}
    for result in shown:
        points = [record for record in result["history"] if record[key] is not None]
        series[f"{_who(result)}, seed {result['seed']}"] = (
            [each[axis] for each in points],
            [each[key] for each in points],
        )
    label = _QUALITIES.get(key) or f"{COUNTS[key]}/s"
    return plots.rate_over_time(series, axis, label), f"At {size:,} samples. Runs that agree hide one another."
