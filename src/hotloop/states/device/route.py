"""The turn-off from a feed to the GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hotloop.backends import placement, runtime
from hotloop.states.accumulator import Accumulator
from hotloop.states.state import State

if TYPE_CHECKING:
    from hotloop.states.device.feed import DeviceFeed


class DeviceRoute:
    def __init__(self, accumulators: Sequence[Accumulator]) -> None:
        self.accumulators = accumulators
        self.has_no_target = any(accumulator.has_no_target for accumulator in accumulators)
        self.forced = runtime.forced_backend()
        self.feed: DeviceFeed | None = None

    def add(self, preds: object, target: object, weight: object, report: bool) -> list[State] | None:
        """As `Feed.add`. None means that nothing has changed, and the batch is for the host."""
        if (target is None) != self.has_no_target:
            return None
        if self.feed is not None and not report and self.feed.add_if_planned(preds, target, weight):
            return []
        place = placement.kernel_device((preds, target, weight), self.forced)
        if place is None:
            return None
        if self.feed is None:
            from hotloop.states.device.feed import DeviceFeed

            self.feed = DeviceFeed(self.accumulators, may_decline=self.forced is None)
        return self.feed.add(place, preds, target, weight, report)

    def warn_of_custom_metric(self, *arrays: object) -> None:
        if self.forced is None and placement.kernel_device(arrays, None) is not None:
            placement.warn_of_copy(
                "A CustomMetric reads NumPy arrays", "Override `transform` of a built-in one instead."
            )
