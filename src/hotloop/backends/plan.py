"""Groups requests into as few passes over a batch as their settings allow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from hotloop.backends.dtypes import is_float, rounding_slack
from hotloop.backends.layout import Batch, Layout, Reading, read_classes, read_pairs, why_two_classes
from hotloop.backends.request import (
    MOST_CELLS,
    MOST_CLASSES,
    MOST_CONFUSED_CLASSES,
    TOO_MANY_TO_CONFUSE,
    Request,
    Statistic,
)

# A label decides the size of a per-class table, so a stray one must not be able to ask for gigabytes.
MOST_INFERRED_CLASSES = 2**22
# Rows of soft targets must sum to 1 this closely. Generous, since people write 0.33 three times.
MASS_SLACK = 0.02
_TABLES_OF_ONE = {
    *(Statistic.MOMENTS, Statistic.ERROR_MOMENTS, Statistic.PAIRS),
    *(Statistic.LARGEST_ERROR, Statistic.LARGEST_VALUE, Statistic.LARGEST_NEGATION),
}


class Decision(NamedTuple):
    """A binary score means yes above `cut`, and is refused outside [low, high]."""

    cut: float = 0.0
    low: float = -math.inf
    high: float = math.inf


class Member(NamedTuple):
    place: int  # in the list of requests
    request: Request
    width: int  # the number of labels or outputs, where every batch must agree on it; else 0


class Pass(NamedTuple):
    """One read of a batch. csrc/python/module.cpp reads these fields by name."""

    layout: Layout
    ignore_index: int | None
    decision: Decision
    members: list[Member]
    label_limit: int  # labels lie in [0, label_limit)
    limit_reason: str
    classes: int  # 0: as many as the labels show
    slack: float
    floor: float
    offset: float
    mass_slack: float = MASS_SLACK


def plan(batch: Batch, requests: Sequence[Request]) -> list[Pass]:
    by_output = any(request.by_output and request.statistic != Statistic.PAIRS for request in requests)
    groups: dict[tuple[Layout, int | None, Decision, float, float], list[Member]] = {}
    for place, request in enumerate(requests):
        regression = request.statistic.is_regression
        layout = read_pairs(batch, request, by_output) if regression else read_classes(batch, request)
        _check_table_fits(batch, layout, request)
        key = layout, request.ignore_index, _decision(batch, layout, request), request.floor, request.offset
        groups.setdefault(key, []).append(Member(place, request, _width(layout, request)))

    passes = []
    for (layout, ignore_index, decision, floor, offset), members in groups.items():
        limit, reason = min(_label_limit(layout, member.request) for member in members)
        classes = limit if layout.reading != Reading.LABELS or limit == 2 else 0
        slack = rounding_slack(batch.preds)
        passes.append(Pass(layout, ignore_index, decision, members, limit, reason, classes, slack, floor, offset))
    return passes


def _check_table_fits(batch: Batch, layout: Layout, request: Request) -> None:
    if request.statistic == Statistic.SCORE_BINS and 2 * (request.bins or 0) * layout.columns > MOST_CELLS:
        raise ValueError(
            f"{request.metric} holds at most {MOST_CELLS // 2:,} bins over all classes, but bins={request.bins} and "
            f"{batch.describe()}. Use fewer bins."
        )
    squared = request.statistic == Statistic.CONFUSION and layout.reading != Reading.MULTILABEL
    if squared and layout.columns > MOST_CONFUSED_CLASSES:
        raise ValueError(f"{batch.describe()}. {TOO_MANY_TO_CONFUSE}")


def _decision(batch: Batch, layout: Layout, request: Request) -> Decision:
    if request.statistic in (Statistic.SCORES, Statistic.RECIPROCAL_RANK):
        return Decision()  # only their order matters
    if layout.reading not in (Reading.BINARY_SCORES, Reading.MULTILABEL) or not is_float(batch.preds):
        return Decision()
    threshold = request.threshold
    if not request.from_logits:
        slack = rounding_slack(batch.preds)
        return Decision(threshold, -slack, 1 + slack)
    if threshold in (0, 1):
        return Decision(math.inf if threshold else -math.inf)
    return Decision(math.log(threshold / (1 - threshold)))


def _width(layout: Layout, request: Request) -> int:
    statistic = request.statistic
    if request.by_output or statistic in (Statistic.SCORE_BINS, Statistic.SCORES):
        return max(layout.columns, 1)
    if statistic in (Statistic.CLASS_COUNTS, Statistic.CONFUSION):
        return layout.columns if layout.reading == Reading.MULTILABEL else 0
    return int(statistic in _TABLES_OF_ONE)


def limit_of_scores(classes: int) -> tuple[int, str]:
    return classes, f"preds has {classes} classes, numbered from 0."


def _label_limit(layout: Layout, request: Request) -> tuple[int, str]:
    if layout.reading in (Reading.CLASS_SCORES, Reading.SOFT_TARGETS):
        return limit_of_scores(layout.columns)
    if layout.reading == Reading.BINARY_SCORES:
        return 2, "Float preds of target's shape are binary scores; for predicted labels pass task='multiclass'."
    if request.task in ("binary", "multilabel") or request.binary_average:
        return 2, why_two_classes(request)
    if request.num_classes is not None:
        return request.num_classes, f"num_classes={request.num_classes}, and classes are numbered from 0."
    if request.statistic == Statistic.CONFUSION:
        return MOST_CONFUSED_CLASSES, TOO_MANY_TO_CONFUSE
    if request.statistic == Statistic.CLASS_COUNTS:
        return MOST_INFERRED_CLASSES, "Number the classes from 0; if there really are more, pass num_classes."
    return MOST_CLASSES, "Number the classes from 0."
