"""Takes a batch to a group of accumulators, through the back end in use."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hotloop.backends import reference, runtime
from hotloop.backends.arrays import as_array
from hotloop.backends.layout import Batch, Values
from hotloop.backends.plan import Pass, plan
from hotloop.states.accumulator import Accumulator, KernelAccumulator, add_to_all, tallies_of
from hotloop.states.device.route import DeviceRoute
from hotloop.states.state import State

# The outcomes of csrc/python/program.h. The third, a refusal, means bad input.
ADDED, UNPLANNED = 0, 1


class Feed:
    def __init__(self, accumulators: Sequence[KernelAccumulator]) -> None:
        self.accumulators = accumulators
        self.has_no_target = any(accumulator.has_no_target for accumulator in accumulators)
        self.device = DeviceRoute(accumulators)
        self.program = None
        # The whole of a usual update. Returns ADDED, or else has changed nothing and `add` must be called.
        self.try_add: Callable[[object, object, object], int] = lambda preds, target, weight: UNPLANNED
        if runtime.backend() == "cpu":
            self.isa = runtime.instruction_set()
            self.program = runtime.core.Program(tallies_of(accumulators))
            self.try_add = _without_target(self.program.add) if self.has_no_target else self.program.add

    def add(self, preds: object, target: object, weight: object, report: bool) -> list[State]:
        """Adds a batch of any kind. With `report`, returns its own state for each accumulator."""
        if report and (target is None) == self.has_no_target:
            _, states = self._add_natively(preds, preds if target is None else target, weight, report)
            if states:
                return states
        on_device = self.device.add(preds, target, weight, report)
        if on_device is not None:
            return on_device
        batch = batch_of(preds, target, weight, self.has_no_target)
        if is_empty(batch):
            return [accumulator.empty for accumulator in self.accumulators]
        outcome, states = self._add_natively(*batch, report)
        if outcome == ADDED:
            return states
        passes = plan(batch, [accumulator.request for accumulator in self.accumulators])
        if self.program is not None and outcome == UNPLANNED:
            self.program.plan(*batch, passes, self.isa)
            outcome, states = self._add_natively(*batch, report)
        # After a refusal, the reference raises the error that explains it.
        return states if outcome == ADDED else self._add_by_reference(batch, passes)

    def _add_natively(self, preds: object, target: object, weight: object, report: bool) -> tuple[int, list[State]]:
        if self.program is None:
            return UNPLANNED, []
        if not report:
            return self.program.add(preds, target, weight), []
        outcome, reports = self.program.add_and_report(preds, target, weight)
        return outcome, list(map(Accumulator.state_from, self.accumulators, reports))

    def _add_by_reference(self, batch: Batch, passes: list[Pass]) -> list[State]:
        for step in passes:
            for member in step.members:
                self.accumulators[member.place].check_width(member.width)
            reference.check_targets(batch, step)
        states: list[State] = [accumulator.empty for accumulator in self.accumulators]
        for step in passes:
            for reports in reference.run(batch, step):
                for (place, *_), fields in zip(step.members, reports, strict=True):
                    states[place] = states[place].merged(self.accumulators[place].state_from(fields))
        add_to_all(self.accumulators, states)
        return states


def _without_target(add: Callable[[object, object, object], int]) -> Callable[[object, object, object], int]:
    return lambda values, target, weight: add(values, values, weight) if target is None else UNPLANNED


def batch_of(preds: object, target: object, weight: object, has_no_target: bool) -> Batch:
    if (target is None) != has_no_target:
        form = "values alone: update(values, weight=...)" if has_no_target else "a target: update(preds, target)"
        raise TypeError(f"This metric takes {form}.")
    values = as_array(preds, "values" if has_no_target else "preds")
    labels = values if has_no_target else as_array(target, "target")
    return (Values if has_no_target else Batch)(values, labels, None if weight is None else as_array(weight, "weight"))


def is_empty(batch: Batch) -> bool:
    """Says nothing of the task: an empty list, for one, has no dtype and no class axis."""
    if batch.preds.size or batch.target.size:
        return False
    if batch.weight is not None and batch.weight.size:
        raise ValueError(f"weight is {batch.weight.shape}, but {batch.describe()}. Give one weight for each row.")
    return True
