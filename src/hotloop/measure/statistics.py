"""Ratios of speeds, their intervals, and the rule for when to stop measuring. Higher is faster throughout."""

from __future__ import annotations

import math
import random
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hotloop.extras import require

Verdict = Literal["slower", "faster", "same", "inconclusive"]
Interval = tuple[float, float]

ERROR_RATE = 0.05
FEWEST_PAIRS = 3  # two pairs agree by chance too often


@dataclass(frozen=True)
class Comparison:
    """A candidate against the baseline. `more_runs` estimates what an inconclusive one lacks, for each side."""

    speed_ratio: float | None
    interval: Interval | None
    verdict: Verdict
    runs: int
    more_runs: int | None = None


def verdict(ratio: float, interval: Interval | None, threshold: float) -> Verdict:
    if interval is None:
        return "inconclusive"
    low, high = interval
    if high < 1 and ratio < 1 - threshold:
        return "slower"
    if low > 1 and ratio > 1 + threshold:
        return "faster"
    return "same" if 1 - threshold <= low and high <= 1 + threshold else "inconclusive"


class Trial:
    """Compares `names[1:]` with `names[0]` in blocks of one run each: ask `next_block`, measure, `add`, repeat.

    The chance that any interval, at any look, misses its true ratio is at most `error_rate`. The candidates share it
    equally. Each spends half of its share on the early looks, and the rest on the last, whenever that comes.
    """

    def __init__(
        self,
        names: Sequence[str],
        *,
        threshold: float = 0.02,
        max_runs: int = 30,
        error_rate: float = ERROR_RATE,
        seed: int | None = None,
    ) -> None:
        if len(names) < 2 or len(set(names)) < len(names):
            raise ValueError(f"A comparison needs two or more different names; got {list(names)}.")
        if not 0 <= threshold < 1:
            raise ValueError(f"The threshold is a fraction from 0 up to 1, such as 0.02 for 2%; got {threshold}.")
        if max_runs < 1:
            raise ValueError(f"max_runs must be at least 1; got {max_runs}.")
        require("scipy.stats", "measure")
        self._baseline, self._open = names[0], list(names[1:])
        self._threshold, self._max_runs = threshold, max_runs
        self._share = error_rate / len(self._open)
        self._looks = _early_looks(max_runs, len(self._open))
        self._log_ratios: dict[str, list[float]] = {name: [] for name in self._open}
        self._settled: dict[str, Comparison] = {}
        self._random = random.Random(seed)
        self._order = list(names)
        self.blocks = 0

    def next_block(self) -> list[str]:
        """Who runs next, in order; empty when the trial is over. Every second block mirrors the random one before."""
        if not self._open or self.blocks >= self._max_runs:
            return []
        if self.blocks % 2:
            self._order.reverse()
        else:
            self._random.shuffle(self._order)
        return [name for name in self._order if name == self._baseline or name in self._open]

    def add(self, speeds: Mapping[str, float]) -> None:
        """Takes one whole block. A candidate that reaches a verdict runs no more."""
        for name in (self._baseline, *self._open):
            if not 0 < speeds[name] < math.inf:
                raise ValueError(f"A speed must be positive and finite; got {speeds[name]} for {name}.")
        self.blocks += 1
        for name in list(self._open):
            self._log_ratios[name].append(math.log(speeds[name]) - math.log(speeds[self._baseline]))
            if self.blocks in self._looks:
                found = self._look(name, self._share / 2 / len(self._looks))
                if found.verdict != "inconclusive":
                    self._settled[name] = found
                    self._open.remove(name)

    def drop(self, name: str) -> None:
        """Takes out a candidate that cannot go on. It has no result."""
        self._open.remove(name)
        del self._log_ratios[name]

    def is_settled(self, name: str) -> bool:
        return name in self._settled

    def results(self) -> dict[str, Comparison]:
        """The last look. To go on after acting on it would raise the error rate."""
        spent = sum(look < self.blocks for look in self._looks) / max(len(self._looks), 1) / 2
        return {
            name: self._settled.get(name) or self._look(name, self._share * (1 - spent)) for name in self._log_ratios
        }

    def _look(self, name: str, error_rate: float) -> Comparison:
        pairs = self._log_ratios[name]
        if len(pairs) < FEWEST_PAIRS:
            ratio = math.exp(np.mean(pairs)) if pairs else None
            return Comparison(ratio, None, "inconclusive", len(pairs), FEWEST_PAIRS - len(pairs))
        centre, half_width = _trimmed_mean(pairs, error_rate)
        ratio, interval = _exp(centre), (_exp(centre - half_width), _exp(centre + half_width))
        found = verdict(ratio, interval, self._threshold)
        more = self._more_runs(len(pairs), ratio, half_width, error_rate) if found == "inconclusive" else None
        return Comparison(ratio, interval, found, len(pairs), more)

    def _more_runs(self, runs: int, ratio: float, half_width: float, error_rate: float) -> int:
        """Until the last look of a longer trial would decide, if the ratio and the noise stayed as they are."""
        away = abs(ratio - 1)
        room = (
            abs(math.log(ratio)) if away > self._threshold else max(self._threshold - away, self._threshold / 4, 1e-3)
        )
        quantile = require("scipy.stats", "measure").t.isf
        noise = half_width / quantile(error_rate / 2, _kept(runs) - 1) * math.sqrt(runs)
        totals = np.unique(np.geomspace(runs + 1, runs + 100_000, 200).round().astype(int))
        enough = quantile(self._share / 4, _kept(totals) - 1) * noise / np.sqrt(totals) <= room
        return int(totals[enough.argmax() if enough.any() else -1]) - runs


def interleave(
    speed_of: Callable[[str], float],
    names: Sequence[str],
    *,
    threshold: float = 0.02,
    max_runs: int = 30,
    budget_s: float = math.inf,
    error_rate: float = ERROR_RATE,
    seed: int | None = None,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, Comparison]:
    """Runs a whole `Trial`, and starts no block after `budget_s`. Warm up first. For a time, return `1 / seconds`."""
    trial = Trial(names, threshold=threshold, max_runs=max_runs, error_rate=error_rate, seed=seed)
    deadline = clock() + budget_s
    while (block := trial.next_block()) and clock() < deadline:
        trial.add({name: speed_of(name) for name in block})
    return trial.results()


def independent_ratio(
    baseline: Sequence[float], candidate: Sequence[float], *, candidates: int = 1
) -> tuple[float, Interval | None]:
    """The ratio of the geometric means of two unpaired groups of runs, and Welch's interval if each has two or more.

    `candidates` is how many groups are compared with this baseline; their intervals hold together.
    """
    if not len(baseline) or not len(candidate) or not all(0 < speed < math.inf for speed in (*baseline, *candidate)):
        raise ValueError(f"Each side needs positive, finite speeds; got {list(baseline)} and {list(candidate)}.")
    before, after = np.log(baseline), np.log(candidate)
    ratio = math.exp(after.mean() - before.mean())
    if min(len(before), len(after)) < 2:
        return ratio, None
    if np.ptp(before) == np.ptp(after) == 0:
        return ratio, (ratio, ratio)
    stats = require("scipy.stats", "measure")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # about a side that is constant
        low, high = stats.ttest_ind(after, before, equal_var=False).confidence_interval(1 - ERROR_RATE / candidates)
    return ratio, (_exp(low), _exp(high))


def mean_interval(seconds: Sequence[float]) -> Interval | None:
    """Of the mean of two or more times. It is built on the logarithm, so that it stays above 0."""
    if len(seconds) < 2:
        return None
    return _around(float(np.mean(seconds)), [seconds], ERROR_RATE)


def ratio_of_mean_times(
    baseline: Sequence[float], candidate: Sequence[float], *, candidates: int = 1
) -> tuple[float, Interval | None]:
    """The speed ratio of two groups of times by their means, so that a stall counts in full, as it does in a total."""
    ratio = float(np.mean(baseline) / np.mean(candidate))
    if min(len(baseline), len(candidate)) < 2:
        return ratio, None
    return ratio, _around(ratio, [baseline, candidate], ERROR_RATE / candidates)


def _around(value: float, groups: Sequence[Sequence[float]], error_rate: float) -> Interval:
    """Welch's interval for a product or quotient of the groups' means, whose relative variances add up."""
    variances = [float(np.var(each, ddof=1) / len(each) / np.mean(each) ** 2) for each in groups]
    if not (total := sum(variances)):
        return value, value
    freedom = 1 / sum((part / total) ** 2 / (len(each) - 1) for part, each in zip(variances, groups, strict=True))
    factor = _exp(require("scipy.stats", "measure").t.isf(error_rate / 2, freedom) * math.sqrt(total))
    return value / factor, value * factor


def _early_looks(max_runs: int, candidates: int) -> list[int]:
    """4, 6, 8, 12, 16, 22, 30, ...: even, so that every block has its mirror."""
    # Where each run is quick or slow at random, 4 pairs agree once in 128 times: too often for many candidates.
    looks, runs = [], 4 if candidates <= 2 else 6
    while runs < max_runs:
        looks.append(runs)
        runs = 2 * math.ceil(runs * 2 / 3)
    return looks


def _kept(runs: int | np.ndarray) -> int | np.ndarray:
    """From 7 pairs on, up to a fifth is trimmed from each end."""
    return runs - 2 * ((runs - 2) // 5)


def _trimmed_mean(values: Sequence[float], error_rate: float) -> tuple[float, float]:
    """The centre and half-width of an interval that a few stalled runs neither move nor widen."""
    count, kept = len(values), _kept(len(values))
    share = ((count - kept) / 2 + 1e-9) / count  # SciPy rounds the count down, and fails on a share of 0
    low, high = require("scipy.stats", "measure").mstats.trimmed_mean_ci(values, (share, share), alpha=error_rate)
    yuen = math.sqrt(kept * (count - 1) / (count * (kept - 1)))  # without it, too narrow for few values
    return float(low + high) / 2, float(high - low) / 2 * yuen


def _exp(value: float) -> float:
    return math.exp(min(value, 700))  # a few wild runs must not overflow
