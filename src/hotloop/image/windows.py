"""The mean similarity of each channel's windows: by the C++ core, and in the NumPy form that it must equal."""

from __future__ import annotations

import numpy as np

from hotloop.backends import runtime
from hotloop.batches.dtypes import Array, widen

WINDOW, MOST_SCALES = 11, 5  # csrc/image/patch.h has the same
C1, C2 = 0.01**2, 0.03**2
_BELL = np.exp(-((np.arange(WINDOW) - WINDOW // 2) ** 2) / (2 * 1.5**2))
TAPS = _BELL / _BELL.sum()


def compare(preds: Array, target: Array, scales: int, data_range: float) -> tuple[Array, Array]:
    """For each channel of each image, the lowest and highest pixel of preds and of target, and a mean for each scale.

    That mean is of contrast and structure, and at the last scale of luminance too.
    """
    if runtime.sorts_natively():
        table = np.frombuffer(runtime.core.image.compare(preds, target, scales, data_range, runtime.instruction_set()))
    else:
        with np.errstate(all="ignore"):
            channels = np.ndindex(preds.shape[:2])
            table = np.array([_of_channel(widen(preds[i]), widen(target[i]), scales, data_range) for i in channels])
    table = table.reshape(*preds.shape[:2], -1)
    return table[:, :, :4], table[:, :, 4:]


def _of_channel(x: Array, y: Array, scales: int, data_range: float) -> list[float]:
    found = [x.min(), x.max(), y.min(), y.max()]
    x0, y0 = x[0, 0] / data_range, y[0, 0] / data_range
    x, y = (x - x[0, 0]) / data_range, (y - y[0, 0]) / data_range  # an offset would cost the variances their digits
    for scale in range(scales):
        mean_x, mean_y = _blurred(x), _blurred(y)
        variances, covariance = _blurred(x * x + y * y) - mean_x**2 - mean_y**2, _blurred(x * y) - mean_x * mean_y
        similarity = (2 * covariance + C2) / (variances + C2)
        if scale == scales - 1:
            mean_x, mean_y = mean_x + x0, mean_y + y0
            similarity *= (2 * mean_x * mean_y + C1) / (mean_x**2 + mean_y**2 + C1)
        else:
            x, y = _halved(x), _halved(y)
        found.append(similarity.mean())
    return found


def _blurred(plane: Array) -> Array:
    for _ in range(2):
        size = len(plane) - WINDOW + 1
        plane = np.transpose(sum(tap * plane[i : i + size] for i, tap in enumerate(TAPS)))
    return plane


def _halved(plane: Array) -> Array:
    plane = np.pad(plane, [(0, side % 2) for side in plane.shape], mode="edge")
    halved: Array = (plane[::2, ::2] + plane[::2, 1::2] + plane[1::2, ::2] + plane[1::2, 1::2]) / 4
    return halved
