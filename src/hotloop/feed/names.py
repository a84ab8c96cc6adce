"""Numbers the labels of a batch that are names, once for all the members of a set."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from hotloop.batches.names import ClassNumbers
from hotloop.states.statistic import Request

Arrays = tuple[Any, Any, Any]


def numbering_for(requests: Sequence[Request]) -> Callable[[Arrays], Arrays] | None:
    """None where no metric has `classes`."""
    named = [each for each in requests if each.statistic.input.takes_names and each.settings.get("classes")]
    if not named:
        return None
    classes, refusal = named[0].settings["classes"], ""
    numbers = ClassNumbers(classes)
    if other := next((each for each in named if each.settings["classes"] != classes), None):
        refusal = f"{named[0].metric} and {other.metric} have different classes=. Give the members of a set the same."
    if any(each.task == "multilabel" for each in requests):
        refusal = "task='multilabel' takes a 0 or 1 for each label, and classes= only names the columns."

    def numbered(arrays: Arrays) -> Arrays:
        preds, target = numbers.numbered(arrays[0], "preds"), numbers.numbered(arrays[1], "target")
        if refusal and (preds is not arrays[0] or target is not arrays[1]):
            raise ValueError(f"The labels are names, but {refusal}")
        return preds, target, arrays[2]

    return numbered
