"""Matplotlib plots as inline SVG. Labels stay text: they are escaped, and never read as mathematics."""

from __future__ import annotations

import io
import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hotloop.extras import require
from hotloop.measure.text import compact, duration, one_line, three_digits

Series = Mapping[str, tuple[Sequence[float], Sequence[float]]]

VERDICT_COLOURS = {"slower": "#b42318", "faster": "#1a7f37", "same": "#0969da", "inconclusive": "#7d5a00"}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"
_MOST_POINTS, _MOST_IN_LEGEND, _LABEL_WIDTH = 1000, 20, 60
_MOST_CROSSES = 300
_NAMESPACES = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
_SETTINGS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hotloop",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ec",
}


class Plot(NamedTuple):
    svg: str

    def save(self, path: Path) -> None:
        """As a file of its own, outside a page."""
        path.write_text(self.svg.replace("<svg ", f"<svg {_NAMESPACES} ", 1), encoding="utf-8")


class Ratio(NamedTuple):
    label: str
    value: float
    interval: Sequence[float] | None = None
    verdict: str = ""


def rate_over_time(
    series: Series,
    x_label: str,
    y_label: str,
    *,
    crosses: Series | None = None,
    levels: Mapping[str, tuple[float, float]] | None = None,
) -> Plot:
    """A line of `(x, rate)` for each label, on an axis from 0. A long line is thinned to the medians of its pieces.

    By the same labels, `crosses` are points to mark, and `levels` the heights of a dashed and a dotted line.
    """
    with _axes(3.4) as axes:
        _lines(axes, series)
        for label, line in zip(series, list(axes.lines), strict=True):
            xs, ys = (crosses or {}).get(label, ((), ()))
            every = 1 + len(xs) // _MOST_CROSSES
            axes.plot(xs[::every], ys[::every], "x", color=line.get_color(), markersize=8, markeredgewidth=1.4)
            for level, dashes in zip((levels or {}).get(label, ()), ("--", ":"), strict=False):
                axes.axhline(level, linestyle=dashes, color=line.get_color(), linewidth=1.2)
        axes.set(xlabel=one_line(x_label), ylabel=one_line(y_label), ylim=(0, axes.get_ylim()[1] * 1.05))
        axes.xaxis.get_major_locator().set_params(integer=True)
        _label_ticks(axes.yaxis, compact)
        axes.ticklabel_format(axis="x", style="plain", useOffset=False)
        return _svg(axes, f"{y_label} by {x_label}")


def time_against_size(series: Series, x_label: str, y_label: str = "time") -> Plot:
    """A line of `(size, seconds)` for each label, on logarithmic axes."""
    with _axes(3.6) as axes:
        _lines(axes, series)
        axes.set(xlabel=one_line(x_label), ylabel=one_line(y_label), xscale="log", yscale="log")
        _label_log_ticks(axes.xaxis, compact)
        _label_log_ticks(axes.yaxis, lambda seconds: re.sub(r"\.0+ ", " ", duration(seconds)))
        return _svg(axes, f"{y_label} against {x_label}")


def ratios(rows: Sequence[Ratio], threshold: float = 0.0, x_label: str = "speed ratio (under 1 is slower)") -> Plot:
    """A dot for each ratio and a bar for its interval, beside the band of `threshold` around 1."""
    with _axes(0.9 + 0.42 * len(rows)) as axes:
        axes.axvspan(1 - threshold, 1 + threshold, color="#ddf4ff")
        axes.axvline(1, color="#59636e", linewidth=1)
        for at, row in enumerate(rows):
            colour = VERDICT_COLOURS.get(row.verdict, "#59636e")
            if row.interval:
                axes.plot(row.interval, (at, at), color=colour, linewidth=2, marker="|", markersize=9)
            axes.plot(row.value, at, "o", color=colour)
            figure = f"{three_digits(row.value)}×"
            axes.annotate(figure, (row.value, at), (0, 5), textcoords="offset points", ha="center", fontsize=9)
        axes.set_yticks(range(len(rows)), [one_line(row.label, _LABEL_WIDTH) for row in rows])
        axes.set(xlabel=one_line(x_label), xscale="log", ylim=(len(rows) - 0.5, -0.7))
        low, high = axes.get_xlim()
        axes.set_xlim(min(low, 0.97), max(high, 1.03))
        _label_log_ticks(axes.xaxis, lambda ratio: f"{ratio:.4g}×")
        return _svg(axes, x_label)


@contextmanager
def _axes(height: float) -> Iterator[Any]:
    figure, style = require("matplotlib.figure", "measure"), require("matplotlib.style", "measure")
    with style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # the browser draws the text
        axes = figure.Figure((8.6, height), layout="constrained").add_subplot()
        axes.grid()
        yield axes


def _lines(axes: Any, series: Series) -> None:
    looks = itertools.cycle(itertools.product(("-", "--", ":"), _COLOURS))
    for (xs, ys), (dashes, colour) in zip(series.values(), looks, strict=False):
        points = np.array([xs, ys], float)
        if len(xs) > _MOST_POINTS:
            points = np.array([np.median(piece, 1) for piece in np.array_split(points, _MOST_POINTS, 1)]).T
        axes.plot(*points, dashes, color=colour, linewidth=1.4, marker="o" if len(xs) <= 60 else "", markersize=3.5)
    labels = [f" {one_line(label, _LABEL_WIDTH)}" for label in series][:_MOST_IN_LEGEND]  # a leading _ would hide one
    if labels:
        columns = max(1, min(len(labels), 100 // (max(map(len, labels)) + 8)))
        axes.figure.set_figheight(axes.figure.get_figheight() + 0.22 * -(-len(labels) // columns))
        axes.figure.legend(axes.lines[: len(labels)], labels, loc="outside upper left", ncols=columns, frameon=False)


def _label_ticks(axis: Any, label: Callable[[float], str]) -> None:
    axis.set_major_formatter(lambda value, _: label(value))


def _label_log_ticks(axis: Any, label: Callable[[float], str]) -> None:
    ticker = require("matplotlib.ticker", "measure")
    low, high = axis.get_view_interval()
    steps = (1,) if high > 300 * low else (1, 2, 5)
    linear = ticker.MaxNLocator(8, steps=(1, 2, 5, 10))
    axis.set_major_locator(ticker.LogLocator(subs=steps) if high > 8 * low else linear)
    axis.set_minor_locator(ticker.NullLocator())
    _label_ticks(axis, label)


def _svg(axes: Any, description: str) -> Plot:
    buffer = io.StringIO()
    axes.figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    found = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', buffer.getvalue(), re.S)
    assert found
    label = re.sub(r"[^\w /(),.-]", " ", description)
    return Plot(f'<svg role="img" aria-label="{label}" {found[1]}>{found[2]}')
