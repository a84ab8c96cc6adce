"""Draws values with their intervals, one below the other."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from hotloop.certainty.results import Line
from hotloop.extras import require
from hotloop.metrics.plots import class_names

MOST_DRAWN = 50


def forest(ax: Any, rows: Sequence[tuple[str, int | None, Line]], xlabel: str, marks_zero: bool) -> Any:
    """Of too many rows, those with the most samples."""
    largest = sorted(sorted(range(len(rows)), key=lambda i: -(rows[i][1] or 0))[:MOST_DRAWN])
    drawn = [rows[i] for i in largest]
    if ax is None:
        size = 6.4, 1.2 + 0.3 * len(drawn)
        ax = require("matplotlib.pyplot", "measure").subplots(layout="constrained", figsize=size)[1]
    if marks_zero:
        ax.axvline(0, color="0.6", linestyle="--", linewidth=1)
    labels = []
    for place, (label, count, line) in enumerate(drawn):
        lacks_interval = line.low is not None and math.isnan(line.low)
        if line.low is not None and not lacks_interval:
            ax.plot([line.low, line.high], [place, place], color="C0", marker="|")
        ax.plot(line.value, place, "o", color="C0", markerfacecolor="white" if lacks_interval else "C0")
        labels.append(f"{label} (n = {count:,}{', no interval' * lacks_interval})")
    ax.set_yticks(range(len(drawn)), class_names(labels, len(labels)))
    ax.set(ylim=(len(drawn) - 0.5, -0.5), xlabel=class_names([xlabel], 1)[0])
    ax.grid(axis="x", color="0.9")
    if len(drawn) < len(rows):
        ax.set_title(f"The {len(drawn)} of {len(rows):,} values with the most samples", fontsize="medium")
    return ax
