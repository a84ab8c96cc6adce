"""The boxes or masks of all images, kept for COCO's evaluation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.batches.objects import Images, Side, read_images
from hotloop.caller import warn
from hotloop.extras import require
from hotloop.states import storage
from hotloop.states.state import State, are_amounts
from hotloop.states.statistic import Input, Request, statistic

IMAGES = Input(read_images)
LARGEST_FRACTION = 1.5  # a predicted box may reach past its image


class Tables(NamedTuple):
    """Objects are in the order of their images. A mask has a box of its area by 1, and only that area is read.

    The columns of preds, which are long, stay in the dtype and the box format in which they came.
    """

    ids: Array = np.zeros(0)  # of the images, or NaN
    counts: Array = np.zeros((0, 2), np.int64)  # of each image's objects in preds and in target
    boxes: Array = np.zeros((0, 4))
    scores: Array = np.zeros(0)
    labels: Array = np.zeros(0, np.int64)
    target: Array = np.zeros((0, 7))  # x, y, width, height, area, iscrowd, label
    mask_sizes: Array = np.zeros((0, 2), np.int64)  # of each image, with masks
    preds_masks: Array = np.zeros(0, np.int8)  # COCO's run-length strings, each followed by a space
    target_masks: Array = np.zeros(0, np.int8)

    def are_possible(self) -> bool:
        rows, masks = [len(self.boxes), len(self.target)], (self.preds_masks, self.target_masks)
        fits = len(self.ids) == len(self.counts) and self.counts.sum(axis=0).tolist() == rows
        fits = fits and len(self.scores) == len(self.labels) == rows[0] and len(self.mask_sizes) in (0, len(self.ids))
        fits = fits and [int((each == ord(" ")).sum()) for each in masks] == (rows if len(self.mask_sizes) else [0, 0])
        return fits and are_amounts(self.counts, self.mask_sizes, self.labels, self.target[:, 2:])


@dataclass
class Objects(State):
    keeps_rows = True

    nan_rows: int = 0
    batches: tuple[Tables, ...] = ()  # joined only when they are read, so a merge copies no rows

    @classmethod
    def of(cls, tables: Tables) -> Objects:
        boxes, scores = np.isnan(tables.boxes), np.isnan(tables.scores)
        return cls(int((boxes.any(axis=1) | scores).sum()) if boxes.any() or scores.any() else 0, (tables,))

    def joined(self, name: str, out: Array | None = None) -> Array:
        """One of the `Tables`, of all batches."""
        return np.concatenate([getattr(each, name) for each in (Tables(), *self.batches)], out=out)

    def to_plain(self, compact: bool) -> dict[str, Any]:
        return storage.to_plain({name: self.joined(name) for name in Tables._fields}, compact)

    @classmethod
    def from_plain(cls, stored: Mapping[str, Any]) -> Objects:
        tables = Tables(**storage.from_plain(stored, like=Tables()._asdict()))
        if not tables.are_possible():
            raise storage.damaged("its counts contradict each other")
        return cls.of(tables) if len(tables.ids) else cls()


def make_xywh(boxes: Array, box_format: str) -> None:
    """In place, and a column at a time, since NumPy is slow along short rows."""
    for axis in 0, 1:
        if box_format == "xyxy":
            boxes[:, axis + 2] -= boxes[:, axis]
        elif box_format == "cxcywh":
            boxes[:, axis] -= boxes[:, axis + 2] / 2


def _boxes(side: Side, box_format: str) -> Array:
    boxes = side.column("boxes", 4)
    if not np.isfinite(boxes).all() and (side.name == "target" or np.isinf(boxes).any()):
        raise ValueError(f"{side.name} has a box that is not finite. Clip the boxes to their image.")
    left, top = (boxes[:, 0], boxes[:, 1]) if box_format == "xyxy" else (0, 0)
    if (is_negative := (boxes[:, 2] < left) | (boxes[:, 3] < top)).any():
        raise ValueError(
            f"{side.name} has the box {boxes[is_negative][0].tolist()}, whose size is negative with "
            f"box_format={box_format!r}. Name the format of both sides: 'xyxy', 'xywh' (COCO's files) or 'cxcywh'."
        )
    return boxes


def _of_masks(batch: Images) -> list[Array]:
    """The boxes that stand for those of preds and of target, and the last three of the `Tables`."""
    coco, sizes = require("hotcoco", "detection").mask, []
    encoded: tuple[list[Any], list[Any]] = [], []
    for index in range(len(batch.preds.images)):
        ours, theirs = both = [side.masks(index) for side in batch]
        if ours.size and theirs.size and ours.shape[1:] != theirs.shape[1:]:
            raise ValueError(
                f"Image {index} has masks of {ours.shape[1:]} in preds and {theirs.shape[1:]} in target. Resize preds."
            )
        sizes.append(max(ours.shape[1:], theirs.shape[1:]))
        for masks, own in zip(both, encoded, strict=True):
            own += map(coco.encode, masks)
    boxes = (np.array([(0, 0, coco.area(mask), 1) for mask in own], np.float64).reshape(-1, 4) for own in encoded)
    strings = (b"".join(mask["counts"] + b" " for mask in own) for own in encoded)
    return [*boxes, np.array(sizes, np.int64), *(np.frombuffer(each, np.int8) for each in strings)]


def _target_rows(side: Side, boxes: Array, box_format: str) -> Array:
    rows = np.zeros((len(boxes), 7))
    rows[:, :4], rows[:, 6] = boxes, side.labels
    make_xywh(rows, box_format)
    rows[:, 4] = rows[:, 2] * rows[:, 3]
    if side.has("area"):
        rows[:, 4] = side.column("area", default=rows[:, 4])
        if not are_amounts(rows[:, 4]):
            raise ValueError("target has an 'area' that is negative or not finite. Give it in pixels, or leave it out.")
    if side.has("iscrowd"):
        rows[:, 5] = crowds = side.column("iscrowd", default=rows[:, 5])
        if (crowds != crowds.astype(bool)).any():
            raise ValueError("target has an 'iscrowd' other than 0 and 1. Give 1 for a crowd, and 0 for one object.")
    return rows


def _warn_of_fractions(found: Array, wanted: Array, areas: Array, request: Request) -> None:
    if "fractions" in request.warned:
        return
    if wanted.max(initial=0) <= 1 and 0 < areas.max(initial=0) <= 1:
        fault = "target look like fractions of the image, which makes every object small"
    elif found.max(initial=0) <= LARGEST_FRACTION < wanted.max(initial=0) and found.any():
        fault = "preds look like fractions of the image, and those of target like pixels"
    else:
        return
    warn(f"The boxes of {fault}. Give both sides in pixels.", UserWarning)
    request.warned.add("fractions")


@statistic(IMAGES, Objects)
def objects(batch: Images, request: Request) -> Objects:
    classes, box_format = request.settings["classes"], request.settings["box_format"]
    for side in batch if classes else ():
        if (label := side.labels.max(initial=0)) >= len(classes):
            raise ValueError(f"{side.name} has the label {label}, which classes= does not name. List every class.")
    has_masks = request.settings["iou_type"] == "segm"
    found, wanted, *masks = _of_masks(batch) if has_masks else (_boxes(side, box_format) for side in batch)
    scores, target = batch.preds.column("scores"), _target_rows(batch.target, wanted, box_format)
    if not has_masks:
        _warn_of_fractions(found, wanted, target[:, 4], request)
    ids, counts = np.array(batch.target.image_ids(), np.float64), np.array([side.counts for side in batch], np.int64)
    return Objects.of(Tables(ids, counts.T, found, scores, batch.preds.labels, target, *masks))
