"""Hands the kept objects to hotcoco, which does COCO's evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.extras import require
from hotloop.states.objects import Objects, make_xywh


def evaluated(
    state: Objects, box_format: str, labels: list[int], iou_thresholds: Sequence[float], max_detections: Sequence[int]
) -> tuple[Array, Array]:
    """The average precision and the recall, each by (threshold, label, size, limit), and -1 without an object.

    `labels` ascend, and include all of the target's.
    """
    hotcoco, sizes, target = require("hotcoco", "detection"), state.joined("mask_sizes"), state.joined("target")
    found_in, wanted_in = state.joined("counts").T
    # COCO breaks ties between images by their ids. Ours are distinct, and in the order of those that were given.
    ids = np.argsort(np.argsort(state.joined("ids"), kind="stable"))
    # hotcoco prints a warning for a label that it does not know, so those go to one more class, which is not scored.
    spare, guesses = labels[-1] + 1, state.joined("labels")
    guesses[np.isin(guesses, labels, invert=True)] = spare

    def masks(name: str, counts: Array) -> list[dict[str, Any]] | None:
        if not len(sizes):
            return None
        pairs = zip(np.repeat(sizes, counts, axis=0).tolist(), state.joined(name).tobytes().split(), strict=True)
        return [{"size": size, "counts": runs} for size, runs in pairs]

    truth = hotcoco.COCO.from_arrays(
        [{"id": id} for id in range(len(ids))],
        [{"id": label, "name": str(label)} for label in (*labels, spare)],
        np.repeat(ids, wanted_in),
        target[:, 6].astype(np.int64),
        target[:, :4],
        area=target[:, 4],
        iscrowd=target[:, 5] != 0,
        segmentation=masks("target_masks", wanted_in),
    )
    rows = np.empty((len(guesses), 7))
    rows[:, 0], rows[:, 5], rows[:, 6] = np.repeat(ids, found_in), state.joined("scores"), guesses
    make_xywh(state.joined("boxes", out=rows[:, 1:5]), box_format)
    found = truth.load_res(rows, segmentation=masks("preds_masks", found_in))
    del rows, guesses  # the engine has its own copy
    run = hotcoco.COCOeval(truth, found, "segm" if len(sizes) else "bbox")
    run.params.cat_ids, run.params.iou_thrs, run.params.max_dets = labels, list(iou_thresholds), list(max_detections)
    run.evaluate()
    run.accumulate()
    return run.eval["precision"].mean(axis=1), run.eval["recall"]
