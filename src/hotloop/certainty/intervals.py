"""From the buckets of one metric to an Estimate, or for two models to a Difference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.certainty import spread, unseen
from hotloop.certainty.entries import Entries
from hotloop.certainty.results import Difference, Estimate
from hotloop.certainty.spread import Buckets, Spread
from hotloop.certainty.unseen import Design
from hotloop.metrics.base import Metric
from hotloop.states.moments import Moments
from hotloop.states.state import State, merge_all
from hotloop.states.totals import Largest, OutputTotals, Total

FEWEST_UNITS = 5
_RARE, _RARE_IN_PAIRED_AREAS = 30, 10  # units of a class
_NO_VALUE = "The value is not a finite number."
_TOO_FEW = "There are too few independent {} for an interval."
_EXTREME = "A largest or least value has no interval: new data can pass it by any amount."
_HANGS = "The value hangs on one sample or group, and is undefined without it."
_CONSTANT = "No sample moves the value, so the data cannot say how far others would."


def estimate(metric: Metric[Any], wholes: Sequence[State], models: Sequence[Buckets], design: Design) -> Any:
    """`wholes` and `models` have one item for each model. The result has the shape of the metric's own."""
    results = [metric._value([whole]) for whole in wholes]
    entries = Entries(*results)
    values = np.array([entries.of(each) for each in results])
    with np.errstate(all="ignore"):
        value = _contrast(values)
        low, high, reasons = _Analysis(metric, entries, wholes, models, design, values).interval()

    def make(leaf: Any, take: Any) -> Estimate:
        made = Estimate(leaf, take(low), take(high)) if len(wholes) == 1 else Difference(*map(take, (value, low, high)))
        made.reason = " ".join(dict.fromkeys(filter(None, np.ravel(take(reasons)).tolist()))) or None
        if isinstance(made, Difference):
            made.a, made.b, made.verdict = take(values[0]), take(values[1]), take(verdicts)
        return made

    higher, lower = _words(metric)
    verdicts = np.select([low > 0, high < 0, low <= high], [higher, lower, "no clear difference"], "cannot tell")
    return entries.rebuilt(make, results[0])


def _contrast(of_each_model: Any) -> Any:
    return of_each_model[0] if len(of_each_model) == 1 else of_each_model[1] - of_each_model[0]


def _holds(metric: Metric[Any], name: str) -> bool:
    """Whether what a class says of its values still holds: a `transform` further down makes other values."""
    return next(name in vars(kind) for kind in type(metric).__mro__ if name in vars(kind) or "transform" in vars(kind))


def _words(metric: Metric[Any]) -> tuple[str, str]:
    """For a difference above 0, and for one below."""
    if metric.higher_is_better is None or not _holds(metric, "higher_is_better"):
        return "b is higher", "b is lower"
    return ("b is better", "a is better") if metric.higher_is_better else ("a is better", "b is better")


class _Analysis:
    def __init__(
        self,
        metric: Metric[Any],
        entries: Entries,
        wholes: Sequence[State],
        models: Sequence[Buckets],
        design: Design,
        values: Array,
    ) -> None:
        counted = np.any([each.are_counted() for each in models], axis=0)
        self.all_count, self.models = counted.all(), [each.only(counted) for each in models]
        self.design = design._replace(samples=int(self.models[0].samples.sum()))
        self.metric, self.entries, self.wholes = metric, entries, wholes
        self.values, self.value, self.is_paired = values, _contrast(values), len(models) == 2
        least, most = metric._bounds if _holds(metric, "_bounds") else (-math.inf, math.inf)
        # A report has counts too.
        self.least = np.where((least <= values).all(axis=0), least, -math.inf)
        self.most = np.where((values <= most).all(axis=0), most, math.inf)
        self.rounding = 1e-13 * np.abs(values).max(axis=0)

    def value_of(self, state: State) -> Array:
        return self.entries.of(self.metric._value([state]))

    def interval(self) -> tuple[Array, Array, Array]:
        """Its ends, and the reason wherever they are NaN."""
        nothing, design = np.full(len(self.value), math.nan), self.design
        filled = len(self.models[0].states)
        units = design.samples if self.all_count and filled >= 3 and not design.is_grouped else filled
        if units < FEWEST_UNITS:
            return (
                nothing,
                nothing,
                np.full(len(nothing), _TOO_FEW.format("groups" if design.is_grouped else "samples")),
            )
        if isinstance(self.wholes[0], Largest):
            return nothing, nothing, np.full(len(nothing), _EXTREME)
        found, moving = self._spread()
        error = np.where(found.error <= self.rounding, 0, found.error)
        usual, wide = (error * t_quantile(design.confidence, each) for each in found[1:])
        reach = self._reach(wide)
        if not self.is_paired:  # near a bound of a share, the log-odds already allow for the few outcomes
            enough = np.minimum(reach, np.maximum(self._reach(usual), wide))
            reach = np.where(np.isfinite(self.most - self.least), enough, reach)
        reach = np.maximum(reach, self._reach_of_rare_classes())
        is_constant = (error == 0) & np.isfinite(self.value)
        is_open = is_constant & (reach.max(axis=0) <= self.rounding)
        if is_constant.any():
            more = self._reach_of_constants(moving)
            reach = np.where(is_open | (is_constant & np.isfinite(more)), np.maximum(reach, more), reach)
        reasons = np.select(
            [~np.isfinite(self.value), np.isnan(found.error), ~np.isfinite(reach).all(axis=0) & is_open],
            [_NO_VALUE, _HANGS, _CONSTANT],
            "",
        )
        least, most = self._ends()
        low, high = np.maximum(self.value - reach[0], least), np.minimum(self.value + reach[1], most)
        return np.where(reasons == "", low, math.nan), np.where(reasons == "", high, math.nan), reasons

    def _spread(self) -> tuple[Spread, Array]:
        """And for each model and entry, how many buckets move that model's own value."""
        metric, design = self.metric, self.design
        everywhere = np.full(self.values.shape, len(self.models[0].states))
        if spread.suits_delong(metric, self.wholes[0]) and np.isfinite(self.value).any():
            rows_are_samples = not design.is_grouped and vars(self.wholes[0])["rows"] == design.samples
            if len({vars(whole)["width"] for whole in self.wholes}) == 1:
                found = spread.delong(metric, self.models, by_bucket=not rows_are_samples)
                return found, np.minimum(everywhere, found.freedom + 1)
        count = self.models[0].affordable()
        if metric._jumps:
            models = [each.folded(min(count, 128)) for each in self.models]

            def value_of(chosen: Sequence[int]) -> Any:
                return _contrast([self.value_of(merge_all([each.states[i] for i in chosen])) for each in models])

            return spread.half_sampled(value_of, len(models[0].states)), everywhere
        models = [each.folded(count) for each in self.models]
        left_out = np.array([[self.value_of(rest) for rest in spread.without_each(each.states)] for each in models])
        moves = np.abs(left_out - self.values[:, None]) > self.rounding
        # The parts may round otherwise than the whole, which moves every bucket alike.
        moves &= (np.ptp(left_out, axis=1) > self.rounding)[:, None]
        samples = None if design.is_grouped else models[0].samples
        return spread.jackknife(_contrast(left_out), samples, moves.any(axis=0).sum(axis=0)), moves.sum(axis=1)

    def _reach(self, half_width: Array) -> Array:
        """Down and up. The interval is even on a scale that has no ends, such as the log-odds of a share."""
        if self.is_paired:
            return np.array([half_width, half_width])
        above, below = self.value - self.least, self.most - self.value
        factor = np.exp(np.minimum(half_width * (1 / above + 1 / below), 700))

        def toward(near: Array, far: Array) -> Array:
            """`near` is the distance to the bound in that direction."""
            bounded = near * (1 - 1 / factor) / (1 + near / far / factor)
            return np.where(np.isinf(near), np.where(np.isinf(far), half_width, far * (factor - 1)), bounded)

        return np.where((above > 0) & (below > 0), [toward(above, below), toward(below, above)], half_width)

    def _reach_of_rare_classes(self) -> Array:
        if not _holds(self.metric, "_bounds") and not hasattr(self.wholes[0], "by_class"):
            return np.zeros((2, len(self.value)))
        rare = _RARE_IN_PAIRED_AREAS if self.is_paired and self.wholes[0].keeps_rows else _RARE
        each = [
            unseen.of_rare_classes(self.metric, buckets, whole, self.value_of, self.design, rare)
            for buckets, whole in zip(self.models, self.wholes, strict=True)
        ]
        return np.nan_to_num(np.maximum(each[1], each[0][::-1]) if self.is_paired else each[0])

    def _reach_of_constants(self, moving: Array) -> Array:
        """Such as an accuracy of 100%, or the difference of two models that agree on every sample."""
        if not unseen.knows_classes(self.metric, self.wholes[0]):  # or else such a class has no rows
            pairs = zip(self.models, self.values, strict=True)
            moving = np.where(moving, moving, [unseen.agreeing(*pair, self.value_of) for pair in pairs])
        filled = moving.min(axis=0)
        share = self.design.unseen_share(self.design.units(filled, filled / len(self.models[0].states)))
        least, most = self._ends()
        reach = share * np.array([self.value - least, most - self.value])
        if self.is_paired and isinstance(self.wholes[0], Total | OutputTotals | Moments):
            # Real numbers agree on every sample only where the two are one model.
            reach = np.where(np.isinf(reach) & (self.value == 0) & (self.values[0] != self.least), 0, reach)
        return np.where(filled > 0, reach, math.nan)

    def _ends(self) -> tuple[Array, Array]:
        return (self.least - self.most, self.most - self.least) if self.is_paired else (self.least, self.most)


def t_quantile(confidence: float, freedom: Array) -> Array:
    """Student's, for a two-sided interval, by Hill's algorithm 396. The core does not depend on SciPy."""
    p, z = 1 - confidence, NormalDist().inv_cdf((1 - confidence) / 2)
    n = np.clip(np.nan_to_num(freedom, nan=1), 1, 1e12)
    a = 1 / (n - 0.5)
    b = 48 / a**2
    c = ((20700 * a / b - 98) * a - 16) * a + 96.36
    d = ((94.5 / (b + c) - 3) / b + 1) * np.sqrt(a * math.pi / 2) * n
    y = (d * p) ** (2 / n)
    c = (((0.05 * d * z - 5) * z - 7) * z - 2) * z + b + c + np.where(n < 5, 0.3 * (n - 4.5) * (z + 0.6), 0)
    central = (((((0.4 * z**2 + 6.3) * z**2 + 36) * z**2 + 94.5) / c - z**2 - 3) / b + 1) * z
    tail = (1 / (((n + 6) / (n * y) - 0.089 * d - 0.822) * (n + 2) * 3) + 0.5 / (n + 4)) * y - 1
    general = np.sqrt(n * np.where(y > 0.05 + a, np.expm1(a * central**2), tail * (n + 1) / (n + 2) + 1 / y))
    return np.select([n < 2, n < 3], [1 / math.tan(p * math.pi / 2), math.sqrt(2 / (p * (2 - p)) - 2)], general)
