"""Feeds accumulators that need each batch's own state in Python: windows, and metrics that users write."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from hotloop.backends.layout import Batch
from hotloop.states import accumulator
from hotloop.states.accumulator import Accumulator, KernelAccumulator, replace_all, settle_windows
from hotloop.states.device.route import DeviceRoute
from hotloop.states.feed import UNPLANNED, Feed, batch_of, is_empty
from hotloop.states.named_sums import NamedSums
from hotloop.states.recent import Recent
from hotloop.states.state import State


class CustomAccumulator(Accumulator):
    def __init__(self, measure: Callable[[Batch], NamedSums]) -> None:
        super().__init__(NamedSums(), has_no_target=False)
        self.measure = measure


class WindowAccumulator(Accumulator):
    """`source` serves only to read each batch. What it holds between two updates means nothing."""

    def __init__(self, source: Accumulator, size: int) -> None:
        super().__init__(Recent(size, source.empty), source.has_no_target)
        self.source = source
        self.most_batches = size
        if isinstance(source, KernelAccumulator):
            self.request = source.request

    def check_width(self, width: int) -> None:
        replace_all([self.source], [self.base.model])
        self.source.device_width = self.device_width
        self.source.check_width(width)

    def with_batches(self, base: Recent, batches: Sequence[State]) -> Recent:
        return functools.reduce(Recent.pushed, batches, base)


class StagedFeed:
    def __init__(self, accumulators: Sequence[Accumulator]) -> None:
        self.accumulators = accumulators
        self.windows = [each for each in accumulators if isinstance(each, WindowAccumulator)]
        sources = [each.source if isinstance(each, WindowAccumulator) else each for each in accumulators]
        self.customs = [each for each in sources if isinstance(each, CustomAccumulator)]
        self.kernels = Feed([each for each in sources if isinstance(each, KernelAccumulator)])
        self.device = DeviceRoute(accumulators)

    @staticmethod
    def try_add(preds: object, target: object, weight: object) -> int:
        return UNPLANNED

    def add(self, preds: object, target: object, weight: object, report: bool) -> list[State]:
        own: dict[Accumulator, State] = {}
        if self.customs:
            self.device.warn_of_custom_metric(preds, target, weight)
            preds, target, weight = batch = batch_of(preds, target, weight, has_no_target=False)
            own = {each: each.empty if is_empty(batch) else each.measure(batch) for each in self.customs}
        elif not report and self.device.add(preds, target, weight, report) is not None:
            return []
        with accumulator.lock:
            settle_windows(self.windows)
            replace_all([window.source for window in self.windows], [window.base.model for window in self.windows])
            totals = [each.base.merged(own[each]) for each in self.customs]
            # The last step that can fail.
            if self.kernels.accumulators:
                own.update(zip(self.kernels.accumulators, self.kernels.add(preds, target, weight, True), strict=True))
            for custom, total in zip(self.customs, totals, strict=True):
                custom.base = total
            for window in self.windows:
                window.base = window.base.pushed(own[window.source])
                own[window] = window.base._replace(batches=(own[window.source],))
        return [own[each] for each in self.accumulators]


def feed_for(accumulators: Sequence[Accumulator]) -> Feed | StagedFeed:
    kernels = [each for each in accumulators if isinstance(each, KernelAccumulator)]
    return Feed(kernels) if len(kernels) == len(accumulators) else StagedFeed(accumulators)
