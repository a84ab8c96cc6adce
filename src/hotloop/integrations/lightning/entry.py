"""One number of a result that has several, since Lightning logs only single numbers."""

from __future__ import annotations

import sys
from typing import Any

import torchmetrics


class Bare(torchmetrics.Metric):
    """A `torchmetrics.Metric` that keeps no state in torchmetrics."""

    __jit_unused_properties__ = [*torchmetrics.Metric.__jit_unused_properties__, "_forward_cache"]  # noqa: RUF012
    is_differentiable = False

    @property
    def _forward_cache(self) -> Any:
        """The step's value. `self.log` tells a metric nothing but reads this, so the reader is asked what it logs."""
        return self._step_value(sys._getframe(1))

    @_forward_cache.setter
    def _forward_cache(self, value: Any) -> None:
        self.__dict__["_forward_cache"] = value

    def _step_value(self, reader: Any) -> Any:
        raise NotImplementedError

    # torchmetrics' wrappers serve its own states. Its cache would keep a rank without new batches out of the sync.
    def _wrap_update(self, update: Any) -> Any:
        return update

    def _wrap_compute(self, compute: Any) -> Any:
        return compute


class Entry(Bare):
    """The number under `key` in the flat result of a LightningMetric, which holds the state."""

    def __init__(self, whole: Any, key: str) -> None:
        super().__init__()
        self.__dict__.update(_whole=whole, key=key)  # its parent must not become its child

    def update(self, *batch: Any, **options: Any) -> None:
        raise TypeError(f"{self.key!r} is one number of a result. Update the LightningMetric that it belongs to.")

    def _step_value(self, reader: Any) -> Any:
        return self._whole._step_entry(self.key, reader)

    def compute(self) -> Any:
        return self._whole._epoch_entry(self.key)

    def reset(self) -> None:
        self._whole.reset()

    def __repr__(self) -> str:
        return f"Entry({self.key!r})"
