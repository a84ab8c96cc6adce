"""Holds one metric's state while batches, merges and loads arrive from any thread."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from hotloop.backends import runtime
from hotloop.backends.request import Request
from hotloop.states.kinds import kind_of
from hotloop.states.state import State, merge_all

# Native updates take no lock: they change a tally in one step, under the GIL.
lock = threading.RLock()


def _renew_lock() -> None:
    global lock
    lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)  # its holder may not exist in the child


class Accumulator:
    """The state is `base`, which Python replaces, merged with `tally`, which the C++ core adds to, and `on_devices`."""

    request: Request
    tally: Any = None
    on_devices: Any = None  # a states.device.tallies.OnDevices, from the first batch on a GPU
    device_width = 0  # that of the batches there
    most_batches: int | None = None  # for a window

    def __init__(self, empty: State, has_no_target: bool) -> None:
        self.empty = empty
        self.base: Any = empty
        self.has_no_target = has_no_target

    def state_from(self, fields: Sequence[Any]) -> State:
        """From a back end's report, where the C++ core gives tables as bytes."""
        kind: Any = type(self.empty)
        state: State = kind(*map(_as_field, fields, kind._field_defaults.values()))
        return state

    def check_width(self, width: int) -> None:
        """Raises if rows of this many labels or outputs do not go with those seen so far."""

    def with_batches(self, base: Any, batches: Sequence[State]) -> State:
        """`base` after single batches that waited on a device, oldest first."""
        return base.merged(merge_all(batches))  # type: ignore[no-any-return]


class KernelAccumulator(Accumulator):
    """For a statistic that the back ends add up."""

    def __init__(self, request: Request) -> None:
        statistic = request.statistic
        super().__init__(kind_of(request)(), statistic.has_no_target)
        self.request = request
        if runtime.HAS_EXTENSION:
            from_logits = request.from_logits and statistic.reads_chances
            self.tally = runtime.core.Tally(statistic, request.k, request.bins or 0, from_logits, request.by_output)

    def check_width(self, width: int) -> None:
        known = (self.base.width if self.tally is None else self.tally.width) or self.device_width
        if width and known and width != known:
            noun = "outputs" if self.request.statistic.is_regression else "labels or scores"
            pool = " To pool all values, pass average='micro'." if self.request.statistic.is_regression else ""
            raise ValueError(
                f"{self.request.metric} has seen rows of {known} {noun}, and now gets {width}. "
                f"Keep the number fixed, or call reset() first.{pool}"
            )


def _as_field(value: Any, like: Any) -> Any:
    return np.frombuffer(value, like.dtype).reshape(-1, *like.shape[1:]) if isinstance(value, bytes) else value


def tallies_of(accumulators: Sequence[Accumulator]) -> list[Any]:
    return [accumulator.tally for accumulator in accumulators if accumulator.tally is not None]


def states_of(accumulators: Sequence[Accumulator]) -> list[State]:
    """As of one moment, so that a batch is in all of them or in none."""
    with lock:
        snapshot, tallies = _snapshot(accumulators), tallies_of(accumulators)
        states = [each.base for each in accumulators]
        reports = iter(runtime.core.snapshots(tallies) if tallies else ())
    if snapshot:
        states = snapshot.states(raises=True)
    return [
        state if each.tally is None else state.merged(each.state_from(next(reports)))
        for each, state in zip(accumulators, states, strict=True)
    ]


def _snapshot(accumulators: Sequence[Accumulator]) -> Any:
    if not any(each.on_devices for each in accumulators):
        return None
    from hotloop.states.device.tallies import Snapshot  # here, since it needs torch

    return Snapshot(accumulators)


def settle(accumulators: Sequence[Accumulator]) -> None:
    """Brings their single batches to the host."""
    with lock:
        snapshot = _snapshot(accumulators)
    snapshot.states(raises=False)


def settle_windows(accumulators: Sequence[Accumulator]) -> None:
    """So that what comes next takes its place behind the batches on a device."""
    if waiting := [each for each in accumulators if each.on_devices and each.most_batches and each.on_devices.batches]:
        settle(waiting)


def fix_widths(widths: Sequence[tuple[Accumulator, int]]) -> None:
    """For a batch on a device. Fixes all, or raises."""
    for accumulator, width in widths:
        accumulator.check_width(width)
    for accumulator, width in widths:
        _set_width(accumulator, width)


def _set_width(accumulator: Accumulator, width: int) -> None:
    accumulator.device_width = width
    if accumulator.tally is not None:
        accumulator.tally.width = width


def forget_faults(accumulators: Sequence[Accumulator]) -> None:
    with lock:
        for each in accumulators:
            if each.on_devices is not None:
                each.on_devices.forget_faults()
        for each, state in zip(accumulators, states_of(accumulators), strict=True):
            if not state.width:  # only a bad batch can have fixed it
                _set_width(each, 0)


def add_to_all(accumulators: Sequence[Accumulator], states: Sequence[State]) -> None:
    """Adds to every accumulator, or to none."""
    with lock:
        settle_windows(accumulators)
        for accumulator, state in zip(accumulators, states, strict=True):
            accumulator.check_width(state.width)
        merged = [accumulator.base.merged(state) for accumulator, state in zip(accumulators, states, strict=True)]
        for accumulator, state in zip(accumulators, merged, strict=True):
            accumulator.base = state
            if accumulator.tally is not None and state.width:
                accumulator.tally.width = state.width


def replace_all(accumulators: Sequence[Accumulator], states: Sequence[State]) -> None:
    with lock:
        for accumulator, state in zip(accumulators, states, strict=True):
            accumulator.base, accumulator.device_width = state, 0
            if accumulator.on_devices is not None:
                accumulator.on_devices.clear()
        if tallies := tallies_of(accumulators):
            runtime.core.clear(tallies, [each.base.width for each in accumulators if each.tally is not None])
