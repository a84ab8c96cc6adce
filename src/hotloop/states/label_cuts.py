"""Several labels a row, each with a threshold of its own. The kernels know only one, so NumPy decides first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.batches.dtypes import is_float, widen
from hotloop.batches.layout import Batch, read_classes
from hotloop.batches.rows import ClassRows
from hotloop.states.plan import CLASSES, ArrayInput, plan
from hotloop.states.state import State
from hotloop.states.statistic import Request


@dataclass(frozen=True, eq=False, kw_only=True)
class _CutByLabel(ArrayInput):
    """Its requests have the setting `of_decisions`, which measures a batch whose preds are yes or no."""

    def measure(self, batch: Batch, requests: Sequence[Request]) -> list[State]:
        return [self._measure_one(batch, request) for request in requests]

    def _measure_one(self, batch: Batch, request: Request) -> Any:
        (step,) = plan(batch, [request])
        if is_float(batch.preds):
            scores = batch.preds if batch.preds.itemsize >= 4 else widen(batch.preds)
            if not step.decision.low <= float(scores.min()) <= float(scores.max()) <= step.decision.high:
                return super().measure(batch, [request])[0]  # which knows what to do with a NaN or a bad score
            shape = [-1 if axis == request.axis % scores.ndim else 1 for axis in range(scores.ndim)]
            batch = batch._replace(preds=scores > np.reshape(step.decision.cut, shape))
        return request.settings["of_decisions"](batch)


CUT_BY_LABEL = _CutByLabel(
    Batch.of, layout=read_classes, rows=ClassRows, takes_names=True, width_error=CLASSES.width_error
)
