"""The inputs that are arrays read in rows and columns, and the passes over such a batch that serve many requests."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hotloop.batches import checks, layout
from hotloop.batches.blocks import blocks
from hotloop.batches.checks import Decision, Rules
from hotloop.batches.dtypes import is_float, rounding_slack
from hotloop.batches.layout import MOST_CLASSES, Batch, BatchKind, Layout, for_more_classes, why_two_classes
from hotloop.batches.rows import ClassRows, Pairs
from hotloop.states import doubts
from hotloop.states.state import State, gathered, merge_all
from hotloop.states.statistic import Input, Request


class Member(NamedTuple):
    place: int  # in the list of requests
    request: Request
    width: int  # the number of labels or outputs, where every batch must agree on it; else 0


@dataclass(frozen=True, kw_only=True)
class Pass(Rules):
    """One read of a batch. csrc/python/module.cpp reads these fields by name."""

    members: tuple[Member, ...]

    def examine(self, batch: Batch) -> None:
        doubts.examine(batch, self, [each.request for each in self.members])


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrayInput(Input):
    layout: Callable[[Batch, Request], Layout]
    rows: Callable[[Batch, Rules], Any] = Pairs.of  # a block, as its statistics get it
    width_error: str = (
        "{metric} has seen rows of {known} outputs, and now gets {new}. "
        "Keep the number fixed, or call reset() first. To pool all values, pass average='micro'."
    )

    def measure(self, batch: Batch, requests: Sequence[Request]) -> list[State]:
        """In blocks, so that it needs little memory at any batch size."""
        passes, parts = plan(batch, requests), [gathered((), request.state()) for request in requests]
        for step in passes:
            if step.layout.kind == BatchKind.CLASS_SCORES:  # finds a bad label without reading the far larger scores
                of_target = step.layout._replace(axes=(step.layout.axes[1], step.layout.axes[1], ()))
                for block in blocks(Batch(batch.target, batch.target, None), of_target):
                    checks.target_labels(block.target, step)
        for step in passes:
            step.examine(batch)
            for block in blocks(batch, step.layout):
                with np.errstate(all="ignore"):
                    rows = self.rows(block, step)
                    for place, request, _ in step.members:
                        parts[place] = gathered(parts[place], request.statistic.measure(rows, request))
        return [merge_all([state for _, state in each]) for each in parts]


CLASSES = ArrayInput(
    Batch.of,
    layout=layout.read_classes,
    rows=ClassRows,
    takes_names=True,
    width_error="{metric} has seen rows of {known} labels or scores, and now gets {new}. "
    "Keep the number fixed, or call reset() first.",
)
PAIRS = ArrayInput(Batch.of, layout=layout.read_pairs)
PAIRED_ROWS = ArrayInput(Batch.of, layout=partial(layout.read_pairs, kind=BatchKind.VECTORS))
VECTORS = ArrayInput(Batch.of, layout=layout.read_vectors)
VALUES = ArrayInput(layout.Values.of, takes_target=False, layout=layout.read_pairs)


def every_column(layout: Layout, request: Request) -> int:
    return max(layout.columns, 1)


def every_output(layout: Layout, request: Request) -> int:
    """All values pooled are one output."""
    return max(layout.columns, 1) if request.by_output else 1


def plan(batch: Batch, requests: Sequence[Request]) -> list[Pass]:
    """As few passes as the requests' settings allow. Each must be for a statistic of an ArrayInput."""
    # Outputs that are kept apart for one member can be pooled for another, in the same pass.
    by_output = any(request.by_output for request in requests if request.statistic.input is PAIRS)
    groups: dict[tuple[Layout, int | None, Decision, float, float], list[Member]] = {}
    for place, request in enumerate(requests):
        arrays: Any = request.statistic.input
        shared = arrays.layout(batch, replace(request, by_output=True) if by_output and arrays is PAIRS else request)
        if request.statistic.check:
            request.statistic.check(batch, shared, request)
        key = shared, request.ignore_index, _decision(batch, shared, request), request.floor, request.offset
        groups.setdefault(key, []).append(Member(place, request, request.statistic.width(shared, request)))

    passes = []
    for (shared, ignore_index, decision, floor, offset), members in groups.items():
        limit, reason = min(_label_limit(shared, member.request) for member in members)
        readers = [each.metric for _, each, _ in members if each.takes_probabilities or decision.low > -math.inf]
        classes, slack = limit if shared.kind != BatchKind.LABELS or limit == 2 else 0, rounding_slack(batch.preds)
        rules = shared, ignore_index, decision, limit, reason, classes, slack, floor, offset, ", ".join(readers)
        labels = all(each.request.takes_labels for each in members)
        soft_yes = all(each.request.takes_soft_yes for each in members)
        passes.append(Pass(*rules, labels, takes_soft_yes=soft_yes, members=tuple(members)))
    return passes


def _decision(batch: Batch, layout: Layout, request: Request) -> Decision:
    decides = layout.kind in (BatchKind.BINARY_SCORES, BatchKind.MULTILABEL) and is_float(batch.preds)
    if not decides or request.needs == "order":
        return Decision()
    if request.min_score is None:
        given, cut_of = request.threshold, partial(score_to_exceed, from_logits=request.from_logits)
    else:
        given, cut_of = request.min_score, partial(_just_below)
    cut, slack = tuple(map(cut_of, given)) if isinstance(given, tuple) else cut_of(given), rounding_slack(batch.preds)
    return Decision(cut) if request.from_logits else Decision(cut, -slack, 1 + slack)


def score_to_exceed(threshold: float, from_logits: bool) -> float:
    if not from_logits:
        return threshold
    return math.log(threshold / (1 - threshold)) if 0 < threshold < 1 else math.inf if threshold else -math.inf


def _just_below(score: float) -> float:
    return math.nextafter(score, -math.inf)


def limit_of_scores(classes: int) -> tuple[int, str]:
    return classes, f"preds has {classes} classes, numbered from 0."


def _label_limit(layout: Layout, request: Request) -> tuple[int, str]:
    if layout.kind in (BatchKind.CLASS_SCORES, BatchKind.SOFT_TARGETS):
        return limit_of_scores(layout.columns)
    if layout.kind == BatchKind.BINARY_SCORES and request.task is None:
        return 2, f"Float preds of target's shape are binary scores. {for_more_classes(request)}"
    if request.task in ("binary", "multilabel") or request.binary_average:
        return 2, why_two_classes(request)
    if request.num_classes is not None:
        return request.num_classes, f"num_classes={request.num_classes}, and classes are numbered from 0."
    limit = request.statistic.label_limit
    return limit() if limit else (MOST_CLASSES, "Number the classes from 0.")
