"""Bar charts in the style of the other plots."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hotloop.measure.report.plots import _COLOURS, Plot, _axes, _label_ticks, _svg
from hotloop.measure.text import compact, duration, one_line

_MOST_FIGURES = 24  # over the bars; more would run into each other
_FIGURE_STYLE = {"ha": "center", "fontsize": 8, "bbox": {"color": "white", "pad": 0}}


class Bar(NamedTuple):
    height: float
    interval: Sequence[float] | None = None


def grouped(
    groups: Sequence[str],
    series: Mapping[str, Sequence[Bar | float | None]],
    x_label: str,
    y_label: str,
    *,
    figure: Callable[[float], str] = compact,
    level: float | None = None,
) -> Plot:
    """For each group, one bar of each series, on an axis from 0. None leaves a gap. `level` draws a line across."""
    with _axes(3.6 + 0.22 * math.ceil(len(series) / 2)) as axes:
        width = 0.8 / len(series)
        for at, (bars, colour) in enumerate(zip(series.values(), itertools.cycle(_COLOURS))):
            places = np.arange(len(groups)) - 0.4 + (at + 0.5) * width
            drawn = [bar if isinstance(bar, Bar) else Bar(math.nan if bar is None else bar) for bar in bars]
            axes.bar(places, [bar.height for bar in drawn], width, color=colour)
            for place, (height, interval) in zip(places, drawn, strict=True):
                if interval:
                    axes.plot((place, place), interval, color="#1f2328", linewidth=1, marker="_", markersize=5)
                if len(groups) * len(series) <= _MOST_FIGURES and not math.isnan(height):
                    top = place, interval[1] if interval else height
                    axes.annotate(figure(height), top, (0, 3), textcoords="offset points", **_FIGURE_STYLE)
        if level is not None:
            axes.axhline(level, color="#1f2328", linewidth=1, linestyle="--", zorder=0.9)
        axes.margins(y=0.1)
        axes.set_xticks(range(len(groups)), [one_line(group, 24) for group in groups])
        margin = 1.2 if len(groups) == 1 else 0.6
        axes.set(xlabel=one_line(x_label), ylabel=one_line(y_label), xlim=(-margin, len(groups) - 1 + margin))
        axes.xaxis.grid(False)
        _label_ticks(axes.yaxis, compact)
        labels = [f" {one_line(label, 48)}" for label in series]
        axes.figure.legend(axes.containers, labels, loc="outside upper left", ncols=2, frameon=False)
        return _svg(axes, f"{y_label} by {x_label}")


def shares(by_phase: Mapping[str, float], step_s: float) -> Plot:
    """A level bar for each phase, labelled with its share and its time in a step."""
    with _axes(0.6 + 0.32 * len(by_phase)) as axes:
        bars = axes.barh(list(by_phase), list(by_phase.values()), color=_COLOURS[0])
        labels = [f"{share:.0%}, {duration(share * step_s)}" if share else "none" for share in by_phase.values()]
        axes.bar_label(bars, labels, padding=4)
        axes.set(xlabel="share of the loop's time", xlim=(0, max(by_phase.values()) * 1.2))
        axes.invert_yaxis()
        axes.yaxis.grid(False)
        _label_ticks(axes.xaxis, lambda share: f"{share:.0%}")
        return _svg(axes, "share of the time by phase")
