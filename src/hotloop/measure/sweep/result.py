"""What `sweep` returns: the cells, as a table, as crossovers and as a plot."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hotloop.measure import machine
from hotloop.measure.report import Page, plots
from hotloop.measure.sweep.crossover import Crossover, Turns, crossover, size_text
from hotloop.measure.sweep.engine import Cell
from hotloop.measure.text import duration, one_line

FORMAT_VERSION = 1

_Line = tuple[str, str]  # a variant and a device


@dataclass(frozen=True, repr=False)
class Result:
    cells: list[Cell]
    notes: list[str]

    @property
    def crossovers(self) -> list[Crossover]:
        """Each device and each variant against the first, and the reverse where the first overtakes."""
        lines = self._lines()
        first_variant, first_device = next(iter(lines))
        pairs = [((variant, first_device), (variant, device)) for variant, device in lines if device != first_device]
        pairs += [((first_variant, device), (variant, device)) for variant, device in lines if variant != first_variant]
        found = []
        for pair in pairs:
            old, new = ((lines[line], self._turns(line)) for line in pair)
            forth, back = crossover(*old, *new), crossover(*new, *old)
            found += [forth, back] if forth.wins_at and back.from_size else [forth]
        return found

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for `json`."""
        return {
            "version": FORMAT_VERSION,
            "machine": machine.describe(),
            "cells": [{**asdict(cell), "seconds": cell.seconds} for cell in self.cells],
            "crossovers": [asdict(each) for each in self.crossovers],
            "notes": list(self.notes),
        }

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Writes time against size as an SVG file."""
        if Path(path).suffix.lower() != ".svg":
            raise ValueError(f"The plot is SVG, so end its name with .svg; got {path}. For a page, use report().")
        self._plot().save(Path(path))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Writes the crossovers, the table and the plot as one self-contained HTML page."""
        sentences = [*map(str, self.crossovers)] or ["Time against size"]
        page = Page("hotloop sweep", sentences[0], sentences[1:])
        page.heading("Median time of a call")
        header, *rows = self._table()
        page.table(header, rows, words=0)
        for note in self._remarks():
            page.warning(note)
        page.plot(self._plot(), "Both axes are logarithmic.")
        page.write(Path(path))

    def __repr__(self) -> str:
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rows = ["  ".join(map(str.rjust, row, widths)) for row in table]
        paragraphs = rows, [*map(str, self.crossovers)], self._remarks()
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

    def _lines(self) -> dict[_Line, str]:
        """A name for each, which leaves out what they all share."""
        lines = list(dict.fromkeys((cell.variant, cell.device) for cell in self.cells))
        variants, devices = map(set, zip(*lines, strict=True))
        form = "{1}" if len(variants) == 1 else "{0}" if len(devices) == 1 else "{0} on {1}"
        return {line: one_line(form.format(*line)) for line in lines}

    def _cells(self, line: _Line) -> list[Cell]:
        return [cell for cell in self.cells if (cell.variant, cell.device) == line]

    def _turns(self, line: _Line) -> Turns:
        return {cell.size: cell.turns for cell in self._cells(line) if not cell.error}

    def _table(self) -> list[list[str]]:
        lines = self._lines()
        rows = {cell.size: [size_text(cell.size)] for cell in self.cells}
        for line in lines:
            for cell in self._cells(line):
                rows[cell.size].append("failed" if cell.seconds is None else duration(cell.seconds))
        return [["size", *lines.values()], *rows.values()]

    def _remarks(self) -> list[str]:
        lines, failed = self._lines(), [cell for cell in self.cells if cell.error]
        errors = [
            f"{lines[cell.variant, cell.device]} failed at {size_text(cell.size)}: {cell.error}" for cell in failed
        ]
        return errors + self.notes

    def _plot(self) -> plots.Plot:
        series = {}
        for line, name in self._lines().items():
            if points := {cell.size: cell.seconds for cell in self._cells(line) if cell.seconds}:
                series[name] = list(points), list(points.values())
        return plots.time_against_size(series, "size", "time of a call")
