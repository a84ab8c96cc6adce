"""What holds a wrapper's states, and the limits on their size."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from hotloop.certainty import keys
from hotloop.certainty.counter import Counter
from hotloop.certainty.table import Drawing, Parts, Piece
from hotloop.certainty.terms import FromTerms
from hotloop.states import accumulator
from hotloop.states.accumulator import Accumulator, Step
from hotloop.states.state import Parts as Held
from hotloop.states.state import State
from hotloop.states.statistic import Request

MOST_REPLICATED_BYTES, MOST_SLICED_BYTES = 2**28, 2**30
_MOST_COUNTED_BYTES = 2**26


class Scheme(NamedTuple):
    """What the wrappers around a metric ask for, together."""

    name: str
    models: int
    is_sliced: bool
    drawing: Drawing


class PartsAccumulator(Accumulator):
    """Holds one `Parts`, so that every batch and merge meets the limits before it is added; and maybe a `Counter`."""

    def __init__(self, request: Request, scheme: Scheme) -> None:
        super().__init__(request)
        self.scheme = scheme

    @property
    def end(self) -> int:
        """The place in the stream of the next sample."""
        return sum(vars(state).get("start", 0) + vars(state)["samples"] for _, state in self.held.parts)

    def whole(self, states: list[Any]) -> Parts:
        parts: Parts = states[0] if states else Parts()
        if len(states) < 2:
            return parts
        with accumulator.lock:
            counted = states[1].as_parts(parts.start + parts.samples)
        return parts.merged(counted)

    def with_batches(self, parts: Held, batches: Any) -> Held:
        whole = self.whole([state for _, state in parts])
        for _, state in batches:
            whole = whole.merged(state)
        if self._refusal(whole.most_keys, whole.samples, whole.part_size):
            whole = whole.without_waiting()  # which tells how many keys there really are
            if error := self._refusal(whole.most_keys, whole.samples, whole.part_size):
                raise error
        return ((1, whole),)

    def counting(self, piece: Piece) -> list[Step] | None:
        """Under the lock: the steps that add a piece in place. None if it must take the other way."""
        if not all(isinstance(job, FromTerms) for job, _ in piece.jobs):
            return None
        held: list[Any] = [state for _, state in self.held.parts]
        parts, counter = held[0] if held else Parts(), held[1] if len(held) > 1 else None
        known, end, steps = counter.keys if counter else {}, self.end, []
        new_keys = sum(key not in known for key in piece.keys)
        slices = len(known) + new_keys
        if self._refusal(parts.most_keys + slices, end + piece.samples, max(parts.part_size, piece.part_size)):
            return None
        if counter is None or not counter.takes(piece, new_keys):
            room = _MOST_COUNTED_BYTES // (self.scheme.drawing.buckets * piece.part_size)
            parts = self.whole(held)
            if room < len(piece.keys) or (parts.samples and parts.is_grouped != piece.is_grouped):
                return None
            counter = Counter(piece, self.scheme.drawing, min(2 * slices, room) if self.scheme.is_sliced else 1)
            steps.append(partial(setattr, self, "held", self.held._replace(parts=((1, parts), (1, counter)))))
        return [*counter.adding(piece, end), *steps]

    def _refusal(self, slices: int, samples: int, part_size: int) -> ValueError | None:
        return (
            keys.too_many_slices() if slices > keys.MOST_SLICES else too_large(self.scheme, slices, samples, part_size)
        )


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
