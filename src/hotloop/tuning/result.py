"""What `tune` returns, and how that prints."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field

from torch import nn

from hotloop.measure.statistics import Interval
from hotloop.tuning.breakdown import Cost
from hotloop.tuning.rewrites import MEMORY

FOUND_NO = "found no"  # begins the reason of a rewrite that had nothing to act on
_WIDTH = 100


@dataclass(frozen=True)
class Attempt:
    """One rewrite. `speed_ratio` is what it does to a forward and backward pass, and None if it was not timed."""

    name: str
    kept: bool
    reason: str
    changes_numerics: bool
    speed_ratio: float | None = None
    interval: Interval | None = None
    changes_random_stream: bool = False


@dataclass(frozen=True, repr=False)
class Result:
    """`speedup` is that of a forward and backward pass: `step_s` for the stock model, over the same for `model`.

    It is timed anew after the search, with a 95% `interval`, and is 1 if nothing was kept. If no time was left, it is
    the product of the kept ratios, and `interval` is None.

    rewrites: each has `name`, `kept`, `reason`, `changes_numerics`, `changes_random_stream`, and the `speed_ratio` of
        the whole pass with its `interval`.
    breakdown: each `operation`, with its `forward` and `backward` shares of the stock pass.
    advice: sentences on anomaly detection, and on the CPU also on the optimizer and the thread count.
    """

    model: nn.Module
    rewrites: list[Attempt]
    speedup: float = 1.0
    interval: Interval | None = None
    step_s: float | None = None
    breakdown: list[Cost] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        kept = sorted((each for each in self.rewrites if each.kept), key=lambda each: -(each.speed_ratio or 1))
        dropped: dict[str, list[str]] = {}
        for attempt in self.rewrites:
            if not attempt.kept and not attempt.reason.startswith(FOUND_NO):
                dropped.setdefault(attempt.reason, []).append(_marked(attempt))
        sections = [
            [self._headline(bool(kept))],
            _section("Kept", _table([(_marked(each), _ratio(each.speed_ratio or 1, each.interval)) for each in kept])),
            _section("What to do", _wrapped([*_instructions(kept), *self.advice])),
            _section("Not kept", _wrapped([f"{', '.join(names)}: {reason}" for reason, names in dropped.items()])),
            _section("Where a stock pass spends its time", self._costs()),
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _headline(self, changed: bool) -> str:
        if self.step_s is None:
            return "Nothing was changed."
        if not changed:
            return f"Nothing was changed. A forward and backward pass takes {_milliseconds(self.step_s)}."
        ratio = _ratio(self.speedup, self.interval) if self.interval else f"about {self.speedup:.1f}×"
        times = f"from {_milliseconds(self.step_s)} to {_milliseconds(self.step_s / self.speedup)}"
        return f"Speed-up: {ratio}. A forward and backward pass goes {times}."

    def _costs(self) -> list[str]:
        rows = [(cost.operation, f"{cost.forward:7.0%}", f"{cost.backward:8.0%}") for cost in self.breakdown]
        return _table([("", "forward", "backward"), *rows]) if rows else []


def _instructions(kept: list[Attempt]) -> list[str]:
    lines = ["Train result.model, and make the optimizer from its parameters."] if kept else []
    if any(attempt.name == MEMORY.name for attempt in kept):
        lines.append(
            "Memory reuse applies to the whole process, from when result.model first trains: freed memory is no "
            "longer given back to the system. To decline it, tune with reuse_memory=False."
        )
    return lines


def _marked(attempt: Attempt) -> str:
    numerics, stream = " (changes the numerics)", " (changes the random stream)"
    return attempt.name + numerics * attempt.changes_numerics + stream * attempt.changes_random_stream


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


def _ratio(ratio: float, interval: Interval | None) -> str:
    return f"{ratio:.2f}×" + (f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else "")


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"{title}:", *lines] if lines else []


def _wrapped(sentences: list[str]) -> list[str]:
    return [
        textwrap.fill(each, _WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False)
        for each in sentences
    ]


def _table(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
