"""What each row of a batch adds to a statistic, in the batch's order. An ignored row has a label of -1.

Only the C++ core lists them. Their NumPy form lists no rows, and whoever asked then measures the rows another way.
"""

from __future__ import annotations

from hotloop.batches.rows import ClassRows
from hotloop.states.classes import class_counts
from hotloop.states.kept import Kept
from hotloop.states.plan import CLASSES
from hotloop.states.statistic import Request, statistic


@statistic(CLASSES, Kept)
def row_hits(rows: ClassRows, request: Request) -> Kept:
    """In `labels`: 1 for a hit, and 0 for a miss."""
    return Kept()


@statistic(CLASSES, Kept, label_limit=class_counts.label_limit)
def row_classes(rows: ClassRows, request: Request) -> Kept:
    """In `labels`: the label, and then the predicted class."""
    return Kept()


@statistic(CLASSES, Kept)
def row_logit_losses(rows: ClassRows, request: Request) -> Kept:
    """The loss in `values`, and the label in `labels`."""
    return Kept()
