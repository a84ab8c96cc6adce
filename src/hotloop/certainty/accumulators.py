"""What holds a wrapper's states, and the limits on their size."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

from hotloop.certainty import keys
from hotloop.certainty.table import Drawing, Parts
from hotloop.states.accumulator import Accumulator
from hotloop.states.state import Parts as Held
from hotloop.states.state import State
from hotloop.states.statistic import Request

MOST_REPLICATED_BYTES, MOST_SLICED_BYTES = 2**28, 2**30


class Scheme(NamedTuple):
    """What the wrappers around a metric ask for, together."""

    name: str
    models: int
    is_sliced: bool
    drawing: Drawing


class PartsAccumulator(Accumulator):
    """Holds one state, so that every batch and merge meets the limits before it is added."""

    def __init__(self, request: Request, scheme: Scheme) -> None:
        super().__init__(request)
        self.scheme = scheme

    @property
    def end(self) -> int:
        return sum(vars(state)["start"] + vars(state)["samples"] for _, state in self.held.parts)

    def with_batches(self, parts: Held, batches: Held) -> Held:
        whole: Any = parts[0][1] if parts else Parts()
        for _, state in batches:
            whole = whole.merged(state)
        if self._refusal(whole) and (error := self._refusal(whole := whole.without_waiting())):
            raise error
        return ((1, whole),)

    def _refusal(self, whole: Parts) -> ValueError | None:
        if whole.most_keys > keys.MOST_SLICES:
            return keys.too_many_slices()
        return too_large(self.scheme, whole.most_keys, whole.samples, whole.part_size)


def too_large(scheme: Scheme, slices: int, samples: int, part_size: int) -> ValueError | None:
    buckets = scheme.drawing.buckets
    state = f"{scheme.name} keeps the metric's state, here {part_size:,} bytes, for each of"
    smaller = "Use a metric with a smaller state, such as Accuracy, F1 instead of ConfusionMatrix, or fewer bins"
    if buckets > 1 and buckets * part_size > MOST_REPLICATED_BYTES:
        fewer = f", or pass buckets={most}" if (most := MOST_REPLICATED_BYTES // part_size) >= 16 else ""
        return ValueError(f"{state} {buckets} buckets, and holds at most 256 MB. {smaller}{fewer}.")
    if min(slices * buckets, samples) * part_size > MOST_SLICED_BYTES:
        each, fewer = (f" × {buckets} buckets", " or buckets") if buckets > 1 else ("", "")
        return ValueError(f"{state} {slices:,} keys{each}, and holds at most 1 GB. {smaller}, or fewer keys{fewer}.")
    return None


class SumsAccumulator(Accumulator):
    """Holds a state, and what adding to it has rounded off. The C++ core does so too, for the plain metric."""

    def with_batches(self, parts: Held, batches: Held) -> Held:
        sums = [name for name, like in vars(self.empty).items() if type(like) is float]
        if not sums or type(self.empty).merged is not State.merged:
            return super().with_batches(parts, batches)
        rounded, lost = [state for _, state in parts] + [self.empty] * (2 - len(parts))
        for _, batch in batches:
            before, rounded, errors = vars(rounded), rounded.merged(batch), {}
            for name in sums:
                total, term = vars(rounded)[name], vars(batch)[name]
                taken = total - before[name]
                error = (before[name] - (total - taken)) + (term - taken)
                errors[name] = vars(lost)[name] + error if math.isfinite(total) else 0.0
            lost = replace(lost, **errors)  # type: ignore[type-var]
        return (1, rounded), (1, lost)
