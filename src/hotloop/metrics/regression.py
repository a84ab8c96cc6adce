"""Errors between two arrays of one shape."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.metrics.options import WithOptions, average_of, flag, option, positive
from hotloop.metrics.per_sample import if_per_sample
from hotloop.states.samples import SampleMeans
from hotloop.states.statistic import Request
from hotloop.states.totals import (
    Largest,
    OutputTotals,
    Total,
    absolute_error,
    largest_error,
    relative_error,
    squared_error,
)

Average = Literal["micro", "macro", "none"] | None


class OfOutputs(WithOptions[Any]):
    """`average="micro"` pools all values. For (samples, outputs), "macro" averages the outputs and None lists them."""

    average: Average = option(average_of, "micro", "macro", default="micro")

    def _request(self) -> Request:
        average = self._settings["average"]
        return self._ask(self._statistic, by_output=average != "micro", lists_outputs=average is None)

    def _suits(self, state: Any) -> bool:
        return bool(self._settings["average"] != "micro" or state.width <= 1)

    def _averaged(self, values: Array, weights: Array) -> Any:
        """Outputs without weight are NaN in a list, and left out of a mean."""
        if self._settings["average"] is None:
            return np.where(weights > 0, values, math.nan)
        return float(values[weights > 0].mean()) if weights.any() else math.nan


class _MeanError(OfOutputs):
    higher_is_better = False
    _bounds = 0.0, math.inf

    def _finished(self, means: Any) -> Any:
        return means

    def _formula(self, state: Total | OutputTotals) -> Any:
        if isinstance(state, Total):
            return float(self._finished(state.mean))
        return self._averaged(self._finished(state.means), state.amounts)


class MAE(_MeanError):
    """The mean absolute error.

    >>> MAE()([1.0, 2.0], [2.0, 5.0])
    2.0
    >>> MAE(average=None)([[1.0, 2.0]], [[2.0, 5.0]]).tolist()
    [1.0, 3.0]
    """

    _statistic = absolute_error


class MSE(_MeanError):
    """The mean squared error.

    >>> MSE()([1.0, 2.0], [2.0, 5.0])
    5.0
    """

    _statistic = squared_error


class RMSE(_MeanError):
    """The root of the mean squared error.

    For (samples, outputs) this is the mean of each output's RMSE, as in scikit-learn. `average="micro"` takes one
    root over all values instead, as does input with any other number of axes.

    >>> RMSE()([[1.0, 7.0]], [[0.0, 0.0]]), RMSE(average="micro")([[1.0, 7.0]], [[0.0, 0.0]])
    (4.0, 5.0)
    """

    _statistic = squared_error

    average: Average = option(average_of, "micro", "macro", default="macro")

    def _finished(self, means: Any) -> Any:
        return means**0.5


class MAPE(_MeanError):
    """The mean of |error| / |target|, as a fraction. As in scikit-learn, a target of 0 divides by 2.2e-16.

    >>> MAPE()([1.0, 5.0], [2.0, 4.0])
    0.375
    """

    _statistic = relative_error


class PSNR(_MeanError):
    """The peak signal-to-noise ratio in dB, from the MSE of all values. `data_range` is 1 for [0, 1], 255 for uint8.

    With `per_sample=True` it is the mean of each image's own ratio, which papers report.

    >>> PSNR(data_range=255)([25.5], [0.0])
    20.0
    """

    higher_is_better = True
    _bounds = -math.inf, math.inf
    _statistic = squared_error

    data_range: float = option(positive)
    per_sample: bool = option(flag, default=False, always_stored=False)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        if settings["per_sample"] and settings["average"] != "micro":
            raise ValueError("With per_sample=True each sample has one value. Leave average unset.")
        return settings

    def _request(self) -> Request:
        return if_per_sample(super()._request(), self._finished)

    def _formula(self, state: Total | OutputTotals | SampleMeans) -> Any:
        return state.mean if isinstance(state, SampleMeans) else super()._formula(state)

    def _finished(self, means: Any) -> Any:
        with np.errstate(divide="ignore", over="ignore"):
            return 10 * np.log10(np.divide(self._settings["data_range"] ** 2, means))


class MaxError(OfOutputs):
    """The largest absolute error. A weight only decides whether a value counts.

    >>> MaxError()([1.0, 2.0], [2.0, 5.0])
    3.0
    """

    higher_is_better = False
    _bounds = 0.0, math.inf
    _statistic = largest_error

    def _formula(self, state: Largest) -> Any:
        return self._averaged(state.largest, state.amounts)
