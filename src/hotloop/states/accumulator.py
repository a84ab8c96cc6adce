"""Holds one metric's state while batches, merges and loads arrive from any thread.

Every change to a group of accumulators is prepared first and then made `at_once`, so that neither an error nor Ctrl-C
can leave the members of a set with different data.
"""

from __future__ import annotations

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from hotloop import extension
from hotloop.states.recent import Recent
from hotloop.states.state import Parts, State, gathered, merge_all
from hotloop.states.statistic import Request

Step = partial[Any]  # of a function that is written in C
Found = tuple[int, int, State]  # an accumulator's place; a batch's stamp, or 0 for running totals; the state

# Native updates take no lock: they change their totals in one step, under the GIL.
lock = threading.RLock()
next_stamp: Callable[[], int] = extension.core.next_stamp if extension.HAS_EXTENSION else itertools.count(1).__next__


def _renew_lock() -> None:
    global lock
    lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_renew_lock)  # its holder may not exist in the child


class Totals(Protocol):
    """What a back end holds for an accumulator, on the host or on devices: running totals, or single batches."""

    @staticmethod
    def snapshot(accumulators: Sequence[Accumulator], raises: bool) -> Callable[[], Iterable[Found]]:
        """Of one moment, without waiting. The function that it returns may wait, and with `raises` tells of faults."""

    def release(self, until: int, /) -> None:
        """The batches up to this stamp have been read for good."""

    def clearing(self) -> list[Step]: ...

    def forget_bad_batches(self) -> None: ...


class _Held(NamedTuple):
    parts: Parts = ()
    read_until: int = 0  # the back ends' batches up to this stamp are among the parts


class Accumulator:
    """A metric's state: the parts that Python has added, and the totals of each back end that has served it."""

    most_batches = 0  # for a window

    def __init__(self, request: Request) -> None:
        self.request, self.empty, self.held = request, request.state(), _Held()
        self.totals: dict[type[Totals], Any] = {}
        self.fixed: Any = SimpleNamespace(width=0)  # the C++ core puts its totals here, to read and set the width

    def check_width(self, new: Any) -> None:
        if new and (known := self.fixed.width) and new != known:
            error = self.request.statistic.width_error or self.request.statistic.input.width_error
            raise ValueError(error.format(metric=self.request.metric, known=known, new=new))

    def with_batches(self, parts: Parts, batches: Parts) -> Parts:
        for _, state in batches:
            parts = gathered(parts, state)
        return parts

    def parts_of(self, state: Any) -> Parts:
        return ((1, state),)

    def whole(self, states: list[State]) -> State:
        return merge_all(states) if states else self.empty


class WindowAccumulator(Accumulator):
    """Its parts are its last batches, each with its stamp."""

    def __init__(self, request: Request, size: int) -> None:
        super().__init__(request)
        self.most_batches = size

    def with_batches(self, parts: Parts, batches: Parts) -> Parts:
        return tuple(sorted(parts + batches, key=itemgetter(0))[-self.most_batches :])

    def parts_of(self, state: Recent) -> Parts:
        return tuple((0, batch) for batch in state.batches)

    def whole(self, states: list[State]) -> Recent:
        return Recent(self.empty, tuple(states))


def at_once(steps: Iterable[Step]) -> None:
    """Runs no bytecode between them, which is where Python would raise KeyboardInterrupt."""
    deque(map(partial.__call__, list(steps)), 0)


def collect(accumulators: Sequence[Accumulator], raises: bool = True) -> list[list[State]]:
    """What each holds, as of one moment. Single batches move to the host for good, and no thread waits with this."""
    with lock:
        helds = [each.held for each in accumulators]
        kinds = dict.fromkeys(kind for each in accumulators for kind in each.totals)
        snapshots = [kind.snapshot(accumulators, raises) for kind in kinds]
    found: list[list[tuple[int, State]]] = [[] for _ in helds]
    for snapshot in snapshots:
        for place, stamp, state in snapshot():
            found[place].append((stamp, state))
    everything = []
    for each, held, own in zip(accumulators, helds, found, strict=True):
        parts = held.parts
        if batches := tuple(item for item in own if item[0] > held.read_until):
            parts, until = each.with_batches(parts, batches), max(stamp for stamp, _ in batches)
            with lock:
                if each.held is held:
                    each.held = _Held(parts, until)
                    for totals in each.totals.values():
                        totals.release(until)
        everything.append([state for _, state in parts] + [state for stamp, state in own if not stamp])
    return everything


def states_of(accumulators: Sequence[Accumulator], raises: bool = True) -> list[State]:
    return [each.whole(states) for each, states in zip(accumulators, collect(accumulators, raises), strict=True)]


def _holding(accumulator: Accumulator, parts: Parts, read_until: int, width: Any) -> tuple[Step, Step]:
    held = _Held(parts, read_until)
    return partial(setattr, accumulator, "held", held), partial(setattr, accumulator.fixed, "width", width)


def add_to_all(accumulators: Sequence[Accumulator], states: Sequence[State], also: Iterable[Step] = ()) -> None:
    """Each state is that of a batch; or of another metric, which for a window is its `Recent`."""
    with lock:
        steps = list(also)
        for each, state in zip(accumulators, states, strict=True):
            each.check_width(state.width)
            if isinstance(state, Recent):
                parts = each.parts_of(states_of([each], raises=False)[0].merged(state))
            else:
                parts = each.with_batches(each.held.parts, ((next_stamp(), state),))
            steps += _holding(each, parts, each.held.read_until, state.width or each.fixed.width)
        at_once(steps)


def replace_all(accumulators: Sequence[Accumulator], states: Sequence[State] | None) -> None:
    """With nothing, if `states` is None."""
    with lock:
        steps = [step for each in accumulators for totals in each.totals.values() for step in totals.clearing()]
        for place, each in enumerate(accumulators):
            parts, width = ((), 0) if states is None else (each.parts_of(states[place]), states[place].width)
            steps += _holding(each, parts, 0, width)
        at_once(steps)


def forget_bad_batches(accumulators: Sequence[Accumulator]) -> None:
    with lock:
        for totals in (totals for each in accumulators for totals in each.totals.values()):
            totals.forget_bad_batches()
        for each, state in zip(accumulators, states_of(accumulators), strict=True):
            if not state.width:  # only a bad batch can have fixed it
                each.fixed.width = 0
