"""Reads the objects in images: a dict for each image, with an array for each of their properties."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hotloop.batches.arrays import as_array
from hotloop.batches.dtypes import BFLOAT16, Array, widen
from hotloop.batches.placement import warn_of_copy
from hotloop.batches.texts import is_list

_LABEL_LIMIT = 2**53  # labels pass through float64
_KEYS = "Give each image 'boxes' or 'masks', and 'labels'; in preds also 'scores'. iou_type='segm' reads the masks."


class Side:
    """preds or target. The labels say how many objects each image has."""

    def __init__(self, images: Any, name: str) -> None:
        self.name = name
        self.images: list[Any] = list(images) if is_list(images) else [None]
        if not all(issubclass(kind, Mapping) for kind in set(map(type, self.images))):
            raise TypeError(f"{name} must be a list with a dict for each image; got {images!r:.60}. {_KEYS}")
        try:
            labels, self.counts = self._joined("labels", self._parts("labels"), ())
        except TypeError as error:  # whose advice is for the metrics that take names
            raise TypeError(
                f"The 'labels' of {name} must be the numbers of classes. Here classes= only names the results."
            ) from error
        if labels.dtype != np.int64 or labels.view(np.uint64).max(initial=0) >= _LABEL_LIMIT:
            labels = widen(labels)
            if (bad := labels[~((labels >= 0) & (labels < _LABEL_LIMIT) & (labels == np.floor(labels)))]).size:
                raise ValueError(f"{name} has the label {bad[0]:g}. Number the classes from 0, and drop any padding.")
        self.labels = labels.astype(np.int64, copy=False)

    def has(self, key: str) -> bool:
        return any(key in image for image in self.images)

    def column(self, key: str, *shape: int, default: Array | None = None) -> Array:
        """A copy with a row for each object of all images. `default` has such rows, for images without the key."""
        if default is None or all(key in image for image in self.images):
            parts = self._parts(key)
        else:
            defaults = np.split(default, np.cumsum(self.counts[:-1]))
            parts = [image.get(key, own) for image, own in zip(self.images, defaults, strict=True)]
        values, counts = self._joined(key, parts, shape)
        self._check_counts(key, counts)
        return values

    def masks(self, index: int) -> Array:
        """Those of one image, as booleans of (objects, height, width)."""
        where = f"{self.name}[{index}]['masks']"
        masks = _on_host(self._part(index, "masks"), where)
        masks = masks[:, 0] if masks.ndim == 4 and masks.shape[1] == 1 else masks
        if not masks.size and not self.counts[index]:
            return np.zeros((0, 0, 0), bool)
        if masks.ndim != 3 or len(masks) != self.counts[index] or not masks.size:
            raise ValueError(f"{where} is {masks.shape}. Give it the shape ({self.counts[index]}, height, width).")
        if masks.dtype != bool and not np.array_equal(masks, masks := masks != 0):
            raise ValueError(f"{where} holds other values than 0 and 1. Pass booleans, such as masks > 0.5.")
        return masks

    def image_ids(self) -> list[float]:
        """NaN for an image without a number under 'image_id'."""
        if not self.has("image_id"):
            return [np.nan] * len(self.images)
        ids = (image.get("image_id") for image in self.images)
        plain = (each.item() if hasattr(each, "item") and set(each.shape) <= {1} else each for each in ids)
        return [each if isinstance(each, int | float) else np.nan for each in plain]

    def _part(self, index: int, key: str) -> Any:
        if key not in self.images[index]:
            raise ValueError(f"{self.name}[{index}] has no {key!r}, only {list(self.images[index])}. {_KEYS}")
        return self.images[index][key]

    def _parts(self, key: str) -> list[Any]:
        try:
            return [image[key] for image in self.images]
        except KeyError:
            return [self._part(index, key) for index in range(len(self.images))]

    def _check_counts(self, key: str, counts: list[int]) -> None:
        if counts != self.counts:
            index = next(index for index, count in enumerate(counts) if count != self.counts[index])
            raise ValueError(
                f"{self.name}[{index}] has {self.counts[index]} labels and {counts[index]} under {key!r}. "
                "Give one of each for every object."
            )

    def _joined(self, key: str, parts: Sequence[Any], shape: tuple[int, ...]) -> tuple[Array, list[int]]:
        if joined := _joined_tensors(parts, shape, f"{self.name}[...][{key!r}]"):
            return joined
        arrays = []
        for index, part in enumerate(parts):
            array = _on_host(part, where := f"{self.name}[{index}][{key!r}]")
            if array.size and (not array.ndim or array.shape[1:] != shape):
                raise ValueError(f"{where} is {array.shape}. Give it the shape (objects,{' 4' * len(shape)}).")
            arrays.append(array if array.size else np.zeros((0, *shape), np.uint8))
        return np.concatenate(arrays or [np.zeros((0, *shape))]), list(map(len, arrays))


def _on_host(value: Any, name: str) -> Array:
    if getattr(value, "is_cpu", True) is False:
        warn_of_copy("Boxes and masks are matched on the CPU", "The values are the same.")
    array = as_array(value, name)
    return widen(array) if array.dtype == BFLOAT16 else array


def _joined_tensors(parts: Sequence[Any], shape: tuple[int, ...], name: str) -> tuple[Array, list[int]] | None:
    """Like tensors are joined by torch, since converting each would take longer than matching its boxes."""
    torch = sys.modules.get("torch")
    if torch is None or set(map(type, parts)) != {torch.Tensor} or len({part.dtype for part in parts}) > 1:
        return None
    try:
        joined = torch.cat(parts)
    except RuntimeError:  # their shapes or devices differ
        return None
    if joined.shape[1:] != shape:
        return None
    is_plain = joined.is_cpu and joined.dtype in (torch.float32, torch.int64) and not joined.requires_grad
    return joined.numpy() if is_plain else _on_host(joined, name), [part.shape[0] for part in parts]


class Images(NamedTuple):
    preds: Side
    target: Side


def read_images(preds: Any, target: Any, weight: Any) -> Images | None:
    if weight is not None:
        raise ValueError("COCO's evaluation has no weights. Leave out weight=, and the images that should not count.")
    preds, target = Side(preds, "preds"), Side(target, "target")
    if len(preds.images) != len(target.images):
        raise ValueError(
            f"preds has {len(preds.images)} images and target has {len(target.images)}. Give each image a dict on "
            "both sides, with empty lists where it has no objects."
        )
    if preds.has("image_id"):
        ours, theirs = np.array(preds.image_ids()), np.array(target.image_ids())
        if (differing := np.flatnonzero(abs(ours - theirs) > 0)).size:
            at = differing[0]
            raise ValueError(
                f"preds[{at}] has the image_id {ours[at]:.0f} and target[{at}] has {theirs[at]:.0f}, but images are "
                "paired by their places. Put both lists in one order."
            )
    return Images(preds, target) if preds.images else None
