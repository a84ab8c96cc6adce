"""COCO's mean average precision and recall."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.batches.texts import is_list
from hotloop.detection.engine import evaluated
from hotloop.extras import require
from hotloop.metrics.class_names import class_names, listed
from hotloop.metrics.options import WithOptions, flag, number, one_of, option, whole
from hotloop.states.objects import Objects, objects

_COCO_THRESHOLDS = np.linspace(0.5, 0.95, 10).tolist()
_COCO_LIMITS = [1, 10, 100]
_SIZES = {"small": 1, "medium": 2, "large": 3}  # 0 is all


def _thresholds(name: str, value: Any) -> list[float]:
    values = sorted({number(name, each) for each in (listed(name, value) if is_list(value) else [value])})
    if not all(0 < each <= 1 for each in values):
        raise ValueError(f"{name} must list numbers above 0 and up to 1, like [0.5, 0.75]; got {value!r}.")
    return values


def _limits(name: str, value: Any) -> list[int]:
    if not is_list(value):
        raise ValueError(f"{name} must be a list of limits, like [1, 10, 100]; got {value!r}.")
    return sorted({whole(name, each, 1, 2**31 - 1) for each in listed(name, value)})


def _mean(values: Array) -> float:
    known = values[values >= 0]
    return float(known.mean()) if known.size else math.nan


class MAP(WithOptions[dict[str, Any]]):
    """COCO's twelve numbers for boxes, or with `iou_type="segm"` for masks, as in pycocotools but with NaN for its -1.

    `update` takes two lists with a dict for each image. Both have "boxes" of (objects, 4) in pixels or "masks" of
    (objects, height, width), and "labels". `preds` has "scores". `target` may have "iscrowd", "area" and "image_id".
    Equal scores are ranked by "image_id", and without it in the order of the images.

    `per_class=True` adds dicts by label, or by the names in `classes`. `iou_thresholds` and `max_detections` replace
    COCO's 0.5 to 0.95 and [1, 10, 100]. Every box or run-length mask is kept until `reset`.

    >>> found = {"boxes": [[0, 0, 50, 41]], "scores": [0.9], "labels": [3]}
    >>> result = MAP()([found], [{"boxes": [[0, 0, 50, 50]], "labels": [3]}])
    >>> round(result["map"], 6), round(result["map_50"], 6), result["map_small"]
    (0.7, 1.0, nan)
    """

    higher_is_better = True
    _bounds = 0.0, 1.0
    _statistic = objects

    iou_type: Literal["bbox", "segm"] = option(one_of, "bbox", "segm", default="bbox")
    box_format: Literal["xyxy", "xywh", "cxcywh"] = option(one_of, "xyxy", "xywh", "cxcywh", default="xyxy")
    per_class: bool = option(flag, default=False)
    classes: Sequence[str] | Mapping[int, str] | None = option(class_names, default=None)
    iou_thresholds: Sequence[float] | None = option(_thresholds, default=None)
    max_detections: Sequence[int] | None = option(_limits, default=None)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        require("hotcoco", "detection")
        return settings

    def _suits(self, state: Objects) -> bool:
        return all(bool(len(each.mask_sizes)) == (self.iou_type == "segm") for each in state.batches)

    def _formula(self, state: Objects) -> dict[str, Any]:
        thresholds, limits = self.iou_thresholds or _COCO_THRESHOLDS, self.max_detections or _COCO_LIMITS
        wanted = np.unique(state.joined("target")[:, 6]).astype(np.int64).tolist()
        labels = list(range(len(self.classes))) if self.classes else wanted
        if wanted and not state.nan_rows:
            precision, recall = evaluated(state, self.box_format, labels, thresholds, limits)
        else:
            precision = recall = np.full((len(thresholds), len(labels), 1 + len(_SIZES), len(limits)), -1.0)
        result: dict[str, Any] = {"map": _mean(precision[..., 0, -1])}
        for percent in 50, 75:
            result[f"map_{percent}"] = _mean(precision[np.isclose(thresholds, percent / 100)][..., 0, -1])
        result |= {f"map_{size}": _mean(precision[..., at, -1]) for size, at in _SIZES.items()}
        result |= {f"mar_{limit}": _mean(recall[..., 0, at]) for at, limit in enumerate(limits)}
        result |= {f"mar_{size}": _mean(recall[..., at, -1]) for size, at in _SIZES.items()}
        if self.per_class:
            names = self._settings["classes"] or list(map(str, labels))
            for key, values in ("map", precision), (f"mar_{limits[-1]}", recall):
                result[f"{key}_per_class"] = {name: _mean(values[:, at, 0, -1]) for at, name in enumerate(names)}
        return result
