"""The mean, over the samples along the first axis, of the value that a metric has for each alone.

A large sample is measured as a batch of its own, which the C++ core can do. Small ones are measured many at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hotloop.batches import checks
from hotloop.batches.blocks import BLOCK_VALUES, blocks
from hotloop.batches.dtypes import Array
from hotloop.batches.layout import Batch, BatchKind
from hotloop.batches.rows import NAN_RANK, ClassRows, Pairs, amount, weighted
from hotloop.states.classes import ClassCounts, classes_in, labels_of_a_row
from hotloop.states.doubts import DOUBTS
from hotloop.states.hits import Hits
from hotloop.states.losses import logit_losses, probability_losses
from hotloop.states.outcomes import Outcomes
from hotloop.states.plan import CLASSES, Pass, plan
from hotloop.states.state import OfRows, State, are_amounts, gathered, merge_all, ratio, table, within
from hotloop.states.statistic import Input, Request, statistic

LARGE_SAMPLE = 256  # values; for fewer, a call for each sample takes longer than NumPy does for all

# For the statistics that are a sum over rows. The others count outcomes by class.
_ROW_TERMS: dict[str, Callable[[Any, Request], Array]] = {
    "hits": lambda rows, request: rows.rank < request.k,
    "logit_loss": logit_losses,
    "probability_loss": probability_losses,
    "squared_error": lambda pairs, request: np.square(pairs.preds - pairs.target)[:, 0],
}


@dataclass
class SampleMeans(OfRows):
    """`rows` and `weight` are those of the samples that had anything to count."""

    width: int = 0
    sums: Array = table(3)  # for each entry of a sample's value: its weighted sum, and the weight with and without one

    @property
    def mean(self) -> float:
        return ratio(float(self.sums[0, 0]), float(self.sums[0, 1])) if len(self.sums) else np.nan

    def is_possible(self) -> bool:
        fits = are_amounts(self.rows, self.weight, self.nan_rows, self.width, self.sums[:, 1:])
        return fits and within(self.sums[:, 1:].sum(axis=1), self.rows + self.weight)


class Scoring(NamedTuple):
    """What a metric passes as the setting `scoring`."""

    pooled: Request  # what it asks for without `per_sample`
    measure: Callable[[Batch], State]  # gives that
    # From the samples' means or Outcomes to their values (samples, entries), and where they have one.
    values: Callable[[Any], tuple[Array, Any]]
    least_classes: int = 0


class _Group(NamedTuple):
    """Consecutive samples."""

    amounts: Array  # the number or the weight of each one's rows
    nan_rows: Array
    found: Array | Outcomes  # the sum of each one's terms, or its outcomes


SAMPLES = Input(Batch.of, takes_names=True, width_error=CLASSES.width_error)


@statistic(SAMPLES, SampleMeans)
def sample_means(batch: Batch, request: Request) -> SampleMeans:
    scoring: Scoring = request.settings["scoring"]
    step, weight = _planned(batch, scoring.pooled), None
    if batch.weight is not None and batch.weight.size == len(batch.preds):
        weight, batch = checks.weights(batch.weight).ravel(), batch._replace(weight=None)
    groups = _one_by_one if batch.preds.size >= LARGE_SAMPLE * len(batch.preds) else _many_at_once
    parts, start = gathered((), SampleMeans(width=labels_of_a_row(step.layout, request))), 0
    with np.errstate(all="ignore"):
        for group in groups(batch, step, scoring):
            start, own = start + len(group.amounts), slice(start, start + len(group.amounts))
            parts = gathered(parts, _means(group, None if weight is None else weight[own], scoring))
    return merge_all([state for _, state in parts])  # type: ignore[return-value]


def _planned(batch: Batch, pooled: Request) -> Pass:
    (step,) = plan(batch, [pooled])
    layout = step.layout
    if layout.row_axes < (1 if layout.kind == BatchKind.MULTILABEL else 2) or layout.axes[0][0] or layout.axes[1][0]:
        raise ValueError(
            f"With per_sample=True, {pooled.metric} takes images or sequences along the first axis of both, but "
            f"{batch.describe()}. Keep them unflattened, and mark any padding with ignore_index or a weight of 0."
        )
    step.examine(batch)
    pooled.warned.update(DOUBTS)  # a single sample says too little, and a look at every batch would take too long
    return step


def _means(group: _Group, weight: Array | None, scoring: Scoring) -> SampleMeans:
    counted = (group.amounts > 0) & (True if weight is None else weight > 0)
    if isinstance(group.found, Outcomes):
        found = group.found if counted.all() else Outcomes._make(each[counted] for each in group.found)
        values, has_value = scoring.values(found)
    else:
        values, has_value = scoring.values((group.found / group.amounts)[counted])
    each = np.ones(len(values)) if weight is None else weight[counted]
    has_value = np.broadcast_to(has_value, values.shape)
    terms = np.where(has_value, values, 0), has_value, ~has_value
    sums = np.stack([np.einsum("s,se->e", each, term) for term in terms], axis=1)
    return SampleMeans(*amount(counted, weight), int(group.nan_rows[counted].sum()), sums=sums)


def _one_by_one(batch: Batch, step: Pass, scoring: Scoring) -> Iterator[_Group]:
    def group(states: list[Any], found: Array | Outcomes) -> _Group:
        amounts, nan_rows = np.array([(each.rows + each.weight, getattr(each, "nan_rows", 0)) for each in states]).T
        return _Group(amounts, nan_rows, found)

    samples = ([None] * len(batch.preds) if each is None else each[:, None] for each in batch)
    measured: Iterator[Any] = map(scoring.measure, map(Batch, *samples))
    if scoring.pooled.statistic.name in _ROW_TERMS:
        states = list(measured)
        yield group(states, np.array([s.hits + s.hit_weight if type(s) is Hits else s.total for s in states], float))
        return
    states, classes = [], max(scoring.least_classes, step.classes)
    for done, state in enumerate(measured, 1):
        states.append(state)
        classes = state.width or max(classes, len(state.counts), len(state.weighted))
        if done == len(batch.preds) or len(states) * classes >= BLOCK_VALUES:
            yield group(states, Outcomes.of_batches(states, classes))
            states = []


def _many_at_once(batch: Batch, step: Pass, scoring: Scoring) -> Iterator[_Group]:
    pooled, each = scoring.pooled, batch.preds[0].size // max(step.layout.columns, 1)
    for block in blocks(batch, step.layout):  # each has whole samples, since these are small
        rows: Any = Pairs.of(block, step) if step.layout.kind == BatchKind.PAIRS else ClassRows(block, step)
        samples = len(block.preds) // each
        sample, weight = np.arange(samples).repeat(each), None if rows.weight is None else rows.weight.ravel()
        nan_rows = np.zeros(samples)
        if isinstance(rows, ClassRows):
            sample = sample[rows.kept]
            if pooled.needs == "class":
                nan_rows = np.bincount(sample[weighted(rows.rank == NAN_RANK, weight) > 0], minlength=samples)
        amounts = np.bincount(sample, weight, samples)
        if terms := _ROW_TERMS.get(pooled.statistic.name):
            yield _Group(amounts, nan_rows, np.bincount(sample, weighted(terms(rows, pooled), weight), samples))
            continue
        classes = step.layout.columns if rows.is_multilabel else max(classes_in(rows), scoring.least_classes)
        for first in range(0, samples, most := max(BLOCK_VALUES // classes, 1)):
            own, count = slice(first, first + most), min(most, samples - first)
            part = slice(*np.searchsorted(sample, [first, first + most]))
            outcomes = Outcomes.of_samples(rows, part, sample[part] - first, (count, classes))
            yield _Group(amounts[own], nan_rows[own], outcomes)


@dataclass
class CountsAndMeans(ClassCounts):
    sums: Array = table(3)  # as in SampleMeans

    def is_possible(self) -> bool:
        return super().is_possible() and len(self.sums) in ((3,) if self.rows or self.weight else (0, 3))


@statistic(SAMPLES, CountsAndMeans)
def counts_and_means(batch: Batch, request: Request) -> CountsAndMeans:
    """For a report of several labels a row."""
    means: Any = sample_means.measure(batch, request)
    return CountsAndMeans(**vars(request.settings["scoring"].measure(batch)), sums=means.sums)
