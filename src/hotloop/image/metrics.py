"""The public classes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from hotloop.image.states import Similarity, similarity
from hotloop.image.windows import MOST_SCALES
from hotloop.metrics.options import WithOptions, option, positive, whole
from hotloop.states.state import ratio
from hotloop.states.statistic import Request

WANGS_WEIGHTS = 0.0448, 0.2856, 0.3001, 0.2363, 0.1333


def _channel_axis(name: str, value: object) -> int:
    if (axis := whole(name, value, -4, 3) % 4) not in (1, 3):
        raise ValueError(f"{name} must be 1 for (N, C, H, W), or -1 for (N, H, W, C); got {value}.")
    return 1 if axis == 1 else -1


def _scale_weights(name: str, value: Any) -> list[float]:
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a list with a weight for each scale; got {value!r}.")
    weights = [positive(f"Each of {name}", each) for each in value]
    if not 1 <= len(weights) <= MOST_SCALES:
        raise ValueError(f"{name} must have from 1 to {MOST_SCALES} weights, one for each scale; got {len(weights)}.")
    return weights


class OfImages(WithOptions[float]):
    """`update` takes (N, C, H, W), or (N, H, W, C) with `channel_axis=-1`, and a weight for each image.

    `data_range` is the distance from black to white: 1 for [0, 1], 2 for [-1, 1], and 255 for uint8.
    """

    higher_is_better = True

    data_range: float = option(positive)
    channel_axis: int | None = option(_channel_axis, default=None)

    def _formula(self, state: Similarity) -> float:
        return ratio(state.total, state.rows + state.weight)


class SSIM(OfImages):
    """The structural similarity of Wang et al., as the mean over images and their channels.

    It takes every 11 × 11 Gaussian window that lies inside the image, and equals scikit-image's with
    `gaussian_weights=True, use_sample_covariance=False`.

    >>> import numpy as np
    >>> ramp = np.arange(256, dtype=np.uint8).reshape(1, 1, 16, 16)
    >>> round(SSIM(data_range=255)(ramp // 2, ramp), 4)
    0.6504
    """

    _bounds = -1.0, 1.0
    _statistic = similarity


class MSSSIM(OfImages):
    """The multi-scale structural similarity of Wang et al., as the mean over images and their channels.

    Each scale halves the one before, and an odd side repeats its last pixel. A scale whose mean is negative makes the
    channel's value 0. Five scales need sides of 161 pixels: for smaller images, give fewer `scale_weights`.

    >>> import numpy as np
    >>> ramp = np.linspace(0, 1, 32 * 32).reshape(1, 1, 32, 32)
    >>> round(MSSSIM(data_range=1, scale_weights=[0.5, 0.5])(ramp / 2, ramp), 4)
    0.7443
    """

    _bounds = 0.0, 1.0

    scale_weights: list[float] | None = option(_scale_weights, default=None)

    def _request(self) -> Request:
        return self._ask(similarity, powers=tuple(self.scale_weights or WANGS_WEIGHTS))
