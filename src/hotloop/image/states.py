"""The statistic behind SSIM and MS-SSIM: the checks of a batch, and the sum over its images."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hotloop.batches import checks
from hotloop.batches.arrays import as_array
from hotloop.batches.dtypes import Array
from hotloop.batches.rows import amount, weighted
from hotloop.caller import warn
from hotloop.image.windows import WINDOW, compare
from hotloop.states.state import State, are_amounts
from hotloop.states.statistic import Input, Request, statistic

# How many times data_range the values of an image may span without a warning. A model's output often overshoots.
WIDEST_PREDS, WIDEST_TARGET = 4.0, 1.5
DARKEST = 1 / 128  # of data_range, for the brightest pixel of a batch
FAINTEST_PREDS = 0.25  # below this, dark preds are more likely a new model's than an image from 0 to 1


class Images(NamedTuple):
    preds: Array
    target: Array
    weight: Array | None


def _read_images(preds: Any, target: Any, weight: Any) -> Images | None:
    preds, target = as_array(preds, "preds"), as_array(target, "target")
    if preds.shape != target.shape:
        raise ValueError(f"preds is {preds.shape} and target is {target.shape}. Crop or resize them to one shape.")
    if preds.shape == (0,):
        return None
    if preds.ndim != 4:
        remedy = {
            2: "For one grey image, pass x[None, None].",
            3: "For one image pass x[None], and for a batch of grey images x[:, None].",
        }.get(preds.ndim, "Reshape frames or slices into a batch of images. There is no window of three dimensions.")
        raise ValueError(f"preds and target are {preds.shape}, but must be (N, C, H, W). {remedy}")
    if weight is not None:
        weight = checks.weights(as_array(weight, "weight"))
        if weight.shape not in ((), preds.shape[:1]):
            raise ValueError(f"weight is {weight.shape}, but must be {preds.shape[:1]}. Give one for each image.")
        weight = np.broadcast_to(weight, len(preds))
    return Images(preds, target, weight) if len(preds) else None


@dataclass
class Similarity(State):
    rows: int = 0  # images
    weight: float = 0.0
    total: float = 0.0

    def is_possible(self) -> bool:
        bounded = math.isnan(self.total) or abs(self.total) <= (self.rows + self.weight) * (1 + 1e-6)
        return are_amounts(self.rows, self.weight) and bounded


@statistic(Input(_read_images), Similarity)
def similarity(images: Images, request: Request) -> Similarity:
    powers = request.settings.get("powers")
    scales = len(powers) if powers else 1
    preds, target = (_channels_first(side, scales, request) for side in images[:2])
    extremes, means = compare(preds, target, scales, request.settings["data_range"])
    counted = np.ones(len(preds), bool) if images.weight is None else images.weight > 0
    with np.errstate(all="ignore"):
        _doubt_range(extremes[counted].reshape(-1, 4), request)
        values = (np.clip(means, 0, 1) ** powers).prod(axis=2) if powers else np.clip(means[:, :, 0], -1, 1)
        total = float(weighted(values.mean(axis=1), images.weight).sum())
    return Similarity(*amount(counted, images.weight), total)


def _channels_first(images: Array, scales: int, request: Request) -> Array:
    shape, axis = images.shape, request.settings["channel_axis"]
    arranged = images.transpose(0, 3, 1, 2) if axis == -1 else images
    _, channels, height, width = arranged.shape
    least = (WINDOW - 1) * 2 ** (scales - 1) + 1
    turned = width < min(channels, height) if axis != -1 else height < min(channels, width)
    other = "(N, C, H, W) pass channel_axis=1" if axis == -1 else "(N, H, W, C) pass channel_axis=-1"
    if min(height, width) < least or not channels:
        fewer = "Pass fewer scale_weights: each halves that size." if min(height, width) >= WINDOW else ""
        raise ValueError(
            f"The images are {shape}, which is read as {channels} channels of {height} × {width} pixels, but "
            f"{request.metric} needs at least one channel of {least} × {least}. "
            + (f"For {other}." if turned else fewer or "Use larger images, or PSNR.")
        )
    if turned and axis is None:
        message = f"The images are {shape}, which is read as {channels} channels of {height} × {width} pixels."
        _warn_once(request, "layout", f"{message} For {other}, and otherwise channel_axis=1.")
    return arranged


def _doubt_range(extremes: Array, request: Request) -> None:
    """Only distances count, since data may lie at an offset. A channel with inf has no value to doubt."""
    data_range, extremes = request.settings["data_range"], extremes[np.isfinite(extremes).all(axis=1)]
    if not len(extremes):
        return
    lows, highs = extremes[:, 0::2].min(axis=0), extremes[:, 1::2].max(axis=0)
    too_wide = (extremes[:, 1::2] - extremes[:, 0::2]).max(axis=0) > np.multiply(
        (WIDEST_PREDS, WIDEST_TARGET), data_range
    )
    brightest = np.maximum(highs, -lows)
    too_dark = (lows < highs) & (brightest < DARKEST * data_range)
    if too_wide.any() or too_dark[1] or (too_dark[0] and brightest[0] > FAINTEST_PREDS):
        _warn_once(
            request,
            "range",
            f"preds runs from {lows[0]:.4g} to {highs[0]:.4g} and target from {lows[1]:.4g} to {highs[1]:.4g}, but "
            f"{request.metric} has data_range={data_range:g}. Bring both to one scale, and pass its width: "
            "1 for [0, 1], 2 for [-1, 1], and 255 for uint8.",
        )


def _warn_once(request: Request, doubt: str, message: str) -> None:
    if doubt not in request.warned:
        request.warned.add(doubt)
        warn(message, UserWarning)
