"""The one way from the arguments of `update` to a group of accumulators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hotloop.backends import runtime
from hotloop.batches import placement
from hotloop.feed.names import numbering_for
from hotloop.states.accumulator import Accumulator, add_to_all
from hotloop.states.plan import ArrayInput
from hotloop.states.state import State
from hotloop.states.statistic import Input

if TYPE_CHECKING:
    from hotloop.backends.triton.accelerator import TritonAccelerator


class Feed:
    """A back end that accelerates every member adds a batch itself. Otherwise all are measured, and then added."""

    def __init__(self, accumulators: Sequence[Accumulator]) -> None:
        self.accumulators = accumulators
        self.inputs = list(dict.fromkeys(each.request.statistic.input for each in accumulators))
        self.takes_target = self.inputs[0].takes_target
        self.numbered = numbering_for([each.request for each in accumulators])
        self.forced = runtime.forced_backend()
        self.gpu: TritonAccelerator | None = None
        self.cpu, self.is_native = None, False
        # The whole of a usual update. If it returns False nothing has changed, and `take` must be called.
        self.add_if_planned: Callable[[object, object, object], bool] = lambda preds, target, weight: False
        if runtime.backend() == "cpu":
            from hotloop.backends.cpu import STATISTICS, CpuAccelerator  # here, since it needs the extension

            served = [each for each in accumulators if each.request.statistic in STATISTICS]
            self.cpu, self.is_native = CpuAccelerator(served) if served else None, len(served) == len(accumulators)
            if self.cpu and self.is_native:
                self.add_if_planned = self.cpu.program.adder()

    def take(self, arrays: Any, keywords: Mapping[str, Any], adds: bool, reports: bool) -> list[State]:
        """`arrays` are preds, target and weight. With `reports`, returns the batch's own state for each accumulator."""
        whole = self.cpu if self.is_native else None
        if whole and reports and not keywords and (states := whole.take_if_planned(arrays, adds)):
            return states
        fits = len(arrays) == 3 and (arrays[1] is not None) == self.takes_target
        if keywords or not fits:
            self._check_arguments(fits, keywords)
        given, arrays = arrays, self.numbered(arrays) if self.numbered else arrays
        if self.gpu and not reports and self.gpu.add_if_planned(*arrays):
            return []
        if (states := self._take_on_a_gpu(arrays, reports)) is None:
            batches = self._read(given, arrays, keywords)
            batch = batches[self.inputs[0]]
            if whole and batch is not None and (states := whole.take(batch, adds, reports)) is not None:
                return states
            states = self._measure(batches)
        if adds and states:
            add_to_all(self.accumulators, states)
        return states

    def _check_arguments(self, fits: bool, keywords: Mapping[str, Any]) -> None:
        names = ", ".join(dict.fromkeys(each.request.metric for each in self.accumulators))
        known = list(dict.fromkeys(["weight", *(name for each in self.inputs for name in each.keywords)]))
        usage = "a target: update(preds, target" if self.takes_target else "values alone: update(values"
        unknown = "".join(f" It has no {name}=." for name in keywords if name not in known)
        if unknown or not fits:
            raise TypeError(f"{names} takes {usage}, {', '.join(f'{name}=...' for name in known)}).{unknown}")

    def _take_on_a_gpu(self, arrays: tuple[Any, Any, Any], reports: bool) -> list[State] | None:
        """Adds the batch, or with `reports` only measures it. None means that it is for the host."""
        place = placement.kernel_device(arrays, self.forced)
        if place is None:
            return None
        if self.gpu is None:
            from hotloop.backends.triton.accelerator import TritonAccelerator  # here, since it needs torch

            self.gpu = TritonAccelerator(self.accumulators, may_decline=self.forced is None)
        return self.gpu.take(place, *arrays, reports)

    def _read(self, given: Any, numbered: Any, keywords: Mapping[str, Any]) -> dict[Input, Any]:
        """A metric of texts in the same set gets the names themselves."""
        read: dict[object, Any] = {}
        for each in self.inputs:
            if each.read not in read:
                arrays = numbered if each.takes_names or isinstance(each, ArrayInput) else given
                read[each.read] = each.read(*arrays, **{name: keywords.get(name) for name in each.keywords})
        return {each: read[each.read] for each in self.inputs}

    def _measure(self, batches: dict[Input, Any]) -> list[State]:
        """After a refusal by the C++ core, the NumPy form raises the error that explains it."""
        states: dict[Accumulator, State] = {}
        if self.cpu and not self.is_native:
            batch = batches[self.cpu.accumulators[0].request.statistic.input]
            if batch is not None and (native := self.cpu.take(batch, adds=False, reports=True)):
                states.update(zip(self.cpu.accumulators, native, strict=True))
        for kind, batch in batches.items():
            rest = [each for each in self.accumulators if each.request.statistic.input is kind and each not in states]
            if rest and batch is not None:
                states.update(zip(rest, self._measure_in_numpy(kind, batch, rest), strict=True))
        return [states.get(each, each.empty) for each in self.accumulators]

    def _measure_in_numpy(self, kind: Input, batch: Any, accumulators: list[Accumulator]) -> list[State]:
        return kind.measure(batch, [each.request for each in accumulators])
