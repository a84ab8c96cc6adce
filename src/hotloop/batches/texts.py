"""Reads lists of texts, with one reference or several for each prediction."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from hotloop.batches import checks
from hotloop.batches.arrays import as_array
from hotloop.batches.dtypes import Array

TRANSPOSE = (
    "sacrebleu's layout has a list for each set of references, and so has a DataLoader's default collation: "
    "for those, pass list(zip(*target))."
)


class Texts(NamedTuple):
    preds: list[str]
    target: list[str]
    weight: Array | None


class Referenced(NamedTuple):
    preds: list[str]
    target: list[list[str]]  # at least one reference for each prediction
    weight: Array | None


def is_list(value: Any) -> bool:
    """Whether it holds several things in an order. Iterating over a DataFrame would give the names of its columns."""
    is_ordered = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)
    return is_ordered and getattr(value, "ndim", 1) > 0 and not hasattr(value, "columns")


def one_weight_each(weight: Any, count: int, thing: str) -> Array | None:
    if weight is None:
        return None
    weights = np.atleast_1d(checks.weights(as_array(weight, "weight")))
    if weights.shape != (count,):
        raise ValueError(f"weight is {weights.shape}, but must be ({count},). Give one weight for each {thing}.")
    return weights


def _strings(value: Any, name: str) -> list[str]:
    texts = list(value) if is_list(value) and getattr(value, "ndim", 1) == 1 else [value]
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(
                f"{name} must be a string or a list of strings, but holds {text!r:.60}. "
                "Decode token ids, join lists of words with spaces, and fill missing texts with ''."
            )
    return texts


def _references(entry: Any) -> list[str]:
    """As in sacrebleu, None fills up a short list. An empty text would count, and lift BLEU's brevity penalty."""
    texts = [text for text in entry if text is not None] if is_list(entry) else [entry]
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(
                f"Each entry of target must be a string or a list of strings, but holds {text!r:.60}. Decode token "
                "ids, give None for a reference that a list lacks, and turn a table into lists with values.tolist()."
            )
    return texts


def read_texts(preds: Any, target: Any, weight: Any) -> Texts | None:
    preds, target = _strings(preds, "preds"), _strings(target, "target")
    if len(preds) != len(target):
        raise ValueError(f"preds has {len(preds)} texts and target has {len(target)}. Give one reference for each.")
    weight = one_weight_each(weight, len(preds), "text")
    return Texts(preds, target, weight) if preds else None


def read_referenced(preds: Any, target: Any, weight: Any) -> Referenced | None:
    entries = list(target) if is_list(target) else [target]
    if isinstance(preds, str) and all(isinstance(each, str | None) for each in entries):
        entries = [entries]
    preds = _strings(preds, "preds")
    target = [[each] if isinstance(each, str) else _references(each) for each in entries]
    if len(preds) != len(target):
        raise ValueError(
            f"preds has {len(preds)} texts and target has {len(target)} entries. Give each prediction its reference, "
            f"or the list of its references. {TRANSPOSE if any(map(is_list, entries)) else ''}".strip()
        )
    if not all(target):
        raise ValueError(f"Prediction {target.index([])} has no reference. For an empty answer, give ''.")
    weight = one_weight_each(weight, len(preds), "text")
    return Referenced(preds, target, weight) if preds else None
