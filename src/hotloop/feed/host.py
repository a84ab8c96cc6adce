"""For a statistic that is built on another one, and wants the speed of the C++ core for that part."""

from __future__ import annotations

from hotloop.backends import runtime
from hotloop.batches.layout import Batch
from hotloop.states.accumulator import Accumulator
from hotloop.states.state import State
from hotloop.states.statistic import Request


class HostMeasure:
    """Gives the state of a batch on the host, and keeps nothing but its plans."""

    def __init__(self, request: Request) -> None:
        self.request, self.cpu = request, None
        if runtime.backend() == "cpu":
            from hotloop.backends.cpu import STATISTICS, CpuAccelerator  # here, since it needs the extension

            self.cpu = CpuAccelerator([Accumulator(request)]) if request.statistic in STATISTICS else None

    def __call__(self, batch: Batch) -> State:
        states = self.cpu and self.cpu.take(batch, adds=False, reports=True)
        return (states or self.request.statistic.input.measure(batch, [self.request]))[0]
