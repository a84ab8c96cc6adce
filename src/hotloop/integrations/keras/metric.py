"""A hotloop metric in the form that `model.compile` takes."""

from __future__ import annotations

import importlib
from typing import Any

import keras
from keras.src.backend.common.masking import get_keras_mask
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

from hotloop.integrations.keras import config
from hotloop.integrations.wrapping import own_copy
from hotloop.metrics.base import Stream


@keras.saving.register_keras_serializable("hotloop")
class KerasMetric(keras.metrics.Metric):
    """A copy of `metric`, kept as `.metric`, that Keras updates, logs and resets.

    One number is logged as `name`, by default the class's name in lower case. Several get the keys of `compute_flat()`,
    which then begin with that name. A set's keys begin with a name only if one is given.
    """

    def __init__(self, metric: Stream[Any], *, name: str | None = None) -> None:
        if (backend := keras.config.backend()) not in ("torch", "jax"):
            raise NotImplementedError(
                f"KerasMetric works on the torch and JAX back ends, not on {backend}. Set KERAS_BACKEND, or update "
                "the metric yourself with the results of model.predict()."
            )
        metric = own_copy(metric, "KerasMetric")
        title = metric._title()
        super().__init__(name=name or (title or "metric_set").lower())
        self.metric, self._given_name, self._title = metric, name, title
        self._steps = importlib.import_module(f"{__package__}.on_{backend}").Steps(metric)
        self._takes_target = metric._accumulators[0].request.statistic.input.takes_target
        while (inner := metric._inner()) is not None:
            metric = inner
        if (is_up := getattr(metric, "higher_is_better", None)) is not None:
            self._direction = "up" if is_up else "down"  # for EarlyStopping and ModelCheckpoint

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        if in_symbolic_scope():  # Keras is only finding shapes
            return
        batch = (y_pred, y_true) if self._takes_target else (y_pred,)
        self._steps.update(*batch, weight=_masked(sample_weight, get_keras_mask(y_pred)))

    def result(self) -> Any:
        if in_symbolic_scope():
            return keras.ops.zeros(())
        flat = self._steps.read()
        if self._title is None:
            return {f"{self.name}/{key}": each for key, each in flat.items()} if self._given_name else flat
        if self._title in flat:
            return flat[self._title]
        return {self.name + key.removeprefix(self._title): each for key, each in flat.items()}

    def reset_state(self) -> None:
        self._steps.reset()

    def get_config(self) -> dict[str, Any]:
        return {"name": self._given_name, "metric": config.to_text(self.metric)}

    @classmethod
    def from_config(cls, stored: dict[str, Any]) -> KerasMetric:
        return cls(config.from_text(stored["metric"]), name=stored["name"])


def _masked(weight: Any, mask: Any) -> Any:
    """Positions that a layer has masked, such as padding, weigh nothing."""
    if mask is None:
        return weight
    if weight is None:
        return keras.ops.cast(mask, "float32")
    weight = keras.ops.reshape(weight, (*weight.shape, *[1] * (len(mask.shape) - len(weight.shape))))
    return weight * keras.ops.cast(mask, weight.dtype)
