"""What the wrappers return, and how it reads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np


class _Interval(NamedTuple):
    value: Any
    low: Any
    high: Any


class Estimate(_Interval):
    """A value between the ends of its interval: three floats, or three arrays. Where an end is NaN, `reason` says why.

    >>> print(Estimate(0.91234, 0.90071, 0.92288))
    0.912 (0.901 to 0.923)
    """

    reason: str | None = None

    def __format__(self, style: str) -> str:
        return "{:{style}} ({:{style}} to {:{style}})".format(*self, style=style) if style else str(self)

    def _no_arithmetic(self, other: object) -> NoReturn:
        raise TypeError("An estimate is three numbers. Calculate with its .value, .low or .high.")

    __add__ = __radd__ = __mul__ = __rmul__ = _no_arithmetic  # a tuple's would repeat it

    def _lines(self) -> Iterator[tuple[tuple[int, ...], Line]]:
        for place in np.ndindex(np.shape(self.value)):
            value, low, high = (float(np.asarray(each)[place]) for each in self)
            yield place, Line(value, low, high, self._remark(place, math.isnan(low)))

    def _remark(self, place: tuple[int, ...], has_no_interval: bool) -> str:
        return (self.reason or "") if has_no_interval else ""

    def __str__(self) -> str:
        if np.ndim(self.value):
            return as_table([(" ".join(map(str, place)), None, line) for place, line in self._lines()], "interval")
        (_, line), *_ = self._lines()
        value, interval = line.texts()
        return f"{value} ({interval})" + (f": {line.remark}" if line.remark else "")


class Difference(Estimate):
    """An estimate of b - a, with each model's own value as `a` and `b`, and the `verdict` in words."""

    a: Any = math.nan
    b: Any = math.nan
    verdict: Any = ""  # for arrays, an array of strings

    def _remark(self, place: tuple[int, ...], has_no_interval: bool) -> str:
        a, b, verdict = (np.asarray(each)[place] for each in (self.a, self.b, self.verdict))
        return f"{verdict} (a {a:.4g}, b {b:.4g})" + (f". {self.reason}" if has_no_interval and self.reason else "")


class Slices(dict[Any, Any]):
    """The result of each key, in the order of the keys. `counts` has the number of samples of each."""

    counts: dict[Any, int]


class Line(NamedTuple):
    """One number of a result."""

    value: float
    low: float | None = None
    high: float | None = None
    remark: str = ""

    def texts(self) -> tuple[str, str]:
        """To two digits of the interval's width, since more would be noise."""
        if self.low is None or self.high is None or math.isnan(self.low):
            return f"{self.value:.4g}", "" if self.low is None else "no interval"
        width = self.high - self.low
        style = f".{max(1 - math.floor(math.log10(width)), 0)}f" if 1e-8 < width < 1e8 else ".4g"
        return f"{self.value:{style}}", f"{self.low:{style}} to {self.high:{style}}"


def lines_of(tree: Any, names: Sequence[str] | None, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Line]]:
    """Of a single metric's result, with its class names."""
    if isinstance(tree, tuple) and hasattr(tree, "_asdict") and not isinstance(tree, Estimate):
        tree = tree._asdict()
    if isinstance(tree, Mapping):
        for key, each in tree.items():
            yield from lines_of(each, names, (*path, str(key)))
        return
    values = np.asarray(tree.value if isinstance(tree, Estimate) else tree, np.float64)
    lines = tree._lines() if isinstance(tree, Estimate) else ((i, Line(float(x))) for i, x in np.ndenumerate(values))
    for place, line in lines:
        labels = [
            names[i] if names and len(names) == size else str(i) for i, size in zip(place, values.shape, strict=True)
        ]
        yield (*path, *labels), line


MOST_PRINTED = 60


def as_table(rows: Sequence[tuple[str, int | None, Line]], interval: str) -> str:
    """Each row is a label, a number of samples and a line. Columns with nothing in them are left out."""
    cells = [
        (
            label.encode("unicode_escape").decode() if not label.isprintable() else label,
            "" if count is None else f"{count:,}",
            *line.texts(),
            line.remark,
        )
        for label, count, line in rows[:MOST_PRINTED]
    ]
    heads, sides = ("", "samples", "value", interval, ""), "<>><<"
    columns = [i for i in range(len(heads)) if any(row[i] for row in cells)]
    widths = {i: max(len(row[i]) for row in (heads, *cells)) for i in columns}
    text = ["  ".join(f"{row[i]:{sides[i]}{widths[i]}}" for i in columns).rstrip() for row in (heads, *cells)]
    more = [f"and {len(rows) - MOST_PRINTED:,} more, which compute() has"] if len(rows) > MOST_PRINTED else []
    return "\n".join(text + more)
