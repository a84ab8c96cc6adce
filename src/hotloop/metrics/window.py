"""A metric over its last few batches."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from hotloop.metrics import options
from hotloop.metrics.base import Stream, Value
from hotloop.metrics.eager import eager
from hotloop.metrics.mistakes import unknown_option
from hotloop.states import storage
from hotloop.states.accumulator import Accumulator, WindowAccumulator
from hotloop.states.recent import Recent
from hotloop.states.state import State


class Window(Stream[Value]):
    """The value of a metric or a set over the last `n` batches, as if it had seen only those.

    `metric` only lends its settings: it is neither updated nor read. `merge` pairs the batches from the newest.

    >>> from hotloop import Mean
    >>> recent = Window(Mean(), 2)
    >>> for loss in 9.0, 2.0, 1.0:
    ...     recent.update(loss)
    >>> recent.compute()
    1.5
    """

    @eager
    def __init__(self, metric: Stream[Value], n: int | None = None, **unknown: Any) -> None:
        if unknown:
            raise unknown_option("Window", ["n"], (), unknown)
        if not isinstance(metric, Stream) or any(each.most_batches for each in metric._accumulators):
            raise TypeError(f"Window takes a metric or a set without windows, like Window(Mean(), 9); got {metric!r}.")
        self._n = options.whole("n", n, 1, 2**31 - 1)
        self._metric = copy.deepcopy(metric)
        self._metric.reset()
        self._connect([WindowAccumulator(each.request, self._n) for each in self._metric._accumulators])

    @property
    def n(self) -> int:
        return self._n

    def _inner(self) -> Stream[Value]:
        return self._metric

    def _value(self, states: Sequence[State]) -> Value:
        return self._metric._value([each.whole() if isinstance(each, Recent) else each for each in states])

    def _stored(self, states: Sequence[Recent], compact: bool) -> dict[str, Any]:
        empty = self._metric._stored([each.empty for each in self._metric._accumulators], compact)
        batches = [self._metric._stored(batch, compact) for batch in zip(*(s.batches for s in states), strict=True)]
        return storage.envelope("Window", settings={"n": self._n}, of=empty, batches=batches)

    def _check_n(self, n: object, verb: str) -> None:
        if not isinstance(n, int) or n != self._n:
            raise ValueError(f"Cannot {verb} a window of n={n!r} into one of n={self._n}. Make both alike.")

    def _counterparts(self, other: Any) -> list[Accumulator]:
        theirs = super()._counterparts(other)
        self._check_n(other._n, "merge")
        self._metric._counterparts(other._metric)
        return theirs

    def _states_to_load(self, state_dict: object) -> list[State]:
        stored = storage.open_envelope(state_dict, "Window", {"settings", "of"})
        self._check_n(stored["settings"].get("n"), "load")
        self._metric._states_to_load(stored["of"])
        if not isinstance(stored.get("batches"), list) or len(stored["batches"]) > self._n:
            raise storage.damaged(f"it has no list of at most {self._n} under 'batches'")
        batches = [self._metric._states_to_load(batch) for batch in stored["batches"]]
        states = [each.whole([batch[i] for batch in batches]) for i, each in enumerate(self._accumulators)]
        if not all(state.is_possible() for state in states):
            raise storage.damaged("its batches differ in width")
        return states

    def __getstate__(self) -> dict[str, Any]:
        return self._pickled("_n", "_metric", objects={"of": self._metric})

    def __setstate__(self, stored: dict[str, Any]) -> None:
        storage.open_envelope(stored, "Window", {"settings", "objects", "attributes"})
        vars(self).update(stored["attributes"])
        Window.__init__(self, stored["objects"]["of"], stored["settings"]["n"])
        self.load_state_dict(stored)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._metric!r}, {self._n})"
