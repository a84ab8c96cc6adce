"""How a batch gets out of a Keras step on JAX, and a result into it."""

from __future__ import annotations

import importlib
import math
import warnings
from typing import Any

import numpy as np

from hotloop.integrations.wrapping import keys_known_ahead
from hotloop.metrics.base import Stream

jax: Any = importlib.import_module("jax")  # only part of it has types
io_callback = importlib.import_module("jax.experimental").io_callback


class Steps:
    """A compiled step calls back to the host, in order. Outside one, each call first waits for those callbacks."""

    def __init__(self, metric: Stream[Any]) -> None:
        if jax.process_count() > 1:
            raise NotImplementedError(
                "KerasMetric cannot see the batches of other JAX processes. Update a metric on each one's "
                "predictions, and merge them."
            )
        self.metric = metric
        self._failure: Exception | None = None

    def update(self, *batch: Any, weight: Any) -> None:
        if _is_tracing():
            io_callback(self._update_on_the_host, None, batch, weight, ordered=True)
        else:
            jax.effects_barrier()
            self.metric.update(*batch, weight=weight)

    def _update_on_the_host(self, batch: Any, weight: Any) -> None:
        try:
            self.metric.update(*map(np.asarray, batch), weight=None if weight is None else np.asarray(weight))
        except Exception as error:  # raised here, it would also fail every later step of this process
            if self._failure is None:
                self._failure = error
                warnings.warn(f"A batch was refused, which will be an error at the epoch's end. {error}", stacklevel=1)

    def read(self) -> dict[str, Any]:
        if not _is_tracing():
            jax.effects_barrier()
            if self._failure is not None:
                raise self._failure
            return self.metric.compute_flat()
        known = keys_known_ahead(self.metric)
        keys = [str(self.metric._title())] if known is None else known

        def on_the_host() -> Any:
            try:
                flat = {} if self._failure else self.metric.compute_flat()
            except Exception as error:
                flat, self._failure = {}, error
            return np.array([flat.get(key, math.nan) for key in keys], np.float32)

        values = io_callback(on_the_host, jax.ShapeDtypeStruct((len(keys),), np.float32), ordered=True)
        return dict(zip(keys, values, strict=True))

    def reset(self) -> None:
        jax.effects_barrier()
        self.metric.reset()
        self._failure = None


def _is_tracing() -> bool:
    return isinstance(jax.lax.add(0, 0), jax.core.Tracer)
