"""Whether confidence matches how often a model is right."""

from __future__ import annotations

from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.metrics.eager import eager
from hotloop.metrics.options import MOST_BINS, OfClasses, option, whole
from hotloop.states.accumulator import states_of
from hotloop.states.histograms import Calibration, calibration
from hotloop.states.state import ratio


class ECE(OfClasses[float]):
    """The expected calibration error: the mean gap between confidence and hits, over `bins` of equal width.

    Class scores are judged by their highest probability, and binary scores by the probability of "yes".

    >>> ECE(bins=5)([0.875, 1.0], [1, 0])
    0.4375
    """

    higher_is_better = False
    _bounds = 0.0, 1.0

    bins: int = option(whole, 1, MOST_BINS, default=15)

    _statistic = calibration

    def _suits(self, state: Calibration) -> bool:
        return len(state.bins) in (0, self._settings["bins"])

    def _formula(self, state: Calibration) -> float:
        weight, confidence, hits = state.bins.T
        return ratio(float(np.abs(confidence - hits).sum()), float(weight.sum()))

    @eager
    def curve(self) -> tuple[Array, Array]:
        """The mean confidence and the share of hits in each bin that is not empty."""
        state: Any = states_of(self._accumulators)[0]
        weight, confidence, hits = state.bins[state.bins[:, 0] > 0].T
        return confidence / weight, hits / weight

    def plot(self, ax: Any = None) -> Any:
        """Draws the calibration curve on `ax`, or in a new figure, and returns the Matplotlib axes."""
        from hotloop.metrics import plots

        return plots.curves(ax, {f"ECE {self.compute():.3f}": self.curve()}, plots.CALIBRATION)
